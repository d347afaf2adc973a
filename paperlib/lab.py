"""A preset and a workspace together: it hands out runs and saves figures."""

from __future__ import annotations

import hashlib
import re
import sys
from collections.abc import Iterable, Sequence
from copy import copy
from itertools import chain
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from paperlib import analysis, config, devices, files, locations, scheduling, store
from paperlib.config import PRESETS, RunConfig, Setting
from paperlib.experiments import CELLS, ON_EVERY_SEED, Cell
from paperlib.store import Run

Cells = str | Iterable[Cell | tuple[str, Setting | None]]  # a string is a key of `CELLS`

PARAMETERS = ("preset", "seeds", "out", "device", "workers", "scheduler")


class Lab:
    """Checks every argument at once, and trains or writes nothing until it is asked for a run."""

    def __init__(
        self,
        preset: str = "published",
        seeds: int | str | Iterable[int] | None = None,
        out: str | Path | None = None,
        device: str = "auto",
        workers: int | None = None,
        scheduler: str | None = None,
    ) -> None:
        _refuse_unknown_parameters()
        config.check_choice("preset", preset, PRESETS)
        if workers is not None:
            config.check("workers", workers, 1, 1024)
        if scheduler is None:
            devices.resolve(device)
        elif not isinstance(scheduler, str) or not scheduler.strip():
            raise ValueError(
                f"scheduler must be an address like tcp://host:8786, not {scheduler!r}"
            )
        self.name, self.preset, self.trains = preset, PRESETS[preset], preset != "published"
        self.device, self.workers, self.scheduler = devices.check_name(device), workers, scheduler
        self.out = locations.workspace(preset, out) if self.trains or out is not None else None
        self.results = (self.out if self.trains and self.out else locations.published()) / "results"
        available = (0,) if self.trains else config.PUBLISHED_SEEDS
        self.seeds = available if seeds is None else config.as_seeds(seeds)
        if not self.trains and not set(self.seeds) <= set(available):
            raise ValueError(f"seeds {seeds!r} are not all published; those are {list(available)}")

    def __repr__(self) -> str:
        return f"Lab({self.caption})"

    @property
    def seed_count(self) -> str:
        return f"{len(self.seeds)} seed{'s' * (len(self.seeds) > 1)}"

    @property
    def caption(self) -> str:
        """Where numbers come from; it goes in the corner of every figure."""
        text = f"{self.preset.name} preset, {self.seed_count}"
        return text + (": a code check that learns nothing" if self.name == "smoke" else "")

    def on_seeds(self, seeds: Iterable[int]) -> Lab:
        lab = copy(self)
        lab.seeds = tuple(seeds)
        return lab

    def for_studies(self, cells: str | None = None) -> Lab:
        """This lab for controls and studies, most of whose `cells` are published on fewer seeds."""
        if cells in ON_EVERY_SEED:
            return self
        if not (seeds := [s for s in self.seeds if self.trains or s in config.STUDY_SEEDS]):
            raise ValueError(f"studies are published for seeds {list(config.STUDY_SEEDS)} only")
        return self.on_seeds(seeds)

    def candidates(self, cells: Cells) -> list[list[RunConfig]]:
        """For each cell and seed, its config; for Ponder, one for each of the preset's β."""
        if isinstance(cells, str):
            config.check_choice("experiment", cells, CELLS)
            cells = CELLS[cells]
        return [
            [cell.config(self.preset, seed, beta) for beta in betas]
            for cell in (Cell(*each) for each in cells)
            for betas in [self.preset.betas if cell.kind == "ponder" else [None]]
            for seed in self.seeds
        ]

    def configs(self, cells: Cells) -> list[RunConfig]:
        return list(chain(*self.candidates(cells)))

    def runs(self, cells: Cells) -> list[Run]:
        """A run for each cell and seed, trained if need be."""
        groups = self.candidates(cells)
        found = {run.config: run for run in self.obtain(list(chain(*groups)))}
        return [
            analysis.choose_beta([found[one] for one in group], self.preset.beta_tie)
            for group in groups
        ]

    def obtain(self, configs: Sequence[RunConfig]) -> list[Run]:
        """The runs of any configs. The `published` preset never trains."""
        if not self.trains and (missing := scheduling.pending(configs, self.results)):
            raise ValueError(f"{store.name(missing[-1])} is not published; use the laptop preset")
        return scheduling.obtain(configs, self.results, self.device, self.workers, self.scheduler)

    def save(
        self,
        name: str,
        figure: Figure,
        table: pd.DataFrame,
        *,
        caption: str | None = None,
        **texts: str,
    ) -> Figure:
        """Caption `figure`; given a workspace, write `figures/<name>.png` and its table.

        The image's metadata has the table's SHA-256, which shows whether the two belong together.
        """
        figure.supxlabel(caption or self.caption, x=0.995, ha="right", fontsize=8, color="dimgrey")
        if self.out:
            with files.replacing(self.out / "figures" / f"{name}.png") as file:
                digest = hashlib.sha256(files.as_csv(table).encode()).hexdigest()
                figure.savefig(file, format="png", dpi=130, metadata={"Table": digest})
        self.save_table(name, table, **texts)
        return figure

    def save_table(self, name: str, table: pd.DataFrame, **texts: str) -> None:
        """Given a workspace, write `figures/<name>.csv`, and each text under its key as suffix."""
        if self.out:
            for suffix, text in {"csv": files.as_csv(table), **texts}.items():
                files.write(self.out / "figures" / f"{name}.{suffix}", text)


def _refuse_unknown_parameters() -> None:
    """papermill only warns of a misspelt parameter, and would then run with the default."""
    declared: list[str] = []
    for cell in getattr(sys.modules["__main__"], "In", [])[1:3]:
        names = re.findall(r"^(\w+) = ", cell, flags=re.MULTILINE)
        if tuple(declared) == PARAMETERS and cell.startswith("# Parameters\n"):  # papermill's
            for name in names:
                if not name.startswith("PAPERMILL_"):
                    config.check_choice("parameter", name, PARAMETERS)
        declared = names
