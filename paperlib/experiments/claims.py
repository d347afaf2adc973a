"""The test of each claim, as `docs/claims.md` gives it. It reads what a workspace has stored, so a
study that has not been run leaves its case out."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import fields, replace
from functools import partial
from itertools import combinations

import pandas as pd

from paperlib.config import MODELS
from paperlib.experiments import (
    Experiment,
    budget,
    deep,
    digits,
    dummies,
    graphs,
    learners,
    paper,
    variables,
)
from paperlib.report import analysis
from paperlib.report.analysis import (
    ACCURACY_MARGIN,
    FAILS,
    HOLDS,
    INCONCLUSIVE,
    STEP_MARGIN,
    Outcome,
    all_of,
    differences,
    interval,
    judged,
    no_difference,
    rises,
    slopes,
)
from paperlib.runs import trained
from paperlib.runs.lab import Lab
from paperlib.runs.store import Run
from paperlib.sweeps.evaluation import pooled
from paperlib.tasks.modular import TRAINED_DEPTH

STATEMENTS = {
    "C1": "C1. The three models score alike",
    "C2": "C2. Depth 2 needs 15K problems; 5K fail",
    "C3": "C3. Then 5K are enough for depth 3",
    "C4": "C4. More dummies, more steps",
    "C5": "C5. Steps do not follow depth",
    "C6": "C6. Dummies on the asked chain add more steps",
    "H1": "H1. Ponder works out every variable",
    "H2": "H2. It can think longer on harder problems",
    "H3": "H3. Choosing its steps helps it generalise",
}
PARTLY, UNTESTABLE = "holds in part", "cannot be tested"
FAITHFUL_LEARNT = 0.9  # the lowest success in the paper's table is 0.9134
CEILING = 0.5  # the share of a group that may halt at step N
FOUND_MARGIN = 0.1  # H1's, in the share of values found
CONTROL = 0.75  # the share of values known to be there that H1's test must find
# A claim, its row and depth, whether that should be learnt, and the row that must learn depth 2.
_LEARNING = ("C2", "1K/5K/0", 2, False, "1K/15K/0"), ("C3", "1K/15K/5K", 3, True, "1K/15K/5K")


def table_of(outcomes: Iterable[Outcome]) -> pd.DataFrame:
    return pd.DataFrame(outcomes, columns=[field.name for field in fields(Outcome)])


def overall(cases: pd.DataFrame) -> pd.Series:
    """One verdict for each claim. C1 needs all its cases; any other may hold in part."""

    def whole(claim: str, results: set[str]) -> str:
        if claim == "C1":
            return all_of(results)
        if HOLDS in results:
            return HOLDS if results == {HOLDS} else PARTLY
        return FAILS if results - {UNTESTABLE} == {FAILS} else INCONCLUSIVE

    each = cases.groupby("claim", sort=False).result
    verdicts = {claim: whole(claim, set(results)) for claim, results in each}
    return pd.Series(verdicts, name="verdict").rename_axis("claim")


def is_learnt(accuracies: pd.Series, is_faithful: bool) -> bool | None:
    """True on at least four seeds in five, False on at most one, and otherwise None. `faithful` has
    three seeds: its mean and two of them must reach 0.9, or neither."""
    if len(accuracies) < (3 if is_faithful else 5):
        return None
    if not is_faithful:
        share = (accuracies >= analysis.LEARNT).mean()
        return None if 1 / 5 < share < 4 / 5 else bool(share >= 4 / 5)
    by_mean = bool(round(accuracies.mean(), 9) >= FAITHFUL_LEARNT)
    share = (accuracies >= FAITHFUL_LEARNT).mean()
    return by_mean if (share >= 2 / 3 if by_mean else share <= 1 / 3) else None


def of_table1(runs: Sequence[Run], preset: str) -> pd.DataFrame:
    """C1 for each row and pair of models, and C2 and C3 for each model."""
    return of_accuracy(analysis.with_row_names(analysis.scores(runs, "test")), preset == "faithful")


def of_accuracy(test: pd.DataFrame, is_faithful: bool) -> pd.DataFrame:
    """The same from scores of test problems. A model's C1 and C2 stay open unless it learns depth 2
    from 15K problems. If it clearly does not, its cases are marked `failed_to_train`."""
    groups = dict(list(test.groupby(["model", "setting", "depth"])))
    threshold, found = FAITHFUL_LEARNT if is_faithful else analysis.LEARNT, []

    def accuracies(*group: object) -> pd.Series:
        return groups.get(group, test.head(0)).groupby("seed").correct.mean()

    def learns(*group: object) -> bool | None:
        return is_learnt(accuracies(*group), is_faithful)

    trains = {model: learns(model, "1K/15K/0", 2) for model in MODELS}
    for setting in analysis.PAPER_TABLE1.index:  # a row without runs leaves C1 open
        for a, b in combinations(MODELS, 2):
            case = f"{setting}, {a.title()} − {b.title()}"
            gaps = differences(test[test.setting == setting], "model", a, b, "correct")
            gap = judged("C1", case, gaps, no_difference, ACCURACY_MARGIN)
            gap = gap if trains[a] and trains[b] else replace(gap, result=INCONCLUSIVE)
            found.append((gap, False in (trains[a], trains[b])))
    for claim, setting, depth, expected, premise in _LEARNING:
        for model in MODELS:
            each, learnt = accuracies(model, setting, depth), learns(model, setting, depth)
            result = HOLDS if learnt == expected else FAILS
            if learnt is None or not learns(model, premise, 2):
                result = INCONCLUSIVE
            outcome = Outcome(claim, model.title(), *interval(each), threshold, result, len(each))
            found.append((outcome, trains[model] is False))
    outcomes, failed = zip(*found, strict=True)
    return table_of(outcomes).assign(failed_to_train=failed)


def of_halting(rows: pd.DataFrame, case: str) -> pd.DataFrame:
    """C4 and C5, by the step at which a model halts. `rows` are scores of fresh problems."""
    found = []
    for claim, x, rule in (("C4", "n_equations", rises), ("C5", "depth", no_difference)):
        shown = learners(rows).query(paper.SHOWN[x])
        outcome = judged(claim, case, slopes(shown, x), rule, STEP_MARGIN)
        most = shown.groupby(["seed", x]).at_ceiling.mean().groupby(x).mean().max()
        is_open = not shown.learnt.any() or (claim == "C5" and most > CEILING)
        found.append(replace(outcome, result=INCONCLUSIVE) if is_open else outcome)
    return table_of(found)


# The other claims. Each test is given its case's name, and the rows of the runs that learnt.


def _per_link(case: str, table: pd.DataFrame) -> Outcome:
    """The steps that a dummy adds on the asked chain, over one on another chain."""
    each = dummies.per_dummy(table, "chain") - dummies.per_dummy(table, "second_chain")
    return judged("C6", case, each, rises, STEP_MARGIN)


def _never_asked(case: str, table: pd.DataFrame) -> Outcome:
    """The lead of a variable that was never asked for over a fresh start."""
    gap = partial(differences, table[table.depth == table.depth.max()], "case", y="share")
    lead = judged("H1", case, gap("never asked", "fresh start"), rises, FOUND_MARGIN)
    known = "depth == 1 and case == 'never asked'", "case == 'asked before'"
    if min(table.query(rows).share.mean() for rows in known) < CONTROL:
        return replace(lead, result=UNTESTABLE)
    patched = interval(gap("donor's states, donor's value", "own states, donor's value"))
    as_often = no_difference(interval(gap("never asked", "asked before")), FOUND_MARGIN)
    return replace(lead, result=all_of([lead.result, rises(patched, FOUND_MARGIN), as_often]))


def _by_depth(rows: str, y: str, case: str, table: pd.DataFrame) -> Outcome:
    return judged("H2", case, slopes(table.query(rows), "depth", y), rises, STEP_MARGIN)


def _product_over_sum(case: str, table: pd.DataFrame) -> Outcome:
    steps = pooled(table[table.digits == digits.LONGEST], ["seed", "operation"])
    return judged(
        "H2", case, differences(steps, "operation", "product", "sum", "steps"), rises, STEP_MARGIN
    )


def _lead(case: str, scores: pd.DataFrame) -> Outcome:
    """Ponder's accuracy less that of the most accurate other `name`."""
    others = scores[scores.name != "Ponder"].groupby("name").accuracy.mean()
    best = max(others.index, key=others.get, default="nothing")
    return judged(
        "H3", case, differences(scores, "name", "Ponder", best, "accuracy"), rises, ACCURACY_MARGIN
    )


