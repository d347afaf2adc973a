"""Tables in, figures out. A model has one colour throughout."""

from __future__ import annotations

import io

import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import FancyBboxPatch
from matplotlib.ticker import MaxNLocator

from paperlib.analysis import PAPER_TABLE1
from paperlib.config import MODELS

COLOURS = dict(zip(MODELS, ("#0072B2", "#E69F00", "#009E73"), strict=True))  # Okabe and Ito
GREY = "#555555"


class Picture(Figure):
    """A figure that shows itself in a notebook, with no pyplot state."""

    def _repr_png_(self) -> bytes:
        self.savefig(buffer := io.BytesIO(), format="png", dpi=90)
        return buffer.getvalue()


def panels(
    count: int, width: float, height: float, sharey: bool = True
) -> tuple[Figure, list[Axes]]:
    figure = Picture(figsize=(width, height), layout="constrained")
    axes = list(figure.subplots(1, count, sharey=sharey, squeeze=False)[0])
    sns.despine(figure)
    return figure, axes


def table1(scores: pd.DataFrame) -> Figure:
    """A bar for our mean, a dot for each seed, and a diamond for the paper's value."""
    figure, (ax,) = panels(1, 9, 3.8)
    settings = list(scores.setting.unique())
    for offset, model in zip((-0.27, 0, 0.27), MODELS, strict=True):
        runs = scores[scores.model == model]
        x = pd.Series([i + offset for i in range(len(settings))], settings)
        means = runs.groupby("setting").accuracy.mean()[settings]
        ax.bar(x, means, 0.25, color=COLOURS[model], label=model.title())
        ours = ax.scatter(x[runs.setting] - 0.04, runs.accuracy, s=12, c="black", zorder=3)
        paper = PAPER_TABLE1[model].reindex(settings)
        theirs = ax.scatter(
            x + 0.04, paper, s=30, c="white", marker="D", edgecolors="black", zorder=3
        )
    ours.set_label("each seed")
    theirs.set_label("the paper")
    ax.set_xticks(range(len(settings)), settings)
    ax.set(
        xlabel="Problems of depth 1/2/3", ylabel="Test accuracy", ylim=(0, 1.04), title="Table 1"
    )
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return figure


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
        ax.set(xlabel="Training step", title=setting)
    if y == "loss":
        axes[0].set(ylabel="Training loss", yscale="log")
    else:
        axes[0].set(ylabel="Validation accuracy", ylim=(-0.02, 1.02))
    axes[0].legend(frameon=False)
    return figure


def group_curves(curves: pd.DataFrame, y: str = "accuracy") -> Figure:
    """One run's curve: a panel for each depth, a line for each equation count."""
    depths = sorted(curves.depth.unique())
    figure, axes = panels(len(depths), 1.5 + 3 * len(depths), 3.2)
    shades, lines = sns.color_palette("mako_r", 4), {}
    for ax, depth in zip(axes, depths, strict=True):
        for size, group in curves[curves.depth == depth].groupby("n_equations"):
            (lines[size],) = ax.plot(group.step, group[y], color=shades[size - 1], label=size)
        ax.set(xlabel="Training step", title=f"Depth {depth}")
    figure.legend(
        handles=[lines[size] for size in sorted(lines)],
        title="Equations",
        loc="outside right upper",
    )
    axes[0].set_ylabel({"accuracy": "Validation accuracy", "steps": "Mean halting step"}[y])
    return figure


def halting(histogram: pd.DataFrame, by: str, title: str) -> Figure:
    """A histogram of halting steps for each value of `by`; with several seeds, a dot for each."""
    figure, axes = panels(histogram[by].nunique(), 9, 3.3)
    for ax, (value, group) in zip(axes, histogram.groupby(by), strict=True):
        shares = group.groupby("step").share.mean()
        ax.bar(shares.index, shares, color=COLOURS["ponder"])
        if group.seed.nunique() > 1:
            ax.scatter(group.step, group.share, s=10, c="black", zorder=3)
        name = f"Depth {value}" if by == "depth" else f"{value} equations"
        facts = f"mean step {shares @ shares.index:.2f}, accuracy {group.accuracy.mean():.3f}"
        ax.set_title(f"{name} (n = {group['count'].sum():,})\n{facts}", fontsize=10)
        ax.set(xlabel="Halting step", xticks=shares.index, ylim=(0, 1.02))
    axes[0].set_ylabel("Share of problems")
    figure.suptitle(title)
    return figure


def distributions(problems: pd.DataFrame) -> Figure:
    """Equation counts, input lengths and answers, by depth."""
    figure, axes = panels(3, 10, 3.2, sharey=False)
    columns = {"n_equations": "Equations", "length": "Input length in tokens", "answer": "Answer"}
    for ax, (column, label) in zip(axes, columns.items(), strict=True):
        style = {"bins": 30} if column == "answer" else {"discrete": True, "shrink": 0.9}
        sns.histplot(
            problems,
            x=column,
            hue="depth",
            multiple="stack",
            palette=sns.color_palette("mako_r", problems.depth.nunique()),
            linewidth=0,
            legend=ax is axes[-1],
            ax=ax,
            **style,
        )
        ax.set(xlabel=label, ylabel="Problems")
        ax.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    return figure


def architecture() -> Figure:
    """The Ponder Transformer."""
    figure, (ax,) = panels(1, 9, 3.6)
    ax.set(xlim=(0, 10), ylim=(0, 4))
    ax.set_axis_off()

    def box(x: float, y: float, text: str, colour: str = GREY) -> None:
        style = {"boxstyle": "round,pad=0.05", "ec": colour, "fc": colour + "22", "lw": 1.5}
        ax.add_patch(FancyBboxPatch((x - 0.95, y - 0.33), 1.9, 0.66, **style))  # type: ignore[arg-type]
        ax.text(x, y, text, ha="center", va="center")

    def arrow(start: tuple[float, float], end: tuple[float, float], bend: float = 0) -> None:
        style = {"arrowstyle": "-|>", "color": GREY, "connectionstyle": f"arc3,rad={bend}"}
        ax.annotate("", end, start, arrowprops=style)

    box(1.1, 2, "[CLS] a=1,b=a+1\n[SEP] b= [SEP]")
    box(3.7, 2, "one encoder layer", COLOURS["ponder"])
    box(6.5, 2, "one decoder layer", COLOURS["ponder"])
    box(8.95, 2, "answer $y_n$,\ndigit by digit")
    box(3.7, 0.5, "halting unit\n(linear, sigmoid)", COLOURS["ponder"])
    box(6.5, 0.5, "halt now, with\nchance $\\lambda_n$?")
    for start, end, y in ((2.1, 2.7, 2), (4.7, 5.5, 2), (7.5, 7.95, 2), (4.7, 5.5, 0.5)):
        arrow((start, y), (end, y))
    arrow((3.7, 1.62), (3.7, 0.88))
    arrow((7.5, 0.5), (8.95, 1.62), 0.3)
    for x, text in ((3.7, "again, up to $N$ times"), (6.5, "$n$ passes for step $n$")):
        arrow((x + 0.5, 2.38), (x - 0.5, 2.38), 1.3)
        ax.text(x, 3.35, text, ha="center")
    ax.text(5.1, 2.12, "$h_n$", ha="center")
    ax.text(3.8, 1.2, "$h_n$ at [CLS]")
    ax.text(8.5, 0.55, "yes: give $y_n$")
    return figure
