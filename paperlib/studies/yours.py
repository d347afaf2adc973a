"""The small sweeps of `14_your_own`, which are published so that it need not train."""

from __future__ import annotations

from itertools import product

import pandas as pd

from paperlib.config import LAPTOP, STUDY_SEEDS
from paperlib.testbed import _sweep as sweeps

DAMPED = "Damped-df4ad9a1dd79"  # the label of the notebook's class; editing that class changes it


def parity() -> pd.DataFrame:
    """Every string of 6 to 10 bits, 1 if its ones are odd in number, and its length."""
    inputs = ["".join(bits) for length in range(6, 11) for bits in product("01", repeat=length)]
    rows = ((text, text.count("1") % 2, len(text)) for text in inputs)
    return pd.DataFrame(rows, columns=["input", "answer", "group"])


_, _BETAS = sweeps.variants_of("ponder", setting="1K/0/0", beta=[0.1, 0.01])
_, (_PARITY,) = sweeps.variants_of("ponder", task=parity(), max_steps=800)

NOTEBOOK = "14_your_own"
ALSO_PUBLISHED = [
    *(cell.config(LAPTOP, seed) for cell in (*_BETAS, _PARITY) for seed in STUDY_SEEDS),
    *(sweeps.of_class(_PARITY.config(LAPTOP, seed), DAMPED) for seed in STUDY_SEEDS),
]
