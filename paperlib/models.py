"""The paper's three Transformers (§4.1). They differ only in weight sharing and in halting."""

from __future__ import annotations

import inspect
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from paperlib import positions, readouts
from paperlib.config import OWN, DataConfig, ModelConfig
from paperlib.halting import act_answers
from paperlib.layers import DecoderLayer, EncoderLayer, Memory
from paperlib.positions import Input as Input


class Transformer(nn.Module):
    """An encoder–decoder that reads characters and writes its answer digit by digit."""

    kind = "loop"
    shares_weights = True

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config = replace(config, kind=self.kind)
        self.trained_on: DataConfig | None = None  # lets `solve` flag unfamiliar problems
        layers = 1 if self.shares_weights else config.steps
        self.embedding = nn.Embedding(len(config.vocabulary), config.width)
        self.embedding.weight.data.mul_(config.embedding_spread)
        self.embedding.requires_grad_(not config.frozen_embeddings)
        positions.of(config).add_weights(self, config)
        self.encoder = nn.ModuleList(EncoderLayer(config) for _ in range(layers))
        layers = readouts.of(config).layers(layers)
        self.decoder = nn.ModuleList(DecoderLayer(config) for _ in range(layers))
        final_norm = nn.LayerNorm(config.width, elementwise_affine=False)
        self.norm = final_norm if config.pre_norm else nn.Identity()
        self.output = nn.Linear(config.width, len(config.vocabulary))

    def forward(
        self, source: Tensor, prefix: Tensor, n_steps: int | None = None
    ) -> Tensor | tuple[Tensor, Tensor]:
        """`prefix` is [CLS] and the answer so far.  -> (batch, answer length, vocabulary)"""
        x = self.embed(source)
        return self.decode(prefix, self.memories(self.encode(x, n_steps), x.padding))

    def embed(self, source: Tensor) -> Input:
        """`source` is (batch, length), padded on the right."""
        return positions.of(self.config).embed(self, source)

    def step(self, n: int, x: Input, state: Tensor) -> Tensor:
        """h_{n+1} from h_n, where h_0 is `x.embedded`.  (batch, length, width) -> the same"""
        if n and self.training and self.config.noise:
            state = state + self.config.noise * torch.randn_like(state)
        if n and self.config.reinject:
            state = state + x.embedded
        layer = self.encoder[0 if self.shares_weights else n]
        onto = {"onto": x.embedded.flatten(0, 1)} if self.config.afresh else {}
        state = layer(state.flatten(0, 1), x.bias, **onto).view_as(state)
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
        return readouts.of(self.config).memories(self, states, padding)

    def passes(self, prefix: Tensor, memories: Iterable[Memory]) -> Iterator[Tensor]:
        """The decoder's state after each pass, (batch, answer length, width)."""
        y = positions.of(self.config).embed_answer(self, prefix)
        causal = y.new_full((prefix.shape[1],) * 2, -torch.inf).triu(1)
        shape, y = y.shape, y.flatten(0, 1)
        for n, memory in enumerate(memories):
            y = self.decoder[0 if self.shares_weights else n](y, causal, memory)
            yield y.view(shape)

    def decode(self, prefix: Tensor, memories: Sequence[Memory]) -> Tensor:
        """Logits of each next character.  -> (batch, answer length, vocabulary)"""
        return readouts.of(self.config).decode(self, prefix, memories)


class Vanilla(Transformer):
    """Six encoder layers and six decoder layers."""

    kind = "vanilla"
    shares_weights = False


class Loop(Transformer):
    """One encoder layer and one decoder layer, each applied six times."""


class Ponder(Transformer):
    """A Loop that may halt after any step."""

    kind = "ponder"

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        self.halting = nn.Linear(config.width, 1)
        if config.halting == "act":  # later steps learn nothing unless it starts by using them
            nn.init.constant_(self.halting.bias, -math.log(config.steps))

    def forward(
        self, source: Tensor, prefix: Tensor, n_steps: int | None = None
    ) -> tuple[Tensor, Tensor]:
        """Equation 1 at every step: y_n, (batch, N, answer length, vocabulary); λ_n, (batch, N)."""
        x = self.embed(source)
        states = self.encode(x, n_steps)
        answers = self.decode_each(prefix, states, x.padding)
        return answers, torch.stack([self.halting_logit(state) for state in states], dim=1)

    def halting_logit(self, state: Tensor) -> Tensor:
        """The logit of λ_n, from h_n.  -> (batch,)"""
        return self.halting(self.norm(readouts.of(self.config).for_gate(state))).squeeze(1)

    def decode_each(self, prefix: Tensor, states: Sequence[Tensor], padding: Tensor) -> Tensor:
        """What `decode` gives if the encoder stops at each step, with shared work done once."""
        return readouts.of(self.config).each_step(self, prefix, states, padding)


CLASSES = {cls.kind: cls for cls in (Vanilla, Loop, Ponder)}


def build_model(config: ModelConfig, seed: int = 0, cls: Any = None) -> Transformer:
    """A new model on the CPU. The caller's random state is left as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(seed))
        cls = cls or (OWN[config.cls] if config.cls else CLASSES[config.kind])
        try:
            model = cls(config) if takes_config(cls) else cls()
        except TypeError as error:
            raise ValueError(
                f"{cls.__name__} must take a ModelConfig as its only argument, or none: {error}"
            ) from error
        if not isinstance(getattr(model, "config", None), ModelConfig):
            setattr(model, "built_from" if hasattr(model, "config") else "config", config)
        return model


def takes_config(cls: Any) -> bool:
    """Whether its first parameter is named `config`, needs a value, or defaults to a config."""
    if not (first := next(iter(inspect.signature(cls).parameters.values()), None)):
        return False
    needs_value = first.default is first.empty
    return first.name == "config" or needs_value or isinstance(first.default, ModelConfig)


def config_of(model: nn.Module) -> ModelConfig:
    """A model's vocabulary and answer length are the defaults unless it, or the model that it
    wraps, has a `config`."""
    configs = (getattr(m, name, None) for m in model.modules() for name in ("config", "built_from"))
    return next((c for c in configs if isinstance(c, ModelConfig)), None) or ModelConfig()


def as_steps(
    model: nn.Module, output: Tensor | tuple[Tensor, Tensor]
) -> tuple[Tensor, Tensor | None]:
    """What `model` returned, as an answer for each step and any halting logits."""
    if isinstance(output, Tensor):
        return output[:, None], None
    answers, logits = output
    return act_answers(answers, logits) if config_of(model).halting == "act" else answers, logits


def device_of(model: nn.Module) -> torch.device:
    return next(model.parameters()).device
