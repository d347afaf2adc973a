"""Which shortcut a model's answers fit, which `07_controls` no longer shows."""

from __future__ import annotations

import math

import pandas as pd

from paperlib.report.analysis import GROUP
from paperlib.report.shortcuts import RULES
from paperlib.tasks._parser import parse

NEAR = 10  # an answer this close to a rule's may be that rule with a slip in the addition


def _fits(scored: pd.DataFrame, within: int) -> pd.DataFrame:
    """For each answer and rule: whether the answer is at most `within` from one of its guesses."""
    written = scored.prediction.astype("Float64").fillna(math.inf)
    pairs = list(zip(map(parse, scored.problem), written, strict=True))
    fits = {
        name: [any(abs(number - guess) <= within for guess in rule(p)) for p, number in pairs]
        for name, rule in RULES.items()
    }
    return pd.DataFrame(fits, scored.index, dtype=bool)


def followed(scored: pd.DataFrame) -> pd.DataFrame:
    """By seed, depth and equation count: accuracy, and the share of answers that fit each rule."""
    groups = scored.assign(accuracy=scored.correct, **_fits(scored, 0)).groupby(["seed", *GROUP])
    return groups[["accuracy", *RULES]].mean().assign(n=groups.size()).reset_index()


def behind_errors(scored: pd.DataFrame) -> pd.DataFrame:
    """By depth and equation count: the rule nearest to the wrong answers, and how many it explains.

    A rule with several guesses is often near by chance, so it is also tried on shuffled answers.
    """
    rows = []
    for (depth, size), wrong in scored[~scored.correct].groupby(GROUP):
        near = _fits(wrong, NEAR).mean()
        others = wrong.assign(prediction=wrong.prediction.sample(frac=1, random_state=0).array)
        chance = _fits(others, NEAR).mean()
        rule = (near - chance).round(9).idxmax()  # of two rules that agree, the simpler comes first
        exact = _fits(wrong, 0)[rule].mean()
        rows.append((depth, size, len(wrong), rule, exact, near[rule], chance[rule]))
    shares = ["exactly", f"within {NEAR}", "by chance"]
    return pd.DataFrame(rows, columns=[*GROUP, "wrong answers", "rule", *shares])
