"""Views of a model's steps that `_recorder` has replaced."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from paperlib import _recorder
from paperlib.evaluation import batches, evaluating
from paperlib.models import Ponder, Transformer
from paperlib.problems import Example

Answerer = Callable[[int, Tensor], tuple[Tensor, Tensor]]  # a step and rows -> what `greedy` gives


def all_steps(model: nn.Module, source: Tensor, n_steps: int) -> tuple[Tensor | None, Answerer]:
    """The halting logits, (batch, N), and a way to get the answers at any step."""
    recording = _recorder.record(model, source, n_steps)
    return recording.halts if recording.has_steps else None, recording.answer


def halting_logits(model: nn.Module, problems: Sequence[Example], n_steps: int) -> Tensor:
    """The logits of λ_1 … λ_N, without halting; -inf if the model has none.  -> (problems, N)"""
    found: dict[int, Tensor] = {}
    if isinstance(model, Ponder) or not isinstance(model, Transformer):
        with evaluating(model):
            for rows, source in batches(model, problems):
                if (halts := all_steps(model, source, n_steps)[0]) is not None:
                    found.update(zip(rows, halts.float().cpu(), strict=True))
    absent = next(iter(found.values())) * torch.nan if found else torch.full([n_steps], -torch.inf)
    return torch.stack([absent, *(found.get(i, absent) for i in range(len(problems)))])[1:]
