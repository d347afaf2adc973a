"""Every setting, as frozen dataclasses, and the presets.

A field's default is the paper's setting and never changes: a run's key leaves out the fields that
have their default, so that adding a field does not orphan stored runs.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from paperlib.checks import Settings, check, check_choice, option, plain_value, shown

VARIABLES = "abcde"
VOCABULARY = "_^|$0123456789+=," + VARIABLES  # starts with [PAD], [CLS], [SEP], [END]
MAX_EQUATIONS = 4
MAX_PROBLEMS = 1_000_000  # of one depth in one data set
MODELS = ("vanilla", "loop", "ponder")
MAX_WEIGHTS = 10**9  # in one model

# The characters of the tasks that are not the paper's.
MODULAR_VARIABLES = "abcdefghijkl"
MODULAR_VOCABULARY = VOCABULARY.removesuffix(VARIABLES) + MODULAR_VARIABLES + "-*"
DIGITS_VOCABULARY = "_^|$0123456789+=*"  # its models write leading zeros too
RAW_VOCABULARY = "_^|$0123456789+-*=,abcdefghijklmnopqrstuvwxyz"  # its models read names as typed
TEXT_MARKS = "\0\1\2\3"  # the four special tokens in a user's task, whose text may use "_^|$"
# Graphs are written in words, and each word is stored as one character.
GRAPH_MODULUS, GRAPH_NAMES = 23, tuple(f"x{i}" for i in range(128))
GRAPH_WORDS = (*map(str, range(GRAPH_MODULUS)), "=", "ADD", ",", *GRAPH_NAMES)
GRAPH_CHARACTERS = {word: chr(0x100 + i) for i, word in enumerate(GRAPH_WORDS)}
GRAPH_VOCABULARY = TEXT_MARKS + "".join(GRAPH_CHARACTERS.values())

_OURS = ("faithful", "general", "modular", "digits", "deep", "raw", "graphs")
SHIPPED_MODELS = (*MODELS, *(f"ponder-{name}" for name in _OURS))

# Users' classes and examples that this process has met, under the labels that configs hold.
OWN: dict[str, Any] = {}

Setting = tuple[int, ...]  # problems of depth 1, 2 and 3, before the split
TABLE1: tuple[Setting, ...] = (
    (500, 0, 0),
    (1000, 0, 0),
    (1000, 5000, 0),
    (1000, 15000, 0),
    (1000, 15000, 5000),
)
ROW3, ROW4, ROW5 = TABLE1[2:]
FIGURES: Setting = (1000, 15000, 15000)
BETAS = (0.1, 0.01, 0.001)
PUBLISHED_SEEDS = (0, 1, 2, 3, 4)
STUDY_SEEDS = PUBLISHED_SEEDS[:3]  # of controls and studies
VERDICT_SEEDS = tuple(range(10, 22))  # trained after the rules that judge them were committed
# Recipes and β are chosen on seeds from 100 up, never on published ones.


def as_setting(setting: Sequence[int] | str) -> Setting:
    """Read `(1000, 5000, 0)`, `"1000/5000/0"` or `"1K/5K/0"`."""
    counts: Any = plain_value(setting)
    if isinstance(setting, str):
        form = r"\s*(?:(\d{1,18})|(\d{0,9}\.?\d{1,9})\s*[kK])\s*"
        parts = [re.fullmatch(form, part) for part in setting.split("/")]
        counts = [m and (int(m[1]) if m[1] else round(float(m[2]) * 1000)) for m in parts]
    if not isinstance(counts, Sequence) or len(counts) != 3 or None in counts:
        raise ValueError(f"a setting is three counts such as 1000/5000/0, not {shown(setting)}")
    for count in counts:
        check("each count of a setting", count, 0, MAX_PROBLEMS)
    if not any(counts):
        raise ValueError("a setting needs at least one problem")
    return int(counts[0]), int(counts[1]), int(counts[2])


def setting_name(setting: Setting | None) -> str:
    """The paper's spelling, such as `0.5K/0/0`; "sums" for pretraining."""
    if setting is None:
        return "sums"
    return "/".join(f"{n / 1000:g}K" if n >= 500 and n % 100 == 0 else str(n) for n in setting)


