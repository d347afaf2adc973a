"""Swap in the state that another question produced. Is the new answer already there?"""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import product

import pandas as pd
import torch
from matplotlib.figure import Figure
from torch import Tensor

from paperlib import data, plots, tokens
from paperlib.config import MAX_EQUATIONS
from paperlib.models import Transformer
from paperlib.problems import Problem, parse
from paperlib.store import Run
from paperlib.studies.probe import ROLES
from paperlib.studies.tables import Study

SWAP_STEPS = (1, 2, 3, 4)
MORE_STEPS = 6
# The old and the new question's depth, by what the new variable was to the old question.
PAIRS = {"asked": [(2, 2), (3, 3)], "needed": [(3, 2)], "dummy": [(1, 2), (2, 3)]}
OTHER = "other numbers"  # the same question of another problem: it has nothing to offer
COLOURS = ROLES | {OTHER: "darkgrey"}


def asking(problems: Sequence[Problem], depth: int) -> list[Problem]:
    """The same chains, with the question moved to `depth`."""
    return [Problem(p.equations, (p.in_solving_order()[depth - 1].name,)) for p in problems]


def renumbered(problem: Problem) -> Problem:
    """The same characters, but for a new last digit in every number."""

    def shifted(match: re.Match[str]) -> str:
        return str((int(match[0]) + 3) % 10)

    return parse(re.sub(r"\d(?!\d)", shifted, str(problem)))


@torch.no_grad()
def after_swap(
    model: Transformer, old: Sequence[Problem], new: Sequence[Problem], step: int
) -> tuple[Tensor, Tensor]:
    """Whether it writes the new answer, and the old, after 0, 1, … more steps.  (more, problems)

    At `step`, the equations take the state that they have under the old question, and the question
    keeps its own. Every decoder pass up to that step reads this mixed state.
    """
    config = model.config
    sources = [tokens.encode(list(map(tokens.spell, p)), config.vocabulary) for p in (old, new)]
    donor, x = map(model.embed, sources)
    in_question = tokens.in_question(sources[1])[..., None]
    states = [model.encode(x, step)[-1].where(in_question, model.encode(donor, step)[-1])] * step
    for n in range(step, step + MORE_STEPS):
        states.append(model.step(n, x, states[-1]))

    def writes(problems: Sequence[Problem]) -> Tensor:
        answers = tokens.encode_answers(problems, config.vocabulary, config.answer_length)
        prefix, found = tokens.prefix_of(answers), []
        for n in range(step, len(states) + 1):
            logits = model.decode(prefix, model.memories(states[:n], x.padding))
            found.append(tokens.spells(logits, answers))
        return torch.stack(found)

    return writes(new), writes(old)


def measure(run: Run, count: int) -> pd.DataFrame:
    """The share of problems whose new answer has appeared within each number of further steps."""
    config, model, rows = run.config, run.model(), []
    chains = data.make_chains(
        -(-count // 10), 1, MAX_EQUATIONS, seed=config.seed, max_constant=config.data.max_constant
    )
    for case, pairs in (PAIRS | {OTHER: PAIRS["asked"]}).items():
        donors = list(map(renumbered, chains)) if case == OTHER else chains
        for (old, new), step in product(pairs, SWAP_STEPS):
            right, stale = after_swap(model, asking(donors, old), asking(chains, new), step)
            shares = torch.stack([right.cummax(dim=0).values, stale], dim=1).float().mean(dim=2)
            rows += [(case, old, new, step, more, *s) for more, s in enumerate(shares.tolist())]
    columns = ["case", "old_depth", "new_depth", "step", "more_steps", "right", "old_answer"]
    return pd.DataFrame(rows, columns=columns)


STUDY = Study("swap", "ponders", measure)


def steps_needed(table: pd.DataFrame) -> pd.DataFrame:
    """For each model, case and step of the swap: more steps until half the answers are found."""
    keys = ["model", "case", "step"]
    found = table.groupby([*keys, "more_steps"], sort=False).right.mean().unstack() >= 0.5
    needed = found.idxmax(axis=1).astype(str).where(found.any(axis=1), f"over {MORE_STEPS}")
    return needed.unstack("step")


def draw(table: pd.DataFrame) -> Figure:
    """A row for each model, a panel for each step of the swap."""
    models = table.model.nunique()
    figure, axes = plots.panels(len(SWAP_STEPS), 11, 0.6 + 2.6 * models, rows=models)
    for ax, ((model, step), rows) in zip(axes, table.groupby(["model", "step"]), strict=True):
        lines = [
            plots.seed_lines(ax, rows[rows.case == case], "more_steps", "right", color=colour)
            for case, colour in COLOURS.items()
        ]
        ax.set(title=f"{model}\nswap at step {step}", xlabel="More steps", ylim=(-0.03, 1.03))
        ax.set(xticks=rows.more_steps.unique(), ylabel="New answer found" if step == 1 else "")
    title = "The new\nvariable was"
    figure.legend(lines, list(COLOURS), title=title, loc="outside right upper", frameon=False)
    return figure
