"""Table 1 under the paper's own architecture and way of training, and the search for its row 4."""

from __future__ import annotations

from collections.abc import Sequence

import pandas as pd
from matplotlib.figure import Figure

from paperlib.config import LAPTOP, MODELS, PLAIN, STUDY_SEEDS, TABLE1, TUNING_SEED, Setting
from paperlib.experiments import ROW3, ROW4
from paperlib.report import analysis, claims, plots
from paperlib.report.analysis import PAPER_TABLE1
from paperlib.workspace import variants
from paperlib.workspace._lab import Lab
from paperlib.workspace.store import Run

# Every cell on one seed, and Loop's rows 1, 3 and 4 on three.
TABLE = [
    PLAIN.run(kind, row, seed)
    for row in TABLE1
    for kind in MODELS
    for seed in (STUDY_SEEDS if kind == "loop" and row in (TABLE1[0], ROW3, ROW4) else [0])
]

# Loop on the tuning seed: what each attempt changes, its updates, and its row.
WIDE = {"width": 128, "heads": 8, "feed_forward": 256}
ATTEMPTS: list[tuple[variants.Options, int, Setting]] = [
    ({}, 6000, ROW4),
    ({"rate": 3e-4}, 6000, ROW4),
    ({"dropout": 0.1}, 6000, ROW4),
    ({"sinusoid_base": 30}, 6000, ROW4),
    (WIDE, 6000, ROW4),
    (WIDE, 10000, ROW4),
    (WIDE, 10000, ROW3),
]
SEARCH = [
    variants.varied(PLAIN.run("loop", row, TUNING_SEED), {**options, "max_steps": updates})
    for options, updates, row in ATTEMPTS
]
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


def scores(recipes: dict[str, list[Run]]) -> pd.DataFrame:
    """A row for each run, with its `preset` and the columns of `analysis.accuracies`."""
    each = {name: analysis.with_row_names(analysis.accuracies(r)) for name, r in recipes.items()}
    return pd.concat(each, names=["preset"]).reset_index("preset").reset_index(drop=True)


def side_by_side(table: pd.DataFrame) -> pd.DataFrame:
    """As text: a row for each row of Table 1, and Vanilla / Loop / Ponder in each column."""
    means = table.groupby(["preset", "setting", "model"], sort=False).accuracy.mean()
    columns = {"the paper": PAPER_TABLE1}
    columns |= {f"`{name}`": means[name].unstack() for name in table.preset.unique()}
    text = {
        name: cells[list(MODELS)]
        .map("{:.2f}".format, "ignore")
        .fillna(analysis.DASH)
        .agg(" / ".join, axis=1)
        for name, cells in columns.items()
    }
    return pd.DataFrame(text).loc[PAPER_TABLE1.index].rename_axis("Depth 1/2/3").reset_index()


def finding(table: pd.DataFrame) -> str:
    def spans(row: str) -> str:
        means = table[table.setting == row].groupby(["preset", "model"], sort=False).accuracy.mean()
        each = {"the paper": PAPER_TABLE1.loc[row]}
        each |= {f"`{name}`": means[name] for name in table.preset.unique()}
        return analysis.listed(f"{name} {analysis.span(x)}" for name, x in each.items())

    return (
        f"On 1K/5K/0, the three models score: {spans('1K/5K/0')}. On 1K/15K/0: {spans('1K/15K/0')}."
    )


def memorising(runs: Sequence[Run]) -> pd.DataFrame:
    """For each run, its updates, and its last accuracy on samples of seen and unseen problems."""
    rows = []
    for run in runs:
        last = run.curve.query("step == step.max()")
        means = last.reindex(columns=["train_accuracy", "accuracy"]).mean()
        effort = {"updates": run.record["steps"], "core-minutes": run.record["seconds"] / 60}
        fit = {"seen": means.train_accuracy, "unseen": means.accuracy}
        rows.append(analysis.labels(run) | effort | fit)
    return pd.DataFrame(rows)


def search() -> pd.DataFrame:
    """A row for each committed attempt. It reads no test problem."""
    runs = Lab().obtain(SEARCH)
    table = memorising(runs).drop(columns=["model", "seed"])
    table.insert(0, "change", [variants.label(options) or "none" for options, _, _ in ATTEMPTS])
    deep = (analysis.predictions([run], "validation").query("depth == 2") for run in runs)
    table["validation, depth 2"] = [rows.correct.mean() for rows in deep]
    return table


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
