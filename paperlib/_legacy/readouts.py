"""How the decoder reads the encoder: which state each of its passes attends to."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from paperlib.config import ModelConfig
from paperlib.layers import Memory
from paperlib.tokens import END


class LastState:
    """Vanilla and Loop: each of the decoder's six layers or passes reads the last state."""

    def layers(self, encoder_layers: int) -> int:
        return encoder_layers

    def memories(self, model: Any, states: Sequence[Tensor], padding: Tensor) -> list[Memory]:
        memories = model.read(states[-1], padding)
        return memories * model.config.steps if model.shares_weights else memories

    def decode(self, model: Any, prefix: Tensor, memories: Sequence[Memory]) -> Tensor:
        *_, y = model.passes(prefix, memories)
        return model.output(model.norm(y))

    def for_gate(self, state: Tensor) -> Tensor:
        """What the halting unit reads: h_n at [CLS].  -> (batch, width)"""
        return state[:, 0]

    def each_step(
        self, model: Any, prefix: Tensor, states: Sequence[Tensor], padding: Tensor
    ) -> Tensor:
        """The answer's logits if the encoder stops at each step.  -> (batch, N, length, tokens)"""
        memories = (model.memories(states[: n + 1], padding) for n in range(len(states)))
        return torch.stack([model.decode(prefix, m) for m in memories], dim=1)


class Restart(LastState):
    """The authors' Ponder: for step n, the decoder starts afresh and makes n passes over h_n."""

    def memories(self, model: Any, states: Sequence[Tensor], padding: Tensor) -> list[Memory]:
        return model.read(states[-1], padding) * len(states)


class Carry(LastState):
    """Pass n reads h_n, so step n needs only one pass more than step n − 1."""

    def memories(self, model: Any, states: Sequence[Tensor], padding: Tensor) -> list[Memory]:
        return [model.read(state, padding)[0] for state in states]

    def each_step(
        self, model: Any, prefix: Tensor, states: Sequence[Tensor], padding: Tensor
    ) -> Tensor:
        y = torch.stack(list(model.passes(prefix, model.memories(states, padding))), dim=1)
        return model.output(model.norm(y))


class FirstPosition(LastState):
    """One pass over the last state's first position, which leaves all the work to the encoder."""

    def layers(self, encoder_layers: int) -> int:
        return 1

    def memories(self, model: Any, states: Sequence[Tensor], padding: Tensor) -> list[Memory]:
        return model.read(states[-1][:, :1], padding[..., :1])

    def each_step(
        self, model: Any, prefix: Tensor, states: Sequence[Tensor], padding: Tensor
    ) -> Tensor:
        as_one_batch = torch.cat([state[:, :1] for state in states])
        memories = model.read(as_one_batch, padding[:1, ..., :1])
        answers = model.decode(prefix.repeat(len(states), 1), memories)
        return answers.unflatten(0, (len(states), -1)).transpose(0, 1)


class EachColumn(LastState):
    """No decoder: under `positions.Columns`, each position writes its digit. The gate reads all."""

    def layers(self, encoder_layers: int) -> int:
        return 0

    def memories(self, model: Any, states: Sequence[Tensor], padding: Tensor) -> list[Memory]:
        return [Memory(states[-1], states[-1], padding)]

    def decode(self, model: Any, prefix: Tensor, memories: Sequence[Memory]) -> Tensor:
        logits = F.pad(model.output(model.norm(memories[-1].values)).flip(1), (0, 0, 0, 1))
        logits[:, -1, END] = 100  # after the units, nothing else can come
        return logits[:, : prefix.shape[1]]

    def for_gate(self, state: Tensor) -> Tensor:
        return state.mean(dim=1)


class FirstColumn(EachColumn):
    """No decoder: the first position writes an answer of one digit."""

    def memories(self, model: Any, states: Sequence[Tensor], padding: Tensor) -> list[Memory]:
        return super().memories(model, [states[-1][:, :1]], padding)

    def for_gate(self, state: Tensor) -> Tensor:
        return state[:, 0]


def of(config: ModelConfig) -> LastState:
    if config.readout == "first":
        return FirstColumn()
    if config.readout == "columns":
        return EachColumn()
    if config.readout == "cls":
        return FirstPosition()
    if config.kind != "ponder":
        return LastState()
    return Carry() if config.ponder_decoder == "carry" else Restart()
