"""H2: accuracy and steps by depth and by operation, and what the steps buy."""

from __future__ import annotations

import math
import random
from collections.abc import Iterator

import pandas as pd

from paperlib import claims, effects, evaluation, modular
from paperlib.curriculum import TRAINED_DEPTH
from paperlib.problems import OPERATORS, Problem, parse
from paperlib.store import Run
from paperlib.studies.tables import Study

AIM = 0.9  # Ponder's accuracy at the greatest depth
MIXED = "mixed"  # the test set, in which each link has its own operator


def groups(run: Run, count: int) -> Iterator[tuple[str, int, list[Problem]]]:
    """The run's test set by depth; then, at the trained depths, one set under each operator."""
    config, seed = run.config.data, run.config.seed
    for depth, rows in run.predictions.query("split == 'test'").groupby("depth"):
        yield MIXED, depth, list(map(parse, rows.problem))
    for depth in range(2, len(config.setting or ()) + 1):
        for operator in OPERATORS:
            rng = random.Random(f"operators {seed} {depth}")  # so that only the operator differs
            yield (
                operator,
                depth,
                [modular.draw(rng, depth, config, operator) for _ in range(count)],
            )


def measure(run: Run, count: int) -> pd.DataFrame:
    """A row for each group. Loop has one for each step at which it could be stopped."""
    model, n_steps, rows = run.model(), run.config.model.steps, []
    model.trained_on = None  # deeper problems are the point, and need no warning
    for operator, depth, problems in groups(run, -(-count // 3)):
        group = {"operator": operator, "depth": depth, "n": len(problems)}
        if run.config.model.kind == "loop":
            each = evaluation.trace(model, problems).groupby("step").correct.mean()
            rows += [group | {"steps": step, "accuracy": x} for step, x in each.items()]
        else:
            scored = evaluation.score(model, problems).rename(columns={"correct": "accuracy"})
            scored["at_ceiling"] = scored.steps == n_steps
            means = scored[["steps", "accuracy", "expected_steps", "at_ceiling"]].mean()
            rows.append(group | means.to_dict())
    return pd.DataFrame(rows).assign(kind=run.config.model.kind, modulus=run.config.data.modulus)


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


def extra_steps(table: pd.DataFrame, operator: str = "*", y: str = "steps") -> effects.Interval:
    """How many more Ponder takes with `operator` than with +, over the trained depths."""
    return effects.paired(table[table.kind == "ponder"], "operator", operator, "+", y)


def leads(scores: pd.DataFrame) -> dict[str, effects.Interval]:
    """Ponder's accuracy less each other model's, over the groups of `scores`."""
    others = [name for name in scores.name.unique() if name != "Ponder"]
    return {name: effects.paired(scores, "name", "Ponder", name, "accuracy") for name in others}


def operator_effects(table: pd.DataFrame) -> dict[str, effects.Interval]:
    steps = {
        f"{measure}, {operator} less +": extra_steps(table, operator, y)
        for operator in "*-"
        for measure, y in {"halting step": "steps", "expected step": "expected_steps"}.items()
    }
    return steps | {f"accuracy, over {name}": x for name, x in leads(by_operator(table)).items()}


def summary(scores: pd.DataFrame, *keys: str) -> pd.DataFrame:
    """As text: each model's mean accuracy over seeds, and Ponder's steps."""
    accuracy = scores.pivot_table("accuracy", list(keys), "name", sort=False).map("{:.3f}".format)
    steps = scores[scores.name == "Ponder"].groupby(list(keys)).steps.mean().map("{:.2f}".format)
    return accuracy.assign(**{"Ponder's steps": steps}).rename_axis(columns=None).reset_index()


def parts(deeper: pd.DataFrame, larger: pd.DataFrame) -> pd.DataFrame:
    """A row for each thing that H2 needs: part, its interval, verdict."""
    rows = []
    for table in (deeper, larger):
        extra = extra_steps(table)
        verdict = claims.h2_steps(extra, table.query("kind == 'ponder' and operator in ('+', '*')"))
        rows.append((f"More steps on × than on +, mod {table.modulus.max()}", *extra, verdict))
    scores = by_depth(deeper)
    ponder = scores[scores.name == "Ponder"]
    slope = effects.interval(effects.slopes(ponder, "depth"))
    rows.append(("More steps per level of depth", *slope, claims.h2_steps(slope, ponder)))
    lead = leads(scores[scores.depth > TRAINED_DEPTH + 1])
    for name, rival in {"Loop, equal steps": "a Loop of equal steps", "Vanilla": "Vanilla"}.items():
        part = f"Accuracy at depths 6–8, over {rival}"
        rows.append((part, *lead[name], claims.h2_lead(lead[name])))
    return pd.DataFrame(rows, columns=["part", *effects.Interval._fields, "verdict"])
