"""Which variables has `ponder-modular` worked out after each step? A causal test, drawn."""

from __future__ import annotations

import io
from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image
from torch import Tensor

from paperlib import decoding, evaluation, tokens
from paperlib.models import Transformer
from paperlib.problems import Problem
from paperlib.report import plots
from paperlib.report._tables import Study
from paperlib.studies import thought
from paperlib.studies.variables import STEPS, asking, resumed, source_of
from paperlib.tasks._parser import parse
from paperlib.workspace import trained
from paperlib.workspace._lab import Lab, captioned
from paperlib.workspace.store import Run

PROBLEMS = 200


def interrupted(
    model: Transformer, problems: Sequence[Problem], others: Sequence[Problem]
) -> Tensor:
    """After 0 … STEPS steps on `problems`, ask the question of `others`, and allow one step.
    -> the answers' probabilities, (STEPS + 1, batch, length, tokens)"""
    with evaluation.evaluating(model):
        states = model.encode(model.embed(source_of(model, problems)), STEPS)
        answers = (resumed(model, source_of(model, others), state) for state in (None, *states))
        return torch.stack([decoding.probabilities(*answer) for answer in answers])


def measure(run: Run, _: int) -> pd.DataFrame:
    """A row for each variable of the first of the deepest test problems, and each step. `share` is
    how often the variable in that place is right, over the first `PROBLEMS` of them."""
    model, tables = run.model(), []
    scored = run.predictions.query("split == 'test'").query("depth == depth.max()").head(PROBLEMS)
    problems, vocabulary = list(map(parse, scored.problem)), model.config.vocabulary
    for others in zip(*map(asking, problems), strict=True):
        chances, first = interrupted(model, problems, others), others[0]
        right = tokens.encode_answers(others, vocabulary, model.config.answer_length)
        (equation,) = (e for e in first.equations if e.name in first.question)
        columns = {
            "equation": str(equation),
            "needed": equation.name in thought.needed(problems[0]),
            "depth": first.depth,
            "value": first.answer,
            "step": range(STEPS + 1),
            "read": pd.array(tokens.decode(chances[:, 0].argmax(dim=2), vocabulary), "Int64"),
            "chance": chances[:, 0, range(right.shape[1]), right[0]]
            .prod(dim=1)
            .double()
            .numpy()
            .round(3),
            "share": [tokens.spells(step, right).double().mean().item() for step in chances],
        }
        tables.append(pd.DataFrame(columns))
    return pd.concat(tables).assign(halting_step=scored.steps.iloc[0], n=len(problems))


STUDY = Study("front", "deeper", measure)


def table(lab: Lab) -> pd.DataFrame:
    """Of the shipped model, whatever the lab's preset."""
    return STUDY.of_runs(lab, [trained.shipped("ponder-modular")])


def finding(rows: pd.DataFrame) -> str:
    ready = rows[rows.share > 0.5].groupby(["needed", "depth"]).step.min()
    needed, other = (", ".join(map(str, ready[side])) for side in (True, False))
    late = rows[(rows.step == STEPS) & (rows.depth > 1)].share
    return (
        f"Over {rows.n.max()} such problems, the asked chain's variables are mostly right after "
        f"{needed} steps, depth by depth. The dummy chain is worked out too, after {other}. "
        f"The test is not perfect: after {STEPS} steps it finds {late.min():.0%}–{late.max():.0%} "
        "of the computed values, so a row can stay pale although the next one is right."
    )


def draw(rows: pd.DataFrame) -> Figure:
    """A row for each equation and a column for each step."""
    figure, (ax,) = plots.panels(1, 8.5, 4.3)
    equations, halts = rows.drop_duplicates("equation"), rows.halting_step.iloc[0]
    chance, read = (
        rows.pivot(index="equation", columns="step", values=x).loc[equations.equation]
        for x in ("chance", "read")
    )
    image = ax.imshow(chance, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    for (row, step), value in np.ndenumerate(read.to_numpy()):
        colour = "white" if chance.iloc[row, step] > 0.6 else plots.GREY
        ax.text(
            step,
            row,
            "–" if pd.isna(value) else str(int(value)),
            ha="center",
            va="center",
            c=colour,
        )
    depth = equations.needed.sum()
    labels = [f"{e.equation}  ({e.value})" for e in equations.itertuples()]
    ax.set_yticks(range(len(labels)), labels, family="monospace")
    ax.get_yticklabels()[depth - 1].set_fontweight("bold")
    ax.axhline(depth - 0.5, c="white", lw=5)
    ax.axvline(halts + 0.5, c=plots.PALETTE[4], lw=2.5)
    ax.text(halts + 0.5, -0.6, "it halts", c=plots.PALETTE[4], ha="center", va="bottom")
    ax.set(xlabel="Steps taken", xticks=chance.columns)
    ax.set_ylabel("A dummy chain              The asked chain, mod 7 (true value)", size=9)
    ax.set_title("Ponder works down each chain, about one equation a step", pad=18)
    figure.colorbar(image, label="Probability that it gives the true value", pad=0.02)
    return figure


def animation(rows: pd.DataFrame, caption: str) -> bytes:
    """A GIF with a frame for each step, which rests on the last."""
    figure, frames = captioned(draw(rows), caption), []
    canvas, ax = FigureCanvasAgg(figure), figure.axes[0]
    curtain = ax.axvspan(0.5, STEPS + 0.5, color="white", lw=0, zorder=4)
    for step in range(STEPS + 1):
        curtain.set(x=step + 0.5, width=STEPS - step)
        ax.texts[-1].set_alpha(int(step >= rows.halting_step.iloc[0]))
        canvas.draw()
        figure.set_layout_engine("none")
        frames.append(Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB"))
    durations = [450] * STEPS + [3000]
    frames[0].save(
        gif := io.BytesIO(),
        "GIF",
        save_all=True,
        append_images=frames[1:],
        duration=durations,
        loop=0,
    )
    return gif.getvalue()
