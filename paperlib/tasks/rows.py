"""Reading a user's table, from CSV, JSON lines or a DataFrame. Every cell stays text."""

from __future__ import annotations

import csv
import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, TextIO

Row = tuple[str, dict[str, str]]  # where it stands, and its cells by column

DELIMITERS = ",;\t"


def read(source: Any, required: Sequence[str]) -> Iterator[Row]:
    """Each row that is not empty. Column names are in lower case, and cells are trimmed."""
    if hasattr(source, "columns"):
        cells = source.astype(object).where(source.notna(), "").itertuples(index=False)
        rows = (
            (f"the DataFrame, row {i}", row) for i, row in zip(source.index, cells, strict=True)
        )
        header = _header("the DataFrame", source.columns, required)
        for name, dtype in zip(header, source.dtypes, strict=True):
            if name in required and dtype.kind in ("fiu" if name == "input" else "f"):
                raise ValueError(
                    f"the DataFrame's {name} holds numbers, where 007 is 7 or 7.0; read it with "
                    "dtype=str, or convert it with astype(str)"
                )
        yield from _named(header, rows)
        return
    if not isinstance(source, str | Path):
        raise ValueError(f"expected a file's path or a DataFrame, not {type(source).__name__}")
    try:
        with Path(source).expanduser().open(encoding="utf-8-sig", newline="") as file:
            yield from _from_file(str(source), file, required)
    except OSError as error:
        raise ValueError(f"cannot read {source}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ValueError(f"{source} is not UTF-8 text; save it as CSV UTF-8") from None


def _from_file(name: str, file: TextIO, required: Sequence[str]) -> Iterator[Row]:
    lines = enumerate(file, start=1)
    start, first = next(((n, x) for n, x in lines if x.strip(DELIMITERS + ' "\r\n')), (0, ""))
    if not first:
        raise ValueError(f"{name} is empty")
    if first.lstrip().startswith(("{", "[")):
        for number, line in chain([(start, first)], lines):
            if line.strip():
                cells = _json_cells(place := f"{name}, line {number}", line)
                yield from _named(_header(place, cells, required), [(place, list(cells.values()))])
        return
    delimiter = max(DELIMITERS, key=first.count)
    reader = csv.reader(
        chain([first], file), delimiter=delimiter, skipinitialspace=True, strict=True
    )
    try:
        header = _header(f"{name}, line {start}", next(reader), required)
        yield from _named(
            header, ((f"{name}, line {start - 1 + reader.line_num}", r) for r in reader)
        )
    except csv.Error as error:
        raise ValueError(f"{name}, line {start - 1 + reader.line_num}: bad CSV ({error})") from None


def _json_cells(place: str, line: str) -> dict[str, str]:
    try:
        cells = json.loads(line, parse_int=str, parse_float=str, parse_constant=str)
    except json.JSONDecodeError:
        cells = None
    if not isinstance(cells, dict):
        raise ValueError(f"{place}: each line of JSON lines must be one whole object")
    return {
        name: x if isinstance(x, str) else "" if x is None else json.dumps(x)
        for name, x in cells.items()
    }


def _header(place: str, names: Iterable[Any], required: Sequence[str]) -> list[str]:
    header = [str(name).strip().lower() for name in names]
    if "input" not in header:  # as `solve` names it
        header = ["input" if name == "problem" else name for name in header]
    for name in required:
        if header.count(name) != 1:
            found = ", ".join(filter(None, header))[:100]
            raise ValueError(f"{place}: expected one column named {name!r}, but found: {found}")
    return header


def _named(header: Sequence[str], rows: Iterable[tuple[str, Sequence[Any]]]) -> Iterator[Row]:
    for place, row in rows:
        cells = [str(cell).strip() for cell in row]
        if any(cells[len(header) :]):
            raise ValueError(f"{place}: it has more cells than the header; quote text with commas")
        if any(cells):
            yield place, dict(zip(header, cells + [""] * len(header), strict=False))
