"""The controls of `experiments.CONTROLS`, as tables with a `control` column."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import pandas as pd

from paperlib import analysis
from paperlib.experiments import CONTROLS
from paperlib.lab import Lab
from paperlib.store import Run


def gather(lab: Lab, name: str, table: Callable[[Sequence[Run]], pd.DataFrame]) -> pd.DataFrame:
    """`table` of the runs of each cell of one control."""
    tables = {label: table(lab.runs([cell])) for label, cell in CONTROLS[name].items()}
    return pd.concat(tables, names=["control"]).reset_index("control").reset_index(drop=True)


def fresh(runs: Sequence[Run]) -> pd.DataFrame:
    return analysis.predictions(runs, "fresh").assign(n_steps=runs[0].config.model.steps)


def test(runs: Sequence[Run]) -> pd.DataFrame:
    return analysis.predictions(runs, "test")


def outcome(runs: Sequence[Run], depth: int) -> pd.DataFrame:
    """A row for each run: its test accuracy at one depth, its steps and why it stopped."""
    accuracy = test(runs).query(f"depth == {depth}").groupby("seed").correct.mean()
    effort = analysis.effort(runs)[["seed", "steps", "stopped"]]
    return effort.assign(accuracy=effort.seed.map(accuracy))
