"""Figures 3 and 4 in full: the mass of p_n, where it halts, and where its answer has settled."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure

from paperlib import evaluation, halting, tasks
from paperlib.config import BETAS, FIGURES, VERDICT_SEEDS, Preset, RunConfig
from paperlib.experiments import PAPER_CELLS, Cell
from paperlib.report import analysis, claims, effects, plots
from paperlib.report._tables import Study
from paperlib.report._verdicts import Case
from paperlib.report.analysis import GROUP
from paperlib.report.claims import SHOWN, UNITS
from paperlib.workspace import variants
from paperlib.workspace._lab import Lab
from paperlib.workspace.store import Run


def _under(rank: int, regulariser: str, run: RunConfig, preset: Preset) -> RunConfig:
    """With the preset's own β at rank 0, and the paper's others after it."""
    beta = list(dict.fromkeys([*preset.betas, *BETAS]))[rank]
    loss = {"beta": beta, "regulariser": regulariser}
    loss |= {variants.PRETRAINING + name: value for name, value in loss.items()}
    return variants.varied(run, loss | {"fresh": 0})


PRIORS = {"second_beta": (1, "kl"), "third_beta": (2, "kl"), "linear": (0, "linear")}
NOTEBOOK = "07_controls"
CELLS = {name: [Cell("ponder", FIGURES, then=partial(_under, *x))] for name, x in PRIORS.items()}
CELLS["no_gate"] = [Cell("loop", FIGURES, then=variants.changing(fresh=0))]
SEEDS = dict.fromkeys(PRIORS, VERDICT_SEEDS[:3]) | {"halts": VERDICT_SEEDS, "no_gate": (10,)}
CELLS["halts"] = PAPER_CELLS["figures"]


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


STUDIES = {cells: Study("halts", cells, measure) for cells in CELLS}


def for_figures(lab: Lab) -> Lab:
    """By default, the published seeds that judge C4 and C5; always without any that failed."""
    lab = lab if lab.chose_seeds else lab.for_studies("halts")
    learnt = [run.config.seed for run in lab.runs("halts") if analysis.has_learnt(run)]
    return lab.on_seeds(learnt or lab.seeds)


def histogram(lab: Lab, x: str) -> pd.DataFrame:
    """The table of Figure 3 or 4. Published seeds under 10 have no weights, and so no `mass`."""
    runs = lab.runs("halts")
    if lab.trains or set(lab.seeds) <= set(VERDICT_SEEDS):
        table = STUDIES["halts"].of_runs(lab, runs).drop(columns="model")
        table.insert(0, "seed", table.pop("seed"))
    else:
        fresh = analysis.predictions(runs, "fresh")
        table = analysis.halting_histogram(fresh, runs[0].config.model.steps)
    return table.query(SHOWN[x]).reset_index(drop=True)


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


def compared(lab: Lab) -> pd.DataFrame:
    """`means` under each loss, and for Loop."""
    tables = {
        name_of(c, lab): means(STUDIES[c].counted(lab)) for c in ("halts", *PRIORS, "no_gate")
    }
    return pd.concat(tables, names=["name"]).reset_index("name").reset_index(drop=True)


def settling(table: pd.DataFrame) -> pd.DataFrame:
    """As text, from `compared`: the mean steps of each model, and their slopes."""
    rows = {}
    for name, runs in table.groupby("name", sort=False):
        for label, y in {"expected": "expected_steps", "settled": "settled_step"}.items():
            slopes = {x: effects.slopes(runs.query(SHOWN[x]), x, y) for x in SHOWN}
            rows[name, label] = {"mean step": f"{runs[y].mean():.2f}"} | {
                f"per {UNITS[x]}": f"{effects.interval(each)}" for x, each in slopes.items()
            }
    return pd.DataFrame(rows).T.drop(("Loop", "expected"))


def draw(table: pd.DataFrame) -> Figure:
    """From `compared`: Figures 3 and 4 as mean steps, a column for each loss and one for Loop."""
    models = table.groupby("name", sort=False)
    figure, axes = plots.panels(len(models), 12, 5.2, rows=2)
    for ax, (x, (name, runs)) in zip(axes, product(SHOWN, models), strict=True):
        rows = runs.query(SHOWN[x]).sort_values(x)
        plots.seed_lines(ax, rows, x, "settled_step", c=plots.GREY, ls="--", label="settled")
        if name != "Loop":
            colour = plots.COLOURS["ponder"]
            plots.seed_lines(ax, rows, x, "expected_steps", c=colour, label="expected")
        ax.set(xlabel=plots.AXES[x], xticks=rows[x].unique())
        ax.set_title(name, fontsize=10)
    for ax, figure_name in zip(axes[:: len(models)], ("Figure 3", "Figure 4"), strict=True):
        ax.set_ylabel(f"Mean step, as in {figure_name}")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside right upper", frameon=False)
    return figure


def _scored(lab: Lab) -> pd.DataFrame:
    return analysis.predictions(lab.runs("figures"), "fresh")


def _measured(cells: str, lab: Lab) -> pd.DataFrame | None:
    if cells == "halts":  # the paper's own runs, which are trained and measured if need be
        STUDIES[cells].table(lab)
    if (table := STUDIES[cells].stored(lab)) is None:
        return None
    return means(table).merge(table[["seed", "learnt"]].drop_duplicates())


def _case(claim: str, x: str, cells: str) -> Case:
    name, judge = partial(name_of, cells), partial(claims.halting_slope, x=x)
    earlier = _scored if cells == "halts" else None
    return Case(claim, name, f"steps per {UNITS[x]}", judge, partial(_measured, cells), earlier)


JUDGED = [_case("C4", "n_equations", cells) for cells in ("halts", *PRIORS)]
JUDGED.append(_case("C5", "depth", "halts"))
