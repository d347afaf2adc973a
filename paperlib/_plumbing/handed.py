"""What the wings hand to the top level, which never names them. `paperlib/__init__` lists it.

`handed.name` imports its home on first use.
"""

from __future__ import annotations

from importlib import import_module
from typing import Any

HOMES: dict[str, str] = {}


def __getattr__(name: str) -> Any:
    if name not in HOMES:
        raise AttributeError(f"no wing hands over {name!r}")
    return globals().setdefault(name, getattr(import_module(f"paperlib.{HOMES[name]}"), name))
