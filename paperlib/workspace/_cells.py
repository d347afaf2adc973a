"""The variants that the controls and studies train, in the order of their notebooks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from math import ceil
from string import ascii_lowercase, digits
from typing import Any

import pandas as pd

from paperlib import config
from paperlib.config import (
    BETAS,
    FAITHFUL,
    FIGURES,
    LAPTOP,
    MODELS,
    PLAIN,
    TABLE1,
    TUNING_SEED,
    DataConfig,
    Preset,
    RunConfig,
    Setting,
    Stage,
    in_stages,
)
from paperlib.tasks import TASKS, _curriculum, _raw, _stages, text
from paperlib.tasks._vocabularies import TEXT_MARKS
from paperlib.tasks.mixed import GENERAL_DATA
from paperlib.workspace._experiments import ROW3, ROW4, Cell
from paperlib.workspace._published import STUDY_SEEDS
from paperlib.workspace.variants import PRETRAINING, Options, changing, varied


def in_every_stage(**recipe: Any) -> Options:
    return recipe | {PRETRAINING + name: value for name, value in recipe.items()}


def of_task(task: str) -> dict[str, Cell]:
    """Each model, trained through the task's own stages."""
    return {kind: Cell(kind, None, then=TASKS[task].after) for kind in MODELS}


def table1_of(preset: Preset) -> list[RunConfig]:
    """The runs of a preset that is too slow for five seeds. `faithful` has every cell, with rows 3
    and 4 on three seeds. Any other has Loop on those rows and the first."""
    if preset is not FAITHFUL:
        return [preset.run("loop", row) for row in (ROW3, ROW4, TABLE1[0])]
    return [
        preset.run(kind, row, seed)
        for row in TABLE1
        for kind in MODELS
        for seed in (STUDY_SEEDS if row in (ROW3, ROW4) else [0])
    ]


# Table 1 under `plain`: every cell on one seed, and Loop's rows 1, 3 and 4 on three.
PLAIN_TABLE = [
    PLAIN.run(kind, row, seed)
    for row in TABLE1
    for kind in MODELS
    for seed in (STUDY_SEEDS if kind == "loop" and row in (TABLE1[0], ROW3, ROW4) else [0])
]
# The search for its row 4, with Loop: what each attempt changes, its updates, and its row.
WIDE = {"width": 128, "heads": 8, "feed_forward": 256}
PLAIN_ATTEMPTS: list[tuple[Options, int, Setting]] = [
    ({}, 6000, ROW4),
    ({"rate": 3e-4}, 6000, ROW4),
    ({"dropout": 0.1}, 6000, ROW4),
    ({"sinusoid_base": 30}, 6000, ROW4),
    (WIDE, 6000, ROW4),
    (WIDE, 10000, ROW4),
    (WIDE, 10000, ROW3),
]
PLAIN_SEARCH = [
    varied(PLAIN.run("loop", row, TUNING_SEED), {**options, "max_steps": updates})
    for options, updates, row in PLAIN_ATTEMPTS
]


def _tuning(
    kind: str, rate: float, spread: float, seed: int, cap: int = 16_000, **options: Any
) -> RunConfig:
    """Row 4 under `faithful`. It stops once every group has been learnt."""
    options |= {"embedding_spread": spread, "target": 0.9, "max_steps": cap}
    options |= in_every_stage(rate=rate)
    return varied(FAITHFUL.run(kind, ROW4, seed), options)


# The search for each model's rate and embedding spread under `faithful`.
FAITHFUL_SEARCH = [
    _tuning("vanilla", 4e-4, 0.3, 100),
    _tuning("vanilla", 4e-4, 0.3, 101),
    PLAIN_SEARCH[-2],  # Loop at 1e-3 and a spread of 1, with a lower cap
    _tuning("loop", 1e-3, 1.0, 101),
    _tuning("loop", 7e-4, 0.3, 101),
    _tuning("loop", 7e-4, 0.1, 101, cap=12_000),
    _tuning("loop", 5e-4, 1.0, 101, cap=12_000),
    FAITHFUL.run("ponder", ROW4, TUNING_SEED),
    _tuning("ponder", 7e-4, 0.3, 101),
    _tuning("ponder", 7e-4, 0.3, 102, cap=12_000),
    _tuning("ponder", 7e-4, 0.3, 102, cap=8000, heads=16),
    _tuning("ponder", 1e-3, 0.3, 102, cap=3500, batch_size=128),
]
# Its runs on 1K/15K/15K, by seed, β and cap: the searches, and then the published seeds.
FAITHFUL_FIGURES = [
    varied(FAITHFUL.run("ponder", FIGURES, seed), {"beta": beta, "max_steps": cap})
    for seed, beta, cap in (
        *((TUNING_SEED, beta, 6000) for beta in BETAS),
        (TUNING_SEED, 0.1, 20_000),
        *((2, beta, 4000) for beta in BETAS[1:]),
        *((seed, 0.1, 12_000) for seed in STUDY_SEEDS),
    )
]

