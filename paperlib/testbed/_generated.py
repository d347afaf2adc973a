"""`paperlib.generated`: a task from a function that draws one example of a given size."""

from __future__ import annotations

import random
from collections.abc import Callable, Iterable, Iterator
from itertools import cycle, islice
from typing import Any

import numpy as np

from paperlib._plumbing import chance
from paperlib.config import MAX_PROBLEMS, check
from paperlib.data import TEST_SHARE, VALIDATION_SHARE
from paperlib.problems import Text
from paperlib.tasks import text

Draw = Callable[[random.Random, int], tuple[str, Any]]
Sizes = int | Iterable[int]


def generated(
    draw: Draw, train: Sizes, test: Sizes | None = None, *, count: int = 1000, seed: int = 0
) -> text.TextDataset:
    """A task whose groups are sizes. `draw(rng, size)` returns an input and its answer, as text.

    Each size is drawn `count` times. Up to a fifth of that number is held out for each size in
    `test`, which by default are those in `train`. No input is in two parts. A size with few
    distinct inputs repeats them in training, so that every size is seen equally often.
    """
    check("count", count, 10, MAX_PROBLEMS)
    trained, tested = _sizes("train", train), _sizes("test", train if test is None else test)
    name, sizes = getattr(draw, "__name__", "generated"), sorted({*trained, *tested})
    rows = {}
    for size in sizes:
        with chance.seeded(random.Random(f"{seed} {size}").getrandbits(32)):  # if it ignores `rng`
            rows[size] = list(_drawn(draw, name, size, count, seed))
    answers = text._distinct(row for each in rows.values() for row in each)
    drawn = {size: list(dict.fromkeys(row["input"] for _, row in rows[size])) for size in sizes}
    answer_of, held = {record[0]: record[1] for record in answers}, set[str]()

    def take(size: int, share: float, at_least: int = 0, of: int | None = None) -> list[Text]:
        free = [each for each in drawn[size] if each not in held]
        held.update(taken := free[: max(at_least, round(share * (of or len(free))))])
        return [Text(each, answer_of[each], str(size)) for each in taken]

    testing = [x for n in tested for x in take(n, TEST_SHARE, 1, None if n in trained else count)]
    validation = [x for size in trained for x in take(size, VALIDATION_SHARE)]
    left = {n: [Text(x, answer_of[x], str(n)) for x in drawn[n] if x not in held] for n in trained}
    most = max(map(len, left.values()))
    training = [x for examples in left.values() for x in islice(cycle(examples), most)]
    if not (training and validation):
        raise ValueError(f"{name} draws too few distinct inputs to train and validate on")
    task = text.TextDataset(training, validation, testing)
    task.name = name
    return task


def _sizes(part: str, given: Sizes) -> list[int]:
    sizes: list[Any] = (
        list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    )
    for size in sizes or [given]:
        check(f"each size in {part}", size, 0)
    if len(found := sorted(set(map(int, sizes)))) > text.MAX_GROUPS:
        raise ValueError(f"{part} has {len(found):,} sizes; the limit is {text.MAX_GROUPS}")
    return found


def _drawn(
    draw: Draw, name: str, size: int, count: int, seed: int
) -> Iterator[tuple[str, dict[str, str]]]:
    """Rows as a file would give them. A size's examples do not depend on the other sizes."""
    if not callable(draw):
        raise ValueError(f"expected a function draw(rng, size), not {type(draw).__name__}")
    rng, place = random.Random(f"generated {seed} {size}"), f"{name}(rng, {size})"
    for _ in range(count):
        match pair := draw(rng, size):
            case (str(question), str() | int() | np.integer() as answer):
                yield place, {"input": question.strip(), "answer": str(answer).strip()}
            case _:
                raise ValueError(
                    f"{place} must return an input and its answer as text: {pair!r:.80}"
                )
