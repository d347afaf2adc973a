"""`paperlib solve`: a stream of problems in, a stream of answers out, in bounded memory."""

from __future__ import annotations

import csv
import json
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import cache, partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

from paperlib.config import SHIPPED_MODELS, TEXT_MARKS
from paperlib.problems import MAX_LENGTH, Example, parse

CHUNK = 10_000  # problems held at once
COLUMNS = ("problem", "problems", "input", "question")  # a header names the one to read

Line = tuple[str, str]  # where it stands, and its text


def solve(
    texts: Sequence[str], file: str | Sequence[str] | None, model_name: str | None, as_json: bool
) -> int:
    """Answers every good problem, reports every bad one, and returns 2 if there was a bad one."""
    refused, read = 0, _reader(model_name)
    files = [file] if isinstance(file, str) else list(file or ())
    if read is parse:
        _check_arguments(texts)

    def parsed(lines: Iterator[Line]) -> Iterator[tuple[str, Example]]:
        nonlocal refused
        for place, text in lines:
            try:
                yield place, read(text)
            except ValueError as error:
                refused += 1
                print(f"paperlib: {place}: {error}", file=sys.stderr)

    with ExitStack() as stack:
        streams = [stack.enter_context(_open(name)) for name in files]
        typed = ((f"problem {i}", text) for i, text in enumerate(texts, start=1))
        problems = parsed(
            chain(typed, *map(partial(_problems_in, comments=read is parse), streams, files))
        )
        if first := next(problems, None):
            is_live = not all(stream.seekable() for stream in streams)  # a pipe, or a keyboard
            _answer(chain([first], problems), model_name, as_json, 1 if is_live else CHUNK)
        elif not refused:
            raise ValueError('there is no problem to solve; give one such as "a=40, b=a+12, b=?"')
    return 2 if refused else 0


def _check_arguments(texts: Sequence[str]) -> None:
    for text in texts:
        if "=" not in text and len(text) < 256 and Path(text).is_file():
            raise ValueError(f"{text} is a file; to read it, write: paperlib solve --file {text}")
    if texts[1:] and not _parses(texts[0]) and _parses(whole := " ".join(texts)):
        raise ValueError(f'put the problem in quotes: paperlib solve "{whole}"')


def _parses(text: str) -> bool:
    try:
        return bool(parse(text))
    except ValueError:
        return False


def _reader(model_name: str | None) -> Callable[[str], Example]:
    """A model in a folder may be of a user's task, and then reads any text."""
    if not model_name or model_name in SHIPPED_MODELS or not Path(model_name).expanduser().is_dir():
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


def _problems_in(stream: TextIO, file: str, comments: bool) -> Iterator[Line]:
    """Without comments, empty rows or a header. Under a header, only the problems' column."""
    column, delimiter, names = None, ",", list[str]()
    for count, (place, line) in enumerate(_lines(stream, file, comments)):
        if "\0" in line:
            raise ValueError(f"{file} is not UTF-8 text; save it as UTF-8")
        if count == 0:
            delimiter = max(",;\t", key=line.count)
            names = [name.strip('" ').lower() for name in line.split(delimiter)]
            if (column := next((i for i, n in enumerate(names) if n in COLUMNS), None)) is not None:
                continue
        if column is not None and any(names[:column] + names[column + 1 :]):
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            commas = max(0, len(cells) - len(names))  # of a problem that was not quoted
            line = ",".join(cells[column : column + commas + 1])
        yield place, line


def _lines(stream: TextIO, file: str, comments: bool) -> Iterator[Line]:
    """Each line that says something; of an overlong one, only enough for `parse` to refuse it."""
    for number, line in enumerate(iter(lambda: stream.readline(MAX_LENGTH + 2), ""), start=1):
        rest = line
        while rest and not rest.endswith("\n"):
            rest = stream.readline(1 << 16)
        text = re.sub(r"(^|\s)#.*", "", line) if comments else line
        text = text.removesuffix("\n")
        if re.search(r'[^\s,;"]', text) or len(text) > MAX_LENGTH + 1:
            yield f"{file}, line {number}", text


def _answer(
    problems: Iterator[tuple[str, Example]], model_name: str | None, as_json: bool, size: int
) -> None:
    from paperlib.evaluation import predict  # torch, which bad input need not wait for
    from paperlib.workspace import trained

    load, header = cache(trained.load), True
    while chunk := list(islice(problems, size)):
        by_model: dict[str, list[int]] = {}
        for i, (place, problem) in enumerate(chunk):
            name = model_name or trained.best_for(problem, load)
            by_model.setdefault(name, []).append(i)
            if reason := trained.caveat(load(name), problem) or trained.weak_spot(
                load(name), problem
            ):
                print(f"paperlib: warning: {place}: {reason}", file=sys.stderr)
        rows: list[Any] = [None] * len(chunk)
        for name, members in by_model.items():
            answers = predict(load(name), [chunk[i][1] for i in members]).to_dict("records")
            for i, row in zip(members, answers, strict=True):
                rows[i] = row if model_name or name == "ponder" else row | {"model": name}
        print(*(map(json.dumps, rows) if as_json else _aligned(rows, header)), sep="\n", flush=True)
        header = False


def _aligned(rows: list[dict[str, Any]], header: bool) -> Iterator[str]:
    width = max(len(row["problem"]) for row in rows)
    titles = [{name: name for name in rows[0] if name != "model"}] if header else []
    for text, *values in (row.values() for row in titles + rows):
        yield " ".join(
            [f"{text:<{width}}", *(f"{'-' if v is None else str(v):>10}" for v in values)]
        )
