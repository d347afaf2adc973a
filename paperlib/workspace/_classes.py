"""A user's own model class: a label that changes when its code does, and its trip to a worker.

Stored keys hold these labels, so `_Reader` must go on reading as it does. What it misses is for
`_behaviour` to catch.
"""

from __future__ import annotations

import ast
import dis
import hashlib
import inspect
import io
import marshal
import pickle
import random
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from importlib import import_module
from pathlib import Path
from textwrap import dedent
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import cloudpickle
import numpy as np
import torch
from torch import Tensor, nn

from paperlib._plumbing import errors
from paperlib.config import RunConfig
from paperlib.tasks._own import OWN
from paperlib.workspace import store

_GENERATORS = (random.Random, np.random.RandomState, np.random.Generator, torch.Generator)
_LAYOUT = ("PUSH_NULL", "NOP", "EXTENDED_ARG")


def register(cls: type[nn.Module]) -> str:
    """The label of `cls` in `OWN`: its name, and a digest of all the user's code behind it."""
    OWN[label := f"{cls.__name__}-{_Reader(cls).digest}"] = cls
    return label


def packed(config: RunConfig) -> bytes | None:
    """The entries of `OWN` that `config` needs. Code goes by value, so a worker needs no file."""
    if not (labels := [label for label in (config.model.cls, config.data.source) if label]):
        return None
    if missing := [label for label in labels if label not in OWN]:
        raise ValueError(f"this run needs {missing[0]}; give that class or task to paperlib.sweep")
    parts = {label: OWN[label] for label in (*labels, store.key(config)) if label in OWN}
    return _pickled(parts, OWN.get(config.model.cls, object))


def copied(cls: type) -> Any:
    """`cls` as a worker gets it. Running the copy leaves the user's caches and generators alone."""
    return unpickled(_pickled(cls, cls))


def unpickled(content: bytes) -> Any:
    return _Anew(io.BytesIO(content)).load()


class _Anew(pickle.Unpickler):
    """Without the id by which cloudpickle would find the original class, and overwrite it."""

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        is_skeleton = name in ("_make_skeleton_class", "_make_skeleton_enum")
        return (lambda *parts: found(*parts[:-2], None, parts[-1])) if is_skeleton else found


def _pickled(content: Any, cls: type) -> bytes:
    modules = [sys.modules[name] for name in _Reader(cls).modules if name in sys.modules]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        _Pickler(file := io.BytesIO()).dump(content)
        return file.getvalue()
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


class _Pickler(cloudpickle.Pickler):
    """Code keeps the name of its file, which cloudpickle drops, so an error can show its line."""

    def reducer_override(self, x: Any) -> Any:
        if isinstance(x, CodeType):
            return marshal.loads, (marshal.dumps(x),)
        if isinstance(x, cached_property):  # before Python 3.12 it holds a lock
            return type(x), (x.func,), {"attrname": x.attrname}
        return super().reducer_override(x)


