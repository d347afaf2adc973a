"""`1+1` against `922×312`: accuracy and steps by operation, length and number of carries."""

from __future__ import annotations

from itertools import product

import pandas as pd
from matplotlib.figure import Figure

from paperlib import evaluation
from paperlib.config import Preset, RunConfig
from paperlib.experiments import Cell
from paperlib.problems import Problem
from paperlib.report import effects, plots
from paperlib.report._tables import Study
from paperlib.report.analysis import listed
from paperlib.tasks import TASKS
from paperlib.tasks._parser import parse
from paperlib.tasks.digits import MODEL
from paperlib.workspace import variants
from paperlib.workspace._lab import Lab
from paperlib.workspace.store import Run

EQUAL_STEPS = 6  # Ponder's mean on the first seed's validation problems, rounded up


def _baseline(run: RunConfig, preset: Preset) -> RunConfig:
    """The first two stages, which are all that Ponder needs on the baselines' seed."""
    run = TASKS["digits"].after(run, preset)
    return variants.varied(
        run.parent or run, {"steps": EQUAL_STEPS} if run.model.kind == "loop" else {}
    )


PONDER = Cell("ponder", None, then=TASKS["digits"].after)
LOOP, VANILLA = (Cell(kind, None, then=_baseline) for kind in ("loop", "vanilla"))
NOTEBOOK = "15_digits"
# Seeds 0 and 1 served for tuning.
SEEDS = {"digits": (2, 3, 4), "digits_baselines": (2,), "digits_pair": range(10, 13)}
SHOWN = {"digits": [PONDER], "digits_baselines": [LOOP, VANILLA]}
CELLS = SHOWN | {"digits_pair": [PONDER, PONDER._replace(kind="loop")]}

TRAINED_ON, LONGEST = "1 and 1", "3 and 3"  # lengths; the first has too few pairs to hold any out
HARDEST = f"operation == 'product' and digits == '{LONGEST}'"
FEWEST = 10  # problems that every seed needs for a point in the figure of carries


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


STUDY, BASELINES, PAIR = (Study("digits", cells, measure) for cells in CELLS)


def pooled(table: pd.DataFrame, *keys: str) -> pd.DataFrame:
    """Accuracy and steps over all the problems that share `keys`."""
    weighted = table.assign(accuracy=table.accuracy * table.n, steps=table.steps * table.n)
    sums = weighted.groupby(list(keys), sort=False)[["n", "accuracy", "steps"]].sum()
    return sums.assign(accuracy=sums.accuracy / sums.n, steps=sums.steps / sums.n).reset_index()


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


def steps_per_carry(carried: pd.DataFrame) -> pd.DataFrame:
    operations = carried.groupby("operation")
    slopes = {name: effects.interval(effects.slopes(rows, "carries")) for name, rows in operations}
    return pd.DataFrame(slopes, effects.Interval._fields).T


def effort(lab: Lab) -> pd.DataFrame:
    """For each model and seed, all stages together."""
    ends = [config for cells in SHOWN for config in lab.for_studies(cells).configs(cells)]
    stages = pd.DataFrame(
        {"model": run.config.model.kind, "seed": run.config.seed, "updates": run.record["steps"]}
        | {"core-minutes": run.record["seconds"] / 60}
        for run in lab.obtain([stage for end in ends for stage in end.lineage()])
    )
    return stages.groupby(["model", "seed"], sort=False).sum()


def caption(lab: Lab) -> str:
    ours, baselines = map(lab.for_studies, SHOWN)
    return f"{ours.caption}; Loop and Vanilla on {baselines.seed_count}"


def finding(lengths: pd.DataFrame) -> str:
    steps = lengths[lengths.name == "Ponder"].groupby(["operation", "digits"]).steps.mean()
    longest = lengths.query(HARDEST).groupby("name")
    each, means = longest.get_group("Ponder").accuracy, longest.accuracy.mean()
    return (
        f"Ponder halts after {steps['sum', TRAINED_ON]:.1f} steps on a sum of single digits, "
        f"{steps['sum', LONGEST]:.1f} on a sum of three digits and three, and "
        f"{steps['product', LONGEST]:.1f} on such a product, where the limit is {MODEL.steps}. "
        f"On those products, held out, it scores {listed(f'{x:.3f}' for x in each)}, seed by "
        "seed. Vanilla scores "
        f"{means['Vanilla']:.3f}, and a Loop of {EQUAL_STEPS} steps {means['Loop']:.3f}."
    )


def draw(lengths: pd.DataFrame, carried: pd.DataFrame) -> Figure:
    """Ponder's steps by length, and at the greatest length by carries."""
    figure, axes = plots.panels(2, 10, 3.6)
    tables = {"digits": lengths[lengths.name == "Ponder"], "carries": carried}
    for ax, (x, table) in zip(axes, tables.items(), strict=True):
        for operation, style in {"product": "-", "sum": "--"}.items():
            if not (rows := table[table.operation == operation].sort_values(x)).empty:
                colour = plots.COLOURS["ponder"]
                plots.seed_lines(ax, rows, x, "steps", c=colour, ls=style, label=operation)
    axes[0].set(xlabel="Digits of the two numbers", ylabel="Mean halting step", ylim=(0, None))
    axes[1].set(xlabel="Carries, with three digits and three", xticks=range(6))
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside right upper", frameon=False)
    figure.suptitle("Ponder's steps by operation, by length and by carries")
    return figure
