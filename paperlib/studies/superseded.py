"""Variants of a preset that `changing` and the ladder replace. Programs may still ask for them."""

from __future__ import annotations

from dataclasses import replace
from math import ceil

from paperlib.config import Preset
from paperlib.experiments import ROW3, Cell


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


ROW3_CONTROLS = {
    "as published": Cell("loop", ROW3),
    "twice the cap": Cell("loop", ROW3, double_cap),
    "constants 0–99": Cell("loop", ROW3, small_constants),
    "cut short": Cell("loop", ROW3, cut_short),
}
CELLS = {"row3": list(ROW3_CONTROLS.values())}
