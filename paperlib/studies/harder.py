"""The modular models: accuracy and steps by depth and by operation, and what the steps buy."""

from __future__ import annotations

import math
import random
from collections.abc import Iterator
from itertools import count as forever
from itertools import islice

import numpy as np
import pandas as pd

from paperlib import evaluation
from paperlib.config import MODELS, DataConfig
from paperlib.experiments import Cell
from paperlib.problems import OPERATORS, Problem
from paperlib.report import effects
from paperlib.report._tables import Study
from paperlib.report.analysis import listed
from paperlib.report.effects import Interval
from paperlib.tasks import TASKS, modular
from paperlib.tasks._curriculum import TEST_STEPS
from paperlib.tasks._parser import parse
from paperlib.workspace._lab import Lab
from paperlib.workspace.store import Run

NOTEBOOK = "13_harder"
MODULAR, LOOP = (Cell(kind, None, then=TASKS["modular"].after) for kind in ("ponder", "loop"))
CELLS = {
    "deeper": [Cell(kind, None, then=TASKS["modular"].after) for kind in MODELS],
    "modular_ponder": [MODULAR],
    "modular_pair": [MODULAR, LOOP],
    "modular_repeat": [MODULAR, LOOP],
}
SEEDS = {"modular_ponder": range(10, 15), "modular_pair": range(10, 13)}
SEEDS["modular_repeat"] = range(13, 18)

AIM = 0.9  # Ponder's accuracy at the greatest depth
AS_GOOD = 0.001  # a loss of accuracy that counts as none
MIXED = "mixed"  # the test set, in which each link has its own operator


def matched(config: DataConfig, seed: int, depth: int) -> Iterator[dict[str, Problem]]:
    """The same problem under each operator, for ever. No needed link has the constant 1, because
    ×1 changes nothing, and would make multiplication the easier."""
    for i in forever():
        rngs = {operator: random.Random(f"operators {seed} {depth} {i}") for operator in OPERATORS}
        same = {
            operator: modular.draw(rng, depth, config, operator) for operator, rng in rngs.items()
        }
        if not any(1 in e.constants for e in set(same["*"].equations) - set(same["+"].equations)):
            yield same


def groups(run: Run, count: int) -> Iterator[tuple[str, int, list[Problem]]]:
    """The run's test set by depth; then, at the trained depths, one set under each operator."""
    for depth, rows in run.predictions.query("split == 'test'").groupby("depth"):
        yield MIXED, depth, list(map(parse, rows.problem))
    for depth in range(2, len(run.config.data.setting or ()) + 1):
        sets = list(islice(matched(run.config.data, run.config.seed, depth), count))
        yield from ((operator, depth, [same[operator] for same in sets]) for operator in OPERATORS)


def settled_step(traced: pd.DataFrame, halts: pd.Series) -> float:
    """The mean step from which the answer stays right until halting."""
    wrong = ~traced.correct.to_numpy().reshape(len(halts), -1)
    steps = np.arange(1, wrong.shape[1] + 1)
    return float((steps * (wrong & (steps < halts.to_numpy()[:, None]))).max(axis=1).mean() + 1)


