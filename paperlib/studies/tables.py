"""What a study measures on a model's weights is stored as a table, one for each run."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import torch

from paperlib import files, store
from paperlib.config import STUDY_SEEDS, RunConfig
from paperlib.lab import Lab
from paperlib.store import Run


@dataclass(frozen=True)
class Study:
    name: str  # its folder under results/studies; a change to `measure` needs a new one
    cells: str  # a key of `experiments.CELLS`
    measure: Callable[[Run, int], pd.DataFrame]  # given the preset's number of problems a group

    def path(self, lab: Lab, config: RunConfig) -> Path:
        return lab.results / "studies" / self.name / f"{store.name(config)}.csv"

    def table(self, lab: Lab) -> pd.DataFrame:
        """Every run's rows, with `model` and `seed`. What is missing is trained and measured."""
        tables = []
        for run in lab.for_studies().runs(self.cells):
            path = self.path(lab, run.config)
            if lab.trains and not path.exists():
                files.write(path, files.as_csv(self.measured(run, lab.preset.fresh)))
            with files.reading(path):
                rows = pd.read_csv(path)
                if rows.pop("rows").ne(len(rows)).any() or rows.empty:
                    raise ValueError("it is truncated; move it away to measure it again")
            tables.append(rows.assign(model=store.model_name(run.config), seed=run.config.seed))
        return pd.concat(tables, ignore_index=True)

    def measured(self, run: Run, count: int) -> pd.DataFrame:
        """On one CPU thread, which makes it repeatable. The last column shows a file is whole."""
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            rows = self.measure(run, count)
        finally:
            torch.set_num_threads(threads)
        return rows.assign(rows=len(rows))

    def is_stored(self, lab: Lab) -> bool:
        """Whether `table` has nothing to train or measure."""
        if not lab.trains:
            return bool(set(lab.seeds) & set(STUDY_SEEDS))
        return all(
            all(store.find(one, lab.results) for one in group)
            and any(self.path(lab, one).exists() for one in group)
            for group in lab.candidates(self.cells)
        )
