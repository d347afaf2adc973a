"""Does a model follow variables? Its accuracy on each kind of dummy."""

from __future__ import annotations

import random
from itertools import count as forever
from itertools import islice, product

import pandas as pd
from matplotlib.figure import Figure

from paperlib import data, dummies, evaluation, plots
from paperlib.config import RunConfig
from paperlib.problems import Problem
from paperlib.store import Run
from paperlib.studies.tables import Study

TARGET = 0.97  # for the general model, on each kind at each depth


def used_problems(config: RunConfig) -> set[Problem]:
    """All that a run, or a run that it started from, was trained or validated on."""
    datasets = (data.build(run.data, run.seed) for run in config.lineage() if run.data.setting)
    return {problem for dataset in datasets for problem in (*dataset.train, *dataset.validation)}


def measure(run: Run, count: int) -> pd.DataFrame:
    """Unseen problems of each kind, at each depth and equation count that the run trained on."""
    config, model, used, rows = run.config.data, run.model(), used_problems(run.config), []
    for kind, depth in product(dummies.KINDS, range(1, len(config.setting or ()) + 1)):
        for size in range(depth + 1, config.max_equations + 1):
            rng = random.Random(f"kinds {run.config.seed} {kind} {depth} {size}")
            numbers = (rng.choices(range(config.max_constant + 1), k=size) for _ in forever())
            drawn = (dummies.draw(rng, kind, depth, constants) for constants in numbers)
            problems = list(islice((p for p in drawn if p not in used), -(-count // 3)))
            scored = evaluation.predict(model, problems)
            rows.append(
                (kind, depth, size, len(scored), scored.correct.mean(), scored.steps.mean())
            )
    return pd.DataFrame(rows, columns=["kind", "depth", "n_equations", "n", "accuracy", "steps"])


STUDY = Study("kinds", "additive", measure)


def by_depth(table: pd.DataFrame) -> pd.DataFrame:
    """Accuracy for each model, seed, kind and depth, over the equation counts."""
    groups = table.groupby(["model", "seed", "kind", "depth"], sort=False)
    return groups.agg(n=("n", "sum"), accuracy=("accuracy", "mean")).reset_index()


def draw(scores: pd.DataFrame) -> Figure:
    """A panel for each kind, a line for each model."""
    figure, axes = plots.panels(len(dummies.KINDS), 11, 3.2)
    for ax, (kind, rows) in zip(axes, scores.groupby("kind", sort=False), strict=True):
        lines = {
            model: plots.seed_lines(ax, runs, "depth", "accuracy", color=plots.COLOURS[model])
            for model, runs in rows.groupby("model", sort=False)
        }
        title = f"Dummies:\n{kind.replace('_', ' ')}"
        ax.set(title=title, xlabel="Depth", xticks=rows.depth.unique(), ylim=(-0.03, 1.03))
    axes[0].set_ylabel("Accuracy")
    figure.legend(lines.values(), map(str.capitalize, lines), loc="outside right upper")
    return figure
