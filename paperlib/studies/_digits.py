"""`15_digits`: accuracy and steps by operation, length and number of carries."""

from __future__ import annotations

from itertools import product

import pandas as pd

from paperlib import evaluation
from paperlib.problems import Problem
from paperlib.report._tables import Study, pooled
from paperlib.tasks._parser import parse
from paperlib.workspace import trained
from paperlib.workspace._lab import Lab
from paperlib.workspace.store import Run

LONGEST = "3 and 3"  # digits in the two numbers
HARDEST = f"operation == 'product' and digits == '{LONGEST}'"
FEWEST = 10  # problems that every seed needs for a point in the figure of carries
STOPS = 12  # the steps at which the shipped model is made to answer, well past its limit of 8


def carries(problem: Problem) -> int:
    """The columns that reach 10, when a product's digit products are added column by column."""
    a, b = ([int(digit) for digit in reversed(str(x))] for x in problem.question)
    terms = [*enumerate(a), *enumerate(b)]
    if problem.operator == "*":
        terms = [(i + j, x * y) for (i, x), (j, y) in product(enumerate(a), enumerate(b))]
    count = carry = 0
    for column in range(len(a) + len(b)):
        carry = (carry + sum(x for place, x in terms if place == column)) // 10
        count += carry > 0
    return count


def describe(problem: Problem) -> dict[str, str | int]:
    longer, shorter = sorted((len(str(x)) for x in problem.question), reverse=True)
    operation = "sum" if problem.operator == "+" else "product"
    return {
        "operation": operation,
        "digits": f"{longer} and {shorter}",
        "carries": carries(problem),
    }


def measure(run: Run, _: int) -> pd.DataFrame:
    """The test set and all single digits, by group."""
    problems = [Problem((), (a, b), sign) for sign in "+*" for a in range(10) for b in range(10)]
    problems += map(parse, run.predictions.query("split == 'test'").problem)
    groups = pd.DataFrame(map(describe, problems))
    rows = evaluation.predict(run.model(), problems).join(groups).groupby(list(groups))
    table = rows.agg(n=("correct", "size"), accuracy=("correct", "mean"), steps=("steps", "mean"))
    return table.reset_index().assign(kind=run.config.model.kind)


def measure_stops(run: Run, count: int) -> pd.DataFrame:
    """The longest products of the test, with no limit on steps. For each step: the accuracy if
    the model must answer there, and the share that its gate has `halted` by then."""
    longest = {"operation": "product", "digits": LONGEST}
    tested = map(parse, run.predictions.query("split == 'test'").problem)
    model, problems = (
        run.model(),
        [p for p in tested if longest.items() <= describe(p).items()][:count],
    )
    halts = evaluation.predict(model, problems, max_steps=STOPS + 1).steps
    each = evaluation.each_step(model, problems, STOPS).groupby("step", as_index=False)
    table = each.agg(n=("correct", "size"), accuracy=("correct", "mean"))
    return table.assign(halted=[(halts <= step).mean() for step in table.step])


STUDY, BASELINES, PAIR = (
    Study("digits", cells, measure) for cells in ("digits", "digits_baselines", "digits_pair")
)


def stops(lab: Lab) -> pd.DataFrame:
    """Of the shipped model, whatever the lab's preset."""
    return Study("stops", "digits", measure_stops).of_runs(lab, [trained.shipped("ponder-digits")])


def hardest(table: pd.DataFrame) -> pd.DataFrame:
    """The longest products, for each model's `name` and seed."""
    rows = table.query(HARDEST)
    return pooled(rows.assign(name=rows.kind.str.title()), "name", "seed")


def by_length(lab: Lab) -> pd.DataFrame:
    table = pd.concat([STUDY.table(lab), BASELINES.table(lab)])
    return pooled(table.assign(name=table.kind.str.title()), "name", "seed", "operation", "digits")


def by_carries(lab: Lab) -> pd.DataFrame:
    """Ponder on three digits and three."""
    lab = lab.for_studies("digits")
    table = STUDY.table(lab).query(f"digits == '{LONGEST}' and n >= {FEWEST}")
    on_every_seed = table.groupby(["operation", "carries"]).n.transform("size") == len(lab.seeds)
    return table.loc[on_every_seed, ["seed", "operation", "carries", "n", "accuracy", "steps"]]
