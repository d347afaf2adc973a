"""The search for a setting that learns deeper chains. It reads validation data only."""

from __future__ import annotations

import pandas as pd

from paperlib.config import TUNING_SEED
from paperlib.report import analysis
from paperlib.tasks._curriculum import TRAINED_DEPTH
from paperlib.workspace._cells import MODULAR_SEARCH as SEARCH
from paperlib.workspace._lab import Lab

SEEN, UNSEEN = f"depths 1–{TRAINED_DEPTH}", f"depth {TRAINED_DEPTH + 1}"

ALSO_PUBLISHED = list(SEARCH.values())


def table() -> pd.DataFrame:
    """A row for each committed attempt: its cost over all stages, its accuracy and its halting."""
    rows = []
    for name, config in SEARCH.items():
        stages = Lab("published").obtain(config.lineage())
        scored = analysis.predictions(stages[-1:], "validation")
        seen, unseen = scored[scored.depth <= TRAINED_DEPTH], scored[scored.depth > TRAINED_DEPTH]
        rows.append(
            {
                "setting": name,
                "training steps": sum(run.record["steps"] for run in stages),
                "core-minutes": sum(run.record["seconds"] for run in stages) / 60,
                SEEN: seen.correct.mean(),
                UNSEEN: unseen.correct.mean(),
                f"halting step, {UNSEEN}": unseen.steps.mean(),
            }
        )
    return pd.DataFrame(rows)


def choose(attempts: pd.DataFrame) -> str:
    """The most accurate setting at the depth that training left out."""
    return attempts.setting[attempts[UNSEEN].idxmax()]


def as_markdown(attempts: pd.DataFrame) -> str:
    shown = attempts.drop(columns="chosen").round(1)
    for column in (SEEN, UNSEEN):
        shown[column] = attempts[column].map("{:.3f}".format)
    caption = (
        f"Validation accuracy of Ponder (laptop preset, seed {TUNING_SEED}). "
        f'Chosen: "{choose(attempts)}".'
    )
    return analysis.as_markdown(shown, caption)