# The test of C2's cause: rows 3 and 4 under `faithful`, with its own positions and with a bias.
POSITIONS = [
    varied(FAITHFUL.run(kind, row, seed), {"positions": positions})
    for kind, positions, row, seed in product(
        ("vanilla", "loop"), ("sinusoidal", "distance"), (ROW3, ROW4), STUDY_SEEDS
    )
]

# The paper's own Ponder, whatever the preset.
FAITHFUL_PONDER = Cell("ponder", FIGURES, then=lambda x, _: FAITHFUL.run("ponder", FIGURES, x.seed))

# The ladder from `plain` to `laptop`.
_MUON = {n: getattr(LAPTOP.fine_tuning, n) for n in ("optimiser", "rate", "weight_decay", "clip")}
_EASY = {n: getattr(LAPTOP.fine_tuning, n) for n in ("easy_steps", "easy_repeats", "repeats")}
_SAME_DATA = {"max_constant": PLAIN.data.max_constant}
# `laptop` goes on for 60% more while its rate decays. With positions, it stops far below any cap.
_SAME_CAP = {"max_steps": round(PLAIN.fine_tuning.max_steps / (1 + LAPTOP.fine_tuning.decay_share))}
RUNGS: dict[str, tuple[Preset, Options]] = {
    "plain": (PLAIN, {}),
    "plain + distance bias": (PLAIN, {"positions": "distance"}),
    "plain + bias, initial heads, segment": (PLAIN, {"positions": "relative"}),
    "plain + pre-norm, re-injection": (PLAIN, {"pre_norm": True, "reinject": True}),
    "plain + Muon": (PLAIN, in_every_stage(**_MUON)),
    "plain + easy problems first": (PLAIN, _EASY),
    "laptop without its positions": (LAPTOP, _SAME_DATA | _SAME_CAP | {"positions": "sinusoidal"}),
    "laptop": (LAPTOP, _SAME_DATA),
}


def _rung(name: str, run: RunConfig, preset: Preset) -> RunConfig:
    """A rung is the same under every preset, but for a code check, which takes only its layers."""
    base, options = RUNGS[name]
    rung = varied(base.run("loop", ROW3, run.seed), options)
    layers = {n: getattr(rung.model, n) for n in ("positions", "pre_norm", "reinject")}
    return rung if preset.learns else varied(run, layers)


LADDER = {name: Cell("loop", ROW3, then=partial(_rung, name)) for name in RUNGS}

_UNIFORM = {"by_length": False, "easy_steps": 0, "easy_repeats": 1, "repeats": 1}
UNIFORM = changing(**_UNIFORM)


def _scaled_cap(factor: float, options: Options, run: RunConfig, _: Preset) -> RunConfig:
    caps = {name: getattr(run.recipe, name) for name in ("max_steps", "max_epochs")}
    return varied(run, {**options, **{name: x and ceil(factor * x) for name, x in caps.items()}})


