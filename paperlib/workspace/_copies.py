"""A user's class apart from the place where it was defined: a copy of it, and an outline."""

from __future__ import annotations

import dis
import io
import pickle
import random
import re
from types import CodeType, FunctionType
from typing import Any

import numpy as np
import torch

from paperlib.workspace import own

_GENERATORS = (random.Random, np.random.RandomState, np.random.Generator, torch.Generator)
_LAYOUT = ("PUSH_NULL", "NOP", "EXTENDED_ARG")


def copied(cls: type) -> Any:
    """`cls` as a worker gets it. Running the copy leaves the user's caches and generators alone."""
    return unpickled(own._pickled(cls, cls))


def unpickled(content: bytes) -> Any:
    return _Anew(io.BytesIO(content)).load()


class _Anew(pickle.Unpickler):
    """Without the id by which cloudpickle would find the original class, and overwrite it."""

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        is_skeleton = name in ("_make_skeleton_class", "_make_skeleton_enum")
        return (lambda *parts: found(*parts[:-2], None, parts[-1])) if is_skeleton else found


class Outline(own._Reader):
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
            for code in own._nested(f.__code__)
        ]
