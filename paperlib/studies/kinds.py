"""Does a model follow variables? Its accuracy on each kind of dummy, and each style of numbers."""

from __future__ import annotations

import random
from dataclasses import replace
from itertools import count as forever
from itertools import islice, product

import pandas as pd
from matplotlib.figure import Figure

from paperlib import evaluation, tasks
from paperlib.config import FIGURES, Preset, RunConfig
from paperlib.experiments import SHIPPED_CELLS, Cell
from paperlib.problems import Problem
from paperlib.report import plots
from paperlib.report._tables import Study
from paperlib.report.analysis import listed
from paperlib.tasks import mixed
from paperlib.tasks.mixed import GENERAL_DATA
from paperlib.workspace._lab import Lab
from paperlib.workspace.store import Run

TARGET = 0.97  # for the general model, on each kind at each depth


def generalise(parent: RunConfig, preset: Preset) -> RunConfig:
    """Go on from the paper's task to every kind of dummy, with N = 10."""
    sizes = tuple(count // preset.shrink for count in GENERAL_DATA.setting or ())
    data = replace(GENERAL_DATA, setting=sizes, max_constant=parent.data.max_constant)
    return RunConfig(
        replace(parent.model, steps=10), data, preset.generalising, parent.seed, parent
    )


def mend(parent: RunConfig, preset: Preset) -> RunConfig:
    """`generalise` can stall on second chains. So those come first, at a higher rate and weight
    decay. With Muon, the rest can then be shorter."""
    last = generalise(parent, preset)
    usual, sizes = last.recipe, (2000 // preset.shrink, 16000 // preset.shrink)
    data = replace(last.data, setting=sizes, max_equations=4, alike=0.0, dummies="second_chain")
    recipe = replace(usual, rate=2.5 * usual.rate, weight_decay=0.2, last_step=0.5, target=0.85)
    recipe = replace(recipe, min_decay=0, decay_share=0.0, validate_every=100)
    first = RunConfig(replace(last.model, steps=8), data, recipe, last.seed, parent)
    if preset.learns and usual.optimiser == "muon":
        usual = replace(usual, max_steps=400, min_decay=2000, decay_share=0.0, validate_every=400)
    return replace(last, recipe=usual, parent=first)


GENERAL, MENDED = (Cell("ponder", FIGURES, then=then) for then in (generalise, mend))
NOTEBOOK = "08_dummies"
CELLS = {"additive": [*SHIPPED_CELLS.values(), GENERAL], "general": [GENERAL]}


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