def measure(run: Run, count: int) -> pd.DataFrame:
    """A row for each group. Loop has one for each step at which it could be stopped."""
    model, config, rows = run.model(), run.config.model, []
    for operator, depth, problems in groups(run, -(-count // 3)):
        group = {"operator": operator, "depth": depth, "n": len(problems)}
        if config.kind == "loop":
            each = evaluation.each_step(model, problems).groupby("step").correct.mean()
            rows += [group | {"steps": step, "accuracy": x} for step, x in each.items()]
            continue
        scored = evaluation.score(model, problems).rename(columns={"correct": "accuracy"})
        scored["at_ceiling"] = scored.steps == config.steps
        row = scored[["steps", "accuracy", "expected_steps", "at_ceiling"]].mean().to_dict()
        if config.kind == "ponder" and operator != MIXED:
            row["settled_step"] = settled_step(evaluation.each_step(model, problems), scored.steps)
        rows.append(group | row)
    return pd.DataFrame(rows).assign(kind=config.kind, modulus=run.config.data.modulus)


DEEPER, LARGER = Study("deeper", "deeper", measure), Study("larger", "larger", measure)


def compared(table: pd.DataFrame) -> pd.DataFrame:
    """`table`'s rows under `name`. Loop is there twice: with all its steps, and with as many as
    that seed's Ponder takes on average over the whole table, rounded up."""
    loop, others = table[table.kind == "loop"], table[table.kind != "loop"]
    budget = others[others.kind == "ponder"].groupby("seed").steps.mean().map(math.ceil)
    named = [
        others.assign(name=others.kind.str.title()),
        loop[loop.steps == loop.seed.map(budget)].assign(name="Loop, equal steps"),
        loop[loop.steps == loop.steps.max()].assign(name="Loop, all steps"),
    ]
    return pd.concat(named, ignore_index=True)


def by_depth(table: pd.DataFrame) -> pd.DataFrame:
    return compared(table[table.operator == MIXED])


def by_operator(table: pd.DataFrame) -> pd.DataFrame:
    return compared(table[table.operator != MIXED])


def extra_steps(table: pd.DataFrame, operator: str = "*", y: str = "steps") -> Interval:
    """How many more Ponder takes with `operator` than with +, over the trained depths."""
    return effects.paired(table[table.kind == "ponder"], "operator", operator, "+", y)


def leads(scores: pd.DataFrame) -> dict[str, Interval]:
    """Ponder's accuracy less each other model's, over the groups of `scores`."""
    others = [name for name in scores.name.unique() if name != "Ponder"]
    return {name: effects.paired(scores, "name", "Ponder", name, "accuracy") for name in others}


def operator_effects(table: pd.DataFrame) -> dict[str, Interval]:
    measures = {"halting": "steps", "expected": "expected_steps", "settled": "settled_step"}
    steps = {
        f"{measure} step, {operator} less +": extra_steps(table, operator, y)
        for operator in "*-"
        for measure, y in measures.items()
    }
    return steps | {f"accuracy, over {name}": x for name, x in leads(by_operator(table)).items()}


def summary(scores: pd.DataFrame, *keys: str) -> pd.DataFrame:
    """As text: each model's mean accuracy over seeds, and Ponder's steps."""
    accuracy = scores.pivot_table("accuracy", list(keys), "name", sort=False).map("{:.3f}".format)
    steps = scores[scores.name == "Ponder"].groupby(list(keys)).steps.mean().map("{:.2f}".format)
    return accuracy.assign(**{"Ponder's steps": steps}).rename_axis(columns=None).reset_index()


def finding(lab: Lab) -> str:
    table = DEEPER.table(lab)
    scores = by_depth(table).groupby(["name", "depth"])
    accuracy, steps = scores.accuracy.mean(), scores.steps.mean()["Ponder"]
    loop = (
        table[(table.kind == "loop") & (table.operator == MIXED)].groupby("steps").accuracy.mean()
    )
    enough = loop.index[loop >= accuracy["Ponder"].mean() - AS_GOOD]
    saving = f"It never comes within {AS_GOOD} of Ponder's accuracy over all depths."
    if len(enough):
        saving = (
            f"It needs {enough[0]:.0f} to come within {AS_GOOD} of Ponder's accuracy over all "
            f"depths. Ponder averages {steps.mean():.1f}, which is "
            f"{1 - steps.mean() / enough[0]:.0%} fewer."
        )
    each = listed(f"{x:.3f}" for x in scores.get_group(("Ponder", 8)).accuracy)
    return (
        f"Trained on depths 1–4, Ponder scores {each} at depth 8, seed by seed. It halts after "
        f"{steps[1]:.1f} steps at depth 1, and {steps[8]:.1f} at depth 8. There, Loop scores "
        f"{accuracy['Loop, all steps', 8]:.3f} with {TEST_STEPS} steps. {saving}"
    )
