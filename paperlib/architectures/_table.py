"""Which classes a config picks. The top level has the paper's and `laptop`'s; the rest are here."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

from torch import nn

from paperlib import halting, positions
from paperlib.architectures import _act, _deep, _digits, _modular
from paperlib.config import ModelConfig

POSITIONS: dict[str, positions.Positions] = {
    "sinusoidal": positions.Sinusoidal(),
    "distance": positions.Distance(),
    "relative": positions.Relative(),
    "equations": _modular.Equations(),
    "names": _deep.Names(start=0.0),
    "look-up": _deep.Names(start=16.0),
    "columns": _digits.Columns(),
}
HALTING = {"ponder": halting._PonderNet(), "act": _act.Act()}

# Each class overrides a method or two of a model or a layer, and any of them combine. An earlier
# row wraps a later one.
CHANGES: dict[Any, Callable[[ModelConfig], Any]] = {
    _modular.Normalised: lambda config: config.normalise,
    _deep.Noisy: lambda config: config.noise,
    _deep.Afresh: lambda config: config.afresh,
    _modular.FirstPosition: lambda config: config.readout == "cls",
    _digits.EachColumn: lambda config: config.readout == "columns",
    _digits.MeanGate: lambda config: config.readout == "columns",
    _deep.FirstColumn: lambda config: config.readout == "first",
    _digits.Gated: lambda config: config.gated,
    _act.ActPonder: lambda config: config.halting == "act",
}


def specialise(module: nn.Module, config: ModelConfig) -> None:
    """Give a model or a layer the `CHANGES` that `config` asks for, if any.

    They go beneath a user's subclass, so its `super()` calls reach them.
    """
    cls: Any = declared(module)
    wanted = (change for change, is_wanted in CHANGES.items() if is_wanted(config))
    changes = tuple(c for c in wanted if issubclass(cls, _changed_by(c)) and c not in cls.__mro__)
    module.__class__ = _combined(cls, changes) if changes else cls


def declared(module: nn.Module) -> type[nn.Module]:
    """The class that `module` was built from, before `specialise`."""
    return vars(type(module)).get("_declared", type(module))


def _changed_by(cls: type) -> type:
    """The nearest of its bases that belongs to the top level."""
    return next(c for c in cls.__mro__ if c.__module__ in ("paperlib.models", "paperlib.layers"))


@cache
def _combined(cls: type, changes: tuple[type, ...]) -> type:
    ours, members = _changed_by(cls), {"__module__": cls.__module__, "_declared": cls}
    members["__reduce_ex__"] = lambda self, _: (object.__new__, (cls,), self.__getstate__())
    changed = type(ours.__name__, (*changes, ours), members)
    return changed if cls is ours else type(cls.__name__, (cls, changed), members)
