"""The paper's three Transformers (§4.1). They differ only in weight sharing and in halting."""

import inspect
import math
from ast import literal_eval
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from copy import copy
from dataclasses import replace
from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from paperlib import devices, graph_layers, halting, layouts
from paperlib.config import OWN, DataConfig, ModelConfig
from paperlib.layers import DecoderLayer, EncoderLayer, Memory
from paperlib.positions import Input
from paperlib.tokens import END

SMALL_WIDTH = 128  # up to here, more threads gain little, and lose much on a busy machine
EVERY_MODULES = set(vars(nn.Module()))  # the attributes that PyTorch itself keeps


class Transformer(nn.Module):
    """An encoder–decoder that reads characters and writes its answer digit by digit."""

    kind = "loop"
    shares_weights = True

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        every_step = config.every_step and self.kind == "loop"
        self.config = config = replace(config, kind=self.kind, every_step=every_step)
        self.trained_on: DataConfig | None = None  # lets `solve` flag unfamiliar problems
        self.embedding = nn.Embedding(len(config.vocabulary), config.width)
        self.embedding.weight.data.mul_(config.embedding_spread)
        self.embedding.requires_grad_(not config.frozen_embeddings)
        layouts.of(config).add_weights(self, config)
        layers = 1 if self.shares_weights else config.steps
        layer = graph_layers.GraphLayer if config.readout == "nodes" else EncoderLayer
        self.encoder = nn.ModuleList(layer(config) for _ in range(layers))
        layers = {"all": layers, "cls": 1}.get(config.readout, 0)
        self.decoder = nn.ModuleList(DecoderLayer(config) for _ in range(layers))
        final_norm = nn.LayerNorm(config.width, elementwise_affine=False)
        self.norm = final_norm if config.pre_norm else nn.Identity()
        self.output = nn.Linear(config.width, len(config.vocabulary))

    def forward(
        self, source: Tensor, prefix: Tensor, n_steps: int | None = None
    ) -> Tensor | tuple[Tensor, Tensor]:
        """`prefix` is [CLS] and the answer so far.  -> (batch, answer length, vocabulary), or
        with `every_step` (batch, N, answer length, vocabulary)"""
        x = self.embed(source)
        if self.config.every_step:
            return self.decode_each(prefix, self.encode(x, n_steps), x.padding)
        return self.decode(prefix, self.memories(self.encode(x, n_steps), x.padding))

    def embed(self, source: Tensor) -> Input:
        """`source` is (batch, length), padded on the right."""
        x = layouts.of(config := self.config).embed(self, source)
        return layouts.with_fixed_attention(x, config.focus) if config.fixed_attention else x

    def step(self, n: int, x: Input, state: Tensor) -> Tensor:
        """h_{n+1} from h_n, where h_0 is `x.embedded`.  (batch, length, width) -> the same"""
        config, layer = self.config, cast(Any, self.encoder[0 if self.shares_weights else n])
        if config.readout == "nodes":
            return layer(x, state, self.output)
        if config.fixed_attention:  # first, as noise on the state would reward reading an average
            state = x.bias[:, 0] @ state
        if n and self.training and (config.noise or config.fixed_attention):
            state = state + config.noise * torch.randn_like(state)
        if n and config.reinject and not config.fixed_attention:
            state = state + x.embedded
        flat, start = state.flatten(0, 1), x.embedded.flatten(0, 1)
        if config.fixed_attention:
            flat = layer.feed_forward(layer.leave(start, layer.out, flat, 0))
        else:
            flat = layer(flat, x.bias, start if config.afresh else None)
        return (F.layer_norm(flat, flat.shape[1:]) if config.normalise else flat).view_as(state)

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
        """What each decoder pass reads if the encoder stops after `states`.

        Where each step answers, the authors' decoder starts afresh for step n, and makes n passes
        over h_n. In `laptop`'s, pass n reads h_n, so step n needs one pass more than step n − 1.
        """
        if self.config.readout == "cls":  # one pass, which leaves all the work to the encoder
            return self.read(states[-1][:, :1], padding[..., :1])
        if not self.decoder:
            return [Memory(last := self._writers(states[-1]), last, padding)]
        if not (self.kind == "ponder" or self.config.every_step):
            memories = self.read(states[-1], padding)
            return memories * self.config.steps if self.shares_weights else memories
        if self.config.ponder_decoder == "carry":
            return [self.read(state, padding)[0] for state in states]
        return self.read(states[-1], padding) * len(states)

    def _writers(self, state: Tensor) -> Tensor:
        """The positions that give the answer: all of a sum's or a graph's, and otherwise [CLS]."""
        return state if self.config.readout in ("columns", "nodes") else state[:, :1]

    def passes(self, prefix: Tensor, memories: Iterable[Memory]) -> Iterator[Tensor]:
        """The decoder's state after each pass, (batch, answer length, width). A memory with fewer
        rows than the batch leaves the last rows out."""
        y = layouts.of(self.config).embed_answer(self, prefix)
        causal = y.new_full((prefix.shape[1],) * 2, -torch.inf).triu(1)
        for n, memory in enumerate(memories):
            layer, y = self.decoder[0 if self.shares_weights else n], y[: len(memory.keys)]
            yield (y := layer(y.flatten(0, 1), causal, memory).view_as(y))

    def decode(self, prefix: Tensor, memories: Sequence[Memory]) -> Tensor:
        """Logits of each next character.  -> (batch, answer length, vocabulary)"""
        if self.config.readout == "nodes":
            _, state, padding = memories[-1]
            return graph_layers.node_values(self.output, state, padding, prefix.shape[1])
        if not self.decoder:  # each position writes one digit, and the units are the first's
            logits = F.pad(self.output(self.norm(memories[-1].values)).flip(1), (0, 0, 0, 1))
            logits[:, -1, END] = 100  # after the units, nothing else can come
            return logits[:, : prefix.shape[1]]
        *_, y = self.passes(prefix, memories)
        return self.output(self.norm(y))

    def decode_each(self, prefix: Tensor, states: Sequence[Tensor], padding: Tensor) -> Tensor:
        """What `decode` gives if the encoder stops at each step, with shared work done once."""
        if self.config.readout == "cls":  # all steps as one batch
            memory = self.read(torch.cat([state[:, :1] for state in states]), padding[:1, ..., :1])
            answers = self.decode(prefix.repeat(len(states), 1), memory)
            return answers.unflatten(0, (len(states), -1)).transpose(0, 1)
        if self.config.ponder_decoder == "carry" and self.decoder:
            y = torch.stack(list(self.passes(prefix, self.memories(states, padding))), dim=1)
            return self.output(self.norm(y))
        if self.decoder and is_ours(self):  # all steps as one batch, which step n leaves at pass n
            steps, batch = len(states), len(prefix)
            (every,) = self.read(torch.cat([*reversed(states)]), padding.repeat(steps, 1, 1, 1))
            left = (Memory(*(part[: n * batch] for part in every)) for n in range(steps, 0, -1))
            ends = [y[-batch:] for y in self.passes(prefix.repeat(steps, 1), left)]
            return self.output(self.norm(torch.stack(ends, dim=1)))
        memories = (self.memories(states[: n + 1], padding) for n in range(len(states)))
        return torch.stack([self.decode(prefix, each) for each in memories], dim=1)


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
        """The logit of λ_n, from h_n at [CLS].  -> (batch,)"""
        if self.config.readout == "nodes":
            return graph_layers.least(self.halting(state).squeeze(2), state)
        return self.halting(self.norm(self._writers(state).mean(dim=1))).squeeze(1)


