"""Table 1 under the paper's own architecture and way of training, and the search for its row 4."""

from __future__ import annotations

from collections.abc import Sequence

import pandas as pd
from matplotlib.figure import Figure

from paperlib._legacy import claims
from paperlib.config import LAPTOP, MODELS, PLAIN, TUNING_SEED
from paperlib.report import analysis, plots
from paperlib.report._table1 import memorising as memorising
from paperlib.report._table1 import scores as scores
from paperlib.report._table1 import search as search
from paperlib.report._table1 import side_by_side as side_by_side
from paperlib.report.analysis import PAPER_TABLE1
from paperlib.workspace._cells import PLAIN_ATTEMPTS as ATTEMPTS  # noqa: F401
from paperlib.workspace._cells import PLAIN_SEARCH as SEARCH
from paperlib.workspace._cells import PLAIN_TABLE as TABLE
from paperlib.workspace._cells import WIDE as WIDE
from paperlib.workspace._lab import Lab
from paperlib.workspace.store import Run

ALSO_PUBLISHED = [*TABLE, *SEARCH]


def by_recipe(lab: Lab) -> dict[str, list[Run]]:
    """Table 1's runs under `plain`, `laptop` and the lab's preset; committed, but for its own."""
    own = {lab.preset.name: lab.runs("table1")}
    others = {PLAIN.name: TABLE, LAPTOP.name: Lab().configs("table1")}
    return {name: own.get(name) or Lab().obtain(others[name]) for name in others} | own


def caption(lab: Lab, recipes: dict[str, list[Run]]) -> str:
    own = {lab.preset.name: lab.caption}
    published = {PLAIN.name: "plain preset, 1 seed (3 for Loop's rows 1, 3 and 4)"}
    return "; ".join(({LAPTOP.name: Lab().caption} | published | own)[name] for name in recipes)


def finding(table: pd.DataFrame) -> str:
    def spans(row: str) -> str:
        means = table[table.setting == row].groupby(["preset", "model"], sort=False).accuracy.mean()
        each = {"the paper": PAPER_TABLE1.loc[row]}
        each |= {f"`{name}`": means[name] for name in table.preset.unique()}
        return analysis.listed(f"{name} {analysis.span(x)}" for name, x in each.items())

    return (
        f"On 1K/5K/0, the three models score: {spans('1K/5K/0')}. On 1K/15K/0: {spans('1K/15K/0')}."
    )


def row4_finding(attempts: pd.DataFrame) -> str:
    longest = attempts.query("updates == updates.max()").set_index("setting")
    many, few = longest.loc["1K/15K/0"], longest.loc["1K/5K/0"]
    return (
        f"With `{many.change}` and {many.updates:,} updates, Loop's validation accuracy at depth 2 "
        f"is {many['validation, depth 2']:.2f} with 15K problems and "
        f"{few['validation, depth 2']:.2f} with 5K (`plain` preset, seed {TUNING_SEED} only)."
    )


def longest_curves() -> pd.DataFrame:
    """The learning curves of the last two attempts, as means over depths and equation counts."""
    curves = analysis.curves(Lab().obtain(SEARCH[-2:])).groupby(["setting", "step"])
    return curves[["train_accuracy", "accuracy"]].mean().reset_index()


def draw_curves(curves: pd.DataFrame) -> Figure:
    figure, axes = plots.panels(2, 9, 3.3)
    for ax, (setting, run) in zip(axes, curves.groupby("setting"), strict=True):
        ax.plot(run.step, run.train_accuracy, "--", c=plots.GREY, label="seen")
        ax.plot(run.step, run.accuracy, c=plots.COLOURS["loop"], label="unseen")
        ax.set(title=setting, xlabel="Updates", ylim=(0, 1.02))
    axes[0].set_ylabel("Accuracy")
    axes[0].legend(frameon=False)
    figure.suptitle(f"The plain Loop at width {WIDE['width']}, with 15K and with 5K problems")
    return figure


def verdicts(runs: Sequence[Run]) -> dict[str, claims.Judged]:
    """C1–C3. With fewer than five seeds, "learnt" is judged over the runs of all three models."""
    test = analysis.with_row_names(analysis.predictions(runs, "test"))
    pooled = test.groupby(["setting", "model"]).seed.nunique().min() < claims.MIN_SEEDS
    return {"C1": claims.c1(test), "C2": claims.c2(test, pooled), "C3": claims.c3(test, pooled)}


def draw(table: pd.DataFrame) -> Figure:
    """A panel for the paper and for each preset: a bar for each model, a dot for each seed."""
    paper = PAPER_TABLE1.stack().rename("accuracy").reset_index().assign(preset="the paper")
    sources = pd.concat([paper, table]).groupby("preset", sort=False)
    figure, axes = plots.panels(len(sources), 1 + 3.5 * len(sources), 3.6)
    place = {row: i for i, row in enumerate(PAPER_TABLE1.index)}
    for ax, (name, runs) in zip(axes, sources, strict=True):
        for offset, model in zip((-0.27, 0, 0.27), MODELS, strict=True):
            own = runs[runs.model == model].assign(x=lambda t, d=offset: t.setting.map(place) + d)
            means = own.groupby("x").accuracy.mean()
            ax.bar(means.index, means, 0.25, color=plots.COLOURS[model], label=model.title())
            several = own[own.x.duplicated(keep=False)]
            ax.scatter(several.x, several.accuracy, s=6, c="black", zorder=3)
        ax.set(title=name, xlabel="Problems of depth 1/2/3", ylim=(0, 1.03))
        ax.set_xticks(range(len(place)), list(place), fontsize=7.5)
    axes[0].set_ylabel("Test accuracy")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside right upper", frameon=False)
    figure.suptitle("Table 1, in the paper and under our presets")
    return figure
