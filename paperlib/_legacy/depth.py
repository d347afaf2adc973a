"""What `studies.depth` declared, drew and said. Its measurements are in `studies._deep`."""

from __future__ import annotations

import pandas as pd
from matplotlib.figure import Figure

from paperlib.report import plots
from paperlib.report.analysis import listed
from paperlib.studies._deep import DEPTHS, EQUATIONS
from paperlib.tasks._curriculum import TRAINED_DEPTH
from paperlib.workspace import _cells
from paperlib.workspace._catalogue import EXPERIMENTS

TRAINED = TRAINED_DEPTH
PONDER, LOOP = _cells.DEEP["ponder"], _cells.DEEP["loop"]
NOTEBOOK = "16_deep"
SEEDS = {"deep": (1, 2, 3), "pieces": (1,), "deep_pair": range(10, 14), "deep_vanilla": (10,)}
CELLS = {x: EXPERIMENTS[x].cells for x in ("deep", "deep_pair", "deep_vanilla", "pieces")}


def finding(table: pd.DataFrame) -> str:
    ponder = table[table.name == "Ponder"].groupby("depth")
    each = {d: listed(f"{x:.3f}" for x in ponder.get_group(d).accuracy) for d in (32, 100)}
    steps, loop = ponder.steps.mean(), table.query("depth == 100").groupby("name").accuracy.mean()
    leaves = table.query(f"depth == {TRAINED} and name == 'Loop, confidence exit'").steps.mean()
    return (
        f"Trained on depths 1–{TRAINED}, Ponder scores {each[32]} at depth 32, seed by seed, and "
        f"{each[100]} at depth 100. Among the same {EQUATIONS} equations, it halts after "
        f"{steps[TRAINED]:.1f} steps at depth {TRAINED}, and {steps[100]:.1f} at depth 100. There, "
        f"Loop scores {loop[f'Loop, {EQUATIONS} steps']:.2f} if it always takes {EQUATIONS} steps, "
        f"and {loop['Loop, confidence exit']:.2f} with its most accurate confidence exit, which "
        f"takes {leaves:.0f} steps even at depth {TRAINED}."
    )


def draw(table: pd.DataFrame) -> Figure:
    """Accuracy and steps against depth, with the trained depths shaded."""
    figure, axes = plots.panels(2, 11, 3.8, sharey=False)
    for ax, y in zip(axes, ("accuracy", "steps"), strict=True):
        lines = {}
        for name, rows in table.groupby("name", sort=False):
            style = {"linestyle": "--", "marker": "s"} if "exit" in name else {}
            colour = plots.COLOURS[name.partition(",")[0].lower()]
            order = 3 if name == "Ponder" else 2
            lines[name] = plots.seed_lines(ax, rows, "depth", y, c=colour, zorder=order, **style)
        shade = ax.axvspan(0.8, TRAINED + 0.5, color=plots.GREY, alpha=0.1, linewidth=0)
        ax.set(xscale="log", xlabel=f"Depth, among {EQUATIONS} equations", xlim=(0.8, None))
        ax.set_xticks(DEPTHS, map(str, DEPTHS))
        ax.minorticks_off()
    axes[0].set(ylabel="Test accuracy", ylim=(0, 1.03))
    axes[1].set(ylabel="Mean steps", ylim=(0, None))
    halts = table[table.name == "Ponder"].groupby("depth").steps.mean()
    figure.suptitle(
        f"Trained on depths 1–{TRAINED}, Ponder takes {halts[TRAINED]:.0f} steps at depth "
        f"{TRAINED} and {halts[100]:.0f} at depth 100"
    )
    handles, names = [*lines.values(), shade], [*lines, "trained depths"]
    figure.legend(handles, names, loc="outside right upper", frameon=False)
    return figure
