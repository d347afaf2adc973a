"""Notebook 07: what gets the paper's model off its plateau, and which of our changes matter."""

import math
from functools import partial

import pandas as pd

from paperlib.config import (
    FAITHFUL,
    LAPTOP,
    MODELS,
    PLAIN,
    ROW3,
    ROW4,
    STUDY_SEEDS,
    Preset,
    RunConfig,
    setting_name,
)
from paperlib.experiments import Experiment
from paperlib.report.analysis import Interval, differences, interval
from paperlib.runs.lab import Lab
from paperlib.runs.variants import PRETRAINING, Cell, Options, varied

# Does Loop leave the plateau once a head matches equal letters? Equal keys give it such a head.
SCALED, EQUAL = "Loop on 1K/5K/0, scaled keys", "Loop on 1K/5K/0, scaled equal keys"
STARTS = {
    name: [
        varied(FAITHFUL.run("loop", ROW3, seed), {"attention_scale": 1.5, "equal_keys": equal})
        for seed in STUDY_SEEDS
    ]
    for name, equal in ((SCALED, False), (EQUAL, True))
}


def plateau() -> pd.DataFrame:
    """Validation accuracy and `matching` by update, for the published runs of `faithful` on
    1K/5K/0 and 1K/15K/0, and for those of `STARTS`."""
    wanted = {}
    for row in (ROW3, ROW4):
        on = f"on {setting_name(row)}"
        for kind in MODELS:
            wanted[f"{kind.title()} {on}"] = [FAITHFUL.run(kind, row, x) for x in STUDY_SEEDS]
        wanted[f"Ponder {on}, β = 0.1"] = [FAITHFUL.run("ponder", row, x, 0.1) for x in STUDY_SEEDS]
    found = ((name, run) for name, each in (wanted | STARTS).items() for run in Lab().obtain(each))
    curves = pd.concat(run.curve.assign(runs=name, seed=run.config.seed) for name, run in found)
    by_update = curves.groupby(["runs", "seed", "step"], sort=False, as_index=False)
    return by_update[["accuracy", "matching"]].mean()


def reaching(curves: pd.DataFrame) -> pd.DataFrame:
    """Each run's first row of `plateau` with an accuracy of 0.5, or its last if it has none."""
    runs = ["runs", "seed"]
    is_last = ~curves.duplicated(runs, keep="last")
    return curves[(curves.accuracy >= 0.5) | is_last].drop_duplicates(runs)


def wait_ratio(curves: pd.DataFrame, control: str = SCALED) -> Interval:
    """The updates to an accuracy of 0.5 with equal keys, as a multiple of the `control`'s."""
    waits = reaching(curves).assign(log=lambda rows: rows.step.map(math.log))
    return Interval(*map(math.exp, interval(differences(waits, "runs", EQUAL, control, "log"))))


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
