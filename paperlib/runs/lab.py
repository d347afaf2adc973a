"""A preset and a workspace together: it hands out runs and saves figures."""

from __future__ import annotations

import hashlib
import io
import math
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd
import psutil
from matplotlib import rc_context
from matplotlib.figure import Figure

from paperlib import devices, files
from paperlib.checks import as_seeds, check, check_choice
from paperlib.config import (
    FIGURES,
    MODELS,
    PRESETS,
    PUBLISHED_SEEDS,
    STUDY_SEEDS,
    TABLE1,
    VERDICT_SEEDS,
    RunConfig,
    Setting,
)
from paperlib.runs import executors, reuse, scheduling, store, variants, worker
from paperlib.runs.progress import Names
from paperlib.runs.store import Run
from paperlib.runs.variants import Cell

Cells = str | Iterable[Cell | tuple[str, Setting | None]]  # a string is a key of `PAPER_CELLS`

PARAMETERS = ("preset", "seeds", "out", "device", "workers", "scheduler", "overrides")
PAPER_CELLS = {
    "pretraining": [Cell(kind, None) for kind in MODELS],
    "table1": [Cell(kind, setting) for setting in TABLE1 for kind in MODELS],
    "figures": [Cell("ponder", FIGURES)],
}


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
        overrides: str | Mapping[str, Any] | None = None,
    ) -> None:
        check_choice("preset", preset, PRESETS)
        if workers is not None:
            check("workers", workers, 1, 1024)
        if scheduler is None:
            devices.resolve(device)
        elif not isinstance(scheduler, str) or not scheduler.strip():
            raise ValueError(
                f"scheduler must be an address like tcp://host:8786, not {scheduler!r}"
            )
        self.name, self.preset = preset, PRESETS[preset]
        self.trains = not preset.startswith("published")
        self.device, self.workers, self.scheduler = devices.check_name(device), workers, scheduler
        self.overrides = variants.overrides(overrides)
        self.out = files.workspace(preset, out) if self.trains or out is not None else None
        self.results = (self.out if self.trains and self.out else files.published()) / "results"
        available = (0,) if self.trains else PUBLISHED_SEEDS
        self.seeds = available if seeds is None else as_seeds(seeds)
        self.chose_seeds = seeds is not None
        if not self.trains and not set(self.seeds) <= {*available, *VERDICT_SEEDS}:
            raise ValueError(
                f"seeds {seeds!r} are not all published; those are {list(available)}, and "
                f"{min(VERDICT_SEEDS)}–{max(VERDICT_SEEDS)} for some studies"
            )
        variants.varied(self.preset.run("ponder", FIGURES), self.overrides)

    @classmethod
    def from_parameters(cls, namespace: Mapping[str, Any]) -> Lab:
        """The lab of a notebook's parameters cell, given its `globals()`.

        papermill only warns of a misspelt parameter. So until the notebook has a `lab`, any other
        variable with a plain value is refused.
        """
        for name, value in () if "lab" in namespace else namespace.items():
            is_plain = isinstance(value, str | int | float | list | dict | None)
            if is_plain and not name.startswith(("_", "PAPERMILL_")) and name not in ("In", "Out"):
                check_choice("parameter", name, PARAMETERS)
        return cls(**{name: namespace[name] for name in PARAMETERS})

    def __repr__(self) -> str:
        return f"Lab({self.caption})"

    @property
    def caption(self) -> str:
        """Where numbers come from; it goes in the corner of every figure."""
        return self.caption_for(f"{len(self.seeds)} seed{'s' * (len(self.seeds) > 1)}")

    def caption_for(self, seeds: str) -> str:
        text = f"{self.preset.name} preset, {seeds}"
        if self.overrides:
            text += f", with {variants.label(self.overrides)}"
        return text if self.preset.learns else f"{text}: a code check that learns nothing"

    @property
    def arguments(self) -> dict[str, Any]:
        """This lab, as keywords for `paperlib.sweep`."""
        where = {"device": self.device, "workers": self.workers, "scheduler": self.scheduler}
        return {"preset": self.name, "seeds": self.seeds, "out": self.out} | where | self.overrides

    def on_seeds(self, seeds: Iterable[int]) -> Lab:
        lab = copy(self)
        lab.seeds = tuple(seeds)
        return lab

    def for_studies(self, published: Sequence[int] = STUDY_SEEDS) -> Lab:
        """This lab for a study, which is `published` on its own seeds."""
        if not self.trains and min(published) in VERDICT_SEEDS:  # a verdict needs them all
            return self.on_seeds(published)
        if not (seeds := [s for s in self.seeds if self.trains or s in published]):
            raise ValueError(f"these studies are published for seeds {list(published)} only")
        return self.on_seeds(seeds)

    def candidates(self, cells: Cells) -> list[list[RunConfig]]:
        """For each cell and seed, its config; for Ponder, one for each of the preset's β."""
        if isinstance(cells, str):
            check_choice("experiment", cells, PAPER_CELLS)
            cells = PAPER_CELLS[cells]
        groups, unused = [], list[dict[str, str]]()
        for cell in cells:
            if not (isinstance(cell, tuple | list) and 2 <= len(cell) <= len(Cell._fields)):
                raise ValueError(f'cells are a list like [("loop", "1K/0/0")]; {cell!r} is not one')
            for seed in self.seeds:
                runs = [Cell(*cell).config(self.preset, seed, beta) for beta in self.preset.betas]
                runs = [variants.varied(run, self.overrides, unused) for run in runs]
                groups.append(list({run.recipe: run for run in runs[::-1]}.values())[::-1])
        variants.warn_of(unused)
        return groups

    def configs(self, cells: Cells) -> list[RunConfig]:
        return list(chain(*self.candidates(cells)))

    def runs(self, cells: Cells) -> list[Run]:
        """A run for each cell and seed, trained if need be."""
        found = iter(self.obtain(list(chain(*(groups := self.candidates(cells))))))
        return [choose_beta([next(found) for _ in group], self.preset.beta_tie) for group in groups]

    def settled(self, configs: Sequence[RunConfig]) -> list[RunConfig]:
        """`configs` as they are stored here, which an edit to the code may have changed."""
        if not self.trains:
            return list(configs)
        check = reuse.Checks()
        return [reuse.settled(config, self.results, check) for config in configs]

    def find(self, configs: Sequence[RunConfig]) -> list[Run | None]:
        """Each run if it is stored. It trains nothing."""
        return [store.find(config, self.results) for config in self.settled(configs)]

    def obtain(
        self, configs: Sequence[RunConfig], names: Names = None, deadline: float = math.inf
    ) -> list[Run]:
        """The runs of any configs, shown by `names` as they train. `published` never trains."""
        if not self.trains:
            if missing := scheduling.pending(configs, self.results):
                name = store.name(missing[-1])
                raise ValueError(f"{name} is not published; use the {self.preset.name} preset")
            return scheduling.obtain(configs, self.results)
        check = reuse.Checks()
        _refuse_unloaded_edits(configs, check)
        wanted = [reuse.settled(config, self.results, check) for config in configs]
        for config in wanted:
            store.keep_task(config.data.source, self.results)
        where = self.results, self.device, self.workers, self.scheduler
        runs = scheduling.obtain(wanted, *where, deadline, names, check)
        if wanted != [reuse.settled(config, self.results, check) for config in configs]:
            return self.obtain(configs, names, deadline)  # another process trained other code
        return runs

    def save(
        self, name: str, figure: Figure, table: pd.DataFrame, *, caption: str = "", **texts: str
    ) -> Any:
        """`figure` with a caption, as a picture for a notebook to show. Given a workspace, it also
        writes `figures/<name>` as PNG, PDF and CSV.

        The PNG's metadata has the table's SHA-256, which shows whether the two belong together.
        """
        from IPython.display import Image
        from matplotlib import pyplot

        pyplot.close(captioned(figure, caption or figure.get_supxlabel() or self.caption))
        digest = hashlib.sha256(files.as_csv(table).encode()).hexdigest()
        png = _image(figure, format="png", dpi=100, metadata={"Table": digest})
        if self.out:
            pdf = _image(figure, format="pdf", metadata={"CreationDate": None})
            self.save_table(name, table, png=png, pdf=pdf, **texts)
        return Image(png)

    def save_table(self, name: str, table: pd.DataFrame, **texts: str | bytes) -> None:
        """Given a workspace, write `figures/<name>.csv`, and each text under its key as suffix."""
        if self.out:
            for suffix, text in {"csv": files.as_csv(table), **texts}.items():
                files.write(self.out / "figures" / f"{name}.{suffix}", text)


