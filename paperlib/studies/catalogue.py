"""What the modules of this folder declare, gathered for the commands and for `Lab`.

A study may declare its `NOTEBOOK`; its `CELLS`, which are lists of runs by name; the `SEEDS` of any
that are not published on the usual ones; `ALSO_PUBLISHED`, more configs to publish; and the cases
in which a claim is `JUDGED`.
"""

from __future__ import annotations

import pkgutil
from importlib import import_module
from types import ModuleType

from paperlib import studies
from paperlib.experiments import PAPER_CELLS, SHIPPED_CELLS
from paperlib.studies import depth, harder, kinds, products

_MODULES = [
    import_module(f"{studies.__name__}.{module.name}")
    for module in pkgutil.iter_modules(studies.__path__)
    if module.name not in ("catalogue", "verdicts")  # these two read the others
]


def having(name: str) -> list[ModuleType]:
    return [module for module in _MODULES if hasattr(module, name)]


STUDY_CELLS = {name: cells for study in having("CELLS") for name, cells in study.CELLS.items()}
CELLS = PAPER_CELLS | STUDY_CELLS
ON_EVERY_SEED = tuple(name for study in having("ON_EVERY_SEED") for name in study.ON_EVERY_SEED)
SEEDS = {name: seeds for study in having("SEEDS") for name, seeds in study.SEEDS.items()}
ALSO_PUBLISHED = [config for study in having("ALSO_PUBLISHED") for config in study.ALSO_PUBLISHED]
STUDY_NOTEBOOKS: dict[str, list[str]] = {}  # the keys of `CELLS` that each draws on
for _study in sorted(having("NOTEBOOK"), key=lambda study: study.NOTEBOOK):
    STUDY_NOTEBOOKS.setdefault(_study.NOTEBOOK, []).extend(getattr(_study, "CELLS", ()))
SHIPPED = SHIPPED_CELLS | {"ponder-general": kinds.GENERAL, "ponder-modular": harder.MODULAR}
SHIPPED |= {"ponder-digits": products.PONDER, "ponder-deep": depth.PONDER}
