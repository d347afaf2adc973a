"""What a study measures on a model's weights is stored as a table, one for each run."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from paperlib._plumbing import console, devices, files
from paperlib.report import analysis
from paperlib.report.claims import Outcome
from paperlib.workspace import store
from paperlib.workspace._lab import Lab
from paperlib.workspace.store import Run


@dataclass(frozen=True)
class Study:
    name: str  # its folder under results/studies; a change to `measure` needs a new one
    cells: str  # a key of its module's `CELLS`
    measure: Callable[[Run, int], pd.DataFrame]  # given the preset's number of problems a group

    def path(self, lab: Lab, run: Run) -> Path:
        return lab.results / "studies" / self.name / run.table_name

    def table(self, lab: Lab) -> pd.DataFrame:
        """Every run's rows, with `model` and `seed`. What is missing is trained and measured."""
        return self.of_runs(lab, lab.for_studies(self.cells).runs(self.cells))

    def of_runs(self, lab: Lab, runs: Sequence[Run]) -> pd.DataFrame:
        tables = []
        for run in runs:
            if not (path := self.path(lab, run)).exists():
                if not lab.trains:
                    raise ValueError(f"{path.name} of {self.name} is not published; use laptop")
                print(
                    f"Measuring {run.folder.name} for {self.name}",
                    file=console.stream(),
                    flush=True,
                )
                files.write(path, files.as_csv(self.measured(run, lab.preset.fresh)))
            with files.reading(path):
                rows = pd.read_csv(path)
                if rows.pop("rows").ne(len(rows)).any() or rows.empty:
                    raise ValueError("it is truncated; move it away to measure it again")
            tables.append(rows.assign(model=store.model_name(run.config), seed=run.config.seed))
        return pd.concat(tables, ignore_index=True)

    def measured(self, run: Run, count: int) -> pd.DataFrame:
        """On one CPU thread, which makes it repeatable. The last column shows a file is whole."""
        with devices.one_thread():
            rows = self.measure(run, count)
        return rows.assign(rows=len(rows))

    def stored_seeds(self, lab: Lab) -> set[int]:
        """The lab's seeds for which `table` has nothing to train or measure."""
        found = set()
        for seed in lab.seeds:
            one = lab.on_seeds([seed])
            trained = all(store.find(config, lab.results) for config in one.configs(self.cells))
            if trained and all(self.path(lab, run).exists() for run in one.runs(self.cells)):
                found.add(seed)
        return found

    def stored(self, lab: Lab) -> pd.DataFrame | None:
        """`table` on the seeds that need no work, if any, and whether each run `learnt`."""
        lab = lab.for_studies(self.cells)
        try:
            lab.configs(self.cells)
        except ValueError:  # the lab's overrides do not apply to this study's task
            return None
        if not (seeds := sorted(self.stored_seeds(lab))):
            return None
        runs = lab.on_seeds(seeds).runs(self.cells)
        tables = (self.of_runs(lab, [run]).assign(learnt=analysis.has_learnt(run)) for run in runs)
        return pd.concat(tables, ignore_index=True)

    def counted(self, lab: Lab) -> pd.DataFrame:
        """`table` without the runs that did not learn, unless that is all of them."""
        runs = lab.for_studies(self.cells).runs(self.cells)
        return self.of_runs(lab, list(filter(analysis.has_learnt, runs)) or runs)


Source = Callable[[Lab], pd.DataFrame | None]  # rows with `model`, `seed` and `learnt`


class Case(NamedTuple):
    """One model or setting for which a claim is judged."""

    claim: str
    name: str | Callable[[Lab], str]
    unit: str
    judge: Callable[[pd.DataFrame], Outcome]  # given the rows of the runs that learnt
    table: Source
    earlier: Source | None = None  # the published seeds that had been read when the rule was fixed
