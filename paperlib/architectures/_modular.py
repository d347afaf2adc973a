"""The modular models: a position for each equation, and one decoder pass over the question's."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from paperlib.config import ModelConfig
from paperlib.layers import Memory
from paperlib.models import Ponder, Transformer
from paperlib.positions import Input, Positions, mask
from paperlib.tokens import CLS, PAD, SEP, in_question


class Equations(Positions):
    """One position for each equation, in no order."""

    per_equation = few = True

    def add_weights(self, model: Any, config: ModelConfig) -> None:
        model.equations = EquationEmbedding(config)
        super().add_weights(model, config)

    def embed(self, model: Any, source: Tensor) -> Input:
        x, empty = model.equations(source)
        x = x.to(model.embedding.weight.dtype)  # under autocast it comes as bf16
        padding = mask(empty, x)
        return Input(x, padding, padding)


class EquationEmbedding(nn.Module):
    """An equation's vector: the sum of one for each of its characters, at its offset.

    Position 0 is the question. Its characters count from where a right-hand side starts, so it
    reads like one more equation. Nothing tells the model the order of the equations.
    """

    OFFSETS = 8  # later characters share the last

    def __init__(self, config: ModelConfig, size: int | None = None) -> None:
        super().__init__()
        self.comma, self.size = config.vocabulary.index(","), size or len(config.vocabulary)
        self.table = nn.Parameter(0.45 * torch.randn(self.OFFSETS * self.size, config.width))

    def layout(self, source: Tensor) -> tuple[Tensor, Tensor]:
        """Which characters each position has, (batch, positions, length), and their offsets."""
        index = torch.arange(source.shape[1], device=source.device)
        breaks = (source == CLS) | (source == self.comma) | (source == SEP)
        asking = in_question(source)
        position = breaks.cumsum(dim=1) * ~asking
        offset = index - (index * breaks).cummax(dim=1).values - 1 + 2 * asking
        positions = index[: int(position.max()) + 1]
        belongs = (position[:, None] == positions[:, None]) & ~(breaks | (source == PAD))[:, None]
        return belongs, offset

    def forward(self, source: Tensor) -> tuple[Tensor, Tensor]:
        """-> (batch, 1 + equations, width), and which of those positions are padding"""
        belongs, offset = self.layout(source)
        vectors = F.embedding(offset.clamp(0, self.OFFSETS - 1) * self.size + source, self.table)
        return belongs.to(vectors.dtype) @ vectors, F.pad(~belongs[:, 1:].any(dim=2), (1, 0))


class FirstPosition:
    """One pass over the last state's first position, which leaves all the work to the encoder."""

    def _decoder_layers(self, model: Transformer, _: Any) -> int:
        return 1

    def memories(
        self, model: Transformer, _: Any, states: Sequence[Tensor], padding: Tensor
    ) -> list[Memory]:
        return model.read(states[-1][:, :1], padding[..., :1])

    def decode_each(
        self, model: Ponder, _: Any, prefix: Tensor, states: Sequence[Tensor], padding: Tensor
    ) -> Tensor:
        as_one_batch = torch.cat([state[:, :1] for state in states])
        memories = model.read(as_one_batch, padding[:1, ..., :1])
        answers = model.decode(prefix.repeat(len(states), 1), memories)
        return answers.unflatten(0, (len(states), -1)).transpose(0, 1)


class Normalised:
    """The state is normalised after each step, so that step 20 looks like step 5."""

    def step(self, model: Transformer, usual: Any, n: int, x: Input, state: Tensor) -> Tensor:
        return F.layer_norm(usual(n, x, state), state.shape[2:])
