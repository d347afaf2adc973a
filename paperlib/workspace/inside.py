"""Looking inside a model: the encoder's state and attention at every step."""

from __future__ import annotations

from typing import NamedTuple, cast

import torch
from torch import Tensor, nn

from paperlib import evaluation, tokens
from paperlib.layers import EncoderLayer
from paperlib.models import Transformer, device_of
from paperlib.problems import Example
from paperlib.workspace.trained import caveat, examples_for


class Activations(NamedTuple):
    states: Tensor  # h_1 … h_N, (step, position, width)
    attention: Tensor  # (step, head, position that reads, position read)


def activations(
    model: Transformer, problem: Example | str, *, max_steps: int | None = None
) -> Activations:
    """The encoder's work on one problem, without halting. Position 0 is [CLS]."""
    if not isinstance(model, Transformer):
        raise ValueError("activations needs a paperlib model, or a subclass of one")
    (example,) = examples_for(model, [problem])
    if not (text := tokens.input_of(example, model.config.vocabulary)):
        raise ValueError(caveat(model, example))
    return of_input(model, text, evaluation.step_count(model, max_steps, [example]))


def of_input(model: Transformer, text: str, n_steps: int | None = None) -> Activations:
    """The same for an input as `tokens.spell` writes it."""
    found = []

    def record(layer: nn.Module, inputs: tuple[Tensor, Tensor]) -> None:
        layer, (state, bias) = cast(EncoderLayer, layer), inputs
        q, k, _ = layer.split(layer.qkv(layer.enter(state)), 1)
        found.append((q @ k.mT / q.shape[-1] ** 0.5 + bias).softmax(dim=-1)[0])

    source = tokens.encode([text], model.config.vocabulary).to(device_of(model))
    hooks = [layer.register_forward_pre_hook(record) for layer in model.encoder]
    try:
        with evaluation.evaluating(model):
            states = model.encode(model.embed(source), n_steps)
    finally:
        for hook in hooks:
            hook.remove()
    return Activations(torch.cat(states), torch.stack(found))
