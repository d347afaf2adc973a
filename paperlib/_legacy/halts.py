"""Figures 3 and 4 in full: the mass of p_n, where it halts, and where its answer has settled."""

from __future__ import annotations

from functools import partial
from itertools import product

import pandas as pd
from matplotlib.figure import Figure

from paperlib._legacy import claims
from paperlib._legacy.claims import SHOWN, UNITS
from paperlib.config import VERDICT_SEEDS
from paperlib.report import analysis, plots
from paperlib.report._halts import STUDIES as STUDIES
from paperlib.report._halts import for_figures as for_figures
from paperlib.report._halts import histogram as histogram
from paperlib.report._halts import means as means
from paperlib.report._halts import measure as measure
from paperlib.report._halts import name_of as name_of
from paperlib.report._halts import settled_steps as settled_steps
from paperlib.report._verdicts import Case
from paperlib.studies._controls import compared as compared
from paperlib.studies._controls import settling as settling
from paperlib.workspace._catalogue import EXPERIMENTS
from paperlib.workspace._cells import PRIORS as PRIORS
from paperlib.workspace._lab import Lab

NOTEBOOK = "07_controls"
CELLS = {name: EXPERIMENTS[name].cells for name in (*PRIORS, "no_gate", "halts")}
SEEDS = dict.fromkeys(PRIORS, VERDICT_SEEDS[:3]) | {"halts": VERDICT_SEEDS, "no_gate": (10,)}


def draw(table: pd.DataFrame) -> Figure:
    """From `compared`: Figures 3 and 4 as mean steps, a column for each loss and one for Loop."""
    models = table.groupby("name", sort=False)
    figure, axes = plots.panels(len(models), 12, 5.2, rows=2)
    for ax, (x, (name, runs)) in zip(axes, product(SHOWN, models), strict=True):
        rows = runs.query(SHOWN[x]).sort_values(x)
        plots.seed_lines(ax, rows, x, "settled_step", c=plots.GREY, ls="--", label="settled")
        if name != "Loop":
            colour = plots.COLOURS["ponder"]
            plots.seed_lines(ax, rows, x, "expected_steps", c=colour, label="expected")
        ax.set(xlabel=plots.AXES[x], xticks=rows[x].unique())
        ax.set_title(name, fontsize=10)
    for ax, figure_name in zip(axes[:: len(models)], ("Figure 3", "Figure 4"), strict=True):
        ax.set_ylabel(f"Mean step, as in {figure_name}")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside right upper", frameon=False)
    return figure


def _scored(lab: Lab) -> pd.DataFrame:
    return analysis.predictions(lab.runs("figures"), "fresh")


def _measured(cells: str, lab: Lab) -> pd.DataFrame | None:
    if cells == "halts":  # the paper's own runs, which are trained and measured if need be
        STUDIES[cells].table(lab)
    if (table := STUDIES[cells].stored(lab)) is None:
        return None
    return means(table).merge(table[["seed", "learnt"]].drop_duplicates())


def _case(claim: str, x: str, cells: str) -> Case:
    name, judge = partial(name_of, cells), partial(claims.halting_slope, x=x)
    earlier = _scored if cells == "halts" else None
    return Case(claim, name, f"steps per {UNITS[x]}", judge, partial(_measured, cells), earlier)


JUDGED = [_case("C4", "n_equations", cells) for cells in ("halts", *PRIORS)]
JUDGED.append(_case("C5", "depth", "halts"))
