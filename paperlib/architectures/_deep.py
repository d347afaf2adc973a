"""The deep models: look-up is built in, and each step restores a clean value."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn

from paperlib.architectures._digits import EachColumn
from paperlib.architectures._modular import EquationEmbedding, Equations
from paperlib.config import ModelConfig
from paperlib.models import Transformer
from paperlib.positions import Input, Positions


class Names(Equations):
    """One position for each equation, which holds no name. Attention has a bias, learned for each
    head, towards the equation that defines a name that this one uses.

    Only the equality of names reaches the model, so renaming and reordering change nothing.
    Position 0 is a copy of the asked equation.
    """

    task = "deep"

    def __init__(self, start: float) -> None:
        self.start = start  # the first head's bias; a large one makes it a look-up from the start

    def steps(self, config: ModelConfig, example: Any) -> int:
        return max(config.steps, 0 if config.kind == "vanilla" else 2 * example.n_equations)

    def add_weights(self, model: Any, config: ModelConfig) -> None:
        model.equations = EquationEmbedding(config, size=config.vocabulary.index("a") + 1)
        model.look_up = nn.Parameter(torch.eye(config.heads)[0] * self.start)
        Positions.add_weights(self, model, config)

    def embed(self, model: Any, source: Tensor) -> Input:
        letter = model.equations.size - 1  # the letters end the vocabulary, and all read as "a"
        x = super().embed(model, source.clamp(max=letter))
        belongs, offset = model.equations.layout(source)
        defined = (belongs * (source * (offset == 0))[:, None]).amax(dim=2)  # each position's name
        is_operand = (source >= letter) & (offset > 0)
        uses = (source[..., None] == defined[:, None]) & is_operand[..., None]
        links = (belongs.to(x.embedded) @ uses.to(x.embedded)).clamp(max=1)  # (batch, reader, read)
        links = links + (1 - links.amax(dim=2)).diag_embed()  # a constant looks at itself
        embedded, links = (torch.cat([links[:, :1] @ y, y[:, 1:]], 1) for y in (x.embedded, links))
        bias = x.padding + model.look_up[:, None, None] * links[:, None]
        return Input(embedded, x.padding, bias)


class FirstColumn(EachColumn):
    """No decoder: the first position writes an answer of one digit."""

    columns = slice(1)


class Noisy:
    """In training, each later step starts from a state with Gaussian noise added."""

    def step(self, model: Transformer, usual: Any, n: int, x: Input, state: Tensor) -> Tensor:
        if n and model.training:
            state = state + model.config.noise * torch.randn_like(state)
        return usual(n, x, state)


class Afresh:
    """Each step starts from the embeddings, and only attends to the last state."""

    def step(self, model: Transformer, _: Any, n: int, x: Input, state: Tensor) -> Tensor:
        if n and model.config.reinject:
            state = state + x.embedded
        layer = model.encoder[0 if model.shares_weights else n]
        return layer(state.flatten(0, 1), x.bias, onto=x.embedded.flatten(0, 1)).view_as(state)
