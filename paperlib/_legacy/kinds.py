"""What `studies.kinds` declared, drew and said. Its measurements are in `studies._dummies`."""

from __future__ import annotations

import pandas as pd
from matplotlib.figure import Figure

from paperlib.report import plots
from paperlib.report.analysis import listed
from paperlib.studies._dummies import STUDY, TARGET, by_depth, distinct
from paperlib.tasks import mixed
from paperlib.workspace._catalogue import EXPERIMENTS
from paperlib.workspace._lab import Lab

NOTEBOOK = "08_dummies"
CELLS = {name: EXPERIMENTS[name].cells for name in ("additive", "general")}


def draw(scores: pd.DataFrame) -> Figure:
    """A panel for each kind, a line for each model."""
    figure, axes = plots.panels(len(mixed.KINDS), 11, 3.2)
    for ax, (kind, rows) in zip(axes, scores.groupby("kind", sort=False), strict=True):
        lines = {
            model: plots.seed_lines(ax, runs, "depth", "accuracy", color=plots.COLOURS[model])
            for model, runs in rows.groupby("model", sort=False)
        }
        title = f"Dummies:\n{kind.replace('_', ' ')}"
        ax.set(title=title, xlabel="Depth", xticks=scores.depth.unique(), ylim=(-0.03, 1.03))
    axes[0].set_ylabel("Accuracy")
    figure.legend(lines.values(), map(str.capitalize, lines), loc="outside right upper")
    return figure


def finding(lab: Lab) -> str:
    table = distinct(STUDY.table(lab))
    scores = by_depth(table)
    general = scores[scores.model == "ponder-general"]
    others = scores.drop(general.index).groupby("kind", sort=False).accuracy.mean()
    each = ", ".join(f"{x:.2f} ({kind.replace('_', ' ')})" for kind, x in others.items())
    lowest = general.groupby("seed").accuracy.min()
    return (
        f"Trained on single chains, as in the paper, our three models average {each}. "
        "`ponder-general` is trained on all kinds. Seed by seed, its lowest accuracy on any kind "
        f"at depths 1–4, within five equations, is {listed(f'{x:.3f}' for x in lowest)}. "
        f"That meets the target of {TARGET} on {(lowest >= TARGET).sum()} of {len(lowest)}."
    )
