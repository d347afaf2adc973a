"""Figures of the tables that `sweep`, `by_group` and `tradeoff` give."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from pandas.api.types import is_numeric_dtype

from paperlib.config import check_choice
from paperlib.report import _plotters, effects, plots
from paperlib.testbed._tables import options_of
from paperlib.workspace import variants
from paperlib.workspace._lab import captioned

_LABELS = {"accuracy": "Test accuracy", "halting_step": "Mean halting step"}


def plot_sweep(table: pd.DataFrame, x: str | None = None) -> Figure:
    """Accuracy and halting step against the option `x`, by default the last one that varies.

    A dot is a seed, and a bar the 95% interval of their mean. Other options get a colour each.
    """
    options = options_of(table)
    varying = [name for name in options if table[name].map(str).nunique() > 1]
    check_choice("option", x := x or (varying or options[:1])[-1], options)
    table, title = _named(table, but=x)
    place = {value: i for i, value in enumerate(table[x].map(str).unique())}
    styles, handles = _plotters.styles(table.variant.unique()), {}
    figure, axes = plots.panels(2, 9, 3.4, sharey=False)
    for ax, (y, label) in zip(axes, _LABELS.items(), strict=True):
        for i, (name, rows) in enumerate(table.groupby("variant", sort=False)):
            at = rows[x].map(str).map(place) + 0.5 * (i + 0.5) / len(styles) - 0.25
            intervals = np.array([effects.interval(seeds) for _, seeds in rows[y].groupby(at)])
            mean, *ends = intervals.clip(*((0, 1) if y == "accuracy" else (1, None))).T
            look: dict[str, Any] = styles[name] | {"linestyle": "", "capsize": 3, "label": name}
            handles[name] = ax.errorbar(sorted(set(at)), mean, abs(np.array(ends) - mean), **look)
            ax.scatter(at + 0.04, rows[y], s=8, c="black", zorder=3)
        ax.set(xlabel=x, ylabel=label, xlim=(-0.6, len(place) - 0.4))
        ax.set_xticks(list(place.values()), list(place), parse_math=False)
    _plotters.legend(figure, handles)
    return _described(figure, table, title)


def plot_by_group(groups: pd.DataFrame, label: str = "Group") -> Figure:
    """Accuracy and halting step for each group of `by_group`'s table, with a colour a variant."""
    groups, title = _named(groups, needs=("group", "by_group"))
    draw = _plotters.lines if is_numeric_dtype(groups.group) else _plotters.bars
    ys = [name for name in _LABELS if groups[name].notna().any()]
    figure = draw(groups, "group", ys, "variant", labels=_LABELS | {"group": label})
    return _described(figure, groups, title)


def plot_tradeoff(exits: pd.DataFrame) -> Figure:
    """Accuracy against mean steps from `tradeoff`'s table: a panel a variant, a curve an exit."""
    exits, title = _named(exits, needs=("exit", "tradeoff"))
    figure = _plotters.tradeoff(exits, "exit", panel="variant", labels=_LABELS)
    return _described(figure, exits, title)


def _named(
    table: pd.DataFrame, but: str = "", needs: tuple[str, str] = ("accuracy", "sweep")
) -> tuple[pd.DataFrame, str]:
    """`table` with a `variant` that names the options that vary, and a title of the others."""
    options = [name for name in options_of(table) if name != but]
    if needs[0] not in table:
        raise ValueError(f"this plot needs the table that paperlib.{needs[1]} returns")
    texts = pd.DataFrame({name: table[name].map(str) for name in options}, table.index)
    varying = [n for n in options if texts[n].nunique() > 1] or ["model"] * ("model" in options)
    names = [
        ", ".join(row[name] if name == "model" else f"{name}={row[name]}" for name in varying)
        for _, row in texts.iterrows()
    ]
    fixed = {name: texts[name].iloc[0] for name in options if name not in varying}
    return table.assign(variant=names).reset_index(drop=True), variants.label(fixed)


def _described(figure: Figure, table: pd.DataFrame, title: str) -> Figure:
    """The caption counts the seeds that are in `table`, however its rows were chosen."""
    seeds = f"{(count := table.seed.nunique())} seed{'s' * (count > 1)}"
    figure.suptitle(title, fontsize=10, parse_math=False)
    return captioned(figure, table.attrs.get("caption", "{seeds}").replace("{seeds}", seeds))
