"""The modular task's own model, and its curriculum of ever longer problems."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from paperlib.config import LAPTOP, DataConfig, Preset, RunConfig, Stage
from paperlib.tasks._stages import through
from paperlib.tasks._vocabularies import MODULAR_VOCABULARY

MODULUS = 7  # of the shipped model
TRAINED_DEPTH = 4
LAYERS = 9  # of Vanilla: one for each level of depth 8, and one for the question
TEST_STEPS = 24  # N of Loop and Ponder once they are trained: three for each level of depth 8

MODEL = replace(
    LAPTOP.model,
    feed_forward=256,
    steps=LAYERS,
    positions="equations",
    normalise=True,
    readout="cls",
    answer_length=2,
    vocabulary=MODULAR_VOCABULARY,
)
RECIPE = replace(
    LAPTOP.fine_tuning,
    by_length=False,
    easy_steps=0,
    easy_repeats=1,
    repeats=1,
    target=0.7,
    decay_share=0.0,
    min_decay=0,
    validate_every=50,
    beta=0.03,
    lambda_p=0.01,  # over so few steps, the geometric prior is then nearly uniform
)
TO_THE_END = {"target": 1.0, "validate_every": 200}


def stage(chains: tuple[int, ...], setting: tuple[int, ...], **recipe: Any) -> Stage:
    """Problems with those `chains`, `setting` of each depth. Shallower ones get fewer steps."""
    loops = tuple(n - TRAINED_DEPTH + len(setting) for n in range(6, LAYERS + 1))
    data = DataConfig(setting, modulus=MODULUS, chains=chains)
    return Stage(MODEL, data, replace(replace(RECIPE, loops=loops), **recipe))


_LAST = TO_THE_END | {"loops": tuple(range(6, 15)), "min_decay": 3000}
STAGES = (
    stage((2,), (4000, 8000), batch_size=128, max_steps=1200, rate=1e-2),
    stage((2, 2), (4000, 8000), batch_size=128, max_steps=800, rate=1e-2),
    stage((3, 2), (3000, 6000, 12000), batch_size=96, max_steps=1500, rate=6e-3),
    stage((4, 4), (2000, 4000, 8000, 10000), batch_size=64, max_steps=1200, rate=4e-3),
    stage((8, 4), (3000, 6000, 12000, 16000), batch_size=48, max_steps=400, rate=4e-3, **_LAST),
)


def tested_after(stages: Sequence[Stage], run: RunConfig, preset: Preset) -> RunConfig:
    """`through` the stages. Only the last has a test set, on which a loop may take more steps."""
    *earlier, (model, data, recipe) = stages
    model = model if run.model.kind == "vanilla" else replace(model, steps=TEST_STEPS)
    last = Stage(model, replace(data, fresh=preset.fresh // 2), recipe)
    return through([*earlier, last], run, preset, setting=(40,) * len(data.setting or ()))
