"""The test of each claim, as `docs/claims.md` gives it. C1–C3 read Table 1, and the others read
stored tables, so a study that has not been run leaves its case out."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations
from typing import NamedTuple

import pandas as pd

from paperlib.config import MODELS
from paperlib.report import _gate, _halts, _outcome, _table1, analysis, effects
from paperlib.report._outcome import (
    ACCURACY_MARGIN,
    FAILS,
    FAITHFUL_LEARNT,
    HOLDS,
    INCONCLUSIVE,
    MIN_RUNS,
    NOT_RUN,
    STEP_MARGIN,
    TOO_FEW,
    Outcome,
    all_of,
    judged,
    no_difference,
    rises,
)
from paperlib.report._tables import Tables, pooled
from paperlib.tasks._curriculum import TRAINED_DEPTH
from paperlib.workspace import trained
from paperlib.workspace._lab import Lab
from paperlib.workspace.store import Run

CEILING = 0.5  # the share of a group that may halt at step N
FOUND_MARGIN = 0.1  # H1's, in the share of values found
CONTROL = 0.75  # the share of values known to be there that H1's test must find

# C1–C3. `test` has the test predictions of Table 1's runs, and `preset` is their preset's name.


def c1(test: pd.DataFrame, preset: str) -> Outcome:
    """A part for each row and pair of models. The estimate is the widest gap."""
    gaps, unjudged = {}, NOT_RUN
    for setting, row in test.groupby("setting", sort=False):
        seeds = row.groupby("model").seed.nunique().reindex(MODELS, fill_value=0)
        if preset != "faithful" or seeds.min() >= MIN_RUNS:
            for pair in combinations(MODELS, 2):
                gaps[setting, pair] = effects.differences(row, "model", *pair, "correct")
        elif seeds.all():
            unjudged = TOO_FEW
    if not gaps:
        return Outcome("C1", result=unjudged)
    parts = tuple(
        judged(each, no_difference, ACCURACY_MARGIN, setting=setting, pair=pair)
        for (setting, pair), each in gaps.items()
    )
    widest = sorted(parts, key=lambda part: -abs(part.estimate))
    result = all_of(part.result for part in parts)
    corrected = (effects.interval(each, comparisons=len(gaps)) for each in gaps.values())
    milder = all_of(no_difference(gap, ACCURACY_MARGIN) for gap in corrected)
    needed = next((part.needed for part in widest if part.result == result), 0)
    facts = {**widest[0].facts, "corrected": milder}
    return replace(widest[0], claim="C1", result=result, needed=needed, facts=facts, parts=parts)


def by_depth(test: pd.DataFrame, setting: str, depth: int) -> pd.DataFrame:
    """Test accuracy at one depth: a row for each seed, a column for each model."""
    rows = test[(test.setting == setting) & (test.depth == depth)]
    return rows.groupby(["seed", "model"], sort=False).correct.mean().unstack(sort=False)


def _result(expected: bool, *learnt: bool | None) -> str:
    return all_of({expected: HOLDS, not expected: FAILS, None: INCONCLUSIVE}[x] for x in learnt)


def _learnt(accuracies: pd.DataFrame, preset: str) -> list[bool | None]:
    """For each model or, where a preset has too few seeds for that, for all their runs at once."""
    if preset == "faithful":
        return [_outcome.learnt_by_all(accuracies.stack().dropna(), FAITHFUL_LEARNT)]
    if preset == "plain" and accuracies.count().min() < _outcome.MIN_SEEDS:
        return [_outcome.learnt_by_all(accuracies.stack().dropna())]
    return [_outcome.learnt(accuracies[model]) for model in accuracies]


def _of_accuracy(claim: str, result: str, preset: str, **accuracies: pd.DataFrame) -> Outcome:
    """The estimate is the first of `accuracies`, and the margin the accuracy that counts."""
    each = next(iter(accuracies.values())).mean(axis=1)
    margin = FAITHFUL_LEARNT if preset == "faithful" else analysis.LEARNT
    return Outcome(claim, "", effects.interval(each), margin, result, facts=accuracies)


def c2(test: pd.DataFrame, preset: str) -> Outcome:
    """Depth 2 is not learnt from `few` problems, and is from `many`."""
    few, many = by_depth(test, "1K/5K/0", 2), by_depth(test, "1K/15K/0", 2)
    if preset != "faithful":
        both = _result(False, *_learnt(few, preset)), _result(True, *_learnt(many, preset))
        return _of_accuracy("C2", all_of(both), preset, few=few, many=many)
    parts = []
    for model in MODELS:
        own = [rows.reindex(columns=[model]).dropna() for rows in (few, many)]
        seeds = min(map(len, own))
        part = Outcome("C2", result=TOO_FEW if seeds else NOT_RUN)
        if seeds >= MIN_RUNS:
            with_few, with_many = (_outcome.learnt_on_three(rows[model]) for rows in own)
            result = all_of([_result(False, with_few), _result(True, with_many)])
            part = _of_accuracy("C2", result, preset, few=own[0], many=own[1])
            part = replace(part, facts={**part.facts, "with_many": with_many})
        parts.append(replace(part, case=model.title()))
    whole = _of_accuracy("C2", whole_of("C2", parts).result, preset, few=few, many=many)
    return replace(whole, parts=tuple(parts))


def c3(test: pd.DataFrame, preset: str) -> Outcome:
    """Depth 3 is learnt, given the `premise` that depth 2 is."""
    premise, deep = (by_depth(test, "1K/15K/5K", depth) for depth in (2, 3))
    if deep.empty:
        return Outcome("C3")
    if _result(True, *_learnt(premise, preset)) != HOLDS:
        return _of_accuracy("C3", INCONCLUSIVE, preset, deep=deep, premise=premise)
    return _of_accuracy("C3", _result(True, *_learnt(deep, preset)), preset, deep=deep)


def of_table1(runs: Sequence[Run], preset: str) -> list[Outcome]:
    """C1–C3."""
    if not runs:
        return [Outcome("C1"), Outcome("C2"), Outcome("C3")]
    test = analysis.with_row_names(analysis.scores(runs, "test"))
    return [judge(test, preset) for judge in (c1, c2, c3)]


# The other claims. Each test is given the rows of one case.


def halting_slope(fresh: pd.DataFrame, x: str) -> Outcome:
    """C4 if `x` is "n_equations", and C5 if it is "depth"."""
    scored, is_rise = _outcome.learners(fresh).query(_halts.SHOWN[x]), x == "n_equations"
    each = effects.slopes(scored, x, "expected_steps")
    found = judged(each, rises if is_rise else no_difference, STEP_MARGIN)
    found = replace(found, unit=f"steps per {_halts.UNITS[x]}")
    if not scored.learnt.any():
        return _none_learnt(found)
    if (most := scored.groupby(["seed", x]).at_ceiling.mean().groupby(x).mean().max()) > CEILING:
        result = found.result if is_rise else INCONCLUSIVE
        return replace(found, result=result, facts={"at_ceiling": most})
    return found


def _none_learnt(found: Outcome) -> Outcome:
    return replace(found, result=INCONCLUSIVE, needed=0, facts={"none_learnt": True})


def per_dummy(table: pd.DataFrame, kind: str) -> pd.Series:
    """For each seed, the expected steps that a dummy of this kind adds at depth 2."""
    rows = table[(table.kind == kind) & (table.depth == 2) & (table.needed_digits == 0)]
    return effects.slopes(rows, "dummies", "expected_steps")


def per_link(table: pd.DataFrame) -> Outcome:
    """C6: the steps that a dummy adds on the asked chain, over one on another chain."""
    asked, other = per_dummy(table, "chain"), per_dummy(table, "second_chain")
    return judged(asked - other, rises, STEP_MARGIN, added=(asked.mean(), other.mean()))


def controls(table: pd.DataFrame) -> tuple[float, float]:
    """The shares found of bare constants that nobody asked for, and of variables that were."""
    constants = table.query("depth == 1 and case == 'never asked'")
    return constants.share.mean(), table.query("case == 'asked before'").share.mean()


def never_asked(table: pd.DataFrame) -> Outcome:
    """H1: the lead of a variable that was never asked for over a fresh start."""
    gap = partial(effects.differences, table[table.depth == table.depth.max()], "case", y="share")
    lead = judged(gap("never asked", "fresh start"), rises, FOUND_MARGIN)
    if min(found := controls(table)) < CONTROL:
        return replace(lead, result=_outcome.UNTESTABLE, needed=0, facts={"controls": found})
    patched = gap("donor's states, donor's value", "own states, donor's value")
    follows = judged(patched, rises, FOUND_MARGIN)
    as_often = judged(gap("never asked", "asked before"), no_difference, FOUND_MARGIN)
    result = all_of(part.result for part in (lead, follows, as_often))
    needed = max(part.needed for part in (lead, follows, as_often)) if result != FAILS else 0
    facts = {"follows_donor": follows.interval, "against_asked": as_often.interval}
    return replace(lead, result=result, needed=needed, facts=facts)


def deep_steps(table: pd.DataFrame) -> Outcome:
    """H2, as are the next two. Where a table has other ways of stopping, it reads the default."""
    if "exit" in table:
        table = table.query("split == 'test' and exit == 'gate' and threshold == 0.5")
        table = table.assign(steps=table.mean_steps)
    return judged(effects.slopes(table, "depth"), rises, STEP_MARGIN)


def modular_steps(table: pd.DataFrame) -> Outcome:
    each = effects.slopes(table.query("operator == 'mixed'"), "depth", "expected_steps")
    return judged(each, rises, STEP_MARGIN)


def digit_steps(table: pd.DataFrame) -> Outcome:
    steps = pooled(table.query("digits == '3 and 3'"), "seed", "operation")
    each = effects.differences(steps, "operation", "product", "sum", "steps")
    return judged(each, rises, STEP_MARGIN)


def lead(scores: pd.DataFrame) -> Outcome:
    """H3: Ponder's accuracy less that of the most accurate other `name`."""
    others = scores[scores.name != "Ponder"].groupby("name").accuracy.mean()
    best = max(others.index, key=others.get, default="nothing")
    each = effects.differences(scores, "name", "Ponder", best, "accuracy")
    return judged(each, rises, ACCURACY_MARGIN, baseline=best)


