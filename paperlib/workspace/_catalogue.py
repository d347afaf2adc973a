"""Which runs exist: the one table from an experiment's name to its cells, seeds and notebooks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from paperlib.config import BETA_SEARCH, FIGURES, PUBLISHED_SEEDS
from paperlib.workspace import _cells
from paperlib.workspace._cells import (
    ARITHMETIC,
    CONTROLS,
    DEEP,
    DIGITS,
    GENERAL,
    MODULAR,
    RAW,
    by_loss,
)
from paperlib.workspace._experiments import PAPER_CELLS, ROW4, SHIPPED_CELLS, Cell
from paperlib.workspace._published import GATE_SEEDS, RAW_SEEDS, STUDY_SEEDS, VERDICT_SEEDS


class Experiment(NamedTuple):
    cells: list[Cell]
    seeds: Sequence[int]  # those that are published
    notebooks: str = ""  # the numbers of those for which `paperlib reproduce` trains it


def _pair(cells: dict[str, Cell]) -> list[Cell]:
    return [cells["ponder"], cells["loop"]]


_PONDER = SHIPPED_CELLS["ponder"]
_CONTROLS = [*CONTROLS["halting"].values(), *CONTROLS["depth3"].values()]
_EXITS = [Cell("loop", ROW4), Cell("ponder", ROW4), _cells.act(*_cells.TAU)]

EXPERIMENTS = {
    "pretraining": Experiment(PAPER_CELLS["pretraining"], PUBLISHED_SEEDS, "02"),
    "table1": Experiment(PAPER_CELLS["table1"], PUBLISHED_SEEDS, "03 06"),
    "figures": Experiment(PAPER_CELLS["figures"], PUBLISHED_SEEDS, "04 05 06"),
    "ladder": Experiment([*_cells.LADDER.values()], STUDY_SEEDS, "07"),
    "controls": Experiment(_CONTROLS, STUDY_SEEDS, "07"),
    "halts": Experiment(PAPER_CELLS["figures"], VERDICT_SEEDS, "07"),
    "second_beta": Experiment([_cells.UNDER["second_beta"]], VERDICT_SEEDS[:3], "07"),
    "third_beta": Experiment([_cells.UNDER["third_beta"]], VERDICT_SEEDS[:3], "07"),
    "linear": Experiment([_cells.UNDER["linear"]], VERDICT_SEEDS[:3], "07"),
    "no_gate": Experiment([_cells.NO_GATE], [10], "07"),
    "additive": Experiment([*SHIPPED_CELLS.values(), GENERAL], STUDY_SEEDS, "08"),
    "general": Experiment([GENERAL], STUDY_SEEDS, "08"),
    "mended": Experiment([_cells.MENDED], range(10, 17), "09"),
    "interrupted": Experiment([MODULAR["ponder"], _PONDER], range(10, 15), "10"),
    "exits": Experiment(_EXITS, STUDY_SEEDS, "11"),
    "every_step": Experiment(by_loss(_cells.ON_ROW4)[1:2], STUDY_SEEDS, "11"),
    "gate_digits": Experiment(by_loss(ARITHMETIC)[:2], GATE_SEEDS, "11"),
    "gate_deep": Experiment(by_loss(DEEP), GATE_SEEDS, "11 16"),
    "deeper": Experiment([*MODULAR.values()], STUDY_SEEDS, "13"),
    "modular_ponder": Experiment([MODULAR["ponder"]], range(10, 15), "13"),
    "modular_pair": Experiment(_pair(MODULAR), range(10, 13), "13"),
    "modular_repeat": Experiment(_pair(MODULAR), range(13, 18), "13"),
    "your_own": Experiment(_cells.YOUR_OWN, STUDY_SEEDS),  # its notebook trains these by `sweep`
    "arithmetic": Experiment([ARITHMETIC["ponder"]], GATE_SEEDS, "15"),
    "raw": Experiment([RAW["ponder"]], RAW_SEEDS, "16"),
    "raw_loop": Experiment([_cells.RAW_LOOP], RAW_SEEDS[:1], "16"),
    "raw_pieces": Experiment([*_cells.RAW_WITHOUT.values()], RAW_SEEDS[:1], "16"),
    # No notebook shows these, but programs may ask for their published runs.
    "digits": Experiment([DIGITS["ponder"]], [2, 3, 4]),
    "digits_baselines": Experiment([*_cells.DIGITS_BASELINES.values()], [2]),
    "digits_pair": Experiment(_pair(DIGITS), range(10, 13)),
    "deep": Experiment(_pair(DEEP), [1, 2, 3]),
    "deep_pair": Experiment(_pair(DEEP), range(10, 14)),
    "deep_vanilla": Experiment([_cells.DEEP_VANILLA], [10]),
    "pieces": Experiment([*_cells.DEEP_WITHOUT.values()], [1]),
    "raw_loop_cut_short": Experiment(by_loss(RAW)[1:2], RAW_SEEDS[:1]),
    "budget": Experiment([Cell("loop", FIGURES), _PONDER], PUBLISHED_SEEDS),
    "row3": Experiment([*CONTROLS["row3"].values()], STUDY_SEEDS),
    "ponders": Experiment([_PONDER, GENERAL], STUDY_SEEDS),
    "larger": Experiment(_cells.MOD_23, STUDY_SEEDS),
}

# Published runs that are the same under every preset.
ALSO_PUBLISHED = [
    *BETA_SEARCH,
    *_cells.PLAIN_TABLE,
    *_cells.PLAIN_SEARCH,
    *_cells.FAITHFUL_SEARCH,
    *_cells.FAITHFUL_FIGURES,
    *_cells.TAU_SEARCH,
    *_cells.YOUR_OWN_RAW,
    *_cells.MODULAR_SEARCH.values(),
]

# The models that `load` offers.
SHIPPED = SHIPPED_CELLS | {
    "ponder-faithful": _cells.FAITHFUL_PONDER,
    "ponder-general": GENERAL,
    "ponder-modular": MODULAR["ponder"],
    "ponder-digits": ARITHMETIC["ponder"],
    "ponder-deep": DEEP["ponder"],
    "ponder-raw": RAW["ponder"],
}

# What `paperlib reproduce` runs by default, and the notebooks that train nothing.
PAPER_NOTEBOOKS = (
    *("00_overview", "01_dataset", "02_pretraining", "03_table1"),
    *("04_figure3", "05_figure4", "06_claims"),
)
UNTRAINED = ("00_overview", "01_dataset", "12_playground")


def of_notebook(name: str) -> list[str]:
    """The experiments that a notebook such as "03_table1" draws on."""
    number = name.partition("_")[0]
    return [each for each, row in EXPERIMENTS.items() if number in row.notebooks.split()]
