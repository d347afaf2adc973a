"""Which runs each experiment needs: the paper's cells, its controls, and the studies' models."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from math import ceil
from typing import NamedTuple

from paperlib.config import FIGURES, MODELS, TABLE1, DataConfig, Preset, RunConfig, Setting
from paperlib.curriculum import CHOSEN, LARGE_MODULUS

ROW3 = TABLE1[2]
GENERAL_DATA = DataConfig((6000, 28000, 34000, 36000), mixed=True, max_equations=5, alike=0.3)


class Cell(NamedTuple):
    """A model and its data, under a preset that `vary` may change. `then` derives another run."""

    kind: str
    setting: Setting | None  # None is pretraining
    vary: Callable[[Preset], Preset] | None = None
    then: Callable[[RunConfig, Preset], RunConfig] | None = None

    def config(self, preset: Preset, seed: int, beta: float | None = None) -> RunConfig:
        run = (self.vary(preset) if self.vary else preset).run(self.kind, self.setting, seed, beta)
        return self.then(run, preset) if self.then else run


def uniform(preset: Preset) -> Preset:
    """Plain shuffling: no easy problems first, no reweighting, no grouping by length."""
    recipe = replace(preset.fine_tuning, by_length=False, easy_steps=0, easy_repeats=1, repeats=1)
    return replace(preset, fine_tuning=recipe)


def ten_steps(preset: Preset) -> Preset:
    return replace(preset, model=replace(preset.model, steps=10))


def double_cap(preset: Preset) -> Preset:
    return _scaled_cap(preset, 2)


def small_constants(preset: Preset) -> Preset:
    """0–99 in place of 0–199, in pretraining too."""
    return replace(preset, data=replace(preset.data, max_constant=preset.data.max_constant // 2))


def cut_short(preset: Preset) -> Preset:
    """Meant to end on the plateau of shortcuts: uniform sampling, and a twentieth of the cap."""
    return _scaled_cap(uniform(preset), 1 / 20)


def _scaled_cap(preset: Preset, factor: float) -> Preset:
    recipe = preset.fine_tuning
    epochs = recipe.max_epochs and ceil(factor * recipe.max_epochs)
    recipe = replace(recipe, max_steps=ceil(factor * recipe.max_steps), max_epochs=epochs)
    return replace(preset, fine_tuning=recipe)


def generalise(parent: RunConfig, preset: Preset) -> RunConfig:
    """Go on from the paper's task to every kind of dummy, with N = 10."""
    sizes = tuple(count // preset.shrink for count in GENERAL_DATA.setting or ())
    data = replace(GENERAL_DATA, setting=sizes, max_constant=parent.data.max_constant)
    return RunConfig(
        replace(parent.model, steps=10), data, preset.generalising, parent.seed, parent
    )


PAPER_CELLS = {
    "pretraining": [Cell(kind, None) for kind in MODELS],
    "table1": [Cell(kind, setting) for setting in TABLE1 for kind in MODELS],
    "figures": [Cell("ponder", FIGURES)],
}

# Each control is a set of named cells; the first is the paper's own, to compare with.
CONTROLS = {
    "halting": {
        "as published": Cell("ponder", FIGURES),
        "uniform sampling": Cell("ponder", FIGURES, uniform),
        "N = 10": Cell("ponder", FIGURES, ten_steps),
    },
    "row3": {
        "as published": Cell("loop", ROW3),
        "twice the cap": Cell("loop", ROW3, double_cap),
        "constants 0–99": Cell("loop", ROW3, small_constants),
        "cut short": Cell("loop", ROW3, cut_short),
    },
    "depth3": {
        "1K/15K/5K": Cell("loop", TABLE1[4]),
        "1K/5K/5K": Cell("loop", (1000, 5000, 5000)),
        "1K/0/5K": Cell("loop", (1000, 0, 5000)),
    },
}
SHIPPED = {
    "vanilla": Cell("vanilla", TABLE1[4]),
    "loop": Cell("loop", TABLE1[4]),
    "ponder": Cell("ponder", FIGURES),
    "ponder-general": Cell("ponder", FIGURES, then=generalise),
    "ponder-modular": Cell("ponder", None, then=CHOSEN.after),
}
STUDY_CELLS = {
    "controls": [cell for cells in CONTROLS.values() for cell in cells.values()],
    "additive": [SHIPPED[name] for name in (*MODELS, "ponder-general")],
    "general": [SHIPPED["ponder-general"]],
    "ponders": [SHIPPED["ponder"], SHIPPED["ponder-general"]],
    "budget": [Cell("loop", FIGURES), SHIPPED["ponder"]],
    "deeper": [Cell(kind, None, then=CHOSEN.after) for kind in MODELS],
    "larger": [Cell(kind, None, then=LARGE_MODULUS.after) for kind in MODELS],
}
ON_EVERY_SEED = ("budget",)  # its way of choosing a rule is confirmed on seeds 3 and 4
CELLS = PAPER_CELLS | STUDY_CELLS
