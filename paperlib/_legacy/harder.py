"""What `studies.harder` declared, compared and said. Its measurements are in `studies._harder`."""

from __future__ import annotations

import pandas as pd

from paperlib.report import effects
from paperlib.report._tables import Study
from paperlib.report.analysis import listed
from paperlib.report.effects import Interval
from paperlib.studies._harder import MIXED, by_depth, compared, measure
from paperlib.studies._harder import STUDY as DEEPER
from paperlib.tasks._curriculum import TEST_STEPS
from paperlib.workspace import _cells
from paperlib.workspace._catalogue import EXPERIMENTS
from paperlib.workspace._lab import Lab

NOTEBOOK = "13_harder"
MODULAR, LOOP = _cells.MODULAR["ponder"], _cells.MODULAR["loop"]
SEEDS = {x: EXPERIMENTS[x].seeds for x in ("modular_ponder", "modular_pair", "modular_repeat")}
CELLS = {name: EXPERIMENTS[name].cells for name in ("deeper", *SEEDS)}
LARGER = Study("larger", "larger", measure)
AS_GOOD = 0.001  # a loss of accuracy that counts as none
AIM = 0.9  # Ponder's accuracy at the greatest depth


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