def gate_lead(table: pd.DataFrame) -> Outcome:
    """Against every way of stopping that needs no gate, on any of the weights."""
    rows = _gate.chosen(table)
    return lead(rows.assign(name=_gate.names(rows).mask(rows.exit == _gate.GATE, "Ponder")))


def modular_lead(table: pd.DataFrame) -> Outcome:
    rows = table[(table.operator == "mixed") & (table.depth > TRAINED_DEPTH)]
    loop = rows.query("kind == 'loop'").query("steps == steps.max()")
    loop = loop.assign(name="Loop (last step), fixed step")
    return lead(pd.concat([rows.query("kind == 'ponder'").assign(name="Ponder"), loop]))


Source = Callable[[Lab], pd.DataFrame | None]  # rows with `model`, `seed` and `learnt`


class Case(NamedTuple):
    """One model or setting for which a claim is judged."""

    claim: str
    name: str | Callable[[Lab], str]
    unit: str
    judge: Callable[[pd.DataFrame], Outcome]  # given the rows of the runs that learnt
    table: Source
    earlier: Source | None = None  # the published seeds that had been read when the rule was fixed


def _means(table: pd.DataFrame) -> pd.DataFrame:
    return _halts.means(table).merge(table[["seed", "learnt"]].drop_duplicates())


