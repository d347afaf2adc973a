"""What `studies.yours` declared. The runs of `14_your_own` are in the table of experiments."""

from __future__ import annotations

from paperlib.config import LAPTOP, STUDY_SEEDS
from paperlib.workspace._cells import YOUR_OWN

NOTEBOOK = "14_your_own"
ALSO_PUBLISHED = [cell.config(LAPTOP, seed) for cell in YOUR_OWN[:4] for seed in STUDY_SEEDS]