class _Reader:
    """Follows a class to its bases, methods, helpers and constants. Libraries count by name."""

    def __init__(self, cls: type) -> None:
        self.package = cls.__module__.partition(".")[0]
        self.modules: set[str] = set()
        self.seen: dict[int, Any] = {}
        self.digest = hashlib.sha256(repr(self.describe(cls)).encode()).hexdigest()[:12]

    def is_users(self, module: str) -> bool:
        package = module.partition(".")[0]
        file = getattr(sys.modules.get(module), "__file__", None) or ""
        if package in ("paperlib", "torch", *sys.stdlib_module_names):
            return False
        if found := package == self.package or not file.startswith(errors.INSTALLED):
            self.modules.add(module)
        return found

    def describe(self, x: Any) -> Any:
        if isinstance(x, str | bytes | int | float | None):
            return x
        if isinstance(x, Tensor | np.ndarray):
            return str(x.dtype), x.tolist()
        if isinstance(x, tuple | frozenset | set):
            parts = [repr(self.describe(item)) for item in x]
            return parts if isinstance(x, tuple) else sorted(parts)
        if id(x) in self.seen:
            return getattr(x, "__name__", "again")
        self.seen[id(x)] = x
        if isinstance(x, list | Mapping):
            return self.describe(tuple(x.items() if isinstance(x, Mapping) else x))
        if isinstance(x, ModuleType):
            return self.members(x) if self.is_users(x.__name__) else x.__name__
        if isinstance(x, type):
            is_users = self.is_users(x.__module__)
            return (
                (x.__name__, self.describe(x.__bases__), self.members(x))
                if is_users
                else x.__name__
            )
        if isinstance(x, FunctionType):
            return self.function(x)
        if isinstance(x, MethodType | staticmethod | classmethod | property):
            inner = ("__func__", "__self__", "fget", "fset")
            return self.describe(tuple(getattr(x, name, None) for name in inner))
        if inspect.isroutine(x):
            return getattr(x, "__name__", ""), self.describe(getattr(x, "__wrapped__", None))
        with suppress(TypeError):
            return self.describe(x.__reduce_ex__(4)[:3] if hasattr(x, "__dict__") else repr(x))
        return repr(x)

    def members(self, x: type | ModuleType) -> Any:
        kept = {
            name: value
            for name, value in sorted(vars(x).items())
            if not name.startswith(("__", "_abc"))
            or (name.endswith("__") and _is_method(name, value))
        }
        return self.describe(kept)

    def function(self, f: FunctionType) -> Any:
        wrapped = self.describe(getattr(f, "__wrapped__", None))
        if not self.is_users(f.__globals__.get("__name__", "__main__")):
            return f.__qualname__, wrapped
        reads = [i for code in _nested(f.__code__) for i in dis.get_instructions(code)]
        names = sorted({i.argval for i in reads if i.opname in ("LOAD_GLOBAL", "LOAD_NAME")})
        used = [(name, f.__globals__[name]) for name in names if name in f.__globals__]
        for name in sorted({i.argval for i in reads if i.opname == "IMPORT_NAME"}):
            for spelling in filter(None, (name, f".{name}")):  # it may be relative
                with suppress(ImportError, TypeError):
                    used.append((name, import_module(spelling, f.__globals__.get("__package__"))))
        cells = [cell.cell_contents for cell in f.__closure__ or ()]
        return self.code(f), self.describe((used, cells, f.__defaults__, f.__kwdefaults__))

    def code(self, f: FunctionType) -> Any:
        """A notebook cell's source reads alike on every Python. A file may have been edited since
        it was imported, so there the bytecode counts."""
        if not Path(f.__code__.co_filename).exists() and f.__name__ != "<lambda>":
            with suppress(OSError, SyntaxError):
                return ast.unparse(ast.parse(dedent(inspect.getsource(f.__code__))))
        return [
            (code.co_code, code.co_names, code.co_varnames, self.describe(constants))
            for code in _nested(f.__code__)
            for constants in [tuple(c for c in code.co_consts if not isinstance(c, CodeType))]
        ]


class Outline(_Reader):
    """Its digest, unlike a label's, is the same in a script, a notebook and a debugger."""

    def describe(self, x: Any) -> Any:
        if isinstance(x, _GENERATORS):
            return type(x).__name__
        found = super().describe(x)
        return re.sub(r" at 0x\w+", "", found) if isinstance(found, str) else found

    def code(self, f: FunctionType) -> Any:
        """Each instruction's argument, or its name if it has none or only jumps."""
        return [
            (
                [
                    i.opname
                    if i.arg is None or i.opcode in dis.hasjrel
                    else self.describe(i.argval)
                    for i in dis.get_instructions(code)
                    if i.opname not in _LAYOUT and not isinstance(i.argval, CodeType)
                ],
                self.describe(tuple(c for c in code.co_consts if isinstance(c, tuple))),
            )
            for code in _nested(f.__code__)
        ]


def _is_method(name: str, value: Any) -> bool:
    return isinstance(value, FunctionType) and "annotate" not in name


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)
