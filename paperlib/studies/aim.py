"""The paper's aim, as two claims: Ponder thinks longer (H2), and generalises better (H3)."""

from __future__ import annotations

from dataclasses import replace

import pandas as pd

from paperlib.report import claims, effects
from paperlib.report.claims import ACCURACY_MARGIN, STEP_MARGIN, Outcome
from paperlib.studies import depth, harder, products
from paperlib.studies.curriculum import TRAINED_DEPTH
from paperlib.studies.tables import Case


def _per_level(ponder: pd.DataFrame, y: str) -> Outcome:
    return claims.outcome(effects.slopes(ponder, "depth", y), claims.rises, STEP_MARGIN)


def modular_steps(table: pd.DataFrame) -> Outcome:
    rows = table[(table.kind == "ponder") & (table.operator == harder.MIXED)]
    return _per_level(rows, "expected_steps")


def deep_steps(table: pd.DataFrame) -> Outcome:
    return _per_level(table[table.name == "Ponder"], "steps")


def digit_steps(table: pd.DataFrame) -> Outcome:
    """A product against a sum of the same length."""
    longest = products.pooled(table[table.digits == products.LONGEST], "seed", "operation")
    each = effects.differences(longest, "operation", "product", "sum", "steps")
    return claims.outcome(each, claims.rises, STEP_MARGIN)


def lead(scores: pd.DataFrame) -> Outcome:
    """Ponder's accuracy less that of the most accurate other `name`."""
    others = scores[scores.name != "Ponder"].groupby("name").accuracy.mean()
    best = max(others.index, key=others.get, default="nothing")
    each = effects.differences(scores, "name", "Ponder", best, "accuracy")
    return claims.outcome(each, claims.rises, ACCURACY_MARGIN, f" Best baseline: {best}.")


def modular_lead(table: pd.DataFrame) -> Outcome:
    scores = harder.by_depth(table)
    return lead(scores[scores.depth > TRAINED_DEPTH])


def deep_lead(table: pd.DataFrame) -> Outcome:
    return lead(table[table.depth > depth.TRAINED])


_PONDER, _PAIR = (replace(harder.DEEPER, cells=cells) for cells in harder.SEEDS)
STUDIES = [depth.THREE, _PONDER, _PAIR]
_LEVEL, _LEAD = "steps per level of depth", "accuracy over the best baseline"
JUDGED = [
    Case("H2", "`ponder-deep`", _LEVEL, deep_steps, depth.THREE.stored, depth.STUDY.stored),
    Case("H2", "`ponder-modular`", _LEVEL, modular_steps, _PONDER.stored, harder.DEEPER.stored),
    Case("H2", "`ponder-digits`", "steps for × over +", digit_steps, None, products.STUDY.stored),
    Case("H3", "`ponder-deep`", _LEAD, deep_lead, depth.THREE.stored, depth.STUDY.stored),
    Case("H3", "`ponder-modular`", _LEAD, modular_lead, _PAIR.stored, harder.DEEPER.stored),
]
