"""The one encoder layer and the one decoder layer that all three models are built from.

States are flat, (batch · length, width): at these sizes reshaping costs as much as multiplying.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from paperlib import layouts
from paperlib.config import ModelConfig

Cache = list[Tensor] | None  # while decoding: the keys and values of the characters so far


class Memory(NamedTuple):
    """What a decoder pass reads from the encoder."""

    keys: Tensor  # (batch, heads, length, head width)
    values: Tensor
    padding: Tensor  # (batch, 1, 1, length): 0, or -inf at padding


class Layer(nn.Module):
    """Self-attention and a feed-forward block, each on a residual branch."""

    def __init__(self, config: ModelConfig, branches: int) -> None:
        super().__init__()
        self.config, self.few_positions = config, layouts.of(config).few
        self.qkv = self.linear(config.width, 3 * config.width)
        self.out = self.linear(config.width, config.width, config.branch_scale)
        self.expand = self.linear(config.width, config.feed_forward * (1 + config.gated))
        self.contract = self.linear(config.feed_forward, config.width, config.branch_scale)
        if not config.pre_norm:
            self.norms = nn.ModuleList(nn.LayerNorm(config.width) for _ in range(branches))

    def linear(self, inputs: int, outputs: int, scale: float = 1.0) -> nn.Linear:
        linear = nn.Linear(inputs, outputs, bias=not self.config.pre_norm)
        for parameter in linear.parameters():
            parameter.data.mul_(scale)
        return linear

    def drop(self, x: Tensor) -> Tensor:
        return F.dropout(x, self.config.dropout) if self.training and self.config.dropout else x

    def enter(self, x: Tensor) -> Tensor:
        return torch.layer_norm(x, x.shape[1:]) if self.config.pre_norm else x

    def leave(self, x: Tensor, out: nn.Linear, hidden: Tensor, branch: int) -> Tensor:
        """x + out(hidden), which ends a branch."""
        is_plain_cpu = x.is_cpu and not torch.is_autocast_enabled("cpu")
        if self.config.pre_norm and not self.config.dropout and is_plain_cpu:
            return x.addmm(hidden, out.weight.T)  # in one pass, but autocast would make x bf16
        x = x + self.drop(out(hidden))
        return x if self.config.pre_norm else self.norms[branch](x)

    def split(self, x: Tensor, batch: int) -> tuple[Tensor, ...]:
        """(batch · length, k · width) -> k of (batch, heads, length, head width)"""
        width, heads = self.config.width, self.config.heads
        if x.shape[1] == width:
            return (x.view(batch, -1, heads, width // heads).transpose(1, 2),)
        parts = x.view(batch, -1, x.shape[1] // width, heads, width // heads).unbind(2)
        return tuple(part.transpose(1, 2) for part in parts)  # in this order, backward copies once

    def attend(self, q: Tensor, k: Tensor, v: Tensor, bias: Tensor) -> Tensor:
        """softmax(q kᵀ / √d + bias) v, with the heads joined again."""
        # On a CPU, the fused kernel cannot learn a bias, and is slower in bf16 or on few positions.
        if q.is_cpu and (bias.requires_grad or self.few_positions or q.dtype == torch.bfloat16):
            heads = q.shape[:2]
            q, k, v = (x.flatten(0, 1) for x in (q, k, v))
            scores = bias.add(q.bmm(k.mT).unflatten(0, heads), alpha=q.shape[-1] ** -0.5)
            weights = scores.softmax(dim=-1)  # in the bias's fp32, which is faster on short rows
            y = self.drop(weights).flatten(0, 1).bmm(v).unflatten(0, heads)
        else:
            dropout = self.config.dropout if self.training else 0.0
            y = F.scaled_dot_product_attention(q, k, v, bias, dropout)
        return y.transpose(1, 2).reshape(-1, self.config.width)

    def self_attention(
        self, x: Tensor, batch: int, bias: Tensor, cache: Cache = None, onto: Tensor | None = None
    ) -> Tensor:
        """What it reads from `x` is added onto `x`, unless `onto` is given."""
        q, k, v = self.split(self.qkv(self.enter(x)), batch)
        if cache:
            k, v = torch.cat([cache[0], k], dim=2), torch.cat([cache[1], v], dim=2)
        if cache is not None:
            cache[:] = k, v
        return self.leave(x if onto is None else onto, self.out, self.attend(q, k, v, bias), 0)

    def feed_forward(self, x: Tensor) -> Tensor:
        hidden = self.expand(self.enter(x))
        if self.config.gated:  # a SwiGLU
            value, gate = hidden.chunk(2, dim=1)
            hidden = value * F.silu(gate)
        else:
            hidden = hidden.relu_()
        return self.leave(x, self.contract, self.drop(hidden), -1)


class EncoderLayer(Layer):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config, branches=2)
        layouts.of(config).initialise(self.qkv.weight.data, config)
        for parameter in self.qkv.parameters():
            queries, keys, _ = parameter.data.chunk(3)
            keys.copy_(queries if config.equal_keys else keys).mul_(config.attention_scale)
            queries.mul_(config.attention_scale)

    def forward(self, x: Tensor, bias: Tensor, onto: Tensor | None = None) -> Tensor:
        return self.feed_forward(self.self_attention(x, len(bias), bias, onto=onto))


class DecoderLayer(Layer):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config, branches=3)
        self.cross_q = self.linear(config.width, config.width)
        self.cross_kv = self.linear(config.width, 2 * config.width)
        self.cross_out = self.linear(config.width, config.width, config.branch_scale)

    def read(self, encoded: Tensor, padding: Tensor) -> Memory:
        """Project keys and values once, for every pass and digit that reads this encoder state."""
        keys, values = self.split(self.cross_kv(encoded.flatten(0, 1)), len(encoded))
        return Memory(keys.contiguous(), values.contiguous(), padding)

    def forward(self, x: Tensor, causal: Tensor, memory: Memory, cache: Cache = None) -> Tensor:
        batch = len(memory.keys)
        x = self.self_attention(x, batch, causal, cache)
        (q,) = self.split(self.cross_q(self.enter(x)), batch)
        x = self.leave(x, self.cross_out, self.attend(q, *memory), 1)
        return self.feed_forward(x)
