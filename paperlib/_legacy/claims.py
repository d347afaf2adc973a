"""Verdicts as pairs of words, which `report._outcome.Outcome` replaces."""

from __future__ import annotations

from itertools import combinations
from typing import NamedTuple

import pandas as pd

from paperlib.config import MODELS
from paperlib.report import effects
from paperlib.report._halts import SHOWN, UNITS
from paperlib.report._outcome import (
    ACCURACY_MARGIN,
    FAILS,
    HOLDS,
    INCONCLUSIVE,
    MIN_SEEDS,
    NOT_RUN,
    STEP_MARGIN,
    Rule,
    all_of,
    learners,
    learnt,
    learnt_by_all,
    no_difference,
    rises,
)
from paperlib.report._verdicts import CEILING, by_depth
from paperlib.report._wording import CLAIMS
from paperlib.report.analysis import LEARNT as LEARNT
from paperlib.report.analysis import listed
from paperlib.report.effects import Interval

NONE_LEARNT = " No Ponder learnt its task."

Judged = tuple[str, str]  # a verdict and our evidence


class Outcome(NamedTuple):
    effect: Interval
    verdict: str
    note: str = ""


def table(
    judged: dict[str, Judged], why_not_run: str = "Its study is not in this workspace."
) -> pd.DataFrame:
    """A row for each claim: claim, verdict, statement, paper, ours."""
    rows = []
    for claim, (statement, theirs) in CLAIMS.items():
        verdict, ours = judged.get(claim, (NOT_RUN, why_not_run))
        rows.append((claim, verdict, statement, theirs, ours))
    return pd.DataFrame(rows, columns=["claim", "verdict", "statement", "paper", "ours"])


def summary(verdicts: pd.DataFrame, n_seeds: int) -> str:
    """`table` in a sentence or two."""
    groups = verdicts.groupby("verdict", sort=False).claim
    text = " ".join(f"{verdict.capitalize()}: {listed(names)}." for verdict, names in groups)
    if n_seeds == 1:
        return f"{text} One seed gives no interval; run seeds 0–4 for verdicts."
    return text + f' "Learnt" takes {MIN_SEEDS} seeds to judge.' * (n_seeds < MIN_SEEDS)


def seeds_to_settle(each: pd.Series, rule: Rule, margin: float) -> str:
    """A sentence on how many seeds would give a verdict, at the mean and spread of `each`."""
    if each.count() < 2:
        return ""
    for n in range(each.count(), 1000):
        if rule(effects.expected_interval(each, n), margin) != INCONCLUSIVE:
            return f" At this mean and spread, {n} seeds would settle it."
    return " It lies so near the margin that 1,000 seeds would not settle it."


def outcome(each: pd.Series, rule: Rule, margin: float, note: str = "") -> Outcome:
    """`rule` on an effect that `each` has for every seed."""
    verdict = rule(effect := effects.interval(each), margin)
    advice = seeds_to_settle(each, rule, margin) if verdict == INCONCLUSIVE else ""
    return Outcome(effect, verdict, note + advice)


def model_gaps(test: pd.DataFrame, comparisons: int = 1) -> pd.DataFrame:
    """For each row of Table 1 and pair of models: their gap in accuracy, and C1's verdict on it."""
    rows = []
    for setting, row in test.groupby("setting", sort=False):
        for first, second in combinations(MODELS, 2):
            gap = effects.paired(row, "model", first, second, "correct", comparisons)
            pair = f"{first.title()} − {second.title()}"
            rows.append((setting, pair, *gap, no_difference(gap, ACCURACY_MARGIN)))
    return pd.DataFrame(rows, columns=["setting", "pair", *Interval._fields, "verdict"])


def c1(test: pd.DataFrame) -> Judged:
    gaps = model_gaps(test)
    rows = gaps.groupby("setting", sort=False).verdict.agg(all_of)
    widest = gaps.loc[gaps["mean"].abs().idxmax()]
    others = rows[rows != HOLDS]
    parts = [f"Holds on {len(rows) - len(others)} of {len(rows)} rows"]
    parts += [f"{v} on {listed(row.index)}" for v, row in others.groupby(others, sort=False)]
    gap = Interval(*widest[list(Interval._fields)])
    if gaps.low.isna().any():
        parts = ["One seed gives no interval"]
    ours = f"{'; '.join(parts)}. Widest gap: {widest.pair}, {gap:+z.3f}."
    corrected = model_gaps(test, comparisons=len(gaps))
    if all_of(rows) == FAILS and (milder := all_of(corrected.verdict)) != FAILS:
        ours += f" Corrected for its {len(gaps)} comparisons, the verdict would be {milder}."
    if all_of(rows) == INCONCLUSIVE:
        widest = gaps.loc[gaps[gaps.verdict == INCONCLUSIVE]["mean"].abs().idxmax()]
        first, _, second = widest.pair.lower().split()
        row = test[test.setting == widest.setting]
        each = effects.differences(row, "model", first, second, "correct")
        ours += seeds_to_settle(each, no_difference, ACCURACY_MARGIN)
    return all_of(rows), ours