def _refuse_unloaded_edits(configs: Sequence[RunConfig], check: reuse.Checks) -> None:
    """A file of paperlib that was saved after Python started may not be what this process runs."""
    started = psutil.Process().create_time()
    if configs and any(file.stat().st_mtime > started for file in files.PACKAGE.glob("*.py")):
        with executors.local(1) as pool:
            for one in {config.model: config for config in configs}.values():
                pool.submit(worker.confirmed, one, reuse.packed(one), check(one)).result()


def _image(figure: Figure, **options: Any) -> bytes:
    with rc_context({"pdf.fonttype": 42}):  # TrueType: journals refuse the default, Type 3
        figure.savefig(buffer := io.BytesIO(), bbox_inches="tight", **options)
    return buffer.getvalue()


def choose_beta(runs: Sequence[Run], tie: float) -> Run:
    """The most accurate run on validation data; of those within `tie`, the soonest to halt."""
    best = max(run.accuracy("validation") for run in runs)
    tied = [run for run in runs if run.accuracy("validation") >= best - tie]
    if len(tied) == 1:
        return tied[0]
    return min(tied, key=lambda run: run.scores.query("split == 'validation'").steps.mean())


def captioned(figure: Figure, caption: str) -> Figure:
    place = {} if figure.get_constrained_layout() else {"y": 0, "va": "top"}
    style: dict[str, Any] = {"fontsize": 8, "color": "dimgrey", "parse_math": False, **place}
    figure.supxlabel(caption, x=0.995, ha="right", **style)
    return figure
