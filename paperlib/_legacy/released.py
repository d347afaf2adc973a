"""Where the modules and names of earlier releases are now. Their old places still give them."""

from __future__ import annotations

import sys
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_WINGS = {
    "workspace": "estimates executors locations progress runs scheduling store",
    "report": "analysis claims display effects plots shortcuts",
    "commands": "cli notebooks",
    "studies": "curriculum",
    "tasks": "modular",
}
MODULES = {name: f"{wing}.{name}" for wing, names in _WINGS.items() for name in names.split()}
MODULES["dummies"] = "tasks.mixed"

# For each module, the names that have left it, by their new home. `old=new` is a renaming.
NAMES = {
    "data": {
        "tasks": "build fresh_problems why_unfamiliar",
        "tasks.chains": "check_setting",
        "tasks.mixed": "MIXED_SHARE make_mixed",
        "tasks.modular": "MODULAR_SHARE make_modular",
    },
    "layers": {"positions": "EquationEmbedding RelativePositions sinusoids"},
    "evaluation": {"workspace.trained": "Problems UnfamiliarProblem caveat solve trace"},
    "experiments": {
        "studies.catalogue": "CELLS ON_EVERY_SEED SHIPPED STUDY_CELLS",
        "studies.controls": "CONTROLS",
        "studies.kinds": "generalise",
        "studies.superseded": "cut_short double_cap small_constants ten_steps uniform",
        "tasks.mixed": "GENERAL_DATA",
    },
    "workspace.store": {"workspace.trained": "load"},
    "report.claims": {
        "studies.superseded": (
            "MUST_SUCCEED SHARE_MARGIN c6 h1 h1_parts h1_verdicts h2 h2_lead h2_steps "
            "halting_verdict"
        ),
    },
    "studies.verdicts": {"studies.superseded": "JUDGES c6=judge_c6 h1=judge_h1 h2=judge_h2 stored"},
    "studies.harder": {"studies.superseded": "parts"},
    "commands.notebooks": {"studies.catalogue": "STUDY_NOTEBOOKS"},
}


def forward(module: str) -> None:
    """Let `module` give the names that have left it, each imported when it is asked for."""

    def find(name: str) -> Any:
        for home, names in NAMES[module.removeprefix("paperlib.")].items():
            for old, _, new in (entry.partition("=") for entry in names.split()):
                if old == name:
                    return getattr(import_module(f"paperlib.{home}"), new or old)
        raise AttributeError(f"module {module!r} has no attribute {name!r}")

    vars(sys.modules[module])["__getattr__"] = find


class OldPaths(MetaPathFinder, Loader):
    """Makes `import paperlib.store` give the very module that is `paperlib.workspace.store`."""

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        package, _, name = fullname.partition(".")
        return ModuleSpec(fullname, self) if package == "paperlib" and name in MODULES else None

    def exec_module(self, module: ModuleType) -> None:
        home = MODULES[module.__name__.removeprefix("paperlib.")]
        sys.modules[module.__name__] = import_module(f"paperlib.{home}")