def _expect(accuracies: pd.DataFrame, is_learnt: bool, pooled: bool) -> list[str]:
    verdicts = {is_learnt: HOLDS, not is_learnt: FAILS, None: INCONCLUSIVE}
    if pooled:
        return [verdicts[learnt_by_all(accuracies.stack().dropna())]]
    return [verdicts[learnt(accuracies[model])] for model in accuracies]


def _tally(accuracies: pd.DataFrame) -> str:
    passed = int((accuracies >= LEARNT).to_numpy().sum())
    return f"{passed} of {accuracies.count().sum()} runs (lowest {accuracies.min(axis=None):.3f})"


def c2(test: pd.DataFrame, pooled: bool = False) -> Judged:
    few, many = by_depth(test, "1K/5K/0", 2), by_depth(test, "1K/15K/0", 2)
    ours = f"Depth 2 reaches {LEARNT} in {_tally(few)} with 5K, and in {_tally(many)} with 15K."
    return all_of(_expect(few, False, pooled) + _expect(many, True, pooled)), ours


def c3(test: pd.DataFrame, pooled: bool = False) -> Judged:
    premise, deep = (by_depth(test, "1K/15K/5K", depth) for depth in (2, 3))
    ours = f"On 1K/15K/5K, depth 3 reaches {LEARNT} in {_tally(deep)}."
    if all_of(_expect(premise, True, pooled)) != HOLDS:
        return INCONCLUSIVE, f"{ours} Depth 2 does in {_tally(premise)}."
    return all_of(_expect(deep, True, pooled)), ours


def describe_halting(scored: pd.DataFrame, by: str, n_steps: int) -> str:
    """What the histograms of `scored`, split by the column `by`, do and do not show."""
    each = scored.groupby(["seed", by])[["correct", "at_ceiling"]].mean()
    steps, slope = scored.groupby(by).expected_steps.mean(), halting_slope(scored, by).effect
    name = {"n_equations": "With {} equations", "depth": "At depths {}"}[by]
    return (
        f"{name.format(listed(steps.index))}, Ponder's expected halting step is "
        f"{listed(f'{x:.2f}' for x in steps)}. That is {slope} steps per {UNITS[by]}. "
        f"On any seed, the lowest accuracy of a group is {each.correct.min():.3f}, and at most "
        f"{each.at_ceiling.max():.0%} of a group runs to the last step, N = {n_steps}."
    )


def halting_slope(fresh: pd.DataFrame, x: str) -> Outcome:
    """C4 if `x` is "n_equations", and C5 if it is "depth"."""
    scored, is_rise = learners(fresh).query(SHOWN[x]), x == "n_equations"
    each = effects.slopes(scored, x, "expected_steps" if "expected_steps" in scored else "steps")
    effect, verdict, note = outcome(each, rises if is_rise else no_difference, STEP_MARGIN)
    if "learnt" in scored and not scored.learnt.any():
        return Outcome(effect, INCONCLUSIVE, NONE_LEARNT)
    if (most := scored.groupby(["seed", x]).at_ceiling.mean().groupby(x).mean().max()) > CEILING:
        return Outcome(
            effect, verdict if is_rise else INCONCLUSIVE, f" {most:.0%} on step N.{note}"
        )
    return Outcome(effect, verdict, note)


def c4(fresh: pd.DataFrame) -> Judged:
    return _as_text(halting_slope(fresh, "n_equations"), UNITS["n_equations"])


def c5(fresh: pd.DataFrame) -> Judged:
    return _as_text(halting_slope(fresh, "depth"), UNITS["depth"])


def _as_text(found: Outcome, unit: str) -> Judged:
    return found.verdict, f"{found.effect} steps per {unit}.{found.note}"


def of_the_paper(test: pd.DataFrame, fresh: pd.DataFrame) -> dict[str, Judged]:
    """C1 to C5, from the predictions behind Table 1 and behind Figures 3 and 4."""
    return {"C1": c1(test), "C2": c2(test), "C3": c3(test), "C4": c4(fresh), "C5": c5(fresh)}
