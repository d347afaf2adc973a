"""The few kinds of figure that notebooks and the test bed share. Each draws a tidy table.

`by` names the column that gives a line or a bar its colour, and `panel` the column or columns that
split the figure. An axis is labelled from `labels`, then `LABELS`, then its column's name. A model
has one colour throughout, and the legend stands beside the data. Adjust the rest on `figure.axes`.
"""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import cycle
from textwrap import fill
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from pandas.api.types import is_integer_dtype, is_number, is_numeric_dtype

from paperlib.config import MODELS
from paperlib.report.plots import COLOURS, GREY, PALETTE, panels, seed_lines, shades_of

Columns = str | Sequence[str]
Labels = Mapping[str, str] | None

LABELS = {
    "n_equations": "Equations",
    "setting": "Problems of depth 1/2/3",
    "steps": "Mean steps",
    "halting_step": "Mean halting step",
    "expected_steps": "Expected step",
}
_DASHES = (("-", "o"), ("--", "s"), (":", "^"), ("-.", "D"))


def _label(column: str, labels: Labels) -> str:
    return (LABELS | dict(labels or {})).get(column, column.replace("_", " ").capitalize())


def _several(columns: Columns | None) -> list[str]:
    return [columns] if isinstance(columns, str) else list(columns or ())


def _split(table: pd.DataFrame, columns: Columns | None) -> dict[Any, pd.DataFrame]:
    """The rows of each value, or of each combination of values joined by commas, in table order."""
    if not (columns := _several(columns)):
        return {"": table}
    groups = table.groupby(columns, sort=False, dropna=False)
    return {key[0] if len(key) == 1 else ", ".join(map(str, key)): rows for key, rows in groups}


def _colour_of(name: Hashable) -> str | None:
    """That of the model which `name` mentions, if any."""
    words = re.findall(r"[\w-]+", str(name).lower())
    return next((COLOURS[word] for word in words if word in COLOURS), None)


def styles(names: Iterable[Hashable]) -> dict[Any, dict[str, Any]]:
    """A model, such as "Loop, 128 steps", gets its colour, and numbers go from light to dark.
    Names that share a colour differ in their dashes and markers."""
    names = list(names)
    colours: list[Any] = list(map(_colour_of, names))
    if all(map(is_number, names)):
        names, colours = sorted(names), list(map(tuple, shades_of(len(names))))  # type: ignore[type-var]
    spare = cycle([colour for colour in (GREY, *PALETTE[::-1]) if colour not in colours])
    colours = [colour or next(spare) for colour in colours]
    dashes = (_DASHES[colours[:i].count(c) % len(_DASHES)] for i, c in enumerate(colours))
    return {
        name: {"color": colour, "linestyle": line, "marker": marker}
        for name, colour, (line, marker) in zip(names, colours, dashes, strict=True)
    }


def legend(figure: Figure, handles: Mapping[Any, Any], title: str | None = None) -> None:
    """Beside the panels, in place of any earlier legend. A `$` in a name is just a `$`."""
    figure.legends.clear()
    if named := {x.title() if x in MODELS else str(x): handles[x] for x in handles if x != ""}:
        box = figure.legend(named.values(), named, loc="outside right center", title=title)
        box.set_frame_on(False)
        for text in box.get_texts():
            text.set_parse_math(False)


