"""What moves the halting step? Problems that differ in one thing at a time."""

from __future__ import annotations

import random
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import pandas as pd
from matplotlib.figure import Figure

from paperlib import evaluation, tokens
from paperlib.config import MAX_EQUATIONS
from paperlib.problems import Problem
from paperlib.report import claims, effects, plots
from paperlib.report._tables import Study
from paperlib.report._verdicts import Case
from paperlib.report.claims import Outcome
from paperlib.report.effects import Interval
from paperlib.studies.kinds import MENDED
from paperlib.tasks import mixed
from paperlib.workspace._lab import Lab
from paperlib.workspace.store import Run

EQUATIONS = 5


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


STUDY, ON_MENDED = Study("matched", "general", measure), Study("matched", "mended", measure)
LINK = "a link of the chain alone"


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


def link(table: pd.DataFrame) -> Interval:
    """The factor `LINK` alone."""
    return Interval(*factors(table).set_index("effect").loc[LINK])


def against_chain(table: pd.DataFrame) -> pd.DataFrame:
    """For each number of dummies: the steps that a chain of them takes over each other kind."""
    drawn = table.query("depth == 2 and needed_digits == 0 and dummies > 0")
    others = [kind for kind in mixed.KINDS if kind != "chain"]
    gaps = {
        count: {kind: effects.paired(rows, "kind", "chain", kind, "steps") for kind in others}
        for count, rows in drawn.groupby("dummies")
    }
    return pd.DataFrame.from_dict(gaps, orient="index").rename_axis("dummies")


def link_groups(table: pd.DataFrame) -> pd.DataFrame:
    """The groups that the factor `LINK` compares."""
    return table.query("depth == 2 and needed_digits == 0 and kind in ('chain', 'branch')")


def draw(table: pd.DataFrame) -> Figure:
    """Halting step as dummies are added, and as their numbers grow."""
    figure, (added, grown) = plots.panels(2, 10, 3.6)
    drawn = table.query("depth == 2 and needed_digits == 0").groupby("kind", sort=False)
    for (kind, rows), colour in zip(drawn, plots.shades_of(len(drawn)), strict=True):
        plots.seed_lines(
            added, rows, "dummies", "steps", color=colour, label=kind.replace("_", " ")
        )
    added.set(
        xlabel="Dummies, at depth 2", xticks=table.dummies.unique()[:4], ylabel="Mean halting step"
    )
    added.legend(title="Kind of dummy", frameon=False)
    resized = table.query("needed_digits > 0").groupby("needed_digits")
    for (digits, rows), colour in zip(resized, plots.shades_of(2), strict=True):
        plots.seed_lines(grown, rows, "dummy_digits", "steps", color=colour, label=digits)
    grown.set(xlabel="Digits in each of three dummies' numbers", xticks=[1, 3])
    grown.legend(title="Digits in needed numbers", frameon=False)
    return figure


def judge(table: pd.DataFrame) -> Outcome:
    """The expected steps that a dummy adds if it lengthens the chain, over one that branches."""

    def per_link(rows: pd.DataFrame) -> pd.Series:
        chain, branch = (
            effects.slopes(rows[rows.kind == kind], "dummies", "expected_steps")
            for kind in ("chain", "branch")
        )
        return chain - branch

    groups = link_groups(table)
    short = effects.interval(per_link(groups[groups.depth + groups.dummies <= MAX_EQUATIONS]))
    note = f" Within the paper's four equations: {short}."
    return claims.outcome(per_link(groups), claims.rises, claims.STEP_MARGIN, note)


def finding(lab: Lab) -> str:
    table = ON_MENDED.counted(lab)
    rows = factors(table, "expected_steps").sort_values("mean", ascending=False).itertuples()
    sizes = {row.effect: Interval(row.mean, row.low, row.high) for row in rows}
    clear = "; ".join(f"{name}, {size}" for name, size in sizes.items() if size.low > 0)
    return f"Expected steps are clearly added by: {clear or 'nothing'}."


NOTEBOOK = "09_length"
CELLS, SEEDS = {"mended": [MENDED]}, {"mended": range(10, 17)}
JUDGED = [Case("C6", "`ponder-general`", "steps per link", judge, ON_MENDED.stored, STUDY.stored)]
