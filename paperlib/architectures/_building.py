"""A new model from its config: one of ours, or of a user's own class."""

from __future__ import annotations

import inspect
from typing import Any

import torch

from paperlib.config import OWN, ModelConfig
from paperlib.models import Loop, Ponder, Transformer, Vanilla

CLASSES = {cls.kind: cls for cls in (Vanilla, Loop, Ponder)}


def build_model(config: ModelConfig, seed: int = 0, cls: Any = None) -> Transformer:
    """A new model on the CPU. The caller's random state is left as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(seed))
        cls = cls or (OWN[config.cls] if config.cls else CLASSES[config.kind])
        try:
            model = cls(config) if takes_config(cls) else cls()
        except TypeError as error:
            raise ValueError(
                f"{cls.__name__} must take a ModelConfig as its only argument, or none: {error}"
            ) from error
        if not isinstance(getattr(model, "config", None), ModelConfig):
            setattr(model, "built_from" if hasattr(model, "config") else "config", config)
        return model


def takes_config(cls: Any) -> bool:
    """Whether its first parameter is named `config`, needs a value, or defaults to a config."""
    if not (first := next(iter(inspect.signature(cls).parameters.values()), None)):
        return False
    needs_value = first.default is first.empty
    return first.name == "config" or needs_value or isinstance(first.default, ModelConfig)
