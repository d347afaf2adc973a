"""The figures of `harder`."""

from __future__ import annotations

from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from paperlib._legacy.harder import AIM
from paperlib.report import plots
from paperlib.tasks._curriculum import TRAINED_DEPTH

STYLES: dict[str, dict[str, Any]] = {
    "Vanilla": {"color": plots.COLOURS["vanilla"]},
    "Loop, equal steps": {"color": plots.COLOURS["loop"], "linestyle": "--", "marker": "s"},
    "Loop, all steps": {"color": plots.COLOURS["loop"]},
    "Ponder": {"color": plots.COLOURS["ponder"]},
}


def depths(scores: pd.DataFrame) -> Figure:
    """Accuracy and steps against depth, with the trained depths shaded."""
    figure, axes = plots.panels(2, 11, 3.8, sharey=False)
    for ax, y in zip(axes, ("accuracy", "steps"), strict=True):
        lines = {
            name: plots.seed_lines(ax, scores[scores.name == name], "depth", y, **style)
            for name, style in STYLES.items()
        }
        shade = ax.axvspan(0.7, TRAINED_DEPTH + 0.5, color=plots.GREY, alpha=0.1, linewidth=0)
        ax.set(xlabel="Depth", xticks=scores.depth.unique(), xlim=(0.7, None), ylim=(0, None))
    aim = axes[0].axhline(AIM, color=plots.GREY, linestyle=":")
    halts = scores[scores.name == "Ponder"].groupby("depth").steps.mean()
    figure.suptitle(
        f"Trained on depths 1–{TRAINED_DEPTH}, Ponder takes {halts.iloc[0]:.1f} steps at depth 1 "
        f"and {halts.iloc[-1]:.1f} at depth {halts.index[-1]}"
    )
    axes[0].set_ylabel("Test accuracy")
    axes[1].set_ylabel("Mean encoder steps")
    handles, names = [*lines.values(), shade, aim], [*lines, "trained depths", "the aim"]
    figure.legend(handles, names, loc="outside right upper", frameon=False)
    return figure


def loop_steps(loop: pd.DataFrame) -> Figure:
    """Loop's accuracy if it is stopped at each step, a line for each depth."""
    figure, (ax,) = plots.panels(1, 8, 3.6)
    means = loop.pivot_table("accuracy", "steps", "depth")
    for depth, colour in zip(means, plots.shades_of(means.shape[1]), strict=True):
        ax.plot(means[depth], ".-", color=colour, label=depth)
    ax.set(xlabel="Loop's steps", ylabel="Test accuracy", ylim=(0, 1.03), xticks=means.index[1::2])
    figure.legend(title="Depth", loc="outside right upper", frameon=False)
    return figure


def operators(scores: pd.DataFrame) -> Figure:
    """Ponder's steps under each operator, a panel for each modulus and depth."""
    groups = scores[scores.name == "Ponder"].groupby(["modulus", "depth"])
    figure, axes = plots.panels(len(groups), 10, 3.2)
    for ax, ((modulus, depth), rows) in zip(axes, groups, strict=True):
        shown = rows.assign(operator=rows.operator.replace({"-": "−", "*": "×"}))
        plots.seed_lines(ax, shown, "operator", "steps", **STYLES["Ponder"])
        ax.set(title=f"mod {modulus}, depth {depth}", xlabel="Operator", xlim=(-0.4, 2.4))
    axes[0].set(ylabel="Mean halting step", ylim=(0, None))
    return figure