@dataclass(frozen=True)
class DataConfig(Settings):
    """Each of `tasks.TASKS` uses some of these fields, and refuses the others."""

    setting: Setting | None = None  # None: the pretraining sums
    max_constant: int = option(199, "the largest number in a problem")
    fresh: int = option(0, "unseen problems to score for each depth and equation count")
    mixed: bool = option(
        False, "draw every kind of dummy, not only the paper's; allows more depths"
    )
    max_equations: int = option(MAX_EQUATIONS, "the most equations in a problem")
    alike: float = option(0.0, "the share of problems whose numbers resemble one another")
    modulus: int | None = option(None, "values are remainders by this, which allows - and * too")
    chains: tuple[int, ...] = option((), "the lengths of the chains in every modular problem")
    task: str = ""  # by default, the one that the fields above imply
    draws: int = option(0, "training problems of the digits task, with repeats, or of graphs")
    zeros: float = option(0.0, "the share of those draws in which half the digits are set to 0")
    source: str = ""  # a user's own examples, by their label in `OWN`
    dummies: str = option("", 'one kind for mixed problems, such as "branch" or "second_chain"')
    numbered: float = option(0.0, "the share of raw problems with names such as x1, x12 and x21")
    leaves: int = 0  # of a graph, whose nodes are `max_equations`
    max_depth: int = 0
    fan_ins: tuple[int, ...] = ()  # a node's number of parents is drawn from these
    orders: tuple[str, ...] = ()  # in which a graph's nodes may be listed; none: as they are drawn

    @property
    def task_name(self) -> str:
        implied = "modular" if self.modulus else "mixed" if self.mixed else "chains"
        return self.task or (implied if self.setting else "sums")


@dataclass(frozen=True)
class ModelConfig(Settings):
    kind: str = "ponder"
    width: int = option(512, "the size of a position's state")
    heads: int = option(8, "attention heads")
    feed_forward: int = option(2048, "the hidden size of a feed-forward block")
    steps: int = option(6, "Vanilla's layers, Loop's loops, or the most steps that Ponder may take")
    dropout: float = option(0.1, "the chance of dropping a unit in training")
    pre_norm: bool = option(
        False, "normalise before each sublayer, with no biases or gains in the layer"
    )
    positions: str = option(
        "sinusoidal", '"sinusoidal", "distance", "relative", or a task\'s own kind'
    )
    reinject: bool = option(False, "add the embeddings again before each later encoder step")
    ponder_decoder: str = option(
        "restart", '"restart": n decoder passes at step n; "carry": one more'
    )
    normalise: bool = option(False, "normalise the state after each step, so that it cannot grow")
    readout: str = option("all", 'what the decoder reads: "all", "cls", or a task\'s own kind')
    frozen_embeddings: bool = option(False, "the embeddings are not trained")
    answer_length: int = option(4, "the characters of the longest answer, and one for [END]")
    vocabulary: str = option(VOCABULARY, "[PAD], [CLS], [SEP], [END] and then every character")
    sinusoid_base: float = option(10000, "the longest wavelength is 2π times this many characters")
    halting: str = option("ponder", 'how a Ponder learns to halt: "ponder" (PonderNet) or "act"')
    noise: float = option(
        0.0, "in training, the spread of the Gaussian noise that each later step gets"
    )
    afresh: bool = option(
        False, "each step starts from the embeddings, and only attends to the last state"
    )
    gated: bool = option(False, "the feed-forward block is a SwiGLU")
    cls: str = ""  # a user's own class, by its label in `OWN`
    embedding_spread: float = option(1.0, "the standard deviation of the initial embeddings")
    arguments: str = ""  # for the constructor of a user's class: a dict, as Python writes it
    every_step: bool = option(
        False, "Loop answers at each step, as Ponder does, and each has a loss"
    )
    fixed_attention: bool = option(
        False, "one head attends by the positions' bias alone, at every step"
    )
    focus: float = option(
        0.0, "in training, how hard that head is pulled towards reading one position"
    )
    branch_scale: float = option(
        1.0, "multiplies the initial weights that end each residual branch"
    )
    attention_scale: float = option(1.0, "multiplies the encoder's initial queries and keys")
    equal_keys: bool = option(False, "the encoder's keys start equal to its queries")

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("model", self.kind, MODELS)
        check_choice("readout", self.readout, ("all", "cls", "columns", "first", "nodes"))
        check_choice("ponder_decoder", self.ponder_decoder, ("restart", "carry"))
        check_choice("halting", self.halting, ("ponder", "act"))
        if self.width % (2 * self.heads):
            raise ValueError(f"width {self.width} must be a multiple of twice {self.heads} heads")
        layers = self.steps if self.kind == "vanilla" else 1
        if layers * self.width * (12 * self.width + 4 * self.feed_forward) > MAX_WEIGHTS:
            size = f"width {self.width:,}, feed_forward {self.feed_forward:,}, {layers:,} layer(s)"
            raise ValueError(f"a model of {size} has more than {MAX_WEIGHTS:,} weights")

    @property
    def is_text(self) -> bool:
        """Whether its inputs and answers are text, and not our arithmetic problems and numbers."""
        return self.vocabulary.startswith(TEXT_MARKS)

    @property
    def is_graphs(self) -> bool:
        return self.vocabulary == GRAPH_VOCABULARY

    @property
    def is_papers(self) -> bool:
        """Of our own models, only the paper's has sinusoids."""
        return self.positions == "sinusoidal" and not self.cls


