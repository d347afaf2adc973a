"""Notebook 07: what gets the paper's model off its plateau, and which of our changes matter."""

from functools import partial
from itertools import product

from paperlib.config import (
    FAITHFUL,
    LAPTOP,
    PLAIN,
    ROW3,
    ROW4,
    STUDY_SEEDS,
    TUNING_SEED,
    Preset,
    RunConfig,
)
from paperlib.experiments import Experiment
from paperlib.experiments.paper import earlier
from paperlib.runs.variants import PRETRAINING, Cell, Options, varied

# These take hours each, and are published once someone has trained them.
TUNING = [  # neither reached its lower cap
    varied(FAITHFUL.run("ponder", ROW4, seed), {"max_steps": 30_000})
    for seed in (TUNING_SEED, TUNING_SEED + 1)
]
# Does Loop leave the plateau once a head matches equal letters? Equal keys give it such a head.
_STARTS: dict[str, Options] = {
    "as it is": {},
    "queries and keys scaled": {"attention_scale": 1.5},
    "keys equal to queries, and scaled": {"attention_scale": 1.5, "equal_keys": True},
}
STARTS = {
    name: [varied(FAITHFUL.run("loop", ROW3, seed), options) for seed in STUDY_SEEDS]
    for name, options in _STARTS.items()
}

# Under the earlier recipe: rows 3 and 4 with sinusoids, and with a learnt bias for each distance.
POSITIONS = [
    varied(earlier(kind, row, seed), {"positions": positions})
    for kind, positions, row, seed in product(
        ("vanilla", "loop"), ("sinusoidal", "distance"), (ROW3, ROW4), STUDY_SEEDS
    )
    if (kind, positions, row) != ("vanilla", "distance", ROW4)
]
SWAPPED = {
    name: [config for config in POSITIONS if config.model.positions == positions]
    for name, positions in (("sinusoids", "sinusoidal"), ("a distance bias", "distance"))
}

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
    "plain + Muon": (PLAIN, _MUON | {PRETRAINING + name: x for name, x in _MUON.items()}),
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


LADDER = {name: Experiment([Cell("loop", ROW3, partial(_rung, name))]) for name in RUNGS}
