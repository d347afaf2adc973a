"""Looking inside a model: the encoder's state and attention at every step."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from paperlib import _recorder, evaluation, tokens
from paperlib.models import Transformer, device_of
from paperlib.problems import Example
from paperlib.tasks._spelling import input_of
from paperlib.workspace.trained import caveat, examples_for


class Activations(NamedTuple):
    states: Tensor  # h_1 … h_N, (step, position, width)
    attention: Tensor | None  # (step, head, position that reads, position read), if it shows


def activations(
    model: Transformer, problem: Example | str, *, max_steps: int | None = None
) -> Activations:
    """The encoder's work on one problem, without halting. Position 0 is [CLS]."""
    if not isinstance(model, Transformer):
        raise ValueError("activations needs a paperlib model, or a subclass of one")
    (example,) = examples_for(model, [problem])
    if not (text := input_of(example, model.config.vocabulary)):
        raise ValueError(caveat(model, example))
    return of_input(model, text, evaluation.step_count(model, max_steps, [example]))


def of_input(model: Transformer, text: str, n_steps: int | None = None) -> Activations:
    """The same for an input as `tokens.spell` writes it."""
    source = tokens.encode([text], model.config.vocabulary).to(device_of(model))
    with evaluation.evaluating(model):
        recording = _recorder.record(model, source, n_steps or model.config.steps)
        states, attention = torch.cat(recording.states[1:]), recording.attention()
    return Activations(states, None if attention is None else attention[0])
