"""H1: has Ponder worked out a variable that nobody asked for? Interrupt it, and ask."""

from __future__ import annotations

import random
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import pandas as pd
import torch
from matplotlib.figure import Figure
from torch import Tensor

from paperlib import data, decoding, evaluation, positions, tokens
from paperlib.config import MAX_EQUATIONS, DataConfig
from paperlib.experiments import SHIPPED_CELLS
from paperlib.models import Transformer
from paperlib.problems import Problem
from paperlib.report import claims, effects, plots
from paperlib.report._tables import Study
from paperlib.report._verdicts import Case
from paperlib.report.claims import Outcome
from paperlib.studies import thought
from paperlib.studies.harder import MODULAR
from paperlib.tasks import modular
from paperlib.workspace._lab import Lab
from paperlib.workspace.store import Run

NOTEBOOK = "10_variables"
CELLS = {"interrupted": [MODULAR, SHIPPED_CELLS["ponder"]]}
SEEDS = {"interrupted": range(10, 15)}

STEPS = 14  # before the interruption, unless a model's N is smaller
MARGIN = 0.1  # in the share of values found
CONTROL = 0.75  # the share of values known to be there that the test must find


def asking(problem: Problem) -> list[Problem]:
    """The same equations with a question about each variable, the asked chain first."""
    return [replace(problem, question=(name,)) for name in thought.places(problem)]


def donor(problem: Problem, rng: random.Random, config: DataConfig) -> Problem:
    """The asked chain starts from another number, as long, which changes all its values."""
    start, *_ = (e for e in problem.in_solving_order() if e.name in thought.needed(problem))
    allowed = range(1, config.modulus) if config.modulus else range(config.max_constant + 1)
    (old,) = start.constants
    new = rng.choice([x for x in allowed if x != old and len(str(x)) == len(str(old))])
    changed = (replace(e, operands=(new,)) if e == start else e for e in problem.equations)
    return replace(problem, equations=tuple(changed))


def source_of(model: Transformer, problems: Sequence[Problem]) -> Tensor:
    return tokens.encode(list(map(tokens.spell, problems)), model.config.vocabulary)


def resumed(model: Transformer, source: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]:
    """Clear the question's positions in `state`, and take one step on the question of `source`.
    With no state, that is its first step.  -> the answer's tokens, and their logits"""
    x = model.embed(source)
    if state is None:
        state = model.step(0, x, x.embedded)
    else:
        question = torch.arange(state.shape[1]) == 0
        if not positions.of(model.config).per_equation:
            question = question | tokens.in_question(source)
        state = model.step(1, x, state * ~question[..., None])
    passes = [state] * min(STEPS, model.config.steps)
    return decoding.greedy(model, decoding.decoder_of(model, passes, x.padding), state)


def _drawn(run: Run, count: int) -> list[Problem]:
    """Problems that ask as deep as the run's test does."""
    config, seed = run.config.data, run.config.seed
    if not config.modulus:
        depth = len(config.setting or ())
        return data.make_chains(
            count, depth, MAX_EQUATIONS, seed=seed, max_constant=config.max_constant
        )
    rng = random.Random(f"interrupted {seed}")
    return [modular.draw(rng, max(config.chains), config) for _ in range(count)]


