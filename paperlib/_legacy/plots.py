"""Learning curves, which `report._plotters.curves` now draws."""

from __future__ import annotations

import pandas as pd
from matplotlib.figure import Figure

from paperlib.report.plots import COLOURS, panels, shades_of


def learning_curves(curves: pd.DataFrame, y: str = "accuracy") -> Figure:
    """A panel for each setting, a line for each run."""
    settings = list(curves.setting.unique())
    figure, axes = panels(len(settings), 3.6 + 1.7 * len(settings), 3.2)
    for ax, setting in zip(axes, settings, strict=True):
        for (model, seed), run in curves[curves.setting == setting].groupby(
            ["model", "seed"], sort=False
        ):
            label = model.title() if seed == curves.seed.min() else None
            ax.plot(run.step, run[y], ".-", color=COLOURS[model], label=label, markersize=3)
        ax.set(xlabel="Updates", title=setting)
    if y == "loss":
        axes[0].set(ylabel="Training loss", yscale="log")
    else:
        axes[0].set(ylabel="Validation accuracy", ylim=(-0.02, 1.02))
    axes[0].legend(frameon=False)
    return figure


def group_curves(curves: pd.DataFrame, y: str = "accuracy") -> Figure:
    """A panel for each depth, a colour for each equation count, a line for each seed."""
    depths = sorted(curves.depth.unique())
    figure, axes = panels(len(depths), 1.5 + 3 * len(depths), 3.2)
    shades, lines = shades_of(curves.n_equations.max()), {}
    for ax, depth in zip(axes, depths, strict=True):
        for (size, _), run in curves[curves.depth == depth].groupby(["n_equations", "seed"]):
            (lines[size],) = ax.plot(run.step, run[y], c=shades[size - 1], label=size, lw=1)
        ax.set(xlabel="Updates", title=f"Depth {depth}")
    figure.legend(
        handles=[lines[size] for size in sorted(lines)],
        title="Equations",
        loc="outside right upper",
    )
    axes[0].set_ylabel({"accuracy": "Validation accuracy", "steps": "Mean halting step"}[y])
    return figure
