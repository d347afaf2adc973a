"""`08_dummies`: a model's accuracy on each kind of dummy, and on each style of numbers."""

from __future__ import annotations

import random
from itertools import count as forever
from itertools import islice, product

import pandas as pd

from paperlib import evaluation, tasks
from paperlib.config import RunConfig
from paperlib.problems import Problem
from paperlib.report._tables import Study
from paperlib.tasks import mixed
from paperlib.workspace.store import Run

TARGET = 0.97  # for the general model, on each kind at each depth


def used_problems(config: RunConfig) -> set[Problem]:
    """All that a run, or a run that it started from, was trained or validated on."""
    datasets = (tasks.build(run.data, run.seed) for run in config.lineage() if run.data.setting)
    return {problem for dataset in datasets for problem in (*dataset.train, *dataset.validation)}


def measure(run: Run, count: int) -> pd.DataFrame:
    """Unseen problems of each kind, at each depth and equation count that the run trained on."""
    config, model, used, rows = run.config.data, run.model(), used_problems(run.config), []
    for kind, depth in product(mixed.KINDS, range(1, len(config.setting or ()) + 1)):
        for size in range(depth + 1, config.max_equations + 1):
            rng = random.Random(f"kinds {run.config.seed} {kind} {depth} {size}")
            numbers = (rng.choices(range(config.max_constant + 1), k=size) for _ in forever())
            drawn = (mixed.draw(rng, kind, depth, constants) for constants in numbers)
            problems = list(islice((p for p in drawn if p not in used), -(-count // 3)))
            scored = evaluation.predict(model, problems)
            rows.append(
                (kind, depth, size, len(scored), scored.correct.mean(), scored.steps.mean())
            )
    return pd.DataFrame(rows, columns=["kind", "depth", "n_equations", "n", "accuracy", "steps"])


def measure_numbers(run: Run, count: int) -> pd.DataFrame:
    """Unseen problems in each style of numbers, with the kinds of dummy that the run trained on."""
    config, model, used, rows = run.config.data, run.model(), used_problems(run.config), []
    known = list(mixed.KINDS) if config.mixed else ["chain"]
    for style, depth in product(mixed.STYLES, range(1, len(config.setting or ()) + 1)):
        rng, drawn = random.Random(f"numbers {run.config.seed} {style} {depth}"), []
        for size in rng.choices(range(max(depth, 3), config.max_equations + 1), k=-(-count // 3)):
            constants = mixed.draw_numbers(rng, style, size, config.max_constant)
            drawn.append(mixed.draw(rng, rng.choice(known), depth, constants))
        scored = evaluation.predict(model, [problem for problem in drawn if problem not in used])
        rows.append((style, depth, len(scored), scored.correct.mean()))
    return pd.DataFrame(rows, columns=["style", "depth", "n", "accuracy"])


STUDY = Study("kinds", "additive", measure)
NUMBERS = Study("numbers", "additive", measure_numbers)


def distinct(table: pd.DataFrame) -> pd.DataFrame:
    """Without second chains of one equation, which are unrelated constants."""
    return table.query("kind != 'second_chain' or n_equations - depth > 1")


def by_depth(table: pd.DataFrame) -> pd.DataFrame:
    """Accuracy for each model, seed, kind and depth, over the equation counts."""
    groups = table.groupby(["model", "seed", "kind", "depth"], sort=False)
    return groups.agg(n=("n", "sum"), accuracy=("accuracy", "mean")).reset_index()
