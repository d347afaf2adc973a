"""`13_harder`: the modular models by depth, the search for their recipe, and their work by step."""

from __future__ import annotations

import io
import math
import random
from collections.abc import Iterator, Sequence
from itertools import count as forever
from itertools import islice

import numpy as np
import pandas as pd
import torch
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image
from torch import Tensor

from paperlib import _recorder, decoding, evaluation, tokens
from paperlib.config import DataConfig
from paperlib.models import Transformer
from paperlib.problems import OPERATORS, Problem
from paperlib.report import _plotters, analysis, plots
from paperlib.report._tables import Study
from paperlib.report.analysis import DASH
from paperlib.studies._playground import needed
from paperlib.studies._variables import STEPS, asking, resumed, source_of
from paperlib.tasks import modular
from paperlib.tasks._curriculum import TRAINED_DEPTH
from paperlib.tasks._parser import parse
from paperlib.workspace import _cells, trained
from paperlib.workspace._lab import Lab, captioned
from paperlib.workspace.store import Run

MIXED = "mixed"  # the test set, in which each link has its own operator
SEEN, UNSEEN = f"depths 1–{TRAINED_DEPTH}", f"depth {TRAINED_DEPTH + 1}"
PROBLEMS = 200  # over which the front is measured


def attempts() -> pd.DataFrame:
    """Each recipe that we tried: its cost over all stages, and its validation scores."""
    rows = []
    for name, config in _cells.MODULAR_SEARCH.items():
        stages = Lab("published").obtain(config.lineage())
        scored = analysis.scores(stages[-1:], "validation")
        seen, unseen = scored[scored.depth <= TRAINED_DEPTH], scored[scored.depth > TRAINED_DEPTH]
        rows.append(
            {
                "setting": name,
                "training steps": sum(run.record["steps"] for run in stages),
                "core-minutes": sum(run.record["seconds"] for run in stages) / 60,
                SEEN: seen.correct.mean(),
                UNSEEN: unseen.correct.mean(),
                f"halting step, {UNSEEN}": unseen.steps.mean(),
            }
        )
    return pd.DataFrame(rows)


def choose(attempts: pd.DataFrame) -> str:
    """The most accurate setting at the depth that training left out."""
    return attempts.setting[attempts[UNSEEN].idxmax()]


def matched(config: DataConfig, seed: int, depth: int) -> Iterator[dict[str, Problem]]:
    """The same problem under each operator, for ever. No needed link has the constant 1, because
    ×1 changes nothing, and would make multiplication the easier."""
    for i in forever():
        rngs = {operator: random.Random(f"operators {seed} {depth} {i}") for operator in OPERATORS}
        same = {
            operator: modular.draw(rng, depth, config, operator) for operator, rng in rngs.items()
        }
        if not any(1 in e.constants for e in set(same["*"].equations) - set(same["+"].equations)):
            yield same


def groups(run: Run, count: int) -> Iterator[tuple[str, int, list[Problem]]]:
    """The run's test set by depth; then, at the trained depths, one set under each operator."""
    for depth, rows in run.predictions.query("split == 'test'").groupby("depth"):
        yield MIXED, depth, list(map(parse, rows.problem))
    for depth in range(2, len(run.config.data.setting or ()) + 1):
        sets = list(islice(matched(run.config.data, run.config.seed, depth), count))
        yield from ((operator, depth, [same[operator] for same in sets]) for operator in OPERATORS)


def settled_step(traced: pd.DataFrame, halts: pd.Series) -> float:
    """The mean step from which the answer stays right until halting."""
    wrong = ~traced.correct.to_numpy().reshape(len(halts), -1)
    steps = np.arange(1, wrong.shape[1] + 1)
    return float((steps * (wrong & (steps < halts.to_numpy()[:, None]))).max(axis=1).mean() + 1)


