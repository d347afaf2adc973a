"""Problems as tensors on a device, and the order in which training sees them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import count, islice

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from paperlib import tokens
from paperlib._plumbing import handed
from paperlib.config import ModelConfig, Recipe
from paperlib.problems import Example, Problem

POOL = 32  # batches sorted by length together
LENGTH_NOISE = 6  # characters; keeps a batch from being one kind of problem


class Examples:
    """Inputs and answers on the device. Lengths stay on the host, so trimming needs no sync."""

    def __init__(
        self, problems: Sequence[Example], config: ModelConfig, device: torch.device
    ) -> None:
        texts = [handed.input_of(p, config.vocabulary) or _unchanged(p) for p in problems]
        self.source = tokens.encode(texts, config.vocabulary).to(device)
        self.answers = tokens.encode_answers(problems, config.vocabulary, config.answer_length)
        self.answers = self.answers.to(device)
        self.length = np.array([len(text) for text in texts])
        self.groups = pd.DataFrame([problem.group for problem in problems])
        self.depth, self.n_equations = (
            np.array(self.groups.get(name, [0] * len(texts))) for name in ("depth", "n_equations")
        )

    def __len__(self) -> int:
        return len(self.length)

    def take(self, rows: np.ndarray) -> tuple[Tensor, Tensor]:
        """The inputs of `rows`, without spare padding, and their answers."""
        index = torch.from_numpy(rows).to(self.source.device, non_blocking=True)
        return self.source[index, : self.length[rows].max()], self.answers[index]


def _unchanged(example: Example) -> str:
    """The input of an example that the vocabulary cannot hold, so that `encode` says why."""
    return tokens.spell(example) if isinstance(example, Problem) else example.input


def batch_order(examples: Examples, recipe: Recipe, seed: int) -> Iterator[np.ndarray]:
    """The rows of every batch, for ever. It depends on its arguments alone, so it can resume."""
    rng = np.random.default_rng(seed)
    shallow = examples.depth == 1
    easy = np.where(shallow, recipe.easy_repeats, 1) * (examples.n_equations == 2)
    if easy.any():
        yield from islice(_epochs(examples, easy, recipe, rng), recipe.easy_steps)
    yield from _epochs(examples, np.where(shallow, recipe.repeats, 1), recipe, rng)


def _epochs(
    examples: Examples, repeats: np.ndarray, recipe: Recipe, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    rows = np.repeat(np.arange(len(examples)), repeats)
    stream = (row for _ in count() for row in rng.permutation(rows).tolist())
    while True:
        pool = np.fromiter(stream, dtype=np.int64, count=POOL * recipe.batch_size)
        if recipe.by_length:
            pool = pool[np.argsort(examples.length[pool] + LENGTH_NOISE * rng.random(len(pool)))]
        yield from rng.permutation(pool.reshape(POOL, recipe.batch_size))
