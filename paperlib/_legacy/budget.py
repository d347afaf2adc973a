"""Ponder's own halting rules on 1K/15K/15K. `exits` is the wider comparison that is shown."""

from __future__ import annotations

from collections.abc import Iterator

import pandas as pd
import torch
from matplotlib.figure import Figure
from torch import Tensor

from paperlib import evaluation, halting, tasks
from paperlib.config import FIGURES
from paperlib.experiments import Cell
from paperlib.report import plots
from paperlib.report._tables import Study
from paperlib.testbed._tradeoff import THRESHOLDS
from paperlib.workspace.store import Run

CELLS = {"budget": [Cell("loop", FIGURES), Cell("ponder", FIGURES)]}
ON_EVERY_SEED = ("budget",)  # its way of choosing a rule is confirmed on seeds 3 and 4

BUDGET = 4  # mean steps: a third fewer than Loop's six
ALLOWED_LOSS = 0.01  # of Loop's accuracy


def stops(run: Run, logits: Tensor, right: Tensor) -> Iterator[tuple[str, float, Tensor]]:
    """Each rule, its setting, and the step at which it halts each problem."""
    for step in range(1, right.shape[1] + 1):
        yield "fixed", step, halting.halting_step(logits, halting.fixed(step))
    if run.config.model.kind == "ponder":
        for threshold in THRESHOLDS:
            yield (
                "cumulative",
                threshold,
                halting.halting_step(logits, halting.cumulative(threshold)),
            )
        yield "sampled", 0, halting.halting_step(logits, halting.sampled(run.config.seed))
        yield (
            "oracle",
            0,
            torch.where(right.any(dim=1), right.int().argmax(dim=1) + 1, right.shape[1]),
        )


def measure(run: Run, count: int) -> pd.DataFrame:
    """Every rule on the run's own validation and test problems, however many those are."""
    model, dataset, rows = run.model(), tasks.build(run.config.data, run.config.seed), []
    for split in ("validation", "test"):
        problems = getattr(dataset, split)
        steps = evaluation.each_step(model, problems)
        right = torch.tensor(steps.correct.to_numpy()).view(len(problems), -1)
        logits = torch.tensor(steps["lambda"].to_numpy()).view_as(right).logit()
        for rule, setting, halts in stops(run, logits, right):
            accuracy = right.gather(1, halts[:, None] - 1).double().mean().item()
            rows.append((split, rule, setting, halts.double().mean().item(), accuracy))
    return pd.DataFrame(rows, columns=["split", "rule", "setting", "steps", "accuracy"])


STUDY = Study("budget", "budget", measure)


def chosen(table: pd.DataFrame) -> pd.DataFrame:
    """For each seed, Ponder's quickest rule that loses at most half the allowance on validation
    (failing that, its most accurate); then that rule's test scores."""
    ponder = table.query("model == 'ponder' and rule != 'oracle'")
    tried = ponder[ponder.split == "validation"]
    loss = tried.seed.map(_full_loop(table[table.split == "validation"])) - tried.accuracy
    best = tried.assign(loss=loss.clip(lower=ALLOWED_LOSS / 2)).sort_values(["loss", "steps"])
    keys = best.drop_duplicates("seed").sort_values("seed")[["seed", "rule", "setting"]]
    result = keys.merge(ponder[ponder.split == "test"]).drop(columns=["model", "split"])
    return against_loop(result, table[table.split == "test"])


def against_loop(rules: pd.DataFrame, test: pd.DataFrame) -> pd.DataFrame:
    """`rules`, with the same seed's Loop beside each, and whether it meets the target."""
    rules = rules.assign(loop_accuracy=rules.seed.map(_full_loop(test)))
    close = rules.loop_accuracy - rules.accuracy < ALLOWED_LOSS
    return rules.assign(met=close & (rules.steps <= BUDGET))


def _full_loop(split: pd.DataFrame) -> pd.Series:
    """For each seed, Loop's accuracy with all its steps."""
    return split.query("model == 'loop'").sort_values("steps").groupby("seed").accuracy.last()


def draw(test: pd.DataFrame) -> Figure:
    """Means over seeds, in full and from 0.9 up."""
    figure, axes = plots.panels(2, 11, 3.8, sharey=False)
    means = test.groupby(["model", "rule", "setting"])[["steps", "accuracy"]].mean()
    formats = {"cumulative": ".-", "fixed": "s--", "sampled": "^", "oracle": "*"}
    for ax in axes:
        for (model, rule), rows in means.groupby(["model", "rule"]):
            colour, label = plots.COLOURS[model], f"{model.title()}, {rule}"
            size = {"oracle": 13, "fixed": 4}.get(rule, 7)
            ax.plot(rows.steps, rows.accuracy, formats[rule], ms=size, c=colour, label=label)
        ax.axvline(BUDGET, color=plots.GREY, linestyle=":", label="a third fewer steps")
        ax.set(xlabel="Mean encoder steps", ylabel="Test accuracy")
    axes[1].set(ylim=(0.9, 1.002), xlim=(2.4, None), title="The same, from 0.9 up")
    axes[0].set_title("1K/15K/15K")
    axes[0].legend(frameon=False, loc="lower right")
    return figure
