"""What the wings hand to the top level, which never names them. `paperlib/__init__` lists it.

`handed.name` imports its home on first use.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial, wraps
from importlib import import_module
from typing import Any, TypeVar, cast

HOMES: dict[str, str] = {}
_Method = TypeVar("_Method", bound=Callable[..., Any])


def __getattr__(name: str) -> Any:
    if name not in HOMES:
        raise AttributeError(f"no wing hands over {name!r}")
    return globals().setdefault(name, getattr(import_module(f"paperlib.{HOMES[name]}"), name))


def changeable(method: _Method) -> _Method:
    """Marks a method that another architecture may replace. The paper's model runs it as it is.

    Each class that `changes` picks for the model's config may have a method of the same name. That
    is called instead, with the model, the method that it replaces, and then the arguments.
    """

    @wraps(method)
    def changed(model: Any, *arguments: Any, **keywords: Any) -> Any:
        call = partial(method, model)
        for change in sys.modules[__name__].changes(model.config):
            if own := getattr(change, method.__name__, None):
                call = partial(own, model, call)
        return call(*arguments, **keywords)

    return cast(_Method, changed)
