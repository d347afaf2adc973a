"""`11_budget`: PonderNet's gate beside ACT, two exits that need no gate, and a fixed depth."""

from __future__ import annotations

import pandas as pd

from paperlib import tasks
from paperlib.report._tables import Study
from paperlib.testbed import _tradeoff
from paperlib.workspace._lab import Lab
from paperlib.workspace.store import Run

ALLOWED_LOSS = 0.005  # of Loop's validation accuracy


def measure(run: Run, count: int) -> pd.DataFrame:
    """Each method at each threshold, on all of the run's validation and test problems."""
    model, dataset, rows = run.model(), tasks.build(run.config.data, run.config.seed), []
    for split in ("validation", "test"):
        if model.config.halting == "act":  # it has no threshold, so its stored answers serve
            means = run.scores[run.scores.split == split][["steps", "correct"]].mean()
            rows.append((split, "ACT", run.config.recipe.tau, *means))
        else:
            found = _tradeoff.exits(model, getattr(dataset, split)).itertuples()
            rows += [(split, x.exit, x.threshold, x.mean_steps, x.accuracy) for x in found]
    return pd.DataFrame(rows, columns=["split", "method", "threshold", "halting_step", "accuracy"])


STUDY = Study("exits", "exits", measure)


def table(lab: Lab) -> pd.DataFrame:
    """The study's rows. A method that needs no gate is named with the weights that it runs on."""
    rows = STUDY.table(lab)
    on_weights = rows.method + " on " + rows.model.str.title()
    return rows.assign(name=rows.method.where(rows.method.isin(["PonderNet", "ACT"]), on_weights))


def chosen(rows: pd.DataFrame) -> pd.DataFrame:
    """For each method and seed, the test scores of one threshold. It has the fewest steps of those
    within `ALLOWED_LOSS` of the full Loop on validation data or, if none is, the least loss."""
    tried = rows[rows.split == "validation"]
    loop = tried[tried.name == "fixed depth on Loop"].sort_values("threshold")
    loss = tried.seed.map(loop.groupby("seed").accuracy.last()) - tried.accuracy
    best = tried.assign(loss=loss.clip(lower=ALLOWED_LOSS)).sort_values(
        ["loss", "halting_step"], kind="stable"
    )
    keys = best.drop_duplicates(["name", "seed"])[["name", "seed", "threshold"]]
    return rows[rows.split == "test"].merge(keys)