def measure(run: Run, count: int) -> pd.DataFrame:
    """A row for each group. Loop has one for each step at which it could be stopped."""
    model, config, rows = run.model(), run.config.model, []
    for operator, depth, problems in groups(run, -(-count // 3)):
        group = {"operator": operator, "depth": depth, "n": len(problems)}
        if config.kind == "loop":
            each = evaluation.each_step(model, problems).groupby("step").correct.mean()
            rows += [group | {"steps": step, "accuracy": x} for step, x in each.items()]
            continue
        scored = evaluation.score(model, problems).rename(columns={"correct": "accuracy"})
        scored["at_ceiling"] = scored.steps == config.steps
        row = scored[["steps", "accuracy", "expected_steps", "at_ceiling"]].mean().to_dict()
        if config.kind == "ponder" and operator != MIXED:
            row["settled_step"] = settled_step(evaluation.each_step(model, problems), scored.steps)
        rows.append(group | row)
    return pd.DataFrame(rows).assign(kind=config.kind, modulus=run.config.data.modulus)


STUDY = Study("deeper", "deeper", measure)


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


def interrupted(
    model: Transformer, problems: Sequence[Problem], others: Sequence[Problem]
) -> Tensor:
    """After 0 … STEPS steps on `problems`, ask the question of `others`, and allow one step.
    -> the answers' probabilities, (STEPS + 1, batch, length, tokens)"""
    with evaluation.evaluating(model):
        _, *states = _recorder.record(model, source_of(model, problems), STEPS).states
        answers = (resumed(model, source_of(model, others), state) for state in (None, *states))
        return torch.stack([decoding.probabilities(*answer) for answer in answers])


def measure_front(run: Run, _: int) -> pd.DataFrame:
    """A row for each variable of the first of the deepest test problems, and each step. `share` is
    how often the variable in that place is right, over the first `PROBLEMS` of them."""
    model, tables = run.model(), []
    scored = run.predictions.query("split == 'test'").query("depth == depth.max()").head(PROBLEMS)
    problems, vocabulary = list(map(parse, scored.problem)), model.config.vocabulary
    for others in zip(*map(asking, problems), strict=True):
        chances, first = interrupted(model, problems, others), others[0]
        right = tokens.encode_answers(others, vocabulary, model.config.answer_length)
        (equation,) = (e for e in first.equations if e.name in first.question)
        chance = chances[:, 0, range(right.shape[1]), right[0]].prod(dim=1)
        columns = {
            "equation": str(equation),
            "needed": equation.name in needed(problems[0]),
            "depth": first.depth,
            "value": first.answer,
            "step": range(STEPS + 1),
            "read": pd.array(tokens.decode(chances[:, 0].argmax(dim=2), vocabulary), "Int64"),
            "chance": chance.double().numpy().round(3),
            "share": [tokens.spells(step, right).double().mean().item() for step in chances],
        }
        tables.append(pd.DataFrame(columns))
    return pd.concat(tables).assign(halting_step=scored.steps.iloc[0], n=len(problems))


FRONT = Study("front", "deeper", measure_front)


def front(lab: Lab) -> pd.DataFrame:
    """Of the shipped model, whatever the lab's preset."""
    return FRONT.of_runs(lab, [trained.shipped("ponder-modular")])


def draw_front(rows: pd.DataFrame) -> Figure:
    """A row for each equation and a column for each step."""
    figure, (ax,) = plots.panels(1, 8.5, 4.3)
    rows = rows.assign(label=rows.equation + "  (" + rows.value.astype(str) + ")")
    cells = rows.pivot(index="label", columns="step").loc[rows.label.unique()]
    image = _plotters.heat_map(
        ax, cells.chance, cells.read.map("{:.0f}".format, "ignore").fillna(DASH)
    )
    depth, halts = rows[rows.needed].equation.nunique(), rows.halting_step.iloc[0]
    ax.get_yticklabels()[depth - 1].set_fontweight("bold")
    ax.axhline(depth - 0.5, c="white", lw=5)
    ax.axvline(halts + 0.5, c=plots.PALETTE[4], lw=2.5)
    ax.text(halts + 0.5, -0.6, "it halts", c=plots.PALETTE[4], ha="center", va="bottom")
    ax.set_xlabel("Steps taken")
    ax.set_ylabel("A dummy chain              The asked chain, mod 7 (true value)", size=9)
    ax.set_title("Ponder works down each chain, about one equation a step", pad=18)
    figure.colorbar(image, label="Probability that it gives the true value", pad=0.02)
    return figure


def animation(rows: pd.DataFrame, caption: str) -> bytes:
    """A GIF with a frame for each step, which rests on the last."""
    figure, frames = captioned(draw_front(rows), caption), []
    canvas, ax = FigureCanvasAgg(figure), figure.axes[0]
    curtain = ax.axvspan(0.5, STEPS + 0.5, color="white", lw=0, zorder=4)
    for step in range(STEPS + 1):
        curtain.set(x=step + 0.5, width=STEPS - step)
        ax.texts[-1].set_alpha(int(step >= rows.halting_step.iloc[0]))
        canvas.draw()
        figure.set_layout_engine("none")
        frames.append(Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB"))
    gif, durations = io.BytesIO(), [450] * STEPS + [3000]
    frames[0].save(gif, "GIF", save_all=True, append_images=frames[1:], duration=durations, loop=0)
    return gif.getvalue()
