"""Seeing the attention weights that any PyTorch code computes, without touching its modules."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode


@contextmanager
def watching_attention(batch: int, length: int) -> Iterator[list[Tensor]]:
    """A list that gains each (batch, heads, length, length) computed by this thread."""
    found: list[Tensor] = []

    class Watcher(TorchFunctionMode):
        def __torch_function__(
            self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            result, weights = function(*args, **(kwargs or {})), torch.empty(0)
            if function in (torch.softmax, Tensor.softmax, F.softmax):
                weights = result
            elif function is F.scaled_dot_product_attention:
                query, key, _, *others = args
                each_key = torch.eye(key.shape[-2]).to(key).expand(*key.shape[:-1], -1)
                weights = function(query, key, each_key, *others, **(kwargs or {}))
            elif function is F.multi_head_attention_forward:
                by_head = {"need_weights": True, "average_attn_weights": False}
                weights = function(*args, **kwargs | by_head)[1]
            if weights.ndim > 2 and weights.shape[-2:] == (length, length):
                found.append(weights.reshape(batch, -1, length, length))
            return result

    with Watcher():
        yield found
