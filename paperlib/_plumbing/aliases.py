"""Lets the old places of modules and names still give them, each imported when it is asked for."""

from __future__ import annotations

import sys
import tomllib
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

_TABLE = tomllib.loads((Path(__file__).parents[1] / "_legacy" / "names.toml").read_text("utf-8"))
MODULES: dict[str, str] = _TABLE["modules"]
NAMES: dict[str, dict[str, str]] = _TABLE["names"]
_ORIGINALS: dict[tuple[ModuleType, str], Any] = {}  # of the names that were set at an old place


def homes(module: str) -> dict[str, tuple[str, str]]:
    """For each name that has left `module`, its module and its name today."""
    return {
        old: (home, new or old)
        for home, names in NAMES.get(module, {}).items()
        for old, _, new in (entry.partition("=") for entry in names.split())
    }


def _place(module: str, name: str) -> tuple[ModuleType, str] | None:
    """Where a name that has left `module` is today, if it is one."""
    if name in (moved := homes(module)):
        return import_module(f"paperlib.{moved[name][0]}"), moved[name][1]
    if "*" in moved and not name.startswith("_"):
        return import_module(f"paperlib.{moved['*'][0]}"), name
    return None


def find(module: str, name: str) -> Any:
    """What `paperlib.<module>.<name>` was, for a name that is no longer there."""
    inner = f"{module}.{name}".lstrip(".")
    if place := _place(module, name):
        return getattr(*place)
    if inner in MODULES or inner in NAMES:
        return import_module(f"paperlib.{inner}")
    if name == "__all__":
        rest = vars(place[0]) if (place := _place(module, "*")) else {}
        here = [*vars(sys.modules[f"paperlib.{module}"]), *homes(module), *rest]
        return [each for each in here if each[0] not in "_*"]
    raise AttributeError(f"module {f'paperlib.{module}'.rstrip('.')!r} has no attribute {name!r}")


class _Forwarding(ModuleType):
    """Reading or setting a name that has left this module acts on its new home."""

    def _home(self, name: str) -> tuple[ModuleType, str] | None:
        return None if name in vars(self) else _place(self.__name__.partition(".")[2], name)

    def __getattr__(self, name: str) -> Any:
        return find(self.__name__.partition(".")[2], name)

    def __setattr__(self, name: str, value: Any) -> None:
        if not (home := self._home(name)):
            return super().__setattr__(name, value)
        _ORIGINALS.setdefault(home, getattr(*home, None))
        return setattr(*home, value)

    def __delattr__(self, name: str) -> None:
        """This is how `mock.patch` and pytest undo their change to such a name."""
        if (home := self._home(name)) and home in _ORIGINALS:
            return setattr(*home, _ORIGINALS.pop(home))
        return super().__delattr__(name)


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
            module.__class__ = _Forwarding

    def get_code(self, fullname: str) -> CodeType:
        """For `python -m`."""
        return compile(f"from {fullname} import main; raise SystemExit(main())", fullname, "exec")


class _WithOldNames(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        module.__class__ = _Forwarding