def _grid(
    table: pd.DataFrame, x: str, y: Columns, panel: Columns | None, title: str, labels: Labels
) -> tuple[Figure, list[tuple[Axes, pd.DataFrame, str]]]:
    """Labelled panels, each with its rows and its `y`. Panels with the same `y` share a scale."""
    parts, ys = _split(table, panel), _several(y)
    across = min(len(parts), 5) if len(parts) > 1 else len(ys)
    down = -(-len(parts) * len(ys) // across)
    figure, axes = panels(across, min(12, 4.5 + 2.8 * across), 0.8 + 2.8 * down, False, down)
    cells, first = [], dict[str, Axes]()
    for column, (name, rows) in ((column, part) for column in ys for part in parts.items()):
        ax = axes.pop(0)
        heading = f"{_label(_several(panel)[0], labels)} {name}" if is_number(name) else str(name)
        ax.set_title(heading, fontsize=10, parse_math=False)
        ax.set_xlabel(_label(x, labels), parse_math=False)
        if first.setdefault(column, ax) is ax or ax.get_subplotspec().is_first_col():  # type: ignore[union-attr]
            ax.set_ylabel(_label(column, labels), parse_math=False)
        if first[column] is not ax:
            ax.sharey(first[column])
        if column in ("accuracy", "share"):
            ax.set_ylim(-0.03, 1.03)
        cells.append((ax, rows, column))
    for ax in axes:
        ax.remove()
    if title:
        figure.suptitle(title, parse_math=False)
    return figure, cells


def lines(
    table: pd.DataFrame,
    x: str,
    y: Columns,
    by: Columns | None = None,
    panel: Columns | None = None,
    *,
    title: str = "",
    labels: Labels = None,
    trained: float | None = None,
    log_x: bool = False,
    mean: bool = True,
) -> Figure:
    """The mean of each `y` against `x`, over a thin line for each `seed`. Values of `x` up to
    `trained` are shaded. Without `mean`, each seed has a full line."""
    table = table if "seed" in table else table.assign(seed=0)
    figure, cells = _grid(table, x, y, panel, title, labels)
    style, handles = styles(_split(table, by)), dict[Any, Any]()
    for ax, rows, column in cells:
        if is_numeric_dtype(rows[x]):
            rows = rows.sort_values(x, kind="stable")
        few = mean and rows[x].nunique() <= 12
        for name, own in _split(rows, by).items():
            look = style[name] | ({} if few else {"marker": "", "linewidth": 1.5 if mean else 0.8})
            for one in _split(own, None if mean else "seed").values():
                handles[name] = seed_lines(ax, one, x, column, **look)
        if log_x:
            ax.set_xscale("log")
            ax.minorticks_off()
        if few and (log_x or is_integer_dtype(rows[x])):
            ax.set_xticks(ticks := rows[x].unique(), map(str, ticks))
        for tick in ax.get_xticklabels():
            tick.set_parse_math(log_x and not few)
        if trained is not None:
            left, right = ax.get_xlim()
            handles["trained on"] = ax.axvspan(left, trained + 0.5, color=GREY, alpha=0.1, lw=0)
            ax.set_xlim(left, right)
    heading = _label(by, labels) if isinstance(by, str) and is_numeric_dtype(table[by]) else None
    legend(figure, dict.fromkeys(style) | handles, heading)
    return figure


def curves(table: pd.DataFrame, y: str, by: str, panel: str, label: str) -> Figure:
    """Each run's learning curve. Runs end at different updates, so they have no mean."""
    labels = {"step": "Updates", y: label}
    return lines(table, "step", y, by, panel, labels=labels, mean=False)


def bars(
    table: pd.DataFrame,
    x: str,
    y: Columns,
    by: Columns | None = None,
    panel: Columns | None = None,
    *,
    title: str = "",
    labels: Labels = None,
) -> Figure:
    """For each value of `x`, a bar for the mean of `y`, and a dot a row if it has several."""
    figure, cells = _grid(table, x, y, panel, title, labels)
    style, handles = styles(_split(table, by)), {}
    place, width = {value: i for i, value in enumerate(table[x].unique())}, 0.8 / len(style)
    for ax, rows, column in cells:
        for name, own in _split(rows, by).items():
            at = own[x].map(place) + (list(style).index(name) + 0.5) * width - 0.4
            means, several = own[column].groupby(at.to_numpy()).mean(), at.duplicated(keep=False)
            handles[name] = ax.bar(means.index, means, 0.92 * width, color=style[name]["color"])
            ax.scatter(at[several], own[column][several], s=8, c="black", zorder=3)
        ticks = [fill(str(value), 14, break_long_words=False) for value in place]
        longest = max(len(line) for tick in ticks for line in tick.split("\n"))
        crowded = longest * len(place) * len(cells) > 112
        slant: dict[str, Any] = {"rotation": 30, "ha": "right"} if crowded else {}
        ax.set_xticks(range(len(place)), ticks, fontsize=8, parse_math=False, **slant)
        ax.set(xlim=(-0.6, len(place) - 0.4))
    legend(figure, handles)
    return figure


def tradeoff(
    table: pd.DataFrame,
    by: Columns,
    x: str = "mean_steps",
    along: str = "threshold",
    panel: Columns | None = None,
    *,
    title: str = "",
    labels: Labels = None,
    zoom: float | None = None,
) -> Figure:
    """`accuracy` against steps: a curve through the mean over seeds at each value of `along`.
    With `zoom`, each panel is repeated from that accuracy up."""
    ys = ["accuracy"] if zoom is None else ["accuracy", "zoomed"]
    labels = {"zoomed": f"The same, from {zoom} up", **(labels or {})}
    figure, cells = _grid(table, x, ys, panel, title, labels)
    style, handles = styles(_split(table, by)), {}
    for ax, rows, column in cells:
        for name, own in _split(rows, by).items():
            means = own.groupby(along, dropna=False)[[x, "accuracy"]].mean()
            (handles[name],) = ax.plot(means[x], means.accuracy, markersize=5, **style[name])
        if zoom is not None and column == "zoomed":
            ax.set_ylim(zoom, 1 + (1 - zoom) / 30)
    legend(figure, handles)
    return figure


def heat_map(
    ax: Axes, shares: pd.DataFrame, texts: pd.DataFrame | None = None, colours: str = "Blues"
) -> AxesImage:
    """Values from 0 to 1, with `texts` written in their cells. The index and the columns give the
    ticks, and their names the axis labels. It returns the image, for `figure.colorbar`."""
    image = ax.imshow(shares, cmap=colours, vmin=0, vmax=1, aspect="auto")
    for axis, index in ((ax.xaxis, shares.columns), (ax.yaxis, shares.index)):
        axis.set_ticks(range(len(index)), map(str, index), parse_math=False)
        axis.set_label_text(_label(index.name or "", None))
    for row, written in enumerate([] if texts is None else texts.to_numpy()):
        for column, text in enumerate(written):
            colour = "white" if shares.iloc[row, column] > 0.6 else GREY
            ax.text(column, row, text, ha="center", va="center", c=colour, parse_math=False)
    return image