def measure(run: Run, count: int) -> pd.DataFrame:
    """For each depth of the chain and each case, the share of answers that are the value sought."""
    model, rng, rows = run.model(), random.Random(f"donors {run.config.seed}"), []
    problems = _drawn(run, -(-count // 3))
    donors = [donor(problem, rng, run.config.data) for problem in problems]
    own, other = (list(zip(*map(asking, each), strict=True)) for each in (problems, donors))

    def after(asked: Sequence[Problem]) -> Tensor:
        steps = min(STEPS, model.config.steps)
        return model.encode(model.embed(source_of(model, asked)), steps)[-1]

    with evaluation.evaluating(model):
        for i in range(problems[0].depth):
            first = -1 if run.config.data.modulus else int(i == 0)  # the other chain, if any
            kept = after(own[first])
            cases = {
                "asked before": (after(own[i]), own[i]),
                "never asked": (kept, own[i]),
                "fresh start": (None, own[i]),
                "donor's states, donor's value": (after(other[first]), other[i]),
                "own states, donor's value": (kept, other[i]),
            }
            for case, (state, sought) in cases.items():
                written, _ = resumed(model, source_of(model, own[i]), state)
                values = tokens.decode(written, model.config.vocabulary)
                found = sum(v == p.answer for v, p in zip(values, sought, strict=True))
                rows.append((i + 1, case, len(values), found / len(values)))
    return pd.DataFrame(rows, columns=["depth", "case", "n", "share"])


STUDY = Study("interrupted", "interrupted", measure)


def controls(table: pd.DataFrame) -> tuple[float, float]:
    """The shares found of bare constants that nobody asked for, and of variables that were."""
    constants = table.query("depth == 1 and case == 'never asked'")
    return constants.share.mean(), table.query("case == 'asked before'").share.mean()


def judge(table: pd.DataFrame) -> Outcome:
    """One model's rows. The effect is the lead of a variable never asked for over a fresh start."""
    gap = partial(effects.differences, table[table.depth == table.depth.max()], "case", y="share")
    lead = claims.outcome(gap("never asked", "fresh start"), claims.rises, MARGIN)
    constants, asked = controls(table)
    if min(constants, asked) < CONTROL:
        found = (
            f" The test finds {constants:.0%} of bare constants, {asked:.0%} of asked variables."
        )
        return Outcome(lead.effect, claims.UNTESTABLE, found)
    patched = gap("donor's states, donor's value", "own states, donor's value")
    follows = claims.outcome(patched, claims.rises, MARGIN)
    as_often = claims.outcome(gap("never asked", "asked before"), claims.no_difference, MARGIN)
    return Outcome(
        lead.effect,
        claims.all_of(part.verdict for part in (lead, follows, as_often)),
        f"{lead.note} A donor's states raise its value's share by {follows.effect}.{follows.note}"
        f" Against a variable that was asked for: {as_often.effect}.{as_often.note}",
    )


def _rows_of(model: str, lab: Lab) -> pd.DataFrame | None:
    return None if (table := STUDY.stored(lab)) is None else table[table.model == model]


JUDGED = [
    Case("H1", f"`{model}`", "accuracy over a fresh start", judge, partial(_rows_of, model))
    for model in ("ponder-modular", "ponder")
]


def finding(table: pd.DataFrame) -> str:
    deepest = table.query("model == 'ponder-modular'").query("depth == depth.max()")
    found = deepest.groupby("case").share.mean()
    patched, unpatched = (found[f"{who} states, donor's value"] for who in ("donor's", "own"))
    constants, _ = controls(table[table.model == "ponder"])
    return (
        f"In one step, `ponder-modular` gives {found['never asked']:.0%} of the values at depth "
        f"{deepest.depth.max()} that nobody had asked for, against {found['asked before']:.0%} of "
        f"those asked for, and {found['fresh start']:.0%} from a fresh start. Given another "
        f"problem's states, it gives that problem's value {patched:.0%} of the time, against "
        f"{unpatched:.0%}. In `ponder`, which reads characters, the same test finds "
        f"{constants:.0%} of bare constants; a verdict needs {CONTROL:.0%}."
    )


def draw(table: pd.DataFrame) -> Figure:
    """A panel for each model, a line for each case."""
    figure, axes = plots.panels(table.model.nunique(), 11, 3.6)
    for ax, (model, rows) in zip(axes, table.groupby("model", sort=False), strict=True):
        cases = zip(rows.groupby("case", sort=False), plots.PALETTE, strict=False)
        lines = {
            case: plots.seed_lines(ax, each, "depth", "share", c=colour)
            for (case, each), colour in cases
        }
        ax.set(title=model, xlabel="Depth of the new question", xticks=rows.depth.unique())
    axes[0].set(ylabel="Value found in one step", ylim=(-0.03, 1.03))
    figure.legend(lines.values(), lines, loc="outside right upper", frameon=False)
    return figure
