"""Do the findings on halting and on depth 3 depend on the recipe?"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import product

import pandas as pd
from matplotlib.figure import Figure

from paperlib._legacy.claims import LEARNT
from paperlib.report import analysis, plots
from paperlib.studies._controls import gather as gather
from paperlib.studies._controls import halting_summary as halting_summary
from paperlib.studies._controls import outcome as outcome
from paperlib.workspace._cells import CONTROLS as CONTROLS
from paperlib.workspace._cells import UNIFORM as UNIFORM
from paperlib.workspace._lab import Lab
from paperlib.workspace.store import Run

NOTEBOOK = "07_controls"
CELLS = {"controls": [*CONTROLS["halting"].values(), *CONTROLS["depth3"].values()]}

# What each figure varies, and the problems that it shows.
VIEWS = {"Figure 3": ("n_equations", "depth == 2"), "Figure 4": ("depth", "n_equations == 4")}


def fresh(runs: Sequence[Run]) -> pd.DataFrame:
    return analysis.predictions(runs, "fresh").assign(n_steps=runs[0].config.model.steps)


def test(runs: Sequence[Run]) -> pd.DataFrame:
    return analysis.predictions(runs, "test")


def finding(lab: Lab) -> str:
    lab.runs("controls")  # all together, which keeps every worker busy
    verdicts = halting_summary(gather(lab, "halting", fresh)).groupby("figure").verdict.unique()
    three, four = (" or ".join(verdicts[title]) for title in VIEWS)
    deep = gather(lab, "depth3", partial(outcome, depth=3)).groupby("control").accuracy.mean()
    return (
        f"Under the three recipes, the verdict on Figure 3 is **{three}**, and that on Figure 4 "
        f"**{four}**. At depth 3, Loop scores {deep['1K/15K/5K']:.2f} beside 15K problems of depth "
        f"2, {deep['1K/5K/5K']:.2f} beside 5K, and {deep['1K/0/5K']:.2f} beside none."
    )


def by_seed(scores: pd.DataFrame) -> pd.DataFrame:
    """`outcome` as text, with a row for each control and a column for each seed."""
    table = scores.pivot_table("accuracy", "control", "seed", sort=False)
    return table.map("{:.3f}".format).add_prefix("seed ").reset_index()


def draw_halting(groups: pd.DataFrame) -> Figure:
    """Figures 3 and 4 as mean steps, a column for each control. `groups` has a row a seed."""
    controls = list(groups.control.unique())
    figure, axes = plots.panels(len(controls), 9, 5.5, rows=2)
    for ax, (title, control) in zip(axes, product(VIEWS, controls), strict=True):
        x, query = VIEWS[title]
        rows = groups[groups.control == control].query(query)
        plots.seed_lines(ax, rows, x, "mean_step", color=plots.COLOURS["ponder"])
        failing = rows[rows.accuracy < LEARNT]
        crosses = ax.scatter(failing[x], failing.mean_step, marker="x", c="black", zorder=3)
        ceiling = ax.axhline(rows.n_steps.max(), color=plots.GREY, linestyle=":")
        ax.set(xlabel=plots.AXES[x], xticks=rows[x].unique(), title=f"{title}, {control}")
    for ax in axes[:: len(controls)]:
        ax.set_ylabel("Mean halting step")
    axes[0].legend([ceiling, crosses], ["N", f"accuracy under {LEARNT}"], frameon=False)
    return figure


def histograms(scored: pd.DataFrame, control: str, title: str) -> tuple[Figure, pd.DataFrame]:
    """Figure 3 or Figure 4 under one control, and its table."""
    x, query = VIEWS[title]
    shown = scored[scored.control == control].query(query)
    histogram = analysis.halting_histogram(shown, shown.n_steps.max())
    return plots.halting(histogram, x, f"{title}, {control}"), histogram


def draw_accuracy(scores: pd.DataFrame, title: str) -> Figure:
    """Loop's accuracy under each control: a bar for the mean, a dot for each seed."""
    figure, (ax,) = plots.panels(1, 7, 1.3 + 0.5 * scores.control.nunique())
    means = scores.groupby("control", sort=False).accuracy.mean()
    ax.barh(means.index, means, color=plots.COLOURS["loop"])
    ax.scatter(scores.accuracy, scores.control, s=12, c="black", zorder=3)
    ax.set(xlabel="Test accuracy", xlim=(0, 1.02), title=title)
    ax.invert_yaxis()
    return figure
