"""Lets the old places of modules and names still give them, each imported when it is asked for."""

from __future__ import annotations

import sys
import tomllib
from functools import partial
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

_TABLE = tomllib.loads((Path(__file__).parents[1] / "_legacy" / "names.toml").read_text("utf-8"))
MODULES: dict[str, str] = _TABLE["modules"]
NAMES: dict[str, dict[str, str]] = _TABLE["names"]


def homes(module: str) -> dict[str, tuple[str, str]]:
    """For each name that has left `module`, its module and its name today."""
    return {
        old: (home, new or old)
        for home, names in NAMES.get(module, {}).items()
        for old, _, new in (entry.partition("=") for entry in names.split())
    }


def find(module: str, name: str) -> Any:
    """What `paperlib.<module>.<name>` was, for a name that is no longer there."""
    moved, inner = homes(module), f"{module}.{name}".lstrip(".")
    if name in moved:
        home, new = moved[name]
        return getattr(import_module(f"paperlib.{home}"), new)
    if inner in MODULES or inner in NAMES:
        return import_module(f"paperlib.{inner}")
    rest = import_module(f"paperlib.{moved.pop('*')[0]}") if "*" in moved else None
    if name == "__all__":
        here = [*vars(sys.modules[f"paperlib.{module}"]), *moved, *(vars(rest) if rest else ())]
        return [each for each in here if not each.startswith("_")]
    if not name.startswith("_") and hasattr(rest, name):
        return getattr(rest, name)
    raise AttributeError(f"module {f'paperlib.{module}'.rstrip('.')!r} has no attribute {name!r}")


class OldPaths(MetaPathFinder, Loader):
    """Imports the modules that have no file, and gives those that have one their old names."""

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        package, _, name = fullname.partition(".")
        if package != "paperlib" or not name:
            return None
        if spec := PathFinder.find_spec(fullname, path):
            if name in NAMES or spec.submodule_search_locations:
                spec.loader = _WithOldNames(fullname, str(spec.origin))
            return spec
        return ModuleSpec(fullname, self) if name in MODULES or name in NAMES else None

    def exec_module(self, module: ModuleType) -> None:
        if home := MODULES.get(module.__name__.removeprefix("paperlib.")):
            sys.modules[module.__name__] = import_module(f"paperlib.{home}")
        else:
            _forward(module)

    def get_code(self, fullname: str) -> CodeType:
        """For `python -m`."""
        return compile(f"from {fullname} import main; raise SystemExit(main())", fullname, "exec")


class _WithOldNames(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _forward(module)


def _forward(module: ModuleType) -> None:
    vars(module)["__getattr__"] = partial(find, module.__name__.removeprefix("paperlib."))
