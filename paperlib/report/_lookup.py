"""Do the shipped models answer like the shortcut `one_lookup`, where that rule is wrong?"""

from __future__ import annotations

import random

import pandas as pd

from paperlib import evaluation
from paperlib.config import MODELS
from paperlib.report._tables import Study
from paperlib.report.shortcuts import one_lookup
from paperlib.tasks import mixed
from paperlib.workspace import trained
from paperlib.workspace._lab import Lab
from paperlib.workspace.store import Run

# Questions of depth 3, by their kind of dummy and their equations. The first is the paper's own.
CASES = {
    "the paper's chain of 4": ("chain", 4),
    "4 equations, one a branch": ("branch", 4),
    "a chain of 5": ("chain", 5),
}


def measure(run: Run, count: int) -> pd.DataFrame:
    """Constants start at 1, or a wrongly added dummy could leave the rule right."""
    model, rng, rows = run.model(), random.Random("one look-up"), []
    for case, (kind, size) in CASES.items():
        numbers = (
            rng.choices(range(1, run.config.data.max_constant + 1), k=size) for _ in range(count)
        )
        problems = [mixed.draw(rng, kind, 3, constants) for constants in numbers]
        scored = evaluation.predict(model, problems).assign(
            rule=[one_lookup(p)[0] for p in problems]
        )
        like_rule = scored.prediction.eq(scored.rule).fillna(False)
        shares = scored.rule.eq(scored.answer).mean(), scored.correct.mean(), like_rule.mean()
        rows.append((case, len(scored), *shares))
    return pd.DataFrame(rows, columns=["problems", "n", "rule_is_right", "accuracy", "like_rule"])


STUDY = Study("lookup", "additive", measure)


def table(lab: Lab) -> pd.DataFrame:
    """Of the shipped models, whatever the lab's preset. `ponder-general` is the control."""
    runs = [trained.shipped(name) for name in (*MODELS, "ponder-general")]
    return STUDY.of_runs(lab, runs)
