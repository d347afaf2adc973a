"""The claims that only a study can judge."""

from __future__ import annotations

from paperlib import released
from paperlib.config import STUDY_SEEDS
from paperlib.lab import Lab
from paperlib.report.analysis import listed
from paperlib.report.claims import Judged
from paperlib.studies import catalogue

JUDGES = {study.CLAIM: (study.verdict, study.STUDIES) for study in catalogue.having("CLAIM")}


def stored(lab: Lab) -> dict[str, Judged]:
    """Each verdict on the seeds whose tables the workspace has. Nothing is trained or measured."""
    found = {}
    for claim, (judge, studies) in JUDGES.items():
        if seeds := set.intersection(*(study.stored_seeds(lab) for study in studies)):
            verdict, ours = judge(fewer := lab.on_seeds(sorted(seeds)))
            found[claim] = verdict, f"{ours} ({fewer.seed_count})"
    return found


def why_not_run(lab: Lab) -> str:
    """Why `stored` lacks a claim."""
    if lab.trains:
        return "Its study is not in this workspace; run its notebook with these parameters first."
    return f"Its study is published for seeds {listed(STUDY_SEEDS)} only."


released.forward(__name__)
