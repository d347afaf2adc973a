"""PonderNet on multi-step arithmetic, after Aoki et al. (NLP2022). See docs/api.md."""

from __future__ import annotations

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from paperlib import released

if TYPE_CHECKING:
    from paperlib.commands.panel import explore as explore
    from paperlib.data import Dataset as Dataset
    from paperlib.data import make_dataset as make_dataset
    from paperlib.data import make_sums as make_sums
    from paperlib.halting import halting_distribution as halting_distribution
    from paperlib.halting import halting_kl as halting_kl
    from paperlib.lab import Lab as Lab
    from paperlib.problems import Problem as Problem
    from paperlib.problems import parse as parse
    from paperlib.studies.sweeps import plot_sweep as plot_sweep
    from paperlib.studies.sweeps import sweep as sweep
    from paperlib.training import train as train
    from paperlib.workspace.inside import activations as activations
    from paperlib.workspace.trained import load as load
    from paperlib.workspace.trained import save as save
    from paperlib.workspace.trained import solve as solve
    from paperlib.workspace.trained import trace as trace

__version__ = "0.1.0"

sys.meta_path.append(released.OldPaths())

# Imported on first use, so that parsing, generating and `--help` do not wait for torch.
_HOMES = {
    "Problem": "problems",
    "parse": "problems",
    "Dataset": "data",
    "make_dataset": "data",
    "make_sums": "data",
    "halting_distribution": "halting",
    "halting_kl": "halting",
    "train": "training",
    "solve": "workspace.trained",
    "trace": "workspace.trained",
    "load": "workspace.trained",
    "save": "workspace.trained",
    "activations": "workspace.inside",
    "explore": "commands.panel",
    "Lab": "lab",
    "sweep": "studies.sweeps",
    "plot_sweep": "studies.sweeps",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name in ("config", "halting", *released.MODULES):
        return import_module(f"paperlib.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'paperlib' has no attribute {name!r}")
    return getattr(import_module(f"paperlib.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})
