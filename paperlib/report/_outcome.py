"""What a test of a claim found, and the rules of `docs/claims.md` that all claims share."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from paperlib.report import effects
from paperlib.report.analysis import LEARNT
from paperlib.report.effects import Interval

HOLDS, FAILS, INCONCLUSIVE, NOT_RUN = "holds", "does not hold", "inconclusive", "not run"
TOO_FEW = "too few seeds"  # it has run, but not on the seeds that its rule asks for
UNJUDGED = {NOT_RUN, TOO_FEW}
PARTLY, UNTESTABLE = "holds in part", "cannot be tested"

ACCURACY_MARGIN = 0.02  # "no difference" needs an interval inside ± this ...
STEP_MARGIN = 0.25  # ... or this many steps for each added level, dummy or link
MIN_SEEDS = 5  # for "learnt", which takes four seeds in five
MIN_RUNS = 3  # or, with fewer seeds, at least this many runs
FAITHFUL_LEARNT = 0.9  # in place of `LEARNT`; the lowest success in the paper's table is 0.9134

Rule = Callable[[Interval, float], str]  # an effect and a margin -> a result


@dataclass(frozen=True)
class Outcome:
    """A claim, or one case of it, judged. It holds no sentence: `_wording` makes those."""

    claim: str = ""
    case: str = ""
    interval: Interval = Interval(math.nan, math.nan, math.nan)
    margin: float = math.nan
    result: str = NOT_RUN
    unit: str = ""
    seeds: int = 0  # that have an estimate
    needed: float = 0  # the seeds that would settle an inconclusive result; infinite if too many
    facts: Mapping[str, Any] = field(default_factory=dict)  # what else was measured, by name
    parts: tuple[Outcome, ...] = ()  # the cases of a whole claim

    @property
    def estimate(self) -> float:
        return self.interval.mean


def no_difference(difference: Interval, margin: float) -> str:
    if difference.within(margin):
        return HOLDS
    return FAILS if difference.low > margin or difference.high < -margin else INCONCLUSIVE


def rises(difference: Interval, margin: float) -> str:
    if difference.high < margin:
        return FAILS
    return HOLDS if difference.low > margin else INCONCLUSIVE


def judged(each: pd.Series, rule: Rule, margin: float, **facts: Any) -> Outcome:
    """`rule` on an effect that `each` has for every seed."""
    result, seeds, needed = rule(effect := effects.interval(each), margin), each.count(), 0.0
    if result == INCONCLUSIVE and seeds > 1:
        results = (
            (n, rule(effects.expected_interval(each, n), margin)) for n in range(seeds, 1000)
        )
        needed = next((n for n, found in results if found != INCONCLUSIVE), math.inf)
    return Outcome("", "", effect, margin, result, seeds=seeds, needed=needed, facts=facts)


def all_of(verdicts: Iterable[str]) -> str:
    """A claim with several parts fails if one does, and holds if all do."""
    found = set(verdicts)
    return FAILS if FAILS in found else HOLDS if found == {HOLDS} else INCONCLUSIVE


def over_cases(verdicts: Iterable[str]) -> str:
    """For a claim that is judged apart for several models or settings."""
    found = set(verdicts)
    if HOLDS in found:
        return HOLDS if len(found) == 1 else PARTLY
    return FAILS if found - {UNTESTABLE} == {FAILS} else INCONCLUSIVE


def learnt(accuracies: pd.Series) -> bool | None:
    """True on at least four seeds in five, False on at most one, and otherwise None."""
    share = (accuracies >= LEARNT).mean()
    if len(accuracies) < MIN_SEEDS or 1 / 5 < share < 4 / 5:
        return None
    return bool(share >= 4 / 5)


def learnt_by_all(accuracies: pd.Series, threshold: float = LEARNT) -> bool | None:
    """For a recipe with too few seeds, over all its runs: True if all reach it, False if none."""
    passed = accuracies >= threshold
    return bool(passed.all()) if len(passed) >= MIN_RUNS and passed.nunique() == 1 else None


def learnt_on_three(accuracies: pd.Series) -> bool | None:
    """True if the mean and two seeds in three reach 0.9. False if the mean does not, and at most
    one seed in three does. Otherwise, or with fewer seeds, None."""
    if len(accuracies) < MIN_RUNS:
        return None
    share = (accuracies >= FAITHFUL_LEARNT).mean()
    if round(accuracies.mean(), 9) >= FAITHFUL_LEARNT:
        return True if share >= 2 / 3 else None
    return False if share <= 1 / 3 else None


def learners(table: pd.DataFrame) -> pd.DataFrame:
    """The rows of the runs that learnt their task or, if none did, all of them."""
    return table[table.learnt] if "learnt" in table and table.learnt.any() else table
