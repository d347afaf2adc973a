"""`paperlib solve`: a stream of problems in, a stream of answers out, in bounded memory."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import chain, islice
from typing import TextIO

from paperlib.problems import MAX_LENGTH, Problem, parse

CHUNK = 10_000  # problems held at once


def solve(texts: Sequence[str], file: str | None, model_name: str, as_json: bool) -> int:
    """Answers every good problem, reports every bad one, and returns 2 if there was a bad one."""
    refused = 0

    def parsed(inputs: Iterator[tuple[str, str]]) -> Iterator[tuple[str, Problem]]:
        nonlocal refused
        for place, text in inputs:
            try:
                yield place, parse(text)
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


def _answer(problems: Iterator[tuple[str, Problem]], model_name: str, as_json: bool) -> None:
    from paperlib.evaluation import caveat, predict  # torch, which bad input need not wait for
    from paperlib.store import load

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
