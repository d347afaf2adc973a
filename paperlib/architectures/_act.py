"""Adaptive Computation Time (Graves, 2016), the forerunner of PonderNet."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from paperlib import halting
from paperlib.config import Recipe
from paperlib.decoding import Decoder
from paperlib.models import Ponder

ACT_SLACK = 0.01  # Graves's ε


def accumulated() -> halting.HaltRule:
    """ACT's rule: halt once λ_1 + … + λ_n reaches 1 − ε."""
    return lambda lambdas: lambdas.sum(dim=1) >= 1 - ACT_SLACK


def act_weights(logits: Tensor) -> Tensor:
    """Step n weighs λ_n until the sum passes 1 − ε, and then the remainder.  -> (batch, N)"""
    last, lambdas = halting.halting_step(logits, accumulated())[:, None], logits.float().sigmoid()
    before = lambdas.cumsum(dim=1) - lambdas
    steps = torch.arange(1, logits.shape[1] + 1, device=logits.device)
    return torch.where(steps < last, lambdas, (1 - before) * (steps == last))


def act_answers(answers: Tensor, logits: Tensor) -> Tensor:
    """ACT's answer if it stops by each step: the weighted mean of y_1 … y_n.  (batch, N, ...)"""
    halting._check_shapes(logits, more_dimensions=True, answers=answers)
    weights = act_weights(logits).view(*logits.shape, *[1] * (answers.ndim - 2))
    return (weights * answers).cumsum(dim=1) + (1 - weights.cumsum(dim=1)) * answers


def act_loss(step_losses: Tensor, logits: Tensor, tau: float) -> Tensor:
    """The loss of the last of `act_answers`, plus τ (steps taken + remainder).  -> (batch,)"""
    halting._check_shapes(logits, step_losses=step_losses)
    last = halting.halting_step(logits, accumulated())
    remainder = act_weights(logits).gather(1, last[:, None] - 1)[:, 0]
    return step_losses[:, -1] + tau * (last + remainder)


class Act(halting._PonderNet):
    rule = staticmethod(accumulated)
    chances = staticmethod(act_weights)

    def answers(self, answers: Tensor, logits: Tensor) -> Tensor:
        return act_answers(answers, logits)

    def loss(self, step_losses: Tensor, logits: Tensor, recipe: Recipe) -> Tensor:
        return act_loss(step_losses, logits, recipe.tau)


class ActPonder:
    """Its answer mixes those of all its steps."""

    def _gate(self, model: Ponder, usual: Any) -> nn.Linear:
        """Later steps learn nothing unless the model starts by using them."""
        nn.init.constant_((gate := usual()).bias, -math.log(model.config.steps))
        return gate

    def decoder_of(
        self, model: Ponder, _: Any, states: Sequence[Tensor], padding: Tensor
    ) -> Decoder:
        halts = torch.stack([model.halting_logit(state) for state in states], dim=1)
        return lambda prefix: act_answers(model.decode_each(prefix, states, padding), halts)[:, -1]