CLASSES = {cls.kind: cls for cls in (Vanilla, Loop, Ponder)}


def build_model(config: ModelConfig, seed: int = 0, cls: Any = None) -> Transformer:
    """A new model on the CPU. The caller's random state is left as it was."""
    with devices.seeded(seed):
        cls = cls or (OWN[config.cls] if config.cls else CLASSES[config.kind])
        given = literal_eval(config.arguments or "{}")
        free = set(arguments_of(cls)) - set(getattr(cls, "keywords", ()))  # of a `partial`
        given = {name: value for name, value in given.items() if name in free}
        try:
            model = cls(config, **given) if takes_config(cls, given) else cls(**given)
        except TypeError as error:
            raise ValueError(
                f"{getattr(cls, '__name__', cls)} must take a ModelConfig, or none, and have a "
                f"value for each other argument: {error}"
            ) from error
        if not isinstance(getattr(model, "config", None), ModelConfig):
            setattr(model, "built_from" if hasattr(model, "config") else "config", config)
        return model


def takes_config(cls: Any, given: Collection[str] = ()) -> bool:
    """Whether its first parameter is named `config`, lacks a value, or defaults to a config."""
    if not (first := next(iter(inspect.signature(cls).parameters.values()), None)):
        return False
    needs_value = first.default is first.empty and first.name not in given
    return first.name == "config" or needs_value or isinstance(first.default, ModelConfig)


def arguments_of(cls: Any) -> list[str]:
    """The parameters of its constructor that a sweep can set."""
    parameters = inspect.signature(cls).parameters.values()
    named = (p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY))
    return [p.name for p in named if p.name != "config"]


def is_ours(model: nn.Module) -> bool:
    """Whether no part of it is of a user's class. Only then is it known what may be skipped."""
    homes = {type(module).__module__.partition(".")[0] for module in model.modules()}
    return isinstance(model, Transformer) and homes <= {"paperlib", "torch"}


def is_gateless(model: nn.Module) -> bool:
    """Whether it is a Vanilla or a Loop, which takes steps but gives no λ."""
    return isinstance(model, Transformer) and not isinstance(model, Ponder)


def unwrapped(model: nn.Module) -> nn.Module:
    """The model inside `torch.compile` or a data-parallel wrapper."""
    if not isinstance(model, nn.Module):
        raise ValueError(f"expected a model, such as load('ponder'), not {type(model).__name__}")
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return unwrapped(model.module)
    return unwrapped(inner) if (inner := getattr(model, "_orig_mod", None)) is not None else model


def twin(module: nn.Module) -> nn.Module:
    """The same weights with a mode and attributes of their own, so that `module` is left alone."""
    other, parts = object.__new__(type(module)), module._modules.items()
    vars(other).update(vars(module), _modules={k: x if x is None else twin(x) for k, x in parts})
    for name, value in vars(module).items():
        if name not in EVERY_MODULES and isinstance(value, list | dict | set | deque):
            vars(other)[name] = copy(value)
    return other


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
        return output if output.ndim == 4 else output[:, None], None
    answers, logits = output
    is_act = config_of(model).halting == "act"
    return halting.act_answers(answers, logits) if is_act else answers, logits


def device_of(model: nn.Module) -> torch.device:
    return next(model.parameters()).device


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    was_training = model.training
    threads = devices.one_thread() if config_of(model).width <= SMALL_WIDTH else nullcontext()
    try:
        with torch.no_grad(), devices.attention_kernels(), threads:
            model.eval()
            yield
    finally:
        model.train(was_training)