@dataclass(frozen=True)
class Recipe(Settings):
    """How one phase trains. The learning rate is held until the target or the cap, then decays."""

    optimiser: str = option(
        "adam", '"adam", or "muon": Muon on the layers\' matrices, Adam on the rest'
    )
    rate: float = option(1e-4, "the learning rate")
    momentum: float = option(0.95, "Muon's momentum")
    weight_decay: float = option(0.0, "Muon's weight decay")
    clip: float = option(0.5, "the largest norm of the gradient")
    batch_size: int = option(128, "problems in an update")
    by_length: bool = option(False, "batch problems of similar length together")
    easy_steps: int = option(0, "this many updates come first, on two-equation problems only")
    easy_repeats: int = option(1, "in the easy updates, depth 1 is drawn this many times as often")
    repeats: int = option(1, "after the easy updates, depth 1 is drawn this many times as often")
    loops: tuple[int, ...] = option(
        (), "each batch runs one of these loop counts, not the model's own"
    )
    warmup: int = option(0, "updates over which the rate rises from 0")
    target: float = option(
        1.0, "the rate starts to decay once every group validates at this accuracy"
    )
    max_steps: int = option(600_000, "the cap: the rate starts to decay after this many updates")
    max_epochs: int | None = option(None, "a second cap, in passes over the training data")
    decay_share: float = option(0.0, "the rate's decay to 0 lasts this share of the updates so far")
    min_decay: int = option(0, "the decay lasts at least this many updates")
    validate_every: int = option(200, "updates between validations")
    validate_on: int | None = option(None, "problems of each group in a validation; None: all")
    keep_best: bool = option(True, "end on the best validated weights, not the last")
    beta: float = option(0.01, "β, the weight of PonderNet's halting prior in the loss")
    lambda_p: float = option(0.25, "λ_p, the prior's chance of halting at each step")
    regulariser: str = option("kl", '"kl" as in the paper, or "linear" as in the authors\' code')
    tau: float = option(0.01, "ACT's price of a step")
    last_step: float = option(
        0.0, "a loss over several steps also has this many times the last step's"
    )
    enough: float | None = option(
        None, "a model that starts with this on every group is left as it is"
    )
    adam_beta2: float | None = option(None, "Adam's β₂; None: 0.999, or 0.98 beside Muon")
    divisor: int | None = option(None, "divides an answer's cross-entropy; None: its length does")
    all_steps: float = option(0.0, "PonderNet's loss also has this many times the mean over steps")

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("optimiser", self.optimiser, ("adam", "muon"))
        check_choice("regulariser", self.regulariser, ("kl", "linear"))


@dataclass(frozen=True)
class RunConfig(Settings):
    model: ModelConfig
    data: DataConfig
    recipe: Recipe
    seed: int = 0
    parent: RunConfig | None = None  # the run whose weights this one starts from
    edit: int = 0  # tells apart the runs of one config whose code behaved otherwise

    def lineage(self) -> list[RunConfig]:
        """Every run that leads up to this one, and then itself."""
        return [*(self.parent.lineage() if self.parent else []), self]


class Stage(NamedTuple):
    """One phase of training, such as pretraining or a step of a curriculum."""

    model: ModelConfig
    data: DataConfig
    recipe: Recipe


def in_stages(stages: Iterable[Stage], seed: int = 0, parent: RunConfig | None = None) -> RunConfig:
    """The run of the last stage. Each starts from the weights of the one before, or of `parent`."""
    for stage in stages:
        parent = RunConfig(*stage, seed, parent)
    if parent is None:
        raise ValueError("a run needs at least one stage")
    return parent


