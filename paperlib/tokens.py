"""Characters to tensors and back."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from paperlib.config import VOCABULARY
from paperlib.problems import Problem

# The first four characters of every vocabulary, written "_", "^", "|" and "$".
PAD, CLS, SEP, END = range(4)


def spell(problem: Problem) -> str:
    """The encoder's input, one character a token: `^a=1,b=a+1|b=|`, or `^25+32=|` for a sum.

    The modulus is not in it: a model knows only the one that it was trained with.
    """
    context = ",".join(map(str, problem.equations)) + "|" if problem.equations else ""
    return f"^{context}{problem.operator.join(map(str, problem.question))}=|"


def encode(texts: Sequence[str], vocabulary: str = VOCABULARY, width: int = 0) -> Tensor:
    """Token numbers, padded on the right to at least `width`.  -> (len(texts), longest)"""
    if unknown := set("".join(texts)) - set(vocabulary):
        raise ValueError(
            f"the model's vocabulary lacks {', '.join(sorted(unknown))}; build one with a larger "
            "ModelConfig.vocabulary, such as config.MODULAR_VOCABULARY"
        )
    width = max(width, *map(len, texts))
    table = {ord(character): i for i, character in enumerate(vocabulary)}
    flat = "".join(text.ljust(width, vocabulary[PAD]) for text in texts).translate(table)
    numbers = np.frombuffer(flat.encode("latin-1"), dtype=np.uint8).astype(np.int64)
    return torch.from_numpy(numbers).view(len(texts), width)


def encode_answers(problems: Sequence[Problem], vocabulary: str, width: int) -> Tensor:
    """Each answer's digits, first digit first, then END.  -> (len(problems), width)"""
    largest = max(problem.answer for problem in problems)
    if len(str(largest)) >= width:
        raise ValueError(f"the answer {largest} needs a model with answer_length above {width}")
    return encode([f"{p.answer}{vocabulary[END]}" for p in problems], vocabulary, width)


def in_question(source: Tensor) -> Tensor:
    """Whether each token lies at or after the first [SEP].  (batch, length) -> the same"""
    return (source == SEP).cumsum(dim=1, dtype=torch.int32) > 0


def prefix_of(answers: Tensor) -> Tensor:
    """What the decoder is given when it is teacher-forced: [CLS], then the answer so far."""
    return F.pad(answers[:, :-1], (1, 0), value=CLS)


def decode(tokens: Tensor, vocabulary: str = VOCABULARY) -> list[int | None]:
    """The number that each row spells before END; None for anything else, such as `07` or `1+`."""
    numbers: list[int | None] = []
    for row in tokens.tolist():
        text, end, _ = "".join(vocabulary[i] for i in row).partition(vocabulary[END])
        numbers.append(int(text) if end and text.isdigit() and str(int(text)) == text else None)
    return numbers


def spells(logits: Tensor, answers: Tensor) -> Tensor:
    """Whether teacher-forced `logits` give each whole answer, as greedy decoding then would."""
    return ((logits.argmax(dim=-1) == answers) | (answers == PAD)).all(dim=1)


def why_unspellable(problem: Problem, vocabulary: str) -> str | None:
    """Why no renaming fits `problem` into the vocabulary, or None if one does."""
    if unknown := problem.operators.difference(vocabulary):
        return f'the model cannot read "{min(unknown)}"'
    if problem.n_equations > sum(map(str.isalpha, vocabulary)):
        return "it has more variables than the model has letters"
    return None


def respelt(problem: Problem, vocabulary: str) -> Problem | None:
    """`problem` in letters that the vocabulary has, or None if that cannot be."""
    if why_unspellable(problem, vocabulary):
        return None
    names = [equation.name for equation in problem.equations]
    if not (unknown := [name for name in names if name not in vocabulary]):
        return problem
    spare = [c for c in vocabulary if c.isalpha() and c not in names]
    return problem.renamed(dict(zip(unknown, spare, strict=False)))
