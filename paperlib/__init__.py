"""PonderNet on multi-step arithmetic, after Aoki et al. (NLP2022). See docs/api.md."""

from __future__ import annotations

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from paperlib._plumbing import aliases, errors, handed

if TYPE_CHECKING:
    from paperlib.commands.panel import explore as explore
    from paperlib.data import Dataset as Dataset
    from paperlib.data import make_dataset as make_dataset
    from paperlib.data import make_sums as make_sums
    from paperlib.halting import halting_distribution as halting_distribution
    from paperlib.halting import halting_kl as halting_kl
    from paperlib.problems import Problem as Problem
    from paperlib.tasks._parser import parse as parse
    from paperlib.testbed._generated import generated as generated
    from paperlib.testbed._options import options as options
    from paperlib.testbed._plots import plot_by_group as plot_by_group
    from paperlib.testbed._plots import plot_sweep as plot_sweep
    from paperlib.testbed._plots import plot_tradeoff as plot_tradeoff
    from paperlib.testbed._sweep import sweep as sweep
    from paperlib.testbed._tables import by_group as by_group
    from paperlib.testbed._tables import to_latex as to_latex
    from paperlib.testbed._tradeoff import tradeoff as tradeoff
    from paperlib.workspace._lab import Lab as Lab
    from paperlib.workspace._train import train as train
    from paperlib.workspace.inside import activations as activations
    from paperlib.workspace.trained import load as load
    from paperlib.workspace.trained import save as save
    from paperlib.workspace.trained import solve as solve
    from paperlib.workspace.trained import trace as trace

__version__ = "0.1.0"

sys.meta_path.insert(0, aliases.OldPaths())
errors.shorten_tracebacks()

# The top level takes what is not the paper's from these: typed text, other models, users' classes.
handed.HOMES |= {
    "as_problem": "tasks._parser",
    "input_of": "tasks._spelling",
    "spelling": "tasks._spelling",
    "vocabulary_for": "tasks._spelling",
    "POSITIONS": "architectures._table",
    "HALTING": "architectures._table",
    "changes": "architectures._table",
    "recording": "architectures._recordings",
}

# Imported on first use, so that parsing, generating and `--help` do not wait for torch.
_HOMES = {
    "Problem": "problems",
    "parse": "tasks._parser",
    "Dataset": "data",
    "make_dataset": "data",
    "make_sums": "data",
    "halting_distribution": "halting",
    "halting_kl": "halting",
    "train": "workspace._train",
    "solve": "workspace.trained",
    "trace": "workspace.trained",
    "load": "workspace.trained",
    "save": "workspace.trained",
    "activations": "workspace.inside",
    "explore": "commands.panel",
    "Lab": "workspace._lab",
    "sweep": "testbed._sweep",
    "generated": "testbed._generated",
    "options": "testbed._options",
    "by_group": "testbed._tables",
    "tradeoff": "testbed._tradeoff",
    "to_latex": "testbed._tables",
    "plot_sweep": "testbed._plots",
    "plot_by_group": "testbed._plots",
    "plot_tradeoff": "testbed._plots",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name in ("config", "halting"):
        return import_module(f"paperlib.{name}")
    if name not in _HOMES:
        return aliases.find("", name)
    return getattr(import_module(f"paperlib.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})
