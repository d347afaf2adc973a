"""Characters to tensors and back."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from paperlib.config import DIGITS_VOCABULARY, MODULAR_VOCABULARY, TEXT_MARKS, VOCABULARY
from paperlib.problems import Example, Problem, Text

# The first four characters of every vocabulary, written "_", "^", "|" and "$".
PAD, CLS, SEP, END = range(4)


def spell(problem: Problem) -> str:
    """The encoder's input, one character a token: `^a=1,b=a+1|b=|`, or `^25+32=|` for a sum.

    The modulus is not in it: a model knows only the one that it was trained with.
    """
    context = ",".join(map(str, problem.equations)) + "|" if problem.equations else ""
    return f"^{context}{problem.operator.join(map(str, problem.question))}=|"


def input_of(example: Example, vocabulary: str) -> str | None:
    """The encoder's input in `vocabulary`, or None if the example cannot be tokenised."""
    if isinstance(example, Text):
        known = set(example.input) <= set(vocabulary[END + 1 :])
        return f"{vocabulary[CLS]}{example.input}{vocabulary[SEP]}" if known else None
    return spell(fitted) if (fitted := respelt(example, vocabulary)) else None


def encode(texts: Sequence[str], vocabulary: str = VOCABULARY, width: int = 0) -> Tensor:
    """Token numbers, padded on the right to at least `width`.  -> (len(texts), longest)"""
    if unknown := set("".join(texts)) - set(vocabulary):
        others = "".join(sorted(set("".join(texts)) - set(MODULAR_VOCABULARY)))
        raise ValueError(
            f"the model's vocabulary lacks {', '.join(sorted(unknown))}; build one with "
            f"vocabulary={MODULAR_VOCABULARY + others!r}"
        )
    width = max(width, *map(len, texts))
    table = {ord(character): i for i, character in enumerate(vocabulary)}
    flat = "".join(text.ljust(width, vocabulary[PAD]) for text in texts).translate(table)
    numbers = np.frombuffer(flat.encode("utf-32-le"), dtype="<u4").astype(np.int64)
    return torch.from_numpy(numbers).view(len(texts), width)


def encode_answers(problems: Sequence[Example], vocabulary: str, width: int) -> Tensor:
    """Each answer's digits, first digit first, then END.  -> (len(problems), width)"""
    longest = max((str(problem.answer) for problem in problems), key=len)
    if len(longest) >= width:
        raise ValueError(f"the answer {longest} needs a model with answer_length above {width}")
    written = (_written(str(p.answer), vocabulary, width) + vocabulary[END] for p in problems)
    return encode(list(written), vocabulary, width)


def _written(answer: str, vocabulary: str, width: int) -> str:
    return answer.zfill(width - 1) if vocabulary == DIGITS_VOCABULARY else answer


def in_question(source: Tensor) -> Tensor:
    """Whether each token lies at or after the first [SEP].  (batch, length) -> the same"""
    return (source == SEP).cumsum(dim=1, dtype=torch.int32) > 0


def prefix_of(answers: Tensor) -> Tensor:
    """What the decoder is given when it is teacher-forced: [CLS], then the answer so far."""
    return F.pad(answers[:, :-1], (1, 0), value=CLS)


def decode(tokens: Tensor, vocabulary: str = VOCABULARY) -> list[Any]:
    """The number that each row gives before END; None for anything else, such as `07` or `1+`.

    In a user's task, the text before END; None if there is none, or if it has a special token.
    """
    answers: list[Any] = []
    for row in tokens.tolist():
        written = row[: row.index(END)] if END in row else []
        written = written if max(written, default=PAD) < len(vocabulary) else []  # a spare output
        text = "".join(vocabulary[i] for i in written)
        if vocabulary.startswith(TEXT_MARKS):
            answers.append(text if min(written, default=PAD) > END else None)
        else:
            is_number = text.isdigit() and _written(str(int(text)), vocabulary, len(row)) == text
            answers.append(int(text) if is_number else None)
    return answers


def spells(logits: Tensor, answers: Tensor) -> Tensor:
    """Whether teacher-forced `logits` give each whole answer, as greedy decoding then would."""
    return ((logits.argmax(dim=-1) == answers) | (answers == PAD)).all(dim=1)


def why_unspellable(problem: Problem, vocabulary: str) -> str | None:
    """Why no renaming fits `problem` into the vocabulary, or None if one does."""
    if unknown := problem.operators.difference(vocabulary):
        return f'the model cannot read "{min(unknown)}"'
    if problem.n_equations > _letters(vocabulary):
        return "it has more variables than the model has letters"
    return None


@cache
def _letters(vocabulary: str) -> int:
    return sum(map(str.isalpha, vocabulary))


def respelt(problem: Problem, vocabulary: str) -> Problem | None:
    """`problem` in letters that the vocabulary has, or None if that cannot be."""
    if why_unspellable(problem, vocabulary):
        return None
    names = dict.fromkeys(equation.name for equation in problem.equations)
    if not (unknown := [name for name in names if len(name) > 1 or name not in vocabulary]):
        return problem
    spare = [c for c in vocabulary if c.isalpha() and c not in names]
    return problem.renamed(dict(zip(unknown, spare, strict=False)))
