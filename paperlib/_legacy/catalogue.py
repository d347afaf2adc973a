"""The table of experiments, in the shapes that it had when the studies declared it."""

from __future__ import annotations

from importlib import import_module
from types import ModuleType

from paperlib.commands.notebooks import available
from paperlib.config import BETA_SEARCH, LAPTOP, PUBLISHED_SEEDS, STUDY_SEEDS
from paperlib.experiments import PAPER_CELLS
from paperlib.workspace import _catalogue
from paperlib.workspace._catalogue import EXPERIMENTS, of_notebook
from paperlib.workspace._catalogue import SHIPPED as SHIPPED

_STUDIES = (
    "aim attempts baseline budget controls curriculum depth exits front halts harder harder_plots "
    "kinds ladder lookup matched plain playground probe products speed speed_plot superseded swap "
    "sweeps tables thought timing variables yours"
)


def having(name: str) -> list[ModuleType]:
    modules = (import_module(f"paperlib.studies.{study}") for study in _STUDIES.split())
    return [module for module in modules if hasattr(module, name)]


_YOURS = EXPERIMENTS["your_own"]
_ROWS = {name: row for name, row in EXPERIMENTS.items() if name not in (*PAPER_CELLS, "your_own")}
STUDY_CELLS = {name: row.cells for name, row in _ROWS.items()}
CELLS = PAPER_CELLS | STUDY_CELLS
ON_EVERY_SEED = ("budget",)
SEEDS = {
    name: tuple(row.seeds) if isinstance(row.seeds, list) else row.seeds
    for name, row in _ROWS.items()
    if row.seeds not in (STUDY_SEEDS, PUBLISHED_SEEDS)
}
ALSO_PUBLISHED = [config for config in _catalogue.ALSO_PUBLISHED if config not in BETA_SEARCH]
ALSO_PUBLISHED += [cell.config(LAPTOP, seed) for cell in _YOURS.cells for seed in _YOURS.seeds]
PAPER_NOTEBOOKS = {name: of_notebook(name) for name in _catalogue.PAPER_NOTEBOOKS}
STUDY_NOTEBOOKS = {name: of_notebook(name) for name in available() if "07" <= name < "17"}
