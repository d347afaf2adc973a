"""A new model from its config: one of ours, or of a user's own class."""

from __future__ import annotations

import inspect
from ast import literal_eval
from collections.abc import Collection
from typing import Any

from paperlib._plumbing import chance
from paperlib.config import ModelConfig
from paperlib.models import Loop, Ponder, Transformer, Vanilla
from paperlib.tasks._own import OWN

CLASSES = {cls.kind: cls for cls in (Vanilla, Loop, Ponder)}


def build_model(config: ModelConfig, seed: int = 0, cls: Any = None) -> Transformer:
    """A new model on the CPU. The caller's random state is left as it was."""
    with chance.seeded(seed):
        cls = cls or (OWN[config.cls] if config.cls else CLASSES[config.kind])
        given = literal_eval(config.arguments or "{}")
        given = {name: given[name] for name in arguments_of(cls) if name in given}
        try:
            model = cls(config, **given) if takes_config(cls, given) else cls(**given)
        except TypeError as error:
            raise ValueError(
                f"{cls.__name__} must take a ModelConfig, or none, and have a value for each other "
                f"argument: {error}"
            ) from error
        if not isinstance(getattr(model, "config", None), ModelConfig):
            setattr(model, "built_from" if hasattr(model, "config") else "config", config)
        return model


def takes_config(cls: Any, given: Collection[str] = ()) -> bool:
    """Whether its first parameter is named `config`, lacks a value, or defaults to a config."""
    if not (first := next(iter(inspect.signature(cls).parameters.values()), None)):
        return False
    needs_value = first.default is first.empty and first.name not in given
    return first.name == "config" or needs_value or isinstance(first.default, ModelConfig)


def arguments_of(cls: Any) -> list[str]:
    """The parameters of its constructor that a sweep can set."""
    parameters = inspect.signature(cls).parameters.values()
    named = (p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY))
    return [p.name for p in named if p.name != "config"]
