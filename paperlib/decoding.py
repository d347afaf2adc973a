"""Greedy decoding: from the encoder's states to an answer, one character at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from paperlib import positions
from paperlib._plumbing.handed import changeable
from paperlib.layers import Memory
from paperlib.models import Transformer, config_of
from paperlib.tokens import CLS, END, PAD

Decoder = Callable[[Tensor], Tensor]  # the answers so far -> the logits of each next character


def greedy(model: nn.Module, decoder: Decoder, rows: Tensor) -> tuple[Tensor, Tensor]:
    """An answer's tokens for each of `rows`, and their logits."""
    prefix = torch.full((len(rows), 1), CLS, device=rows.device)
    for _ in range(config_of(model).answer_length):
        logits = decoder(prefix)
        prefix = torch.cat([prefix, logits[:, -1:].argmax(dim=-1)], dim=1)
    return prefix[:, 1:], logits


def probabilities(written: Tensor, logits: Tensor) -> Tensor:
    """Of each character of greedy answers. What follows END is certain to be padding."""
    ended = F.pad((written == END).cumsum(dim=1)[:, :-1], (1, 0)) > 0
    padding = F.one_hot(written.new_tensor(PAD), logits.shape[2])
    return torch.where(ended[..., None], padding, logits.float().softmax(dim=2))


@changeable
def decoder_of(model: Transformer, states: Sequence[Tensor], padding: Tensor) -> Decoder:
    """The decoder if the encoder stops after `states`. It serves one call of `greedy`."""
    memories = model.memories(states, padding)
    return _cached(model, memories) if _is_ours(model) else partial(model.decode, memories=memories)


def _is_ours(model: nn.Module) -> bool:
    """Whether no part of it is of a user's class. Only then are the shortcuts here safe."""
    homes = {type(module).__module__.partition(".")[0] for module in model.modules()}
    return isinstance(model, Transformer) and homes <= {"paperlib", "torch"}


def _cached(model: Transformer, memories: Sequence[Memory]) -> Decoder:
    """`model.decode`, computing only the newest character."""
    caches: list[list[Tensor]] = [[] for _ in memories]
    logits = []

    def decoder(prefix: Tensor) -> Tensor:
        y = positions.of(model.config).embed_answer(model, prefix)[:, -1]
        unmasked = y.new_zeros(1, prefix.shape[1])
        for n, (memory, cache) in enumerate(zip(memories, caches, strict=True)):
            y = model.decoder[0 if model.shares_weights else n](y, unmasked, memory, cache)
        logits.append(model.output(model.norm(y)))
        return torch.stack(logits, dim=1)

    return decoder


def shares_passes(model: nn.Module) -> bool:
    """Whether step n's answer continues the decoder passes of step n − 1."""
    config = config_of(model)
    ways = config.kind, config.ponder_decoder, config.readout, config.halting
    return _is_ours(model) and ways == ("ponder", "carry", "all", "ponder")


def at_every_step(model: Transformer, states: Sequence[Tensor], padding: Tensor) -> Tensor:
    """Greedy answers of a model that `shares_passes`.  -> (batch, N, answer length)

    Steps whose answers agree so far are decoded together, so the time is not quadratic in N.
    """
    memories, rows = (
        model.memories(states, padding),
        torch.arange(len(padding), device=padding.device),
    )
    written = F.pad(rows[:, None, None].expand(-1, len(states), 1), (0, 1), value=CLS)
    for _ in range(model.config.answer_length):
        distinct, which = written.flatten(0, 1).unique(dim=0, return_inverse=True)
        own = (Memory(*(part[distinct[:, 0]] for part in memory)) for memory in memories)
        passes = zip(model.passes(distinct[:, 1:], own), which.view(len(rows), -1).T, strict=True)
        last = torch.stack([y[index, -1] for y, index in passes], dim=1)
        written = torch.cat(
            [written, model.output(model.norm(last)).argmax(2, keepdim=True)], dim=2
        )
    return written[..., 2:]
