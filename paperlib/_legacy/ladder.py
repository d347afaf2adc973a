"""The ladder: which of `laptop`'s departures from the paper gets Loop past 1K/5K/0?"""

from __future__ import annotations

import pandas as pd
from matplotlib.figure import Figure

from paperlib.report import analysis, plots
from paperlib.studies._controls import FULL_SIZE as FULL_SIZE
from paperlib.studies._controls import GOAL as GOAL
from paperlib.studies._controls import full_size_runs as full_size_runs
from paperlib.studies._controls import is_full_size as is_full_size
from paperlib.studies._controls import ladder_caption as caption  # noqa: F401
from paperlib.studies._controls import ladder_runs as runs  # noqa: F401
from paperlib.studies._controls import ladder_summary as summary  # noqa: F401
from paperlib.studies._controls import ladder_table as table  # noqa: F401
from paperlib.studies._controls import named as _named
from paperlib.workspace._cells import LADDER as LADDER
from paperlib.workspace._cells import RUNGS as RUNGS

NOTEBOOK = "07_controls"
CELLS = {"ladder": list(LADDER.values())}


def finding(scores: pd.DataFrame) -> str:
    means = scores.groupby("rung", sort=False).accuracy.mean()
    alone = means[means.index.str.startswith("plain + ")].rename(
        lambda x: x.removeprefix("plain + ")
    )
    each = "; ".join(f"{name} {x:.2f}" for name, x in alone.sort_values(ascending=False).items())
    not_run = "" if FULL_SIZE in means else " The paper's Loop has not been run at full size."
    return (
        f"On 1K/5K/0, the `plain` Loop scores {means['plain']:.2f}, and the `laptop` one "
        f"{means['laptop']:.2f}, or {means['laptop without its positions']:.2f} without its "
        f"positions. `plain` with one change: {each}.{not_run}"
    )


def draw(scores: pd.DataFrame) -> Figure:
    """A bar for each rung's mean, and a dot for each seed."""
    scores = _named(scores)
    figure, (accuracy, updates) = plots.panels(2, 10, 1.5 + 0.33 * scores.rung.nunique())
    means = scores.groupby("rung", sort=False).accuracy.mean()
    accuracy.barh(means.index, means, color=plots.COLOURS["loop"])
    accuracy.scatter(scores.accuracy, scores.rung, s=12, c="black", zorder=3)
    paper = accuracy.axvline(analysis.PAPER_TABLE1.loop["1K/5K/0"], color=plots.GREY, linestyle=":")
    accuracy.set(xlabel="Test accuracy", xlim=(0, 1.02))
    accuracy.invert_yaxis()
    row, never = scores.rung.map(means.index.get_loc), scores.to_goal.isna()
    updates.scatter(scores.to_goal[~never], row[~never], s=20, c="black")
    crosses = updates.scatter(scores.updates[never], row[never], marker="x", c=plots.GREY)
    updates.set(xlabel=f"Updates until validation accuracy is {GOAL}", xlim=(0, None))
    names = ["the paper's Loop", "not by the end"]
    figure.legend([paper, crosses], names, loc="outside right upper", frameon=False)
    figure.suptitle("What each change buys Loop on 1K/5K/0")
    return figure
