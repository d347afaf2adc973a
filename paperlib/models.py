"""The three Transformers. They differ only in weight sharing and in halting."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from paperlib.config import DataConfig, ModelConfig
from paperlib.layers import (
    DecoderLayer,
    EncoderLayer,
    EquationEmbedding,
    Memory,
    RelativePositions,
    sinusoids,
)
from paperlib.tokens import PAD, in_question


class Input(NamedTuple):
    """The x of equation 1, as every encoder step sees it."""

    embedded: Tensor  # (batch, length, width)
    padding: Tensor  # (batch, 1, 1, length): 0, or -inf at padding
    bias: Tensor  # added to the attention scores: padding and relative positions


class Transformer(nn.Module):
    """A character-level encoder–decoder of fixed depth, and the parts that all three share."""

    shares_weights = True

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config
        self.trained_on: DataConfig | None = None  # lets `solve` flag unfamiliar problems
        layers = 1 if self.shares_weights else config.steps
        self.embedding = nn.Embedding(len(config.vocabulary), config.width)
        self.embedding.requires_grad_(not config.frozen_embeddings)
        if config.positions == "relative":
            self.positions = RelativePositions(config.heads)
            self.question_mark = nn.Parameter(0.7 * torch.randn(config.width))
        if config.positions == "distance":
            self.positions = RelativePositions(config.heads)
            nn.init.zeros_(self.positions.table)
        if config.positions == "equations":
            self.equations = EquationEmbedding(config)
        if config.positions != "sinusoidal":
            self.answer_positions = nn.Parameter(torch.randn(config.answer_length, config.width))
        self.encoder = nn.ModuleList(EncoderLayer(config) for _ in range(layers))
        layers = 1 if config.readout == "cls" else layers
        self.decoder = nn.ModuleList(DecoderLayer(config) for _ in range(layers))
        self.norm = (
            nn.LayerNorm(config.width, elementwise_affine=False)
            if config.pre_norm
            else nn.Identity()
        )
        self.output = nn.Linear(config.width, len(config.vocabulary))

    def embed(self, source: Tensor) -> Input:
        """`source` is (batch, length), padded on the right."""
        if self.config.positions == "equations":
            x, empty = self.equations(source)
            padding = torch.where(empty, -torch.inf, 0.0)[:, None, None]
            return Input(x.float(), padding, padding)
        x = self.embedding(source)
        padding = torch.where(source == PAD, -torch.inf, 0.0)[:, None, None]
        if self.config.positions == "sinusoidal":
            x = x + sinusoids(
                source.shape[1], self.config.width, source.device, self.config.sinusoid_base
            )
            return Input(F.dropout(x, self.config.dropout, self.training), padding, padding)
        if self.config.positions == "relative":
            x = x + in_question(source)[..., None] * self.question_mark  # a segment embedding
        return Input(x, padding, padding + self.positions(source.shape[1]))

    def step(self, n: int, x: Input, state: Tensor) -> Tensor:
        """h_{n+1} from h_n, where h_0 is `x.embedded`.  (batch, length, width) -> the same"""
        if n and self.config.reinject:
            state = state + x.embedded
        layer = self.encoder[0 if self.shares_weights else n]
        state = layer(state.flatten(0, 1), x.bias).view_as(state)
        return F.layer_norm(state, state.shape[2:]) if self.config.normalise else state

    def encode(self, x: Input, n_steps: int | None = None) -> list[Tensor]:
        """h_1 … h_N."""
        states = [x.embedded]
        for n in range(n_steps or self.config.steps):
            states.append(self.step(n, x, states[-1]))
        return states[1:]

    def read(self, state: Tensor, padding: Tensor) -> list[Memory]:
        """One encoder state, as each distinct decoder layer reads it."""
        encoded = self.norm(state)
        return [cast(DecoderLayer, layer).read(encoded, padding) for layer in self.decoder]

    def memories(self, states: Sequence[Tensor], padding: Tensor) -> list[Memory]:
        """What each decoder pass reads if the encoder stops after `states`."""
        if self.config.readout == "cls":
            return self.read(states[-1][:, :1], padding[..., :1])
        memories = self.read(states[-1], padding)
        return memories * self.config.steps if self.shares_weights else memories

    def passes(self, prefix: Tensor, memories: Sequence[Memory]) -> Iterator[Tensor]:
        """The decoder's state after each pass, (batch, answer length, width)."""
        length = prefix.shape[1]
        y = self.embedding(prefix)
        if self.config.positions != "sinusoidal":
            y = y + self.answer_positions[:length]
        else:
            y = y + sinusoids(length, self.config.width, prefix.device, self.config.sinusoid_base)
            y = F.dropout(y, self.config.dropout, self.training)
        causal = torch.full((length, length), -torch.inf, device=prefix.device).triu(1)
        shape, y = y.shape, y.flatten(0, 1)
        for n, memory in enumerate(memories):
            y = self.decoder[0 if self.shares_weights else n](y, causal, memory)
            yield y.view(shape)

    def decode(self, prefix: Tensor, memories: Sequence[Memory]) -> Tensor:
        """Logits of each next character.  -> (batch, answer length, vocabulary)"""
        *_, y = self.passes(prefix, memories)
        return self.output(self.norm(y))

    def forward(
        self, source: Tensor, prefix: Tensor, n_steps: int | None = None
    ) -> Tensor | tuple[Tensor, Tensor]:
        """`prefix` is [CLS] and the answer so far.  -> (batch, answer length, vocabulary)"""
        x = self.embed(source)
        return self.decode(prefix, self.memories(self.encode(x, n_steps), x.padding))


