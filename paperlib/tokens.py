"""Characters to tensors and back."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from paperlib._plumbing import handed
from paperlib.config import VOCABULARY
from paperlib.problems import Example, Problem

# The first four characters of every vocabulary, written "_", "^", "|" and "$".
PAD, CLS, SEP, END = range(4)


def spell(problem: Problem) -> str:
    """The encoder's input, one character a token: `^a=1,b=a+1|b=|`, or `^25+32=|` for a sum."""
    context = ",".join(map(str, problem.equations)) + "|" if problem.equations else ""
    return f"^{context}{problem.operator.join(map(str, problem.question))}=|"


def encode(texts: Sequence[str], vocabulary: str = VOCABULARY, width: int = 0) -> Tensor:
    """Token numbers, padded on the right to at least `width`.  -> (len(texts), longest)"""
    if unknown := set("".join(texts)) - set(vocabulary):
        lacking = ", ".join(sorted(unknown))
        remedy = f"vocabulary={handed.vocabulary_for(texts)!r}"
        raise ValueError(f"the model's vocabulary lacks {lacking}; build one with {remedy}")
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
    write = handed.spelling(vocabulary).write
    written = (write(str(p.answer), width) + vocabulary[END] for p in problems)
    return encode(list(written), vocabulary, width)


def in_question(source: Tensor) -> Tensor:
    """Whether each token lies at or after the first [SEP].  (batch, length) -> the same"""
    return (source == SEP).cumsum(dim=1, dtype=torch.int32) > 0


def prefix_of(answers: Tensor) -> Tensor:
    """What the decoder is given when it is teacher-forced: [CLS], then the answer so far."""
    return F.pad(answers[:, :-1], (1, 0), value=CLS)


def decode(tokens: Tensor, vocabulary: str = VOCABULARY) -> list[Any]:
    """The number that each row gives before END; None for anything else, such as `07` or `1+`."""
    answers, read = [], handed.spelling(vocabulary).read
    for row in tokens.tolist():
        written = row[: row.index(END)] if END in row else []
        is_known = max(written, default=PAD) < len(vocabulary)  # a model may have spare outputs
        answers.append(read("".join(vocabulary[i] for i in written if is_known), len(row)))
    return answers


def spells(logits: Tensor, answers: Tensor) -> Tensor:
    """Whether teacher-forced `logits` give each whole answer, as greedy decoding then would."""
    return ((logits.argmax(dim=-1) == answers) | (answers == PAD)).all(dim=1)
