"""The paper's aim, as two claims: Ponder thinks longer (H2), and generalises better (H3)."""

from __future__ import annotations

from paperlib.experiments import Cell
from paperlib.studies import depth, harder
from paperlib.studies.curriculum import CHOSEN
from paperlib.tasks import TASKS

CELLS = {
    "modular_ponder": [harder.MODULAR],
    "modular_loop": [Cell("loop", None, then=CHOSEN.after)],
    "deep_three": [depth.PONDER, depth.LOOP, Cell("vanilla", None, then=TASKS["deep"].after)],
}
SEEDS = {
    "modular_ponder": range(10, 15),
    "modular_loop": range(10, 13),
    "deep_three": range(10, 14),
}