def _halting_case(claim: str, x: str, cells: str) -> Case:
    def measured(lab: Lab) -> pd.DataFrame | None:
        if cells == "halts":  # the paper's own runs, which are trained and measured if need be
            _halts.STUDIES[cells].table(lab)
        if (table := _halts.STUDIES[cells].stored(lab)) is None:
            return None
        return _means(table)

    def earlier(lab: Lab) -> pd.DataFrame | None:
        return analysis.scores(lab.runs("figures"), "fresh") if cells == "halts" else None

    name, unit = partial(_halts.name_of, cells), f"steps per {_halts.UNITS[x]}"
    return Case(claim, name, unit, partial(halting_slope, x=x), measured, earlier)


def _case(claim: str, model: str, unit: str, judge: Callable, study: str, *cells: str) -> Case:
    """`cells` name the experiments that count, and any earlier one. Only H3 reads baselines."""

    def rows(experiments: str, lab: Lab) -> pd.DataFrame | None:
        tables = (Tables(study, each).stored(lab) for each in experiments.split())
        if not (found := [table for table in tables if table is not None]):
            return None
        table = pd.concat(found[:1] if lab.trains else found)  # they differ only in their seeds
        kinds = ("ponder", "loop") if claim == "H3" else ("ponder",)
        return table[table.model.isin([model.replace("ponder", kind) for kind in kinds])]

    return Case(claim, f"`{model}`", unit, judge, *(partial(rows, each) for each in cells))


_LEVEL, _TIMES = "steps per level of depth", "steps for × over +"
_FOUND = "accuracy on an unasked variable, over a restarted model"
_LEAD = "accuracy over the best baseline"
_LINK, _MODULAR_SEEDS = "steps more on the asked chain", "deeper modular_pair modular_repeat"
CASES = [
    *(_halting_case("C4", "n_equations", cells) for cells in _halts.LOSSES),
    _halting_case("C5", "depth", "halts"),
    _case("C6", "ponder-general", _LINK, per_link, "matched", "mended", "general"),
    _case("H1", "ponder", _FOUND, never_asked, "interrupted", "interrupted"),
    _case("H1", "ponder-modular", _FOUND, never_asked, "interrupted", "interrupted"),
    _case("H2", "ponder-raw", _LEVEL, deep_steps, "raw", "raw"),
    _case("H2", "ponder-deep", _LEVEL, deep_steps, "gate", "gate_deep"),
    _case("H2", "ponder-modular", _LEVEL, modular_steps, "deeper", "modular_ponder", "deeper"),
    _case("H2", "ponder-digits", _TIMES, digit_steps, "digits", "arithmetic"),
    _case("H3", "ponder-deep", _LEAD, gate_lead, "gate", "gate_deep"),
    _case("H3", "ponder-digits", _LEAD, gate_lead, "gate", "gate_digits"),
    _case("H3", "ponder-modular", _LEAD, modular_lead, "deeper", _MODULAR_SEEDS),
]