def _gate_lead(case: str, table: pd.DataFrame) -> Outcome:
    """Against every way of stopping that needs no gate, on any of the weights."""
    rows = budget.at_chosen(table)
    return _lead(
        case, rows.assign(name=(rows.weights + rows.exit).mask(rows.exit == "PonderNet", "Ponder"))
    )


def _modular_lead(case: str, table: pd.DataFrame) -> Outcome:
    rows = table[(table.operator == "mixed") & (table.depth > TRAINED_DEPTH)]
    loop = rows.query("kind == 'loop'").query("steps == steps.max()").assign(name="Loop")
    return _lead(case, pd.concat([rows.query("kind == 'ponder'").assign(name="Ponder"), loop]))


def _graph_lead(case: str, table: pd.DataFrame) -> Outcome:
    rows = table[(table.generator == "ours") & (table.name != graphs.DOUBLED)]
    return _lead(case, pooled(rows, ["seed", "name"]))


def _graph_slope(case: str, table: pd.DataFrame) -> Outcome:
    """Over the depths that every seed's graphs have, without the chains."""
    rows = table.query("name == 'Ponder' and generator == 'ours'")
    rows = pooled(rows[rows.graphs != graphs.CHAINS], ["seed", "depth"])
    rows = rows[rows.groupby("depth").seed.transform("size") == rows.seed.nunique()]
    return judged("H2", case, slopes(rows, "depth"), rises, STEP_MARGIN)