@dataclass(frozen=True)
class Preset:
    name: str
    model: ModelConfig
    pretraining: Recipe
    fine_tuning: Recipe
    generalising: Recipe  # from the paper's task to every kind of dummy
    betas: tuple[float, ...]  # Ponder is trained with each; `Lab` picks one
    ponder_epochs: int | None = None  # replaces `max_epochs` for Ponder
    data: DataConfig = field(default_factory=DataConfig)
    fresh: int = 1000  # problems per group in Figures 3 and 4
    shrink: int = 1  # divides the paper's data sizes
    beta_tie: float = 0.0  # validation accuracies this close count as equal
    learns: bool = True  # False for a check of the code, whose numbers mean nothing
    max_operand: int | None = None  # the largest in pretraining; None: as in the chains

    def run(
        self, kind: str, setting: Setting | None, seed: int = 0, beta: float | None = None
    ) -> RunConfig:
        """One cell's config; with no setting, its pretraining."""
        model, recipes = replace(self.model, kind=kind), [self.pretraining, self.fine_tuning]
        if kind == "ponder":
            beta = self.betas[0] if beta is None else beta
            recipes = [replace(each, beta=beta, max_epochs=self.ponder_epochs) for each in recipes]
        sums = replace(self.data, max_constant=self.max_operand or self.data.max_constant)
        stages = [Stage(model, sums, recipes[0])]
        if setting is not None:
            setting = as_setting(setting)
            sizes = as_setting([-(-count // self.shrink) for count in setting])
            data = replace(self.data, setting=sizes, fresh=self.fresh if setting == FIGURES else 0)
            stages.append(Stage(model, data, recipes[1]))
        return in_stages(stages, seed)


PAPER = Preset(
    "paper",
    ModelConfig(),
    Recipe(max_epochs=300),
    Recipe(max_epochs=5000),
    Recipe(max_epochs=1000, beta=0.03),
    betas=BETAS,
    ponder_epochs=1000,
)

# The paper's architecture and way of training, at a size that a CPU can repeat.
_PLAIN = Recipe(
    rate=1e-3,
    batch_size=32,
    by_length=True,
    warmup=200,
    max_steps=4000,
    validate_every=250,
    validate_on=64,
)
PLAIN = Preset(
    "plain",
    ModelConfig(width=64, heads=4, feed_forward=128, dropout=0.0),
    replace(_PLAIN, batch_size=64, by_length=False, max_steps=3000),
    _PLAIN,
    _PLAIN,
    betas=(0.01,),
    data=DataConfig(max_constant=99),
)

# The same, twice as wide and for far longer. Residual branches that start small keep it stable.
_STABLE = replace(_PLAIN, adam_beta2=0.98, max_steps=30_000, keep_best=False)
_WIDER = replace(PLAIN.model, width=128, heads=8, feed_forward=256)
FAITHFUL = replace(
    PLAIN,
    name="faithful",
    model=replace(_WIDER, branch_scale=0.1, embedding_spread=0.4),
    pretraining=replace(_STABLE, batch_size=64, by_length=False, target=0.9),
    fine_tuning=replace(
        _STABLE, target=0.8, max_steps=50_000, decay_share=0.2, min_decay=2000, validate_every=500
    ),
    betas=(0.001,),  # the winner of `paper.BETA_SEARCH`
    max_operand=199,  # which is enough for every sum at depth 3
)

_NARROW = ModelConfig(
    width=64,
    heads=4,
    feed_forward=128,
    dropout=0.0,
    pre_norm=True,
    positions="relative",
    reinject=True,
    ponder_decoder="carry",
)
_QUICK = Recipe(
    optimiser="muon",
    rate=4e-3,
    weight_decay=0.05,
    clip=1.0,
    batch_size=32,
    by_length=True,
    easy_steps=300,
    easy_repeats=8,
    repeats=3,
    warmup=50,
    target=0.75,
    max_steps=3000,
    decay_share=0.6,
    min_decay=300,
    validate_every=100,
    validate_on=48,
    keep_best=False,
)
LAPTOP = Preset(
    "laptop",
    _NARROW,
    replace(_QUICK, batch_size=64, easy_steps=0, validate_every=50),
    _QUICK,
    replace(
        _QUICK,
        easy_steps=0,
        repeats=1,
        target=0.7,
        max_steps=6000,
        min_decay=3000,
        validate_every=200,
        beta=0.03,
    ),
    betas=(0.1,),  # the winner of a search on the tuning seed
    beta_tie=0.005,
)

_FEW_UPDATES = replace(
    _QUICK, batch_size=8, easy_steps=2, warmup=1, max_steps=4, min_decay=2, validate_every=2
)
SMOKE = Preset(
    "smoke",
    replace(_NARROW, width=16, feed_forward=16),
    replace(_FEW_UPDATES, easy_steps=0),
    _FEW_UPDATES,
    replace(_FEW_UPDATES, easy_steps=0),
    betas=(0.01,),
    data=DataConfig(max_constant=19),
    fresh=10,
    shrink=20,
    learns=False,
)

# `ponder-raw`'s architecture, for a user's task with longer inputs than it trains on.
_WINDOWED = replace(_NARROW, heads=1, steps=20, positions="window", reinject=False, readout="cls")
_STEADY = replace(_QUICK, rate=6e-3, batch_size=48, easy_steps=0, easy_repeats=1, repeats=1)
_STEADY = replace(_STEADY, target=0.95, max_steps=1500, beta=0.05, lambda_p=0.3, last_step=0.2)
RAW = Preset(
    "raw",
    replace(_WINDOWED, normalise=True, gated=True, fixed_attention=True, noise=0.7),
    _STEADY,
    _STEADY,
    _STEADY,
    betas=(0.05,),
)

PRESETS = {"published": LAPTOP} | {p.name: p for p in (LAPTOP, PLAIN, FAITHFUL, PAPER, SMOKE, RAW)}
PRESETS["published-raw"] = RAW  # like "published", it only reads the committed runs
