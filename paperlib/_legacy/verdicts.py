"""Every verdict together: C1–C3 from Table 1, and the others from the studies' cases."""

from __future__ import annotations

import re

import pandas as pd

from paperlib._legacy import aim, claims, halts, judges, plain
from paperlib._legacy.claims import Judged
from paperlib.config import PLAIN
from paperlib.report import analysis
from paperlib.report._outcome import FAILS, HOLDS, INCONCLUSIVE, NOT_RUN, PARTLY, over_cases
from paperlib.report._verdicts import Case, Source
from paperlib.report._wording import BRIEFLY as BRIEFLY
from paperlib.report.analysis import DASH, listed
from paperlib.workspace._lab import Lab

CASES: list[Case] = sorted(
    [*aim.JUDGED, *halts.JUDGED, *judges.C6_JUDGED, *judges.H1_JUDGED],
    key=lambda c: c.claim,
)

WORDS = {HOLDS: "Yes", FAILS: "No", INCONCLUSIVE: "Open"}
COLUMNS = ["claim", "case", "unit", "seeds", "left_out", "effect", "verdict", "note"]


def _judged(case: Case, source: Source | None, lab: Lab) -> list[tuple[object, ...]]:
    if source is None or (table := source(lab)) is None:
        return []
    found = case.judge(claims.learners(table))
    if not table[table.model.str.startswith("ponder")].learnt.any():
        found = case.judge(table)._replace(verdict=INCONCLUSIVE, note=claims.NONE_LEARNT)
    name = case.name if isinstance(case.name, str) else case.name(lab)
    left_out = len(table[~table.learnt].drop_duplicates(["model", "seed"]))
    return [(case.claim, name, case.unit, table.seed.nunique(), left_out, *found)]


def cases(lab: Lab, *wanted: str, earlier: bool = False) -> pd.DataFrame:
    """A row for each case, of the `wanted` claims or of all, whose tables the workspace has.

    With `earlier`, they are on the published seeds that had been read when the rules were fixed.
    """
    chosen = [case for case in CASES if case.claim in (wanted or claims.CLAIMS)]
    lab = Lab() if earlier else lab
    rows = (_judged(case, case.earlier if earlier else case.table, lab) for case in chosen)
    return pd.DataFrame([row for each in rows for row in each], columns=COLUMNS)


def _figure(row: pd.Series) -> str:
    return format(row.effect, "+z.3f" if row.claim == "H3" else "+z.2f")


def readable(rows: pd.DataFrame) -> str:
    """`cases` as Markdown."""
    if rows.empty:
        return "No study of these claims is in this workspace."
    shown = pd.DataFrame(
        {
            "Claim": row.claim,
            "Case": row.case,
            "Seeds": row.seeds,
            "Runs left out": row.left_out,
            "Effect": f"{_figure(row)} {row.unit}.{row.note}",
            "Verdict": f"**{row.verdict}**",
        }
        for _, row in rows.iterrows()
    )
    return shown.to_markdown(index=False, disable_numparse=True)


def flat(rows: pd.DataFrame) -> pd.DataFrame:
    """`cases` for a CSV, with the effect as `mean`, `low` and `high`."""
    effect = pd.DataFrame(list(rows.effect), rows.index, ["mean", "low", "high"])
    return rows.drop(columns="effect").assign(note=rows.note.str.strip()).join(effect)


def _by_claim(rows: pd.DataFrame) -> dict[str, Judged]:
    found = {}
    for claim, each in rows.groupby("claim"):
        parts = (f"{row.case}: {row.verdict}, {_figure(row)}" for _, row in each.iterrows())
        found[claim] = over_cases(each.verdict), f"{'; '.join(parts)}."
    return found


def _test(lab: Lab) -> pd.DataFrame:
    return analysis.with_row_names(analysis.predictions(lab.runs("table1"), "test"))


def tables(lab: Lab, rows: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """`claims.table` for C1–C3 under `plain`, and for every claim under the lab's preset.
    `rows` is what `cases` gives."""
    nearer = claims.table(plain.verdicts(plain.by_recipe(lab)[PLAIN.name])).head(3)
    test = _test(lab)
    judged = {"C1": claims.c1(test), "C2": claims.c2(test), "C3": claims.c3(test)}
    why = "Its study is not in this workspace; run its notebook with these parameters first."
    own = claims.table(judged | _by_claim(rows), why)
    if lab.preset is PLAIN:
        own.iloc[:3] = nearer
    return {PLAIN.name: nearer, lab.preset.name: own}


def in_full(table: pd.DataFrame, caption: str) -> str:
    shown = table.assign(
        claim=table.claim + ". " + table.statement, verdict="**" + table.verdict + "**"
    )
    return analysis.as_markdown(
        shown.drop(columns="statement").rename(columns=str.capitalize), caption
    )


def in_brief(table: pd.DataFrame, rows: pd.DataFrame, lab: Lab) -> pd.DataFrame:
    """A line for each claim: yes, no or the cases in which it holds, and one number."""
    test, lines = _test(lab), []
    few, deep = (
        claims.by_depth(test, *c).mean().mean() for c in (("1K/5K/0", 2), ("1K/15K/5K", 3))
    )
    numbers = {
        "C1": f"gaps up to {claims.model_gaps(test)['mean'].abs().max():.3f} in accuracy",
        "C2": f"accuracy {few:.2f} with 5K",
        "C3": f"accuracy {deep:.2f}",
    }
    for claim, verdict, ours in zip(table.claim, table.verdict, table.ours, strict=True):
        (words, notebook), each = BRIEFLY[claim], rows[rows.claim == claim]
        answer = f"**{WORDS.get(verdict)}**"
        if verdict == PARTLY:
            answer = f"**Yes, for {listed(each[each.verdict == HOLDS].case)}**"
        if not each.empty:
            first = each.loc[(each.verdict == HOLDS).idxmax()]
            numbers[claim] = f"{_figure(first).split()[0]} {first.unit}"
            if (each.verdict == first.verdict).sum() > 1:
                numbers[claim] += f" in {first.case}"
            ours = "".join(each.note)
        answer = DASH if verdict == NOT_RUN else f"{answer}: {numbers[claim]}"
        if verdict == PARTLY:
            for other in (FAILS, INCONCLUSIVE):
                if names := list(each[each.verdict == other].case):
                    answer += f"; {WORDS[other].lower()} for {listed(names)}"
        elif needed := re.findall(r"(\d+) seeds would settle", ours):
            answer += f"; about {max(map(int, needed))} seeds would settle it"
        lines.append((f"{claim}. {words}", answer, f"[{notebook[:2]}](notebooks/{notebook}.ipynb)"))
    return pd.DataFrame(lines, columns=["The paper says", "We find", "Notebook"])
