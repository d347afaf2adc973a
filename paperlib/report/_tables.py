"""What a study measures on a model's weights is stored as a table, one for each run."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from paperlib._plumbing import console, devices, files
from paperlib.report import analysis
from paperlib.workspace import store
from paperlib.workspace._lab import Lab
from paperlib.workspace.store import Run


@dataclass(frozen=True)
class Tables:
    """Reads a study's tables, and never trains or measures."""

    name: str  # its folder under results/studies
    cells: str  # the experiment whose runs it measures

    def path(self, lab: Lab, run: Run) -> Path:
        return lab.results / "studies" / self.name / run.table_name

    def read(self, lab: Lab, run: Run) -> pd.DataFrame:
        with files.reading(path := self.path(lab, run)):
            rows = pd.read_csv(path)
            if rows.pop("rows").ne(len(rows)).any() or rows.empty:
                raise ValueError("it is truncated; move it away to measure it again")
        return rows.assign(model=store.model_name(run.config), seed=run.config.seed)

    def stored_seeds(self, lab: Lab) -> set[int]:
        """The lab's seeds for which there is nothing to train or measure."""
        found = set()
        for seed in lab.seeds:
            one = lab.on_seeds([seed])
            trained = all(store.find(config, lab.results) for config in one.configs(self.cells))
            if trained and all(self.path(lab, run).exists() for run in one.runs(self.cells)):
                found.add(seed)
        return found

    def stored(self, lab: Lab) -> pd.DataFrame | None:
        """The rows of those seeds, if any, with `model`, `seed` and whether the run `learnt`."""
        lab = lab.for_studies(self.cells)
        try:
            lab.configs(self.cells)
        except ValueError:  # the lab's overrides do not apply to this study's task
            return None
        if not (seeds := sorted(self.stored_seeds(lab))):
            return None
        runs = lab.on_seeds(seeds).runs(self.cells)
        tables = (self.read(lab, run).assign(learnt=analysis.has_learnt(run)) for run in runs)
        return pd.concat(tables, ignore_index=True)


@dataclass(frozen=True)
class Study(Tables):
    """Also makes the tables that are missing. A change to `measure` needs a new `name`."""

    measure: Callable[[Run, int], pd.DataFrame]  # given the preset's number of problems a group

    def table(self, lab: Lab) -> pd.DataFrame:
        """Every run's rows, with `model` and `seed`. What is missing is trained and measured."""
        return self.of_runs(lab, lab.for_studies(self.cells).runs(self.cells))

    def counted(self, lab: Lab) -> pd.DataFrame:
        """`table` without the runs that did not learn, unless that is all of them."""
        runs = lab.for_studies(self.cells).runs(self.cells)
        return self.of_runs(lab, list(filter(analysis.has_learnt, runs)) or runs)

    def of_runs(self, lab: Lab, runs: Sequence[Run]) -> pd.DataFrame:
        for run in runs:
            if not (path := self.path(lab, run)).exists():
                if not lab.trains:
                    raise ValueError(f"{path.name} of {self.name} is not published; use laptop")
                news = f"Measuring {run.folder.name} for {self.name}"
                print(news, file=console.stream(), flush=True)
                files.write(path, files.as_csv(self.measured(run, lab.preset.fresh)))
        return pd.concat([self.read(lab, run) for run in runs], ignore_index=True)

    def measured(self, run: Run, count: int) -> pd.DataFrame:
        """On one CPU thread, which makes it repeatable. The last column shows a file is whole."""
        with devices.one_thread():
            rows = self.measure(run, count)
        return rows.assign(rows=len(rows))


def pooled(table: pd.DataFrame, *keys: str) -> pd.DataFrame:
    """Accuracy and steps over all the problems that share `keys`."""
    weighted = table.assign(accuracy=table.accuracy * table.n, steps=table.steps * table.n)
    sums = weighted.groupby(list(keys), sort=False)[["n", "accuracy", "steps"]].sum()
    return sums.assign(accuracy=sums.accuracy / sums.n, steps=sums.steps / sums.n).reset_index()
