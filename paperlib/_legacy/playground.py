"""The figures of `studies.playground`, which the panel's picture replaces."""

from __future__ import annotations

from collections.abc import Mapping

import pandas as pd
from matplotlib.figure import Figure
from torch import Tensor

from paperlib import evaluation, positions, tokens
from paperlib.config import check
from paperlib.models import Transformer
from paperlib.problems import Problem
from paperlib.report import plots
from paperlib.studies import _playground as thought
from paperlib.workspace import inside

NOTEBOOK = "12_playground"


def draw_halting(steps: pd.DataFrame) -> Figure:
    """p_n for each model that halts, with the answer that each step would give."""
    ponders = steps[steps.model.str.startswith("ponder")]
    figure, axes = plots.panels(ponders.model.nunique(), 9, 3)
    for ax, (model, rows) in zip(axes, ponders.groupby("model"), strict=True):
        bars = ax.bar(rows.step, rows.p, color=plots.COLOURS[model])
        ax.bar_label(bars, rows.prediction.astype("string").fillna("–"))
        ax.set(
            title=model, xlabel="Step, labelled with its answer", xticks=rows.step, ylim=(0, 1.1)
        )
    axes[0].set_ylabel("Chance of halting first here")
    return figure


def attention(model: Transformer, text: str) -> Tensor:
    """The encoder's attention over an input.  -> (step, head, reader, character read)"""
    return inside.of_input(model, text).attention  # type: ignore[return-value]


def draw_attention(model: Transformer, problem: Problem, step: int) -> Figure | str:
    """A panel for each head, whose rows are shaded by what they read; or why there is none."""
    check("step", step, 1, evaluation.step_count(model, None, [problem]))
    if (spelt := tokens.respelt(problem, model.config.vocabulary)) is None:
        return f"No picture: {tokens.why_unspellable(problem, model.config.vocabulary)}."
    text = thought.characters(problem, tokens.spell(spelt))
    heads = inside.of_input(model, tokens.spell(spelt), step).attention[-1]  # type: ignore[index]
    if model.config.positions == "columns":
        text = thought.places_of(heads.shape[1])
    if by_equation := positions.of(model.config).per_equation:
        text = ["question", *map(str, problem.equations or ["sum"])]
    figure, axes = plots.panels(2, 9, 2.2 * len(heads), sharey=False, rows=-(-len(heads) // 2))
    for i, (ax, weights) in enumerate(zip(axes, heads, strict=False)):
        image = ax.imshow(weights.numpy(), cmap="Greys", vmin=0, vmax=1)
        ax.set(title=f"Step {step}, head {i + 1}", xlabel="is read", ylabel="reads")
        ax.set_xticks(range(len(text)), text, rotation=90 * by_equation)
        ax.set_yticks(range(len(text)), text)
        ax.tick_params(length=0, labelsize=8)
    figure.colorbar(image, ax=axes, shrink=0.4, label="Attention")
    return figure


def traces(models: Mapping[str, Transformer], problem: Problem) -> pd.DataFrame:
    """`trace` for each model. `answers` has already given the warnings."""
    tables = [evaluation.each_step(m, [problem]).assign(model=name) for name, m in models.items()]
    return pd.concat(tables, ignore_index=True)
