"""The rules of `docs/claims.md`, and the verdicts on C1–C5. The studies judge the others."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from itertools import combinations
from typing import NamedTuple

import pandas as pd

from paperlib.config import MODELS
from paperlib.report import effects
from paperlib.report.analysis import LEARNT as LEARNT
from paperlib.report.analysis import listed
from paperlib.report.effects import Interval

HOLDS, FAILS, INCONCLUSIVE, NOT_RUN = "holds", "does not hold", "inconclusive", "not run"
PARTLY, UNTESTABLE = "holds in part", "cannot be tested"
NONE_LEARNT = " No Ponder learnt its task."

ACCURACY_MARGIN = 0.02  # "no difference" needs an interval inside ± this ...
STEP_MARGIN = 0.25  # ... or this many steps for each added level, dummy or link
MIN_SEEDS = 5  # for "learnt", which takes four seeds in five
MIN_RUNS = 3  # or, with fewer seeds, all of at least this many runs
CEILING = 0.5  # share of a group that halts at step N

# Figures 3 and 4, by what each varies: the problems that it shows, and the unit of its slope.
SHOWN = {"n_equations": "depth == 2", "depth": "n_equations == 4"}
UNITS = {"n_equations": "added dummy", "depth": "level of depth"}

Judged = tuple[str, str]  # a verdict and our evidence
Rule = Callable[[Interval, float], str]  # an effect and a margin -> a verdict


class Outcome(NamedTuple):
    effect: Interval
    verdict: str
    note: str = ""


# Each claim in our words, and what the paper offers for it.
CLAIMS = {
    "C1": (
        "The three models differ little in accuracy.",
        "Table 1: gaps of 0.31, 0.06, 0.09, 0.09 and 0.00, row by row.",
    ),
    "C2": (
        "5K problems are too few to learn depth 2; 15K are enough.",
        "Table 1: 0.35–0.44 with 5K, 0.91–1.00 with 15K.",
    ),
    "C3": (
        "Once depth 2 is learnt, 5K problems are enough for depth 3.",
        "Table 1: 0.99 for Loop and Ponder on 1K/15K/5K.",
    ),
    "C4": ("Ponder takes more steps as dummies are added.", "Figure 3."),
    "C5": ("At a fixed number of equations, its steps do not follow depth.", "Figure 4."),
    "C6": (
        "Its steps reflect the length of the chain in the context.",
        "Its reading of Figures 3 and 4; no separate test.",
    ),
    "H1": ("It works out every variable, asked for or not.", "A hypothesis, left untested."),
    "H2": ("It can think longer on harder problems.", "Its aim, left for later."),
    "H3": ("It generalises better for choosing its steps.", "The same aim."),
}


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


def no_difference(difference: Interval, margin: float) -> str:
    if difference.within(margin):
        return HOLDS
    return FAILS if difference.low > margin or difference.high < -margin else INCONCLUSIVE


def rises(difference: Interval, margin: float) -> str:
    if difference.high < margin:
        return FAILS
    return HOLDS if difference.low > 0 else INCONCLUSIVE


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


def learnt(accuracies: pd.Series) -> bool | None:
    """True on at least four seeds in five, False on at most one, and otherwise None."""
    share = (accuracies >= LEARNT).mean()
    if len(accuracies) < MIN_SEEDS or 1 / 5 < share < 4 / 5:
        return None
    return bool(share >= 4 / 5)


def learnt_by_all(accuracies: pd.Series) -> bool | None:
    """For a recipe with too few seeds, over all its runs: True if all reach it, False if none."""
    passed = accuracies >= LEARNT
    return bool(passed.all()) if len(passed) >= MIN_RUNS and passed.nunique() == 1 else None


def learners(table: pd.DataFrame) -> pd.DataFrame:
    """The rows of the runs that learnt their task or, if none did, all of them."""
    return table[table.learnt] if "learnt" in table and table.learnt.any() else table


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


def by_depth(test: pd.DataFrame, setting: str, depth: int) -> pd.DataFrame:
    """Test accuracy at one depth: a row for each seed, a column for each model."""
    rows = test[(test.setting == setting) & (test.depth == depth)]
    return rows.groupby(["seed", "model"], sort=False).correct.mean().unstack(sort=False)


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
