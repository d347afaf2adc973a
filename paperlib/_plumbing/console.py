"""Progress and interruptions, as a terminal and a notebook each want them."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO


def in_notebook() -> bool:
    return type(sys.stderr).__module__.startswith("ipykernel")


def stream() -> TextIO:
    """Where progress goes. Jupyter would show standard error in red."""
    return sys.stdout if in_notebook() else sys.stderr


class Interrupted(KeyboardInterrupt):
    """It says what to do next."""


@contextmanager
def resumable(message: str = "Interrupted. Run the cell again to resume.") -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        raise Interrupted(message) from None
