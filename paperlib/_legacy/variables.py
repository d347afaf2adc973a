"""What `studies.variables` declared, drew and said. The test is in `studies._variables`."""

from __future__ import annotations

import pandas as pd
from matplotlib.figure import Figure

from paperlib.report import plots
from paperlib.report._verdicts import CONTROL, controls
from paperlib.workspace._catalogue import EXPERIMENTS

NOTEBOOK = "10_variables"
CELLS = {"interrupted": EXPERIMENTS["interrupted"].cells}
SEEDS = {"interrupted": EXPERIMENTS["interrupted"].seeds}


def finding(table: pd.DataFrame) -> str:
    deepest = table.query("model == 'ponder-modular'").query("depth == depth.max()")
    found = deepest.groupby("case").share.mean()
    patched, unpatched = (found[f"{who} states, donor's value"] for who in ("donor's", "own"))
    constants, _ = controls(table[table.model == "ponder"])
    return (
        f"In one step, `ponder-modular` gives {found['never asked']:.0%} of the values at depth "
        f"{deepest.depth.max()} that nobody had asked for, against {found['asked before']:.0%} of "
        f"those asked for, and {found['fresh start']:.0%} from a fresh start. Given another "
        f"problem's states, it gives that problem's value {patched:.0%} of the time, against "
        f"{unpatched:.0%}. In `ponder`, which reads characters, the same test finds "
        f"{constants:.0%} of bare constants; a verdict needs {CONTROL:.0%}."
    )


def draw(table: pd.DataFrame) -> Figure:
    """A panel for each model, a line for each case."""
    figure, axes = plots.panels(table.model.nunique(), 11, 3.6)
    for ax, (model, rows) in zip(axes, table.groupby("model", sort=False), strict=True):
        cases = zip(rows.groupby("case", sort=False), plots.PALETTE, strict=False)
        lines = {
            case: plots.seed_lines(ax, each, "depth", "share", c=colour)
            for (case, each), colour in cases
        }
        ax.set(title=model, xlabel="Depth of the new question", xticks=rows.depth.unique())
    axes[0].set(ylabel="Value found in one step", ylim=(-0.03, 1.03))
    figure.legend(lines.values(), lines, loc="outside right upper", frameon=False)
    return figure
