"""The claims that only a study can judge."""

from __future__ import annotations

from paperlib import claims
from paperlib.effects import Interval
from paperlib.lab import Lab
from paperlib.studies import matched, probe, swap


def c6(lab: Lab) -> claims.Judged:
    table = matched.STUDY.table(lab)
    link = matched.factors(table).set_index("effect").loc[matched.LINK]
    return claims.c6(Interval(*link), matched.link_groups(table))


def h1(lab: Lab) -> claims.Judged:
    return claims.h1(
        claims.h1_parts(probe.best_step(probe.STUDY.table(lab)), swap.STUDY.table(lab))
    )


def stored(lab: Lab) -> dict[str, claims.Judged]:
    """The verdicts for which the workspace has every table. Nothing is trained or measured."""
    found = {}
    if matched.STUDY.is_stored(lab):
        found["C6"] = c6(lab)
    if probe.STUDY.is_stored(lab) and swap.STUDY.is_stored(lab):
        found["H1"] = h1(lab)
    note = f" ({lab.for_studies().caption})" if found else ""
    return {claim: (verdict, ours + note) for claim, (verdict, ours) in found.items()}
