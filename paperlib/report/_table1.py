"""Table 1 under each preset that has runs of it, beside the paper's."""

from __future__ import annotations

from collections.abc import Sequence

import pandas as pd

from paperlib.config import MODELS, PUBLISHED_SEEDS
from paperlib.report import analysis
from paperlib.report.analysis import PAPER_TABLE1
from paperlib.workspace import store, variants
from paperlib.workspace._cells import FAITHFUL_SEARCH, PLAIN_ATTEMPTS, PLAIN_SEARCH
from paperlib.workspace._lab import Lab, choose_beta
from paperlib.workspace._published import STUDY_SEEDS
from paperlib.workspace.store import Run

SEEDS = {"plain": STUDY_SEEDS, "faithful": STUDY_SEEDS, "laptop": PUBLISHED_SEEDS}


def published(preset: str) -> list[Run]:
    """Whichever of its runs are committed."""
    lab, results = Lab(preset, SEEDS[preset]), Lab().results
    found = ([store.find(one, results) for one in group] for group in lab.candidates("table1"))
    groups = (list(filter(None, group)) for group in found)
    return [choose_beta(group, lab.preset.beta_tie) for group in groups if group]


def by_preset(lab: Lab) -> dict[str, list[Run]]:
    """The lab's own runs, and the committed ones of the other presets that have any."""
    own = {lab.preset.name: lab.runs("table1")}
    return {name: runs for name in SEEDS if (runs := own.get(name) or published(name))} | own


def caption(lab: Lab, presets: dict[str, list[Run]]) -> str:
    captions = {}
    for name, each in scores(presets).groupby("preset", sort=False):
        seeds = each.groupby(["setting", "model"]).size()
        count = "–".join(map(str, dict.fromkeys([seeds.min(), seeds.max()])))
        captions[name] = f"{name} preset, {count} seed{'s' * int(seeds.max() > 1)}"
    return "; ".join((captions | {lab.preset.name: lab.caption}).values())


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
        name: cells.reindex(index=PAPER_TABLE1.index, columns=MODELS)
        .map(lambda x: analysis.DASH if pd.isna(x) else f"{x:.2f}")
        .agg(" / ".join, axis=1)
        for name, cells in columns.items()
    }
    return pd.DataFrame(text).rename_axis("Depth 1/2/3").reset_index()


def with_the_paper(table: pd.DataFrame) -> pd.DataFrame:
    """`scores`, after the paper's own."""
    paper = PAPER_TABLE1.stack().rename("accuracy").reset_index().assign(preset="the paper")
    return pd.concat([paper, table], ignore_index=True)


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


def seen_and_test(runs: Sequence[Run]) -> pd.DataFrame:
    """A row for each cell of Table 1, with means over its seeds; blank if it has no run."""
    fit = analysis.with_row_names(memorising(runs)).assign(test=analysis.accuracies(runs).accuracy)
    means = fit.groupby(["setting", "model"])[["seen", "unseen", "test"]].mean()
    return means.reindex(pd.MultiIndex.from_product(PAPER_TABLE1.axes))


def search() -> pd.DataFrame:
    """Validation accuracy of each setting that we tried for row 4 under `plain`."""
    runs = Lab().obtain(PLAIN_SEARCH)
    table = memorising(runs).drop(columns=["model", "seed"])
    table.insert(0, "change", [variants.label(options) or "none" for options, *_ in PLAIN_ATTEMPTS])
    return table.assign(**{"validation, depth 2": _at_depth_2(runs)})


def tuning() -> pd.DataFrame:
    """The same under `faithful`, for each model and its settings."""
    runs = Lab().obtain(FAITHFUL_SEARCH)
    table = memorising(runs).drop(columns=["setting", "core-minutes"])
    table.insert(1, "rate", [run.config.recipe.rate for run in runs])
    table.insert(2, "spread", [run.config.model.embedding_spread for run in runs])
    table.insert(3, "heads", [run.config.model.heads for run in runs])
    table.insert(4, "batch", [run.config.recipe.batch_size for run in runs])
    return table.assign(**{"validation, depth 2": _at_depth_2(runs)})


def _at_depth_2(runs: Sequence[Run]) -> list[float]:
    return [run.scores.query("split == 'validation' and depth == 2").correct.mean() for run in runs]
