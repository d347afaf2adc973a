"""The claims that only a study can judge."""

from __future__ import annotations

from paperlib import claims
from paperlib.config import MAX_EQUATIONS
from paperlib.lab import Lab
from paperlib.studies import harder, matched, probe, swap


def c6(lab: Lab) -> claims.Judged:
    table = matched.STUDY.table(lab)
    short = table[table.depth + table.dummies <= MAX_EQUATIONS]
    return claims.c6(matched.link(table), matched.link(short), matched.link_groups(table))


def h1(lab: Lab) -> claims.Judged:
    probes, swaps = probe.STUDY.table(lab), swap.STUDY.table(lab)
    return claims.h1(claims.h1_parts(probe.best_step(probes), swap.when_ready(swaps)))


def h2(lab: Lab) -> claims.Judged:
    return claims.h2(harder.parts(harder.DEEPER.table(lab), harder.LARGER.table(lab)))


JUDGES = {
    "C6": (c6, [matched.STUDY]),
    "H1": (h1, [probe.STUDY, swap.STUDY]),
    "H2": (h2, [harder.DEEPER, harder.LARGER]),
}


def stored(lab: Lab) -> dict[str, claims.Judged]:
    """Each verdict on the seeds whose tables the workspace has. Nothing is trained or measured."""
    found = {}
    for claim, (judge, studies) in JUDGES.items():
        if seeds := set.intersection(*(study.stored_seeds(lab) for study in studies)):
            verdict, ours = judge(fewer := lab.on_seeds(sorted(seeds)))
            found[claim] = verdict, f"{ours} ({fewer.seed_count})"
    return found
