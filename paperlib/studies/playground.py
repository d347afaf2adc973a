"""One problem under a magnifying glass."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import cast

import pandas as pd
import torch
from matplotlib.figure import Figure
from torch import Tensor

from paperlib import evaluation, plots, tokens
from paperlib.config import check
from paperlib.experiments import SHIPPED
from paperlib.layers import EncoderLayer
from paperlib.models import Transformer
from paperlib.problems import Problem
from paperlib.store import load


def models_for(problem: Problem) -> dict[str, Transformer]:
    """The shipped models that were trained with a modulus if `problem` has one, or else without."""
    return {name: load(name) for name in SHIPPED if ("modular" in name) == bool(problem.modulus)}


def answers(models: Mapping[str, Transformer], problem: Problem) -> pd.DataFrame:
    """A row for each model, with the reason if its answer should not be trusted."""
    rows = [
        evaluation.predict(model, [problem]).assign(note=evaluation.caveat(model, problem) or "")
        for model in models.values()
    ]
    return pd.concat(rows).set_index(pd.Index(models, name="model")).drop(columns="problem")


def traces(models: Mapping[str, Transformer], problem: Problem) -> pd.DataFrame:
    """`trace` for each model. `answers` has already given the warnings."""
    with warnings.catch_warnings(action="ignore", category=evaluation.UnfamiliarProblem):
        tables = [evaluation.trace(m, [problem]).assign(model=name) for name, m in models.items()]
    return pd.concat(tables, ignore_index=True)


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


@torch.no_grad()
def attention(model: Transformer, text: str) -> Tensor:
    """The encoder's attention over a spelt problem.  -> (step, head, reader, character read)"""
    found = []

    def record(layer: torch.nn.Module, inputs: tuple[Tensor, Tensor]) -> None:
        layer, (state, bias) = cast(EncoderLayer, layer), inputs
        q, k, _ = layer.split(layer.qkv(layer.enter(state)), 1)
        found.append((q @ k.mT / q.shape[-1] ** 0.5 + bias).softmax(dim=-1)[0])

    hooks = [layer.register_forward_pre_hook(record) for layer in model.encoder]
    try:
        model.encode(model.embed(tokens.encode([text], model.config.vocabulary)))
    finally:
        for hook in hooks:
            hook.remove()
    return torch.stack(found)


def draw_attention(model: Transformer, problem: Problem, step: int) -> Figure | str:
    """A panel for each head, whose rows are shaded by what they read; or why there is none."""
    check("step", step, 1, model.config.steps)
    if (spelt := tokens.respelt(problem, model.config.vocabulary)) is None:
        return f"No picture: {tokens.why_unspellable(problem, model.config.vocabulary)}."
    text, heads = list(tokens.spell(problem)), attention(model, tokens.spell(spelt))[step - 1]
    if by_equation := model.config.positions == "equations":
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
