"""Training through a task's own stages, in place of the preset's two."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from paperlib.config import SMOKE, DataConfig, Preset, RunConfig, Stage, in_stages


def through(stages: Iterable[Stage], run: RunConfig, preset: Preset, **small: Any) -> RunConfig:
    """`stages` for the kind and seed of `run`. A code check changes its data by `small`."""
    kind = run.model.kind
    own = (  # Vanilla always runs all its layers
        Stage(replace(m, kind=kind), data, replace(r, loops=()) if kind == "vanilla" else r)
        for m, data, r in stages
    )
    last = in_stages(own, run.seed)
    return last if preset.learns else as_check(last, replace(last.data, **small))


def as_check(run: RunConfig, data: DataConfig) -> RunConfig:
    """`run` as a check of the code: narrow, from nothing, and for a few updates on `data`."""
    model = replace(run.model, width=SMOKE.model.width, feed_forward=SMOKE.model.feed_forward)
    return RunConfig(model, data, replace(SMOKE.pretraining, loops=run.recipe.loops), run.seed)
