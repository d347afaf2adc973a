"""Every verdict together: the paper's claims by preset, and those that only a study can judge."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from types import ModuleType

import pandas as pd

from paperlib import released
from paperlib.config import PLAIN, STUDY_SEEDS
from paperlib.lab import Lab
from paperlib.report import analysis, claims
from paperlib.report.analysis import listed
from paperlib.report.claims import Judged
from paperlib.studies import catalogue, plain
from paperlib.workspace.store import Run

JUDGES = {study.CLAIM: (study.verdict, study.STUDIES) for study in catalogue.having("CLAIM")}


# For the front page: each claim in a few words, and the notebook to read.
BRIEFLY = {
    "C1": ("The three models score alike", "03_table1"),
    "C2": ("Depth 2 needs 15K problems; 5K fail", "07_controls"),
    "C3": ("Then 5K are enough for depth 3", "03_table1"),
    "C4": ("More dummies, more steps", "04_figure3"),
    "C5": ("Steps do not follow depth", "05_figure4"),
    "C6": ("Steps follow the chain's length", "09_length"),
    "H1": ("It works out every variable", "10_variables"),
    "H2": ("It can think longer on harder problems", "13_harder"),
}
WORDS = {claims.HOLDS: "Yes", claims.FAILS: "No", claims.INCONCLUSIVE: "Open"}


def _measured(lab: Lab) -> Iterator[tuple[ModuleType, Lab]]:
    """Each study that judges a claim, on the seeds whose tables the workspace has."""
    for study in catalogue.having("CLAIM"):
        if seeds := set.intersection(*(each.stored_seeds(lab) for each in study.STUDIES)):
            yield study, lab.on_seeds(sorted(seeds))


def stored(lab: Lab) -> dict[str, Judged]:
    """The studies' verdicts. Nothing is trained or measured."""
    found = {}
    for study, fewer in _measured(lab):
        verdict, ours = study.verdict(fewer)
        found[study.CLAIM] = verdict, f"{ours} ({fewer.seed_count})"
    return found


def tables(lab: Lab) -> dict[str, pd.DataFrame]:
    """`claims.table` for C1–C3 under `plain`, and for every claim under the lab's preset."""
    nearer = claims.table(plain.verdicts(plain.by_recipe(lab)[PLAIN.name])).head(3)
    test = analysis.with_row_names(analysis.predictions(lab.runs("table1"), "test"))
    fresh = analysis.predictions(lab.runs("figures"), "fresh")
    own = claims.table(claims.of_the_paper(test, fresh) | stored(lab), why_not_run(lab))
    if lab.preset is PLAIN:
        own.iloc[:3] = nearer
    return {PLAIN.name: nearer, lab.preset.name: own}


def summary(by_preset: dict[str, pd.DataFrame], lab: Lab) -> str:
    """A line for each preset."""
    seeds = {PLAIN.name: claims.MIN_SEEDS, lab.preset.name: len(lab.seeds)}  # no advice for plain
    lines = (f"- `{name}`. {claims.summary(rows, seeds[name])}" for name, rows in by_preset.items())
    return "\n\n" + "\n".join(lines)


def in_full(table: pd.DataFrame, caption: str) -> str:
    shown = table.assign(
        claim=table.claim + ". " + table.statement, verdict="**" + table.verdict + "**"
    )
    return analysis.as_markdown(
        shown.drop(columns="statement").rename(columns=str.capitalize), caption
    )


def in_brief(by_preset: dict[str, pd.DataFrame], lab: Lab) -> pd.DataFrame:
    """For the README: a word and a number for each claim and preset."""
    rows = {c: {"The paper says": f"{c}. {words}"} for c, (words, _) in BRIEFLY.items()}
    numbers = {name: _of_table1(runs) for name, runs in plain.by_recipe(lab).items()}
    fresh = analysis.predictions(lab.runs("figures"), "fresh")
    for claim, query, x in (
        ("C4", "depth == 2", "n_equations"),
        ("C5", "n_equations == 4", "depth"),
    ):
        means = fresh.query(query).groupby(x).steps.mean()
        numbers[lab.preset.name][claim] = f"{', '.join(f'{step:.1f}' for step in means)} steps"
    numbers[lab.preset.name] |= {study.CLAIM: study.headline(on) for study, on in _measured(lab)}
    for name, table in by_preset.items():
        for row in table[table.verdict != claims.NOT_RUN].itertuples():
            rows[row.claim][f"`{name}`"] = f"**{WORDS[row.verdict]}**: {numbers[name][row.claim]}"
    links = [f"[{name[:2]}](notebooks/{name}.ipynb)" for _, name in BRIEFLY.values()]
    return pd.DataFrame(rows.values()).fillna(analysis.DASH).assign(Notebook=links)


def _of_table1(runs: Sequence[Run]) -> dict[str, str]:
    test = analysis.with_row_names(analysis.predictions(runs, "test"))
    cases = ("1K/5K/0", 2), ("1K/15K/0", 2), ("1K/15K/5K", 3)
    few, many, deep = (claims.by_depth(test, *case).mean().mean() for case in cases)
    return {
        "C1": f"gaps up to {claims.model_gaps(test)['mean'].abs().max():.2f}",
        "C2": f"{few:.2f} with 5K, {many:.2f} with 15K",
        "C3": f"{deep:.2f}",
    }


def why_not_run(lab: Lab) -> str:
    """Why `stored` lacks a claim."""
    if lab.trains:
        return "Its study is not in this workspace; run its notebook with these parameters first."
    return f"Its study is published for seeds {listed(STUDY_SEEDS)} only."


released.forward(__name__)
