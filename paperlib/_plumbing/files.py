"""Writing files whole or not at all, and naming the file when one cannot be read."""

from __future__ import annotations

import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

if TYPE_CHECKING:
    import pandas as pd

# It starts like a formula, and is neither a lone sign nor a number with its interval.
_FORMULA = re.compile(r"\s*(=|@|[-+](?!$|[\d.]+(\.?$| \[[-+\d., ]+\])))")


class BadFile(ValueError):
    """A stored file is damaged, foreign or from a newer version."""


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Whatever goes wrong inside is reported as a fault of `path`, in one line."""
    try:
        yield
    except Exception as error:
        cause = str(error).partition("\n")[0][:200] or type(error).__name__
        raise BadFile(f"cannot use {path}: {cause}") from error


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A buffer that replaces `path` in one step when the block ends, or leaves it as it was."""
    buffer = io.BytesIO()
    yield buffer
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with draft.open("wb") as file:
            file.write(buffer.getbuffer())
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        if draft.exists():
            draft.unlink()


def as_csv(table: pd.DataFrame) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def inert(cell: object) -> object:
        return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell

    table = table.rename(columns=inert)
    for i, (_, column) in enumerate(table.items()):
        if column.dtype.kind == "O" and any(inert(cell) is not cell for cell in column):
            table.isetitem(i, column.astype(object).map(inert))
    return table.to_csv(index=False, lineterminator="\n", float_format="%.6g")


def write(path: Path, content: bytes | str) -> None:
    with replacing(path) as file:
        file.write(content.encode() if isinstance(content, str) else content)
