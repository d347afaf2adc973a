"""`paperlib solve`: a stream of problems in, a stream of answers out, in bounded memory."""

from __future__ import annotations

import csv
import io
import json
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import cache, partial
from itertools import chain
from pathlib import Path
from typing import Any, TextIO

from paperlib.config import SHIPPED_MODELS, TEXT_MARKS
from paperlib.problems import Example
from paperlib.tasks._parser import MAX_LENGTH, parse

CHUNK = 10_000  # problems held at once
COLUMNS = ("problem", "problems", "input", "question")  # a header names the one to read

Line = tuple[str, str]  # where it stands, and its text


def solve(
    texts: Sequence[str], file: str | Sequence[str] | None, model_name: str | None, as_json: bool
) -> int:
    """Answers every good problem, reports every bad one, and returns 2 if there was a bad one."""
    read, files = _reader(model_name), [file] if isinstance(file, str) else list(file or ())
    if read is parse:
        _check_arguments(texts)
    answers, seen, refused = _Answers(model_name, as_json), False, False
    with ExitStack() as stack:
        streams = [stack.enter_context(_open(name, answers.flush)) for name in files]
        typed = ((f"problem {i}", text) for i, text in enumerate(texts, start=1))
        saved = map(partial(_problems_in, comments=read is parse), streams, files)
        for place, text in chain(typed, *saved):
            seen = True
            try:
                answers.waiting.append((place, read(text)))
            except ValueError as error:
                refused = True
                print(f"paperlib: {place}: {error}", file=sys.stderr)
            if len(answers.waiting) >= CHUNK:
                answers.flush()
        answers.flush()
    if not seen:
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
    from paperlib.models import config_of
    from paperlib.workspace.trained import examples_for, load

    model = load(model_name)
    is_text = config_of(model).vocabulary.startswith(TEXT_MARKS)
    return (lambda text: examples_for(model, text)[0]) if is_text else parse


class _Source(io.FileIO):
    """Before it waits for a pipe or a keyboard, it has what has arrived answered."""

    before_waiting: Callable[[], None]

    def readinto(self, buffer: Any) -> int | None:
        if not self.seekable():
            self.before_waiting()
        return super().readinto(buffer)


def _open(file: str, before_waiting: Callable[[], None]) -> TextIO:
    try:
        source = _Source(sys.stdin.fileno() if file == "-" else file, closefd=file != "-")
    except OSError as error:
        raise ValueError(f"cannot read {file}: {error.strerror}") from None
    source.before_waiting = before_waiting
    return io.TextIOWrapper(io.BufferedReader(source), encoding="utf-8-sig", errors="replace")


def _problems_in(stream: TextIO, file: str, comments: bool) -> Iterator[Line]:
    """Without comments, empty rows or a header. Of a table or JSON lines, only the problems."""
    column, delimiter, names, has_begun = None, ",", list[str](), False
    for place, line in _lines(stream, file):
        if "\0" in line:
            raise ValueError(f"{file} is not UTF-8 text; save it as UTF-8")
        if not has_begun and not (comments and re.match(r"\s*#[^,;\t]", line)):
            delimiter, has_begun = max(",;\t", key=line.count), line.strip() != "#"
            names = [name.strip('" ').lower() for name in line.split(delimiter)]
            if (column := next((i for i, n in enumerate(names) if n in COLUMNS), None)) is not None:
                continue
        is_comment = comments and line.lstrip().startswith("#")
        if column is None:
            line = _without_other_fields(line)
        elif any(names[:column] + names[column + 1 :]):
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            commas = max(0, len(cells) - len(names))  # of a problem that was not quoted
            line = ",".join(cells[column : column + commas + 1])
            is_comment &= column == 0 or "=" not in line  # or else an id such as #1
        if not is_comment:
            yield place, re.sub(r"\s#.*", "", line) if comments else line


def _without_other_fields(line: str) -> str:
    """The problem of a JSON object, or of a row such as `"a=1, a=?",1`."""
    with suppress(ValueError, StopIteration):
        if line.lstrip().startswith("{"):
            return next(str(x) for name, x in json.loads(line).items() if name.lower() in COLUMNS)
    row = re.fullmatch(r'\s*"([^"]*=[^"]*)"\s*[,;\t][^=]*', line)
    return row[1] if row else line


def _lines(stream: TextIO, file: str) -> Iterator[Line]:
    """Each line that says something; of an overlong one, only enough for `parse` to refuse it."""
    for number, line in enumerate(iter(lambda: stream.readline(MAX_LENGTH + 2), ""), start=1):
        rest = line
        while rest and not rest.endswith("\n"):
            rest = stream.readline(1 << 16)
        text = line.removesuffix("\n")
        if re.search(r'[^\s,;"]', text) or len(text) > MAX_LENGTH + 1:
            yield f"{file}, line {number}", text


class _Answers:
    def __init__(self, model_name: str | None, as_json: bool) -> None:
        self.model_name, self.as_json = model_name, as_json
        self.waiting: list[tuple[str, Example]] = []
        self.load: Callable[[str], Any] | None = None

    def flush(self) -> None:
        """Answer and print all that are waiting."""
        if not self.waiting:
            return
        from paperlib.evaluation import predict  # torch, which bad input need not wait for
        from paperlib.workspace import trained

        is_first, load = self.load is None, self.load or cache(trained.load)
        chunk, self.waiting, self.load = self.waiting, [], load
        by_model: dict[str, list[int]] = {}
        for i, (place, problem) in enumerate(chunk):
            model = load(name := self.model_name or trained.best_for(problem, load))
            by_model.setdefault(name, []).append(i)
            if reason := trained.caveat(model, problem) or trained.weak_spot(model, problem):
                print(f"paperlib: warning: {place}: {reason}", file=sys.stderr)
        rows: list[Any] = [None] * len(chunk)
        for name, members in by_model.items():
            answers = predict(load(name), [chunk[i][1] for i in members]).to_dict("records")
            for i, row in zip(members, answers, strict=True):
                rows[i] = row if self.model_name or name == "ponder" else row | {"model": name}
        lines = map(json.dumps, rows) if self.as_json else _aligned(rows, is_first)
        print(*lines, sep="\n", flush=True)


def _aligned(rows: list[dict[str, Any]], header: bool) -> Iterator[str]:
    width = max(len(row["problem"]) for row in rows)
    titles = [{name: name for name in rows[0] if name != "model"}] if header else []
    for text, *values in (row.values() for row in titles + rows):
        yield " ".join(
            [f"{text:<{width}}", *(f"{'-' if v is None else str(v):>10}" for v in values)]
        )
