"""How a model learns where each character stands. Each way is one class, and one row of `KINDS`.

These classes hold no weights themselves. They add them to the model, under the names it stores.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from paperlib.config import ModelConfig, check, check_choice
from paperlib.tokens import CLS, PAD, SEP, in_question


class Input(NamedTuple):
    """The x of equation 1, as every encoder step sees it."""

    embedded: Tensor  # (batch, length, width)
    padding: Tensor  # (batch, 1, 1, length): 0, or -inf at padding
    bias: Tensor  # added to the attention scores: padding and relative positions


class Positions:
    """What a kind of positions answers for. By default the decoder learns a vector a position."""

    per_equation = False  # whether a position is a whole equation, not a character
    few = False  # whether there are far fewer positions than characters
    task: str | None = None  # the only task whose vocabulary it can read

    def add_weights(self, model: Any, config: ModelConfig) -> None:
        model.answer_positions = nn.Parameter(torch.randn(config.answer_length, config.width))

    def initialise(self, qkv: Tensor, config: ModelConfig) -> None:
        """Change an encoder layer's initial attention weights, in place."""

    def steps(self, config: ModelConfig, example: Any) -> int:
        """The most steps that a model takes on `example`, unless it is told."""
        return config.steps

    def embed(self, model: Any, source: Tensor) -> Input:
        raise NotImplementedError

    def embed_answer(self, model: Any, prefix: Tensor) -> Tensor:
        return model.embedding(prefix) + model.answer_positions[: prefix.shape[1]]


class Sinusoidal(Positions):
    """The paper's: the original Transformer's sinusoids, added once to the embeddings."""

    def add_weights(self, model: Any, config: ModelConfig) -> None:
        pass

    def embed(self, model: Any, source: Tensor) -> Input:
        x = self.embed_answer(model, source)
        padding = mask(source == PAD, x)
        return Input(x, padding, padding)

    def embed_answer(self, model: Any, prefix: Tensor) -> Tensor:
        x, config = model.embedding(prefix), model.config
        x = x + sinusoids(x.shape[1], config.width, x.device, config.sinusoid_base).to(x.dtype)
        return F.dropout(x, config.dropout, model.training)


class Distance(Positions):
    """A learned attention bias for each head and distance, which starts at zero."""

    def add_weights(self, model: Any, config: ModelConfig) -> None:
        model.positions = RelativePositions(config.heads, local=False)
        super().add_weights(model, config)

    def embed(self, model: Any, source: Tensor) -> Input:
        x = model.embedding(source)
        padding = mask(source == PAD, x)
        return Input(x, padding, padding + model.positions(source.shape[1]))


class Relative(Distance):
    """That bias with a head start, and a segment embedding on the question.

    At first one head looks right, one looks left, and the last looks for equal characters.
    """

    def add_weights(self, model: Any, config: ModelConfig) -> None:
        check("heads", config.heads, 3)
        model.positions = RelativePositions(config.heads)
        model.question_mark = nn.Parameter(0.7 * torch.randn(config.width))
        Positions.add_weights(self, model, config)

    def initialise(self, qkv: Tensor, config: ModelConfig) -> None:
        queries, keys, _ = qkv.view(3, config.heads, -1)
        keys[-1] = queries[-1].mul_(2)

    def embed(self, model: Any, source: Tensor) -> Input:
        x = super().embed(model, source)
        return x._replace(
            embedded=x.embedded + in_question(source)[..., None] * model.question_mark
        )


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


class Columns(Positions):
    """One position for each digit of the answer to `a+b` or `a*b`, with the units first.

    A column has its place, the operator, its own digit of a, and the digits of a and b that meet
    in it in long multiplication. Each is a vector of its own: no sum or product is given.
    """

    few, task = True, "digits"

    def add_weights(self, model: Any, config: ModelConfig) -> None:
        columns = config.answer_length - 1
        model.places = nn.Parameter(0.5 * torch.randn(columns, config.width))
        model.digits = nn.Parameter(0.4 * torch.randn(10 * (1 + columns), config.width))
        model.pairs = nn.Parameter(
            0.1 * torch.randn(config.heads, columns, columns)
        )  # attention's bias

    def embed(self, model: Any, source: Tensor) -> Input:
        zero, equals = map(model.config.vocabulary.index, "0=")
        columns = len(model.places)
        is_digit = (source >= zero) & (source < zero + 10)
        ends = (~is_digit[:, 1:]).int().argmax(dim=1) + 1, (source == equals).int().argmax(dim=1)
        a, b = (self.digits_before(end, source - zero, is_digit, columns) for end in ends)
        places = range(columns // 2)
        seen = [a, *(a[:, i : i + 1].expand_as(a) for i in places)]
        seen += [F.pad(b, (i, 0))[:, :columns] for i in places]
        slots = 10 * torch.arange(len(seen), device=source.device)
        x = F.embedding(torch.stack(seen, dim=2) + slots, model.digits).sum(dim=2)
        x = x + 0.5 * model.embedding(source.gather(1, ends[0][:, None])) + model.places
        padding = x.new_zeros(len(x), 1, 1, columns)
        return Input(x, padding, padding + RelativePositions.GAIN * model.pairs)

    @staticmethod
    def digits_before(end: Tensor, values: Tensor, is_digit: Tensor, columns: int) -> Tensor:
        """The number that ends there, units first, and then zeros.  -> (batch, columns)"""
        index = (end[:, None] - 1 - torch.arange(columns, device=end.device)).clamp(min=0)
        return values.gather(1, index) * is_digit.gather(1, index).cumprod(dim=1)


KINDS = {
    "sinusoidal": Sinusoidal(),
    "distance": Distance(),
    "relative": Relative(),
    "equations": Equations(),
    "names": Names(start=0.0),
    "look-up": Names(start=16.0),
    "columns": Columns(),
}


def of(config: ModelConfig) -> Positions:
    check_choice("positions", config.positions, KINDS)
    return KINDS[config.positions]


def mask(hidden: Tensor, like: Tensor) -> Tensor:
    """-inf where `hidden`, and 0 elsewhere.  (batch, length) -> (batch, 1, 1, length)"""
    return torch.where(hidden, -torch.inf, 0.0).to(like.dtype)[:, None, None]


class RelativePositions(nn.Module):
    """The table of biases, by head and signed distance."""

    REACH = 39  # characters; greater distances share one bias
    GAIN = 10.0  # the table is stored divided by this, so it learns this many times faster

    def __init__(self, heads: int, local: bool = True) -> None:
        super().__init__()
        offset = torch.arange(-self.REACH, self.REACH + 1)  # key minus query
        bias = torch.zeros(heads, len(offset))
        if local:
            bias[0] = -0.6 * offset.abs() - 9 * (offset <= 0)  # just to the right
            bias[1] = -0.3 * offset.abs() - 9 * (offset >= 0)  # just to the left
            bias[-1] = -9 * (offset == 0)  # anywhere but at itself
        self.table = nn.Parameter(bias / self.GAIN)

    def forward(self, length: int) -> Tensor:
        """-> (heads, length, length)"""
        position = torch.arange(length, device=self.table.device)
        offset = (position - position[:, None]).clamp(-self.REACH, self.REACH)
        return (self.GAIN * self.table)[:, offset + self.REACH]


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


def sinusoids(length: int, width: int, device: torch.device, base: float = 10000) -> Tensor:
    """The original Transformer's positions.  -> (length, width)"""
    frequency = base ** (-torch.arange(0, width, 2, device=device) / width)
    angle = torch.arange(length, device=device)[:, None] * frequency
    return torch.stack([angle.sin(), angle.cos()], dim=-1).flatten(1)
