"""The sentence of `studies.front`. Its table and figure are in `studies._harder`."""

from __future__ import annotations

import pandas as pd

from paperlib.studies._variables import STEPS


def finding(rows: pd.DataFrame) -> str:
    ready = rows[rows.share > 0.5].groupby(["needed", "depth"]).step.min()
    needed, other = (", ".join(map(str, ready[side])) for side in (True, False))
    late = rows[(rows.step == STEPS) & (rows.depth > 1)].share
    return (
        f"Over {rows.n.max()} such problems, the asked chain's variables are mostly right after "
        f"{needed} steps, depth by depth. The dummy chain is worked out too, after {other}. "
        f"The test is not perfect: after {STEPS} steps it finds {late.min():.0%}–{late.max():.0%} "
        "of the computed values, so a row can stay pale although the next one is right."
    )
