"""Swap in the states that another question produced. Is the new answer already there?"""

from __future__ import annotations

import random
import re
from collections.abc import Sequence
from typing import cast

import pandas as pd
import torch
from matplotlib.figure import Figure
from torch import Tensor

from paperlib import data, tokens
from paperlib._legacy.probe import ROLES
from paperlib.config import MAX_EQUATIONS
from paperlib.models import Ponder, Transformer
from paperlib.problems import Problem
from paperlib.report import plots
from paperlib.report._tables import Study
from paperlib.tasks._parser import parse
from paperlib.workspace.store import Run

SWAP_STEPS = (2, 3, 4, 5, 6)
MORE_STEPS = 4
SIBLINGS = 25  # problems that differ only in their numbers
READY = 0.9  # the share of asked variables found, from which a step counts as having the answer
# The old and the new question's depth, by what the new variable was to the old question.
PAIRS: dict[str, list[tuple[int | None, int]]] = {
    "asked": [(2, 2), (3, 3)],
    "bare constant": [(2, 1), (3, 1)],
    "needed": [(3, 2)],
    "dummy": [(1, 2), (2, 3)],
    "nothing kept": [(None, 2), (None, 3)],
}
COLOURS = ROLES | {"bare constant": plots.PALETTE[2], "nothing kept": "darkgrey"}


def asking(problems: Sequence[Problem], depth: int) -> list[Problem]:
    """The same chains, with the question moved to `depth`."""
    return [Problem(p.equations, (p.in_solving_order()[depth - 1].name,)) for p in problems]


def siblings(problem: Problem, rng: random.Random, max_constant: int) -> list[Problem]:
    """Problems with every character in the same place, and other numbers."""

    def redrawn(match: re.Match[str]) -> str:
        digits = len(match[0])
        low = 10 ** (digits - 1) if digits > 1 else 0
        return str(rng.randint(low, min(10**digits - 1, max_constant)))

    return [parse(re.sub(r"\d+", redrawn, str(problem))) for _ in range(SIBLINGS)]


def swapped(old: Tensor, new: Tensor) -> Tensor:
    """`old`, plus what the change of question does on average to each problem's other siblings.

    That moves the question and leaves behind all that `new` knows of the problem's own numbers.
    Both are (step, problem, length, width), with siblings side by side.
    """
    change = (new - old).unflatten(1, (-1, SIBLINGS))
    return old + ((change.sum(dim=2, keepdim=True) - change) / (SIBLINGS - 1)).flatten(1, 2)


def _source(model: Transformer, problems: Sequence[Problem]) -> Tensor:
    return tokens.encode(list(map(tokens.spell, problems)), model.config.vocabulary)


@torch.no_grad()
def encoded(model: Transformer, problems: Sequence[Problem]) -> Tensor:
    """The states up to the last step of a swap.  -> (step, problem, length, width)"""
    return torch.stack(model.encode(model.embed(_source(model, problems)), max(SWAP_STEPS)))


@torch.no_grad()
def going_on(model: Transformer, problems: Sequence[Problem], so_far: Tensor) -> Tensor:
    """Whether it answers from the states `so_far` after 0, 1, … more steps.  (more, problems)"""
    config, x, states = model.config, model.embed(_source(model, problems)), list(so_far)
    for n in range(len(so_far), len(so_far) + MORE_STEPS):
        states.append(model.step(n, x, states[-1]))
    answers = tokens.encode_answers(problems, config.vocabulary, config.answer_length)
    logits = cast(Ponder, model).decode_each(tokens.prefix_of(answers), states, x.padding)
    return torch.stack([tokens.spells(y, answers) for y in logits.unbind(1)[len(so_far) - 1 :]])


def measure(run: Run, count: int) -> pd.DataFrame:
    """The share of problems whose new answer has appeared within each number of further steps."""
    model, seed, largest = run.model(), run.config.seed, run.config.data.max_constant
    layouts = data.make_chains(-(-count // 50), 1, MAX_EQUATIONS, seed=seed, max_constant=largest)
    rng, rows = random.Random(f"siblings {seed}"), []
    chains = [sibling for layout in layouts for sibling in siblings(layout, rng, largest)]
    states = {depth: encoded(model, asking(chains, depth)) for depth in (1, 2, 3)}
    for case, pairs in PAIRS.items():
        for old, new in pairs:
            mixed = swapped(states[old] if old else torch.zeros_like(states[new]), states[new])
            for step in SWAP_STEPS:
                found = going_on(model, asking(chains, new), mixed[:step]).cummax(dim=0).values
                shares = found.float().mean(dim=1).tolist()
                rows += [(case, old, new, step, more, share) for more, share in enumerate(shares)]
    columns = ["case", "old_depth", "new_depth", "step", "more_steps", "right"]
    return pd.DataFrame(rows, columns=columns)


STUDY = Study("requestion", "ponders", measure)


def when_ready(table: pd.DataFrame) -> pd.DataFrame:
    """For each run, the swaps at the first step that has the answer, or else at the last."""
    asked = table.query("case == 'asked' and more_steps == 0")
    found = asked.groupby(["model", "seed", "step"], as_index=False).right.mean()
    ready = found[(found.right >= READY) | (found.step == found.step.max())]
    return table.merge(ready.groupby(["model", "seed"], as_index=False).step.min())


def steps_needed(table: pd.DataFrame) -> pd.DataFrame:
    """For each model, case and step of the swap: more steps until half the answers are found."""
    keys = ["model", "case", "step"]
    found = table.groupby([*keys, "more_steps"], sort=False).right.mean().unstack() >= 0.5
    needed = found.idxmax(axis=1).astype(str).where(found.any(axis=1), f"over {MORE_STEPS}")
    return needed.unstack("step")


def draw(table: pd.DataFrame) -> Figure:
    """A row for each model, a panel for each step of the swap."""
    models = table.model.nunique()
    figure, axes = plots.panels(len(SWAP_STEPS), 12, 0.6 + 2.6 * models, rows=models)
    for ax, ((model, step), rows) in zip(axes, table.groupby(["model", "step"]), strict=True):
        lines = [
            plots.seed_lines(ax, rows[rows.case == case], "more_steps", "right", color=colour)
            for case, colour in COLOURS.items()
        ]
        ax.set(title=f"{model}\nswap at step {step}", xlabel="More steps", ylim=(-0.03, 1.03))
        ax.set(
            xticks=rows.more_steps.unique(),
            ylabel="New answer found" if step == SWAP_STEPS[0] else "",
        )
    title = "The new\nvariable was"
    figure.legend(lines, list(COLOURS), title=title, loc="outside right upper", frameon=False)
    return figure
