"""Effect sizes and their intervals. The seed is the unit throughout."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit


class Interval(NamedTuple):
    """A mean with its 95% interval. One seed gives no interval, and then every test is false."""

    mean: float
    low: float
    high: float

    def __format__(self, spec: str) -> str:
        mean, low, high = (f"{x:{spec or '+z.2f'}}" for x in self)
        return mean if math.isnan(self.low) else f"{mean} [{low}, {high}]"

    def within(self, margin: float) -> bool:
        return -margin < self.low and self.high < margin

    @property
    def excludes_zero(self) -> bool:
        return self.low > 0 or self.high < 0


def interval(per_seed: Iterable[float], comparisons: int = 1) -> Interval:
    """Student's t interval, with Bonferroni's correction if it is one of several `comparisons`.

    Seeds without a value, such as a mean of no problems, are left out.
    """
    values, level = pd.Series(list(per_seed), dtype=float).dropna(), 1 - 0.025 / comparisons
    half = stdtrit(len(values) - 1, level) * values.sem() if len(values) > 1 else math.nan
    return Interval(*map(float, (values.mean(), values.mean() - half, values.mean() + half)))


def expected_interval(per_seed: pd.Series, n: int) -> Interval:
    """What `n` seeds would give, if they had the same mean and standard deviation."""
    mean, half = per_seed.mean(), stdtrit(n - 1, 0.975) * per_seed.std() / math.sqrt(n)
    return Interval(mean, mean - half, mean + half)


def slopes(scored: pd.DataFrame, x: str, y: str = "steps") -> pd.Series:
    """For each seed, the least-squares slope through the mean of `y` at each value of `x`."""
    means = scored.groupby(["seed", x])[y].mean().unstack().dropna()
    if means.shape[1] < 2:
        return pd.Series(dtype=float)
    centred = means.columns.to_numpy(float) - np.mean(means.columns.to_numpy(float))
    return means.astype(float) @ (centred / (centred @ centred))


def halting_effects(scored: pd.DataFrame, x: str) -> pd.DataFrame:
    """Steps per unit of `x`: a row for each measure, with its interval and each seed's value."""
    rows, seeds = [], scored.seed.unique()
    for problems, subset in {"all": scored, "right answers": scored[scored.correct]}.items():
        for measure, y in {"halting step": "steps", "expected step": "expected_steps"}.items():
            each = slopes(subset, x, y).reindex(seeds)
            row = {"measure": measure, "problems": problems} | interval(each)._asdict()
            rows.append(row | each.add_prefix("seed ").to_dict())
    return pd.DataFrame(rows)


def differences(
    scores: pd.DataFrame, column: str, first: Hashable, second: Hashable, y: str
) -> pd.Series:
    """For each seed, the mean of `y` where `column` is `first`, less that where it is `second`."""
    means = scores.groupby(["seed", column])[y].mean().unstack()
    means = means.reindex(columns=list({first, second}))  # one that is absent gives NaN
    return means[first] - means[second]


def paired(
    scores: pd.DataFrame,
    column: str,
    first: Hashable,
    second: Hashable,
    y: str,
    comparisons: int = 1,
) -> Interval:
    """The interval of those `differences`."""
    return interval(differences(scores, column, first, second, y), comparisons)
