"""Do the findings on halting and on depth 3 depend on the recipe?"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import product

import pandas as pd
from matplotlib.figure import Figure

from paperlib.config import FIGURES, TABLE1
from paperlib.experiments import Cell
from paperlib.report import analysis, claims, plots
from paperlib.report.claims import LEARNT
from paperlib.studies.superseded import ROW3_CONTROLS
from paperlib.workspace._lab import Lab
from paperlib.workspace.store import Run
from paperlib.workspace.variants import changing

UNIFORM = changing(by_length=False, easy_steps=0, easy_repeats=1, repeats=1)

# Each control is a set of named cells; the first is the paper's own, to compare with.
CONTROLS = {
    "halting": {
        "as published": Cell("ponder", FIGURES),
        "uniform sampling": Cell("ponder", FIGURES, then=UNIFORM),
        "N = 10": Cell("ponder", FIGURES, then=changing(steps=10)),
    },
    "depth3": {
        "1K/15K/5K": Cell("loop", TABLE1[4]),
        "1K/5K/5K": Cell("loop", (1000, 5000, 5000)),
        "1K/0/5K": Cell("loop", (1000, 0, 5000)),
    },
    "row3": ROW3_CONTROLS,
}
NOTEBOOK = "07_controls"
CELLS = {"controls": [*CONTROLS["halting"].values(), *CONTROLS["depth3"].values()]}

# What each figure varies, and the problems that it shows.
VIEWS = {"Figure 3": ("n_equations", "depth == 2"), "Figure 4": ("depth", "n_equations == 4")}


def gather(lab: Lab, name: str, table: Callable[[Sequence[Run]], pd.DataFrame]) -> pd.DataFrame:
    """`table` of the runs of each cell of one control."""
    tables = {label: table(lab.runs([cell])) for label, cell in CONTROLS[name].items()}
    return pd.concat(tables, names=["control"]).reset_index("control").reset_index(drop=True)


def fresh(runs: Sequence[Run]) -> pd.DataFrame:
    return analysis.predictions(runs, "fresh").assign(n_steps=runs[0].config.model.steps)


def test(runs: Sequence[Run]) -> pd.DataFrame:
    return analysis.predictions(runs, "test")


def outcome(runs: Sequence[Run], depth: int) -> pd.DataFrame:
    """A row for each run: its test accuracy at one depth, its steps and why it stopped."""
    accuracy = test(runs).query(f"depth == {depth}").groupby("seed").correct.mean()
    effort = analysis.effort(runs)[["seed", "steps", "stopped"]]
    return effort.assign(accuracy=effort.seed.map(accuracy))


def halting_summary(scored: pd.DataFrame) -> pd.DataFrame:
    """For each control and figure: the slope, its claim's verdict, and the worst seed's groups."""
    rows = []
    for (title, (x, query)), control in product(VIEWS.items(), scored.control.unique()):
        shown = scored[scored.control == control].query(query)
        groups = analysis.by_group(shown, within=["seed"])
        slope, verdict, _ = claims.halting_slope(shown, x)
        worst = f"{groups.accuracy.min():.3f}", f"{groups.at_ceiling.max():.0%}"
        rows.append((title, control, f"{slope}", verdict, *worst))
    columns = ["figure", "control", "slope", "verdict", "lowest accuracy", "most at the ceiling"]
    return pd.DataFrame(rows, columns=columns)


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
