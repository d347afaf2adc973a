"""Figures 3 and 4 in full: the mass of p_n, where it halts, and where its answer has settled."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import torch

from paperlib import evaluation, halting, tasks
from paperlib.config import FAITHFUL, RunConfig
from paperlib.report import analysis
from paperlib.report._tables import Study
from paperlib.report.analysis import GROUP
from paperlib.workspace._lab import Lab
from paperlib.workspace._published import STUDY_SEEDS, VERDICT_SEEDS
from paperlib.workspace.store import Run

# Figures 3 and 4, by what each varies: the problems that it shows, and the unit of its slope.
SHOWN = {"n_equations": "depth == 2", "depth": "n_equations == 4"}
UNITS = {"n_equations": "added dummy", "depth": "level of depth"}
LOSSES = ("halts", "second_beta", "third_beta", "linear")  # experiments; the first is the figures'


def name_of(cells: str, lab: Lab) -> str:
    """Such as "β = 0.1"."""
    configs = lab.configs(cells)
    if configs[0].model.kind == "loop":
        return "Loop"
    if configs[0].recipe.regulariser == "linear":
        return "the authors' regulariser"
    return "β = " + " or ".join(dict.fromkeys(str(config.recipe.beta) for config in configs))


def settled_steps(predictions: np.ndarray) -> np.ndarray:
    """The step from which each answer no longer changes.  (problems, N) -> (problems,)"""
    differs = predictions != predictions[:, -1:]
    return (differs * np.arange(1, differs.shape[1] + 1)).max(axis=1) + 1


def measure(run: Run, count: int) -> pd.DataFrame:
    """For each group and step: the problems that halt there, the mean p_n, and the share whose
    answer settles there. Loop halts at its last step."""
    model, config, tables = run.model(), run.config, []
    problems = tasks.fresh_problems(replace(config.data, fresh=count), config.seed)
    groups = pd.DataFrame([problem.group for problem in problems]).query(
        " or ".join(SHOWN.values())
    )
    for (depth, size), rows in groups.groupby(GROUP):
        traced, n = evaluation.each_step(model, [problems[i] for i in rows.index]), len(rows)
        lambdas, p, right, answers = (
            traced[name].fillna(-1).to_numpy(float).reshape(n, -1)
            for name in ("lambda", "p", "correct", "prediction")
        )
        rule, steps = halting.default_rule(config.model.halting), np.arange(1, p.shape[1] + 1)
        halts = halting.halting_step(torch.tensor(lambdas).logit(), rule).numpy()
        columns = {
            "depth": depth,
            "n_equations": size,
            "step": steps,
            "count": (halts[:, None] == steps).sum(axis=0),
            "share": (halts[:, None] == steps).mean(axis=0),
            "n": n,
            "accuracy": right[range(n), halts - 1].mean(),
            "mass": p.mean(axis=0).round(5),
            "settled": (settled_steps(answers)[:, None] == steps).mean(axis=0),
        }
        tables.append(pd.DataFrame(columns))
    return pd.concat(tables)


STUDIES = {cells: Study("halts", cells, measure) for cells in (*LOSSES, "no_gate")}


def for_figures(lab: Lab) -> Lab:
    """By default, the published seeds that judge C4 and C5; always without any that failed."""
    lab = lab if lab.chose_seeds else lab.for_studies("halts")
    learnt = [run.config.seed for run in lab.runs("halts") if analysis.has_learnt(run)]
    return lab.on_seeds(learnt or lab.seeds)


def faithful(lab: Lab) -> tuple[pd.DataFrame, str]:
    """`measure` of the paper's own Ponder, and its caption: the lab's runs under `faithful`, and
    otherwise the committed ones."""
    if lab.preset is not FAITHFUL:
        lab = Lab().on_seeds(STUDY_SEEDS)
        lab.preset = FAITHFUL
    runs = lab.runs("figures")
    runs = (learnt := list(filter(analysis.has_learnt, runs))) or runs
    table = STUDIES["halts"].of_runs(lab, runs).assign(learnt=bool(learnt))
    seeds = f"seed{'s' * (len(runs) > 1)} {analysis.listed(run.config.seed for run in runs)}"
    return table, lab.caption_for(seeds) + ("" if learnt else ", which did not learn its task")


def mean_steps(rows: pd.DataFrame, x: str) -> pd.Series:
    """The mean expected step in each group of Figure 3 or 4."""
    return rows.query(SHOWN[x]).groupby(x).expected_steps.mean()


def beta_search(configs: Sequence[RunConfig]) -> pd.DataFrame:
    """For each committed run of a search: accuracy and halting on validation problems."""
    rows = {}
    for run in Lab().obtain(configs):
        scored = analysis.scores([run], "validation")
        steps = mean_steps(scored, "n_equations")
        rows[run.config.seed, run.config.recipe.beta, run.record["steps"]] = {
            "accuracy": scored.correct.mean(),
            "lowest group": analysis.by_group(scored).accuracy.min(),
            **{f"steps, {size} equations": mean for size, mean in steps.items()},
            "at_ceiling": scored.at_ceiling.mean(),
        }
    return pd.DataFrame(rows).T.rename_axis(["seed", "beta", "updates"])


def shown(table: pd.DataFrame, x: str) -> pd.DataFrame:
    """The rows of Figure 3 or 4, as they are saved."""
    columns = ["seed", *table.columns.difference(["seed", "model", "learnt"], sort=False)]
    return table[columns].query(SHOWN[x]).reset_index(drop=True)


def histogram(lab: Lab, x: str) -> pd.DataFrame:
    """The table of Figure 3 or 4. Published seeds under 10 have no weights, and so no `mass`."""
    runs = lab.runs("halts")
    if lab.trains or set(lab.seeds) <= set(VERDICT_SEEDS):
        return shown(STUDIES["halts"].of_runs(lab, runs), x)
    fresh = analysis.scores(runs, "fresh")
    return shown(analysis.halting_histogram(fresh, runs[0].config.model.steps), x)


def means(table: pd.DataFrame) -> pd.DataFrame:
    """A row for each run and group, with its mean step by each measure and its mass on N."""
    weighted = table.assign(
        steps=table.step * table.share,
        expected_steps=table.step * table.mass,
        settled_step=table.step * table.settled,
        at_ceiling=table.mass * (table.step == table.step.max()),
    )
    groups = weighted.groupby(["model", "seed", *GROUP], sort=False)
    sums = groups[["steps", "expected_steps", "settled_step", "at_ceiling"]].sum()
    return sums.assign(accuracy=groups.accuracy.mean()).reset_index()
