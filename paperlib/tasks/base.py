"""What every task answers for."""

from __future__ import annotations

from paperlib.config import DataConfig, Preset, RunConfig
from paperlib.data import Dataset
from paperlib.problems import Problem


class Task:
    suffix = ""  # follows the model's kind in the names of its runs
    settings: tuple[str, ...] = ()  # the fields of `DataConfig` that it uses; others are refused

    def build(self, config: DataConfig, seed: int) -> Dataset:
        """Draw the problems and split them."""
        raise NotImplementedError

    def after(self, run: RunConfig, preset: Preset) -> RunConfig:
        """For the kind and seed of `run`, the last of the task's own stages, if it has any."""
        return run

    def fresh(self, config: DataConfig, seed: int, used: Dataset) -> list[Problem]:
        """More problems to score a run on, none of them in `used`."""
        return []

    def why_unfamiliar(self, problem: Problem, config: DataConfig) -> str | None:
        """How `problem` differs from all that `build` draws, or None if it does not."""
        return None