def _half_the_constants(run: RunConfig, _: Preset) -> RunConfig:
    return varied(run, {"max_constant": run.data.max_constant // 2})


# Each control is a set of named cells; the first is the paper's own, to compare with.
CONTROLS = {
    "halting": {
        "as published": Cell("ponder", FIGURES),
        "uniform sampling": Cell("ponder", FIGURES, then=UNIFORM),
        "N = 10": Cell("ponder", FIGURES, then=changing(steps=10)),
    },
    "depth3": {
        "1K/15K/5K": Cell("loop", TABLE1[4]),
        "1K/5K/5K": Cell("loop", (1000, 5000, 5000)),
        "1K/0/5K": Cell("loop", (1000, 0, 5000)),
    },
    "row3": {
        "as published": Cell("loop", ROW3),
        "twice the cap": Cell("loop", ROW3, then=partial(_scaled_cap, 2, {})),
        "constants 0–99": Cell("loop", ROW3, then=_half_the_constants),
        "cut short": Cell("loop", ROW3, then=partial(_scaled_cap, 1 / 20, _UNIFORM)),
    },
}


def _under(rank: int, regulariser: str, run: RunConfig, preset: Preset) -> RunConfig:
    """With the preset's own β at rank 0, and the paper's others after it."""
    beta = list(dict.fromkeys([*preset.betas, *BETAS]))[rank]
    return varied(run, {"fresh": 0, **in_every_stage(beta=beta, regulariser=regulariser)})


PRIORS = {"second_beta": (1, "kl"), "third_beta": (2, "kl"), "linear": (0, "linear")}
UNDER = {name: Cell("ponder", FIGURES, then=partial(_under, *x)) for name, x in PRIORS.items()}
NO_GATE = Cell("loop", FIGURES, then=changing(fresh=0))


def _every_dummy(parent: RunConfig, preset: Preset) -> Stage:
    sizes = tuple(count // preset.shrink for count in GENERAL_DATA.setting or ())
    data = replace(GENERAL_DATA, setting=sizes, max_constant=parent.data.max_constant)
    return Stage(replace(parent.model, steps=10), data, preset.generalising)


def generalise(parent: RunConfig, preset: Preset) -> RunConfig:
    """Go on from the paper's task to every kind of dummy, with N = 10."""
    return in_stages([_every_dummy(parent, preset)], parent.seed, parent)


def mend(parent: RunConfig, preset: Preset) -> RunConfig:
    """`generalise` can stall on second chains. So those come first, at a higher rate and weight
    decay. With Muon, the rest can then be shorter."""
    model, data, usual = _every_dummy(parent, preset)
    sizes = 2000 // preset.shrink, 16000 // preset.shrink
    chains = replace(data, setting=sizes, max_equations=4, alike=0.0, dummies="second_chain")
    recipe = replace(usual, rate=2.5 * usual.rate, weight_decay=0.2, last_step=0.5, target=0.85)
    recipe = replace(recipe, min_decay=0, decay_share=0.0, validate_every=100)
    if preset.learns and usual.optimiser == "muon":
        usual = replace(usual, max_steps=400, min_decay=2000, decay_share=0.0, validate_every=400)
    stages = Stage(replace(model, steps=8), chains, recipe), Stage(model, data, usual)
    return in_stages(stages, parent.seed, parent)


GENERAL, MENDED = (Cell("ponder", FIGURES, then=then) for then in (generalise, mend))


def act(pretraining_tau: float, tau: float) -> Cell:
    options = {"halting": "act", "tau": tau, "pretraining_tau": pretraining_tau}
    return Cell("ponder", ROW4, then=changing(**options))


TAUS = ((0.001, 0.001), (0.01, 0.01), (0.1, 0.1), (0.01, 0.1))  # in pretraining, and fine-tuning
TAU = TAUS[-1]  # the winner of `TAU_SEARCH`, by the rule that chose β
TAU_SEARCH = [act(*taus).config(LAPTOP, TUNING_SEED) for taus in TAUS]

MODULAR = of_task("modular")


def _attempt(stages: Sequence[Stage], **options: Any) -> RunConfig:
    """Ponder on the tuning seed, with no test set."""
    run = _curriculum.tested_after(stages, LAPTOP.run("ponder", None, TUNING_SEED), LAPTOP)
    return varied(run, {"fresh": 0} | options)


def _with(stage: Stage, **recipe: Any) -> Stage:
    return stage._replace(recipe=replace(stage.recipe, **recipe))


# The search for the modular curriculum. Each attempt changes the first: six take something away,
# and the last two were added to stop answers drifting.
_BASE = *_curriculum.STAGES[:-1], _with(_curriculum.STAGES[-1], loops=(6, 7, 8, 9), min_decay=1400)
_HALF_BATCHES = [_with(stage, batch_size=stage.recipe.batch_size // 2) for stage in _BASE]
MODULAR_SEARCH = {
    "base": _attempt(_BASE),
    "a fixed loop count": _attempt([_with(s, loops=s.recipe.loops[-1:]) for s in _BASE]),
    "the paper's prior": _attempt(_BASE, **in_every_stage(lambda_p=0.25, beta=0.01)),
    "no normalised state": _attempt(_BASE, normalise=False),
    "input fed once": _attempt(_BASE, reinject=False),
    "no curriculum": _attempt(_BASE[-1:], max_steps=2000),
    "a position for each character": _attempt(_HALF_BATCHES, positions="relative"),
    "6–14 loops at the end": _attempt(_curriculum.STAGES, min_decay=1400),
    "the same, for longer": _attempt(_curriculum.STAGES),  # the winner
}


def _mod_23(run: RunConfig, preset: Preset) -> RunConfig:
    """One operation on larger numbers, whose tables are ten times the size."""
    ending = _curriculum.TO_THE_END | {"min_decay": 1400}
    stages = (
        _curriculum.stage((2,), (4000, 30000), batch_size=256, max_steps=2000, rate=1e-2),
        _curriculum.stage(
            (2, 2), (4000, 40000), batch_size=128, max_steps=600, rate=6e-3, **ending
        ),
    )
    run = _curriculum.tested_after(stages, run, preset)
    return varied(run, {"modulus": 23, "answer_length": 3})


MOD_23 = [Cell(kind, None, then=_mod_23) for kind in MODELS]

# The labels of the class and the generated task in `14_your_own`. Editing either changes its label.
DAMPED, GENERATED = "Damped-df4ad9a1dd79", "3c347639ed44"


def parity() -> pd.DataFrame:
    """Every string of 6 to 10 bits, 1 if its ones are odd in number, and its length."""
    inputs = ["".join(bits) for length in range(6, 11) for bits in product("01", repeat=length)]
    rows = ((text, text.count("1") % 2, len(text)) for text in inputs)
    return pd.DataFrame(rows, columns=["input", "answer", "group"])


def _on_parity(cls: str, source: str, run: RunConfig, _: Preset) -> RunConfig:
    run = varied(text.trained_on(text.register(parity()), run), {"max_steps": 800})
    data = replace(run.data, source=source or run.data.source)
    return replace(run, model=replace(run.model, cls=cls), data=data)


def _raw_on(source: str, characters: str, seed: int, **options: Any) -> RunConfig:
    run = config.RAW.run("ponder", TABLE1[0], seed)
    model = replace(run.model, vocabulary=TEXT_MARKS + characters, answer_length=2, **options)
    return RunConfig(model, DataConfig(task="text", source=source), run.recipe, seed)


# Parity, the running sum and pointer chasing in `14_your_own`, by the labels of their examples.
YOUR_OWN_RAW = [_raw_on("f9bd42031196", "01", seed, positions="scan") for seed in STUDY_SEEDS]
YOUR_OWN_RAW += [
    _raw_on("428317d54951", digits, 0, positions="scan"),
    _raw_on("f449b77352eb", f",;>{ascii_lowercase}", 0, steps=8),
]

# Published so that `14_your_own` need not train. Programs may ask for the runs on `parity` too.
YOUR_OWN = [Cell("ponder", TABLE1[1], then=changing(beta=beta)) for beta in (0.1, 0.01)]
YOUR_OWN += [
    Cell("ponder", TABLE1[0], then=partial(_on_parity, cls, source))
    for source in ("", GENERATED)
    for cls in ("", DAMPED)
]


def _at_every_step(cell: Cell, run: RunConfig, preset: Preset) -> RunConfig:
    return varied(cell.then(run, preset) if cell.then else run, {"every_step": True})


def by_loss(cells: dict[str, Cell]) -> list[Cell]:
    """Ponder, and Loop with a loss at every step and at the last. All else is the same."""
    loop = cells["loop"]
    return [cells["ponder"], loop._replace(then=partial(_at_every_step, loop)), loop]


ON_ROW4 = {kind: Cell(kind, ROW4) for kind in MODELS}
ARITHMETIC, DIGITS = of_task("arithmetic"), of_task("digits")
EQUAL_STEPS = 6  # Ponder's mean on the first seed's validation problems, rounded up


def _two_stages(run: RunConfig, preset: Preset) -> RunConfig:
    """The first two stages, which are all that Ponder needs on the baselines' seed."""
    run = TASKS["digits"].after(run, preset)
    return varied(run.parent or run, {"steps": EQUAL_STEPS} if run.model.kind == "loop" else {})


DIGITS_BASELINES = {kind: Cell(kind, None, then=_two_stages) for kind in ("loop", "vanilla")}

DEEP = of_task("deep")
# What each variant lacks. The last two must learn to match names, for which they need more heads
# and a state that lasts. Characters are six times as many, so that variant has a third the batch.
_CARRIED = {"afresh": False, "reinject": True}
PIECES: dict[str, Options] = {
    "nothing": {},
    "noise in training": {"noise": 0.0},
    "the curriculum": {},
    "a head that starts as a look-up": {"positions": "names"},
    "a linear readout (it has a decoder)": {"readout": "cls"},
    "fresh steps (it carries its state)": _CARRIED,
    "fresh steps, and matched names (a learned vector for each)": _CARRIED
    | {"positions": "equations", "heads": 4},
    "fresh steps, matched names, and a position per equation": _CARRIED
    | {"positions": "relative", "heads": 4, **in_every_stage(batch_size=32)},
}


def without(piece: str, run: RunConfig, preset: Preset) -> RunConfig:
    run = varied(TASKS["deep"].after(run, preset), PIECES[piece])
    if piece == "the curriculum" and run.parent:  # it gets as many updates as one of those stages
        updates = run.recipe.max_steps + run.parent.recipe.max_steps
        run = varied(replace(run, parent=None), {"max_steps": updates})
    return run


def _ordinary(run: RunConfig, preset: Preset) -> RunConfig:
    """Noise and fresh steps help a shared layer repeat, but keep Vanilla from fitting depth 4."""
    return varied(without("noise in training", run, preset), _CARRIED)


DEEP_WITHOUT = {piece: Cell("ponder", None, then=partial(without, piece)) for piece in PIECES}
DEEP_VANILLA = Cell("vanilla", None, then=_ordinary)

RAW, RAW_DATA = of_task("raw"), _raw._STAGES[2].data
_UNFIXED = {"fixed_attention": False, "focus": 0.0}
_ORDINARY = _UNFIXED | _CARRIED | {"positions": "relative", "heads": 4, "noise": 0.0}
# What each variant lacks, as a change to the stages from which that piece is used.
RAW_PIECES: dict[str, tuple[int, Options]] = {
    "nothing": (0, {}),
    "the window (an ordinary layer with a distance bias)": (0, _ORDINARY),
    "attention fixed across steps": (0, _UNFIXED),
    "strong noise (it keeps 0.3)": (2, {"noise": 0.3}),
    "look-alike names": (0, {"alike": 0.0}),
    "the curriculum": (0, {}),
}


def _raw_without(piece: str, run: RunConfig, preset: Preset) -> RunConfig:
    """To save time, every variant ends after the third stage, and that is under half its length."""
    *stages, last = _raw._STAGES[:3]
    first, options = RAW_PIECES[piece]
    stages.append(_with(last, min_decay=1000))
    for i in range(first, len(stages)):
        changed = varied(RunConfig(*stages[i]), options)
        stages[i] = Stage(changed.model, changed.data, changed.recipe)
    if piece == "the curriculum":
        stages = stages[-1:]
    return _stages.through(stages, run, preset, setting=(20,) * 4, fresh=4)


RAW_WITHOUT = {x: Cell("ponder", None, then=partial(_raw_without, x)) for x in RAW_PIECES}


def _longer_second_stage(run: RunConfig, preset: Preset) -> RunConfig:
    """Loop learns depth 3 later than Ponder, and collapses if the strong noise comes first."""
    first, second, *later = _raw._STAGES
    stages = first, _with(second, max_steps=2000), *later
    return varied(
        _stages.through(stages, run, preset, setting=(20,) * 4, fresh=4), {"every_step": True}
    )


RAW_LOOP = Cell("loop", None, then=_longer_second_stage)