class Vanilla(Transformer):
    """Six encoder layers and six decoder layers."""

    shares_weights = False


class Loop(Transformer):
    """One encoder layer and one decoder layer, each applied six times."""


class Ponder(Transformer):
    """A Loop that may halt after any step."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        self.halting = nn.Linear(config.width, 1)

    def halting_logit(self, state: Tensor) -> Tensor:
        """The logit of λ_n, from h_n at [CLS].  -> (batch,)"""
        return self.halting(self.norm(state[:, 0])).squeeze(1)

    def memories(self, states: Sequence[Tensor], padding: Tensor) -> list[Memory]:
        if self.config.readout == "cls":
            return super().memories(states, padding)
        if self.config.ponder_decoder == "carry":  # pass n reads h_n
            return [self.read(state, padding)[0] for state in states]
        return self.read(states[-1], padding) * len(states)  # all n passes read h_n

    def forward(
        self, source: Tensor, prefix: Tensor, n_steps: int | None = None
    ) -> tuple[Tensor, Tensor]:
        """Equation 1 at every step: y_n, (batch, N, answer length, vocabulary); λ_n, (batch, N)."""
        x = self.embed(source)
        states = self.encode(x, n_steps)
        answers = self.decode_each(prefix, states, x.padding)
        return answers, torch.stack([self.halting_logit(state) for state in states], dim=1)

    def decode_each(self, prefix: Tensor, states: Sequence[Tensor], padding: Tensor) -> Tensor:
        """What `decode` gives if the encoder stops at each step, with shared work done once."""
        if self.config.readout == "cls":  # every step's one pass, as a single batch
            read = self.read(torch.cat([state[:, :1] for state in states]), padding[:1, ..., :1])
            answers = self.decode(prefix.repeat(len(states), 1), read)
            return answers.unflatten(0, (len(states), -1)).transpose(0, 1)
        if self.config.ponder_decoder == "carry":  # step n's passes begin step n + 1's
            y = torch.stack(list(self.passes(prefix, self.memories(states, padding))), dim=1)
            return self.output(self.norm(y))
        memories = (self.memories(states[: n + 1], padding) for n in range(len(states)))
        return torch.stack([self.decode(prefix, m) for m in memories], dim=1)


def build_model(config: ModelConfig, seed: int = 0) -> Transformer:
    """A new model on the CPU. The caller's random state is left as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return {"vanilla": Vanilla, "loop": Loop, "ponder": Ponder}[config.kind](config)


def config_of(model: nn.Module) -> ModelConfig:
    """A model's vocabulary and answer length are the defaults unless it has a `config`."""
    config = getattr(model, "config", None)
    return config if isinstance(config, ModelConfig) else ModelConfig()


def device_of(model: nn.Module) -> torch.device:
    return next(model.parameters()).device
