"""The table of `studies.attempts` as text. The search itself is read by `studies._harder`."""

from __future__ import annotations

import pandas as pd

from paperlib.config import TUNING_SEED
from paperlib.report import analysis
from paperlib.studies._harder import SEEN, UNSEEN, choose
from paperlib.workspace import _cells

ALSO_PUBLISHED = list(_cells.MODULAR_SEARCH.values())


def as_markdown(attempts: pd.DataFrame) -> str:
    shown = attempts.drop(columns="chosen").round(1)
    for column in (SEEN, UNSEEN):
        shown[column] = attempts[column].map("{:.3f}".format)
    caption = (
        f"Validation accuracy of Ponder (laptop preset, seed {TUNING_SEED}). "
        f'Chosen: "{choose(attempts)}".'
    )
    return analysis.as_markdown(shown, caption)
