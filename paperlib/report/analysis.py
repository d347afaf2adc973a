"""Stored runs in, tables out."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import pandas as pd

from paperlib.config import MODELS, TABLE1, setting_name
from paperlib.workspace.store import Run, data_name, model_name

# Table 1 of Aoki et al. (2022), one run a cell. It leaves Vanilla on the last row blank.
PAPER_TABLE1 = pd.DataFrame(
    [
        (0.63, 0.75, 0.94),
        (0.945, 1.0, 0.985),
        (0.3525, 0.3658, 0.4442),
        (0.9134, 1.0, 0.9994),
        (None, 0.9881, 0.9879),
    ],
    index=pd.Index([setting_name(setting) for setting in TABLE1], name="setting"),
    columns=pd.Index(MODELS, name="model"),
)
DASH = "–"  # stands for a missing value wherever readers see one
GROUP = ["depth", "n_equations"]
LEARNT = 0.95  # accuracy


def has_learnt(run: Run) -> bool:
    """Judged on validation problems alone, and of those only on the depths that it trained on."""
    rows = run.scores.query("split == 'validation'")
    if setting := run.config.data.setting:
        rows = rows[rows.depth <= len(setting)]
    return bool(rows.correct.mean() >= LEARNT)


def labels(run: Run) -> dict[str, object]:
    config = run.config
    return {"setting": data_name(config), "model": model_name(config), "seed": config.seed}


def predictions(runs: Sequence[Run], split: str) -> pd.DataFrame:
    """A row for each run and each problem of `split`: validation, test or fresh."""
    return pd.concat([_labelled(run, run.predictions, split) for run in runs], ignore_index=True)


def scores(runs: Sequence[Run], split: str) -> pd.DataFrame:
    """The same without the problems and their answers, which is quicker for published runs."""
    return pd.concat([_labelled(run, run.scores, split) for run in runs], ignore_index=True)


def _labelled(run: Run, table: pd.DataFrame, split: str) -> pd.DataFrame:
    rows = table[table.split == split]
    at_ceiling = rows.steps == run.config.model.steps
    return rows.assign(at_ceiling=at_ceiling, **labels(run), learnt=has_learnt(run))


def accuracies(runs: Sequence[Run]) -> pd.DataFrame:
    """A row for each run: setting, model, seed, accuracy, n_test, run."""
    rows = []
    for run in runs:
        correct = run.scores.query("split == 'test'").correct
        outcome = {"accuracy": correct.mean(), "n_test": len(correct), "run": run.folder.name}
        rows.append(labels(run) | outcome)
    return pd.DataFrame(rows)


def with_row_names(table: pd.DataFrame) -> pd.DataFrame:
    """A table of Table 1's runs under the paper's row names, which `smoke` would shrink."""
    if table.setting.isin(PAPER_TABLE1.index).all():  # then some rows may be missing
        return table.copy()
    names = dict(zip(table.setting.unique(), PAPER_TABLE1.index, strict=True))
    return table.assign(setting=table.setting.map(names))


def effort(runs: Sequence[Run]) -> pd.DataFrame:
    """A row for each run: its validation accuracy, its steps, and what ended the constant rate."""
    return pd.DataFrame(
        labels(run)
        | {"validation": run.accuracy("validation")}
        | {name: run.record[name] for name in ("steps", "stopped")}
        for run in runs
    )


def curves(runs: Sequence[Run]) -> pd.DataFrame:
    """Every run's learning curve, by depth and equation count."""
    return pd.concat([run.curve.assign(**labels(run)) for run in runs], ignore_index=True)


def mean_curves(runs: Sequence[Run]) -> pd.DataFrame:
    """The same, averaged over those groups."""
    by_step = curves(runs).groupby(["setting", "model", "seed", "step"], sort=False)
    return by_step[["loss", "accuracy"]].mean().reset_index()


def by_group(scored: pd.DataFrame, within: Sequence[str] = ()) -> pd.DataFrame:
    """For each depth and equation count: accuracy, mean steps and the share that runs to N."""
    groups = scored.sort_values(GROUP, kind="stable").groupby([*within, *GROUP], sort=False)
    return groups.agg(
        n=("correct", "size"),
        accuracy=("correct", "mean"),
        mean_step=("steps", "mean"),
        mean_expected_step=("expected_steps", "mean"),
        at_ceiling=("at_ceiling", "mean"),
    ).reset_index()


def halting_histogram(scored: pd.DataFrame, n_steps: int) -> pd.DataFrame:
    """For each seed, group and step: how many problems halt there, and the group's accuracy."""
    rows = []
    for (seed, depth, size), group in scored.groupby(["seed", *GROUP]):
        for step in range(1, n_steps + 1):
            count = int((group.steps == step).sum())
            share, accuracy = count / len(group), group.correct.mean()
            rows.append((seed, depth, size, step, count, share, len(group), accuracy))
    return pd.DataFrame(rows, columns=["seed", *GROUP, "step", "count", "share", "n", "accuracy"])


def listed(items: Iterable[object]) -> str:
    *others, last = map(str, items)
    return f"{', '.join(others)} and {last}" if others else last


def span(values: pd.Series) -> str:
    """Such as "0.35–0.44", or one number if both ends round alike."""
    return "–".join(dict.fromkeys(f"{x:.2f}" for x in (values.min(), values.max())))


def beside_the_paper(scores: pd.DataFrame) -> pd.DataFrame:
    """Table 1 as text: our mean accuracy, ± its standard deviation over seeds, and the paper's."""
    rows = {}
    for setting, runs in scores.groupby("setting", sort=False):
        row = rows[setting] = dict[str, str]()
        for model, accuracy in runs.groupby("model", sort=False).accuracy:
            spread = f" ± {accuracy.std():.3f}" if len(accuracy) > 1 else ""
            row[model.title()] = f"{accuracy.mean():.3f}{spread}"
        for model in runs.model.unique():
            theirs = PAPER_TABLE1[model].get(setting)
            row[f"{model.title()} (paper)"] = DASH if pd.isna(theirs) else f"{theirs:.4g}"
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("Depth 1/2/3").reset_index()


def as_markdown(table: pd.DataFrame, caption: str) -> str:
    return f"{table.to_markdown(index=False, disable_numparse=True)}\n\n{caption}\n"


def as_latex(table: pd.DataFrame, caption: str) -> str:
    """A `booktabs` table."""
    return table.to_latex(index=False, escape=True, caption=caption).replace("±", r"$\pm$")
