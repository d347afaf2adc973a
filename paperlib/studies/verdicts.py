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
    """Each verdict on the seeds whose tables the workspace has. Nothing is trained or measured."""
    found = {}
    for claim, judge, studies in (("C6", c6, [matched]), ("H1", h1, [probe, swap])):
        if seeds := set.intersection(*(study.STUDY.stored_seeds(lab) for study in studies)):
            verdict, ours = judge(lab.on_seeds(sorted(seeds)))
            found[claim] = verdict, f"{ours} ({len(seeds)} seed{'s' * (len(seeds) > 1)})"
    return found