_GATE = "split == 'test' and exit == 'PonderNet' and threshold == 0.5"
_DEEP, _DIGITS = budget.TASKS["deep chains"], budget.TASKS["digits"]
# Each case: its claim, its model, its test, and the experiments whose seeds count.
CASES: list[tuple[str, str, Callable[[str, pd.DataFrame], Outcome], list[Experiment]]] = [
    ("C6", "ponder-general", _per_link, [dummies.MATCHED]),
    ("H1", "ponder", _never_asked, [variables.INTERRUPTED]),
    ("H1", "ponder-modular", _never_asked, [variables.INTERRUPTED]),
    ("H2", "ponder-raw", partial(_by_depth, "name == 'Ponder'", "steps"), [deep.PONDER]),
    ("H2", "ponder-deep", partial(_by_depth, _GATE, "mean_steps"), [_DEEP]),
    (
        "H2",
        "ponder-modular",
        partial(_by_depth, "operator == 'mixed'", "expected_steps"),
        [deep.MODULAR_PONDER],
    ),
    ("H2", "ponder-graphs", _graph_slope, [graphs.BOTH]),
    ("H2", "ponder-digits", _product_over_sum, [digits.BY_GROUP]),
    ("H3", "ponder-deep", _gate_lead, [_DEEP]),
    ("H3", "ponder-graphs", _graph_lead, [graphs.BOTH]),
    ("H3", "ponder-digits", _gate_lead, [_DIGITS]),
    ("H3", "ponder-modular", _modular_lead, [deep.MODULAR, deep.MODULAR_PAIR]),
]


def of_studies(lab: Lab, *claims: str, case: str | None = None) -> pd.DataFrame:
    """C6 and H1–H3, or those named: a row for each case whose tables the workspace has. A run that
    did not learn its task is left out, and counted. Only H3 reads baselines."""
    found, left_out = [], []
    named = (x for x in CASES if x[0] in (claims or STATEMENTS) and case in (None, x[1]))
    for claim, model, judge, experiments in named:
        if tables := [x for each in experiments if (x := each.stored(lab)) is not None]:
            table = pd.concat(tables[:1] if lab.trains else tables)  # they differ only in seeds
            baselines = [model.replace("ponder", "loop")] if claim == "H3" else []
            table = table[table.model.isin([model, *baselines])]
            has_learnt = table[table.model == model].learnt.any()
            outcome = judge(model, table[table.learnt] if has_learnt else table)
            found.append(outcome if has_learnt else replace(outcome, result=INCONCLUSIVE))
            left_out.append(len(table[~table.learnt].drop_duplicates(["model", "seed"])))
    return table_of(found).assign(left_out=left_out)


def of_priors(lab: Lab) -> pd.DataFrame:
    """C4 under each other prior whose tables the workspace has."""
    found = [table_of([])]
    for each in paper.PRIORS:
        if (table := each.stored(lab)) is not None:
            rows = paper.mean_steps(table, each.configs(lab)[0].model.steps)
            found.append(of_halting(rows, paper.name_of(each, lab)).head(1))
    return pd.concat(found[1:] or found, ignore_index=True)


def h1_of_the_papers_model() -> pd.DataFrame:
    table = variables.INTERRUPTED.table(Lab(), [trained.shipped("ponder-faithful")])
    return table_of([_never_asked("ponder-faithful", table)])
