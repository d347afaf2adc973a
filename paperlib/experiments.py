"""Which runs the paper needs. Each study lists its own."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from paperlib.config import FIGURES, MODELS, TABLE1, Preset, RunConfig, Setting

ROW3, ROW4 = TABLE1[2:4]


class Cell(NamedTuple):
    """A model and its data, under a preset that `vary` may change. `then` derives another run."""

    kind: str
    setting: Setting | None  # None is pretraining
    vary: Callable[[Preset], Preset] | None = None
    then: Callable[[RunConfig, Preset], RunConfig] | None = None

    def config(self, preset: Preset, seed: int, beta: float | None = None) -> RunConfig:
        usual = preset.run(self.kind, self.setting, seed, beta)
        run = self.vary(preset).run(self.kind, self.setting, seed, beta) if self.vary else usual
        if not self.then:
            return run
        if run != usual and self.then(run, preset) == self.then(usual, preset):
            raise ValueError("this cell's `then` discards what `vary` changed; use Lab's overrides")
        return self.then(run, preset)


PAPER_CELLS = {
    "pretraining": [Cell(kind, None) for kind in MODELS],
    "table1": [Cell(kind, setting) for setting in TABLE1 for kind in MODELS],
    "figures": [Cell("ponder", FIGURES)],
}
SHIPPED_CELLS = {
    "vanilla": Cell("vanilla", TABLE1[4]),
    "loop": Cell("loop", TABLE1[4]),
    "ponder": Cell("ponder", FIGURES),
}
