"""`09_length`: what moves the halting step? Problems that differ in one thing at a time."""

from __future__ import annotations

import random
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import pandas as pd

from paperlib import evaluation, tokens
from paperlib.problems import Problem
from paperlib.report import effects
from paperlib.report._tables import Study
from paperlib.tasks import mixed
from paperlib.workspace.store import Run

EQUATIONS = 5
LINK = "a link of the chain alone"


class Variant(NamedTuple):
    kind: str
    depth: int
    dummies: int
    needed_digits: int = 0  # of every number in the needed equations; 0 leaves them as drawn
    dummy_digits: int = 0

    def problem(self, seed: str, max_constant: int = 199) -> Problem:
        """One seed gives every variant the same names and numbers, and at one size one order."""
        rng = random.Random(f"matched {seed}")
        drawn = rng.choices(range(max_constant + 1), k=EQUATIONS)
        digits = [self.needed_digits] * self.depth + [self.dummy_digits] * self.dummies
        numbers = [
            {0: c, 1: c % 10, 3: 100 + c % 100}[n] for c, n in zip(drawn, digits, strict=False)
        ]
        return mixed.draw(rng, self.kind, self.depth, numbers)


def variants() -> Iterator[Variant]:
    """At depth 2, as in Figure 3; and at each depth with five equations, as in Figure 4."""
    yield from (Variant(kind, 2, n) for kind in mixed.KINDS for n in range(EQUATIONS - 1))
    yield from (Variant("chain", 2, EQUATIONS - 2, *digits) for digits in product((1, 3), (1, 3)))
    yield from (Variant("chain", depth, EQUATIONS - depth) for depth in (1, 3, 4))


def measure(run: Run, count: int) -> pd.DataFrame:
    model, config, rows = run.model(), run.config, []
    seeds = [f"{config.seed} {i}" for i in range(-(-count // 3))]
    for variant in variants():
        problems = [variant.problem(seed, config.data.max_constant) for seed in seeds]
        scored = evaluation.score(model, problems).rename(columns={"correct": "accuracy"})
        scored["at_ceiling"] = scored.steps == config.model.steps
        scored["length"] = [len(tokens.spell(problem)) for problem in problems]
        means = scored[["length", "accuracy", "steps", "expected_steps", "at_ceiling"]].mean()
        rows.append(variant._asdict() | {"n": len(problems)} | means.to_dict())
    return pd.DataFrame(rows)


STUDY = Study("matched", "mended", measure)


def factors(table: pd.DataFrame, y: str = "steps") -> pd.DataFrame:
    """A row for each factor: the steps that it adds, with the interval over seeds."""
    drawn, resized = table[table.needed_digits == 0], table[table.needed_digits > 0]
    by_kind = drawn[drawn.depth == 2].groupby("kind", sort=False)
    per_dummy = {kind: effects.slopes(rows, "dummies", y) for kind, rows in by_kind}
    full = drawn[(drawn.kind == "chain") & (drawn.depth + drawn.dummies == EQUATIONS)]
    sizes = {f"a dummy ({kind.replace('_', ' ')})": each for kind, each in per_dummy.items()} | {
        LINK: per_dummy["chain"] - per_dummy["branch"],  # their inputs are equally long
        "dummy numbers of 3 digits in place of 1": 2 * effects.slopes(resized, "dummy_digits", y),
        "needed numbers of 3 digits in place of 1": 2 * effects.slopes(resized, "needed_digits", y),
        "a level of depth with 5 equations": effects.slopes(full, "depth", y),
    }
    rows = ({"effect": name} | effects.interval(each)._asdict() for name, each in sizes.items())
    return pd.DataFrame(rows)


def against_chain(table: pd.DataFrame) -> pd.DataFrame:
    """For each number of dummies: the steps that a chain of them takes over each other kind."""
    drawn = table.query("depth == 2 and needed_digits == 0 and dummies > 0")
    others = [kind for kind in mixed.KINDS if kind != "chain"]
    gaps = {
        count: {kind: effects.paired(rows, "kind", "chain", kind, "steps") for kind in others}
        for count, rows in drawn.groupby("dummies")
    }
    return pd.DataFrame.from_dict(gaps, orient="index").rename_axis("dummies")
