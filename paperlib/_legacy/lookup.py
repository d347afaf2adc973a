"""The sentence of `studies.lookup`, which notebook 03 now builds."""

from __future__ import annotations

import pandas as pd

from paperlib.config import MODELS


def finding(rows: pd.DataFrame) -> str:
    apart = rows[(rows.rule_is_right == 0) & rows.model.isin(MODELS)]
    return (
        f"Where the rule is wrong, at most {apart.like_rule.max():.1%} of the answers of Vanilla, "
        f"Loop or Ponder equal it, and their accuracy is {apart.accuracy.min():.2f}–"
        f"{apart.accuracy.max():.2f}. Table 1 alone could not have told them from the rule."
    )
