"""`paperlib solve`: a stream of problems in, a stream of answers out, in bounded memory."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

from paperlib.config import SHIPPED_MODELS, TEXT_MARKS
from paperlib.problems import MAX_LENGTH, Example, parse

CHUNK = 10_000  # problems held at once


def solve(texts: Sequence[str], file: str | None, model_name: str, as_json: bool) -> int:
    """Answers every good problem, reports every bad one, and returns 2 if there was a bad one."""
    refused, read = 0, _reader(model_name)

    def parsed(inputs: Iterator[tuple[str, str]]) -> Iterator[tuple[str, Example]]:
        nonlocal refused
        for place, text in inputs:
            try:
                yield place, read(text)
            except ValueError as error:
                refused += 1
                print(f"paperlib: {place}: {error}", file=sys.stderr)

    with ExitStack() as stack:
        inputs = ((f"problem {i}", text) for i, text in enumerate(texts, start=1))
        lines = _lines(stack.enter_context(_open(file)), file) if file is not None else ()
        problems = parsed(chain(inputs, lines))
        first = next(problems, None)
        if first:
            _answer(chain([first], problems), model_name, as_json)
        elif not refused:
            raise ValueError('there is no problem to solve; give one such as "a=40, b=a+12, b=?"')
    return 2 if refused else 0


def _reader(model_name: str) -> Callable[[str], Example]:
    """A model in a folder may be of a user's task, and then reads any text."""
    if model_name in SHIPPED_MODELS or not Path(model_name).expanduser().is_dir():
        return parse
    from paperlib.workspace.trained import examples_for, load

    model = load(model_name)
    is_text = model.config.vocabulary.startswith(TEXT_MARKS)
    return (lambda text: examples_for(model, text)[0]) if is_text else parse


def _open(file: str) -> TextIO:
    try:
        source = sys.stdin.fileno() if file == "-" else file
        return open(source, encoding="utf-8-sig", errors="replace", closefd=file != "-")
    except OSError as error:
        raise ValueError(f"cannot read {file}: {error.strerror}") from None


def _lines(stream: TextIO, file: str) -> Iterator[tuple[str, str]]:
    """Each line that is not blank; of an overlong one, only enough for `parse` to refuse it."""
    for number, line in enumerate(iter(lambda: stream.readline(MAX_LENGTH + 2), ""), start=1):
        rest = line
        while rest and not rest.endswith("\n"):
            rest = stream.readline(1 << 16)
        if line.strip() or len(line) > MAX_LENGTH + 1:
            yield f"{file}, line {number}", line.removesuffix("\n")


def _answer(problems: Iterator[tuple[str, Example]], model_name: str, as_json: bool) -> None:
    from paperlib.evaluation import predict  # torch, which bad input need not wait for
    from paperlib.workspace.trained import caveat, load

    model, header = load(model_name), True
    while chunk := list(islice(problems, CHUNK)):
        for place, problem in chunk:
            if reason := caveat(model, problem):
                print(f"paperlib: warning: {place}: {reason}", file=sys.stderr)
        rows = predict(model, [problem for _, problem in chunk]).to_dict("records")
        if as_json:
            print(*map(json.dumps, rows), sep="\n")
            continue
        width = max(len(row["problem"]) for row in rows)
        titles = [{name: name for name in rows[0]}] if header else []
        for text, *values in (row.values() for row in titles + rows):
            print(f"{text:<{width}}", *(f"{'-' if v is None else str(v):>10}" for v in values))
        header = False
