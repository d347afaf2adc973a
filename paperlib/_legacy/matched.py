"""What `studies.matched` declared, drew and said. Its measurements are in `studies._length`."""

from __future__ import annotations

import pandas as pd
from matplotlib.figure import Figure

from paperlib.report import plots
from paperlib.report._tables import Study
from paperlib.report.effects import Interval
from paperlib.studies._length import LINK, factors, measure
from paperlib.studies._length import STUDY as ON_MENDED
from paperlib.workspace import _cells
from paperlib.workspace._catalogue import EXPERIMENTS
from paperlib.workspace._lab import Lab

NOTEBOOK = "09_length"
CELLS, SEEDS = {"mended": [_cells.MENDED]}, {"mended": EXPERIMENTS["mended"].seeds}
STUDY = Study("matched", "general", measure)


def link(table: pd.DataFrame) -> Interval:
    """The factor `LINK` alone."""
    return Interval(*factors(table).set_index("effect").loc[LINK])


def link_groups(table: pd.DataFrame) -> pd.DataFrame:
    """The groups that the factor `LINK` compares."""
    return table.query("depth == 2 and needed_digits == 0 and kind in ('chain', 'branch')")


def draw(table: pd.DataFrame) -> Figure:
    """Halting step as dummies are added, and as their numbers grow."""
    figure, (added, grown) = plots.panels(2, 10, 3.6)
    drawn = table.query("depth == 2 and needed_digits == 0").groupby("kind", sort=False)
    for (kind, rows), colour in zip(drawn, plots.shades_of(len(drawn)), strict=True):
        plots.seed_lines(
            added, rows, "dummies", "steps", color=colour, label=kind.replace("_", " ")
        )
    added.set(
        xlabel="Dummies, at depth 2", xticks=table.dummies.unique()[:4], ylabel="Mean halting step"
    )
    added.legend(title="Kind of dummy", frameon=False)
    resized = table.query("needed_digits > 0").groupby("needed_digits")
    for (digits, rows), colour in zip(resized, plots.shades_of(2), strict=True):
        plots.seed_lines(grown, rows, "dummy_digits", "steps", color=colour, label=digits)
    grown.set(xlabel="Digits in each of three dummies' numbers", xticks=[1, 3])
    grown.legend(title="Digits in needed numbers", frameon=False)
    return figure


def finding(lab: Lab) -> str:
    table = ON_MENDED.counted(lab)
    rows = factors(table, "expected_steps").sort_values("mean", ascending=False).itertuples()
    sizes = {row.effect: Interval(row.mean, row.low, row.high) for row in rows}
    clear = "; ".join(f"{name}, {size}" for name, size in sizes.items() if size.low > 0)
    return f"Expected steps are clearly added by: {clear or 'nothing'}."
