"""The runs behind H2: a curriculum of ever longer modular problems, and the settings tried."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

from paperlib.config import (
    LAPTOP,
    MODULAR_VOCABULARY,
    SMOKE,
    TUNING_SEED,
    DataConfig,
    Preset,
    RunConfig,
)
from paperlib.tasks._curriculum import LAYERS, MODULUS, TEST_STEPS, TRAINED_DEPTH

_MODEL = replace(LAPTOP.model, feed_forward=256, readout="cls", vocabulary=MODULAR_VOCABULARY)
_RECIPE = replace(
    LAPTOP.fine_tuning, by_length=False, easy_steps=0, easy_repeats=1, repeats=1, decay_share=0.0
)


class Stage(NamedTuple):
    """One run. It starts from the weights of the one before."""

    chains: tuple[int, ...]
    setting: tuple[int, ...]  # training problems of each depth
    batch_size: int
    max_steps: int
    rate: float
    target: float = 0.7
    decay: int = 0
    loops: tuple[int, ...] = ()  # in place of the levers' own


CURRICULUM = (
    Stage((2,), (4000, 8000), 128, 1200, 1e-2),
    Stage((2, 2), (4000, 8000), 128, 800, 1e-2),
    Stage((3, 2), (3000, 6000, 12000), 96, 1500, 6e-3),
    Stage((4, 4), (2000, 4000, 8000, 10000), 64, 1200, 4e-3),
    Stage((8, 4), (3000, 6000, 12000, 16000), 48, 400, 4e-3, target=1.0, decay=1400),
)


@dataclass(frozen=True)
class Levers:
    """What the search varied."""

    stages: tuple[Stage, ...] = CURRICULUM
    positions: str = "equations"
    loops: tuple[int, ...] = (6, 7, 8, LAYERS)
    reinject: bool = True
    normalise: bool = True
    lambda_p: float = 0.01  # over so few steps, the geometric prior is then nearly uniform
    beta: float = 0.03
    modulus: int = MODULUS

    def run(self, kind: str, seed: int, test_size: int = 0) -> RunConfig:
        """The last stage's config. It alone has a test set, of `test_size` problems a depth."""
        *earlier, stage = self.stages
        parent = None
        for each in earlier:
            parent = replace(self._stage(each, kind, seed, LAYERS), parent=parent)
        last = self._stage(stage, kind, seed, LAYERS if kind == "vanilla" else TEST_STEPS)
        return replace(last, data=replace(last.data, fresh=test_size), parent=parent)

    def after(self, run: RunConfig, preset: Preset) -> RunConfig:
        """For `Cell.then`: the curriculum for the kind and seed of `run`, or a code check."""
        last = self.run(run.model.kind, run.seed, preset.fresh // 2)
        if preset.learns:
            return last
        model = replace(last.model, width=SMOKE.model.width, feed_forward=SMOKE.model.feed_forward)
        data = replace(last.data, setting=(40,) * len(self.stages[-1].setting))
        recipe = replace(SMOKE.pretraining, loops=last.recipe.loops)
        return RunConfig(model, data, recipe, run.seed)

    def _stage(self, stage: Stage, kind: str, seed: int, steps: int) -> RunConfig:
        model = replace(
            _MODEL,
            kind=kind,
            steps=steps,
            positions=self.positions,
            reinject=self.reinject,
            normalise=self.normalise,
            answer_length=len(str(self.modulus)) + 1,
        )
        fewer = TRAINED_DEPTH - len(stage.setting)  # shallower stages need fewer steps
        recipe = replace(
            _RECIPE,
            rate=stage.rate,
            batch_size=stage.batch_size,
            loops=() if kind == "vanilla" else tuple(n - fewer for n in stage.loops or self.loops),
            target=stage.target,
            max_steps=stage.max_steps,
            min_decay=stage.decay,
            validate_every=200 if stage.decay else 50,
            lambda_p=self.lambda_p,
            beta=self.beta,
        )
        data = DataConfig(stage.setting, modulus=self.modulus, chains=stage.chains)
        return RunConfig(model, data, recipe, seed)


_HALF_BATCHES = tuple(stage._replace(batch_size=stage.batch_size // 2) for stage in CURRICULUM)
_MORE_LOOPS = CURRICULUM[-1]._replace(loops=tuple(range(6, 15)))

# Each changes the first. Six take a lever away; the last two were added to stop answers drifting.
ATTEMPTS = {
    "base": Levers(),
    "a fixed loop count": Levers(loops=(LAYERS,)),
    "the paper's prior": Levers(lambda_p=0.25, beta=0.01),
    "no normalised state": Levers(normalise=False),
    "input fed once": Levers(reinject=False),
    "no curriculum": Levers(stages=(CURRICULUM[-1]._replace(max_steps=2000),)),
    "a position for each character": Levers(stages=_HALF_BATCHES, positions="relative"),
    "6–14 loops at the end": Levers(stages=(*CURRICULUM[:-1], _MORE_LOOPS)),
    "the same, for longer": Levers(stages=(*CURRICULUM[:-1], _MORE_LOOPS._replace(decay=3000))),
}
CHOSEN = ATTEMPTS["the same, for longer"]  # the winner, by `studies.attempts.choose`

# One operation on larger numbers, whose tables are ten times the size.
LARGE_MODULUS = Levers(
    modulus=23,
    stages=(
        Stage((2,), (4000, 30000), 256, 2000, 1e-2),
        Stage((2, 2), (4000, 40000), 128, 600, 6e-3, target=1.0, decay=1400),
    ),
)
SEARCH = {name: levers.run("ponder", TUNING_SEED) for name, levers in ATTEMPTS.items()}