def of_case(case: Case, table: pd.DataFrame, lab: Lab) -> Outcome:
    """A run that did not learn its task is left out, and counted."""
    if table[table.model.str.startswith("ponder")].learnt.any():
        found = case.judge(table[table.learnt])
    else:
        found = _none_learnt(case.judge(table))
    failed = table[~table.learnt].drop_duplicates(["model", "seed"])
    facts = {**found.facts, "trained": table.seed.nunique(), "left_out": len(failed)}
    name = case.name if isinstance(case.name, str) else case.name(lab)
    return replace(found, claim=case.claim, case=name, unit=case.unit, facts=facts)


def cases(lab: Lab, *claims: str, model: str = "", earlier: bool = False) -> list[Outcome]:
    """Each case whose tables the workspace has, of all claims and models or of those named.

    With `earlier`, they are on the published seeds that had been read when the rules were fixed.
    """
    lab, found = Lab() if earlier else lab, []
    for case in CASES:
        source = case.earlier if earlier else case.table
        wanted = (not claims or case.claim in claims) and (not model or case.name == f"`{model}`")
        if wanted and source and (table := source(lab)) is not None:
            found.append(of_case(case, table, lab))
    return found


def whole_of(claim: str, each: list[Outcome]) -> Outcome:
    """A claim over its cases in `each`, with the estimate of the first that holds, if any."""
    parts = tuple(part for part in each if part.claim == claim)
    if (results := {part.result for part in parts}) <= _outcome.UNJUDGED:
        return Outcome(claim, result=TOO_FEW if TOO_FEW in results else NOT_RUN, parts=parts)
    first = max(parts, key=lambda part: part.result == HOLDS)
    result, needed = _outcome.over_cases(x.result for x in parts), max(x.needed for x in parts)
    return replace(first, result=result, needed=needed, parts=parts)


def of_claims(lab: Lab) -> list[Outcome]:
    """All nine, under the lab's preset."""
    each, claims = cases(lab), dict.fromkeys(case.claim for case in CASES)
    return [*of_table1(lab.runs("table1"), lab.preset.name), *(whole_of(x, each) for x in claims)]


def of_figure(lab: Lab, x: str) -> list[Outcome]:
    """C4 or C5 for the paper's model and for the lab's, with the mean `steps` at each `x`."""
    table, caption = _halts.faithful(lab)
    own = analysis.scores(lab.runs("figures"), "fresh")
    return [_with_steps(_means(table), x, caption), _with_steps(own, x, lab.caption)]


def _with_steps(rows: pd.DataFrame, x: str, case: str) -> Outcome:
    found = halting_slope(rows, x)
    facts = {**found.facts, "steps": _halts.mean_steps(_outcome.learners(rows), x)}
    return replace(found, claim="C5" if x == "depth" else "C4", case=case, facts=facts)


def _interrupted_faithful(lab: Lab) -> pd.DataFrame:
    run = trained.shipped("ponder-faithful")
    return Tables("interrupted", "").read(lab, run).assign(learnt=analysis.has_learnt(run))


def of_faithful() -> list[Outcome]:
    """What the committed runs of the paper's own model show."""
    lab, case = Lab(), Case("H1", "`ponder-faithful`", _FOUND, never_asked, _interrupted_faithful)
    h1 = of_case(case, _interrupted_faithful(lab), lab)
    table, caption = _halts.faithful(lab)
    figures = (_with_steps(_means(table), x, caption) for x in _halts.SHOWN)
    return [*of_table1(_table1.published("faithful"), "faithful"), *figures, h1]


def by_preset(lab: Lab, own: list[Outcome]) -> dict[str, list[Outcome]]:
    """The lab's `own` outcomes, after those of the paper's model on the same claims."""
    if lab.preset.name == "faithful":
        return {"faithful": own}
    papers = {whole.claim: whole for whole in of_faithful()}
    return {"faithful": [papers.get(x.claim, Outcome(x.claim)) for x in own], lab.preset.name: own}
