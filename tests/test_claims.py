"""The verdict rules, on made-up results whose verdict is known."""

import math
from types import SimpleNamespace

import pandas as pd
import pytest

from paperlib import Lab, make_dataset, parse
from paperlib.config import MODELS
from paperlib.experiments import claims, paper
from paperlib.experiments.claims import PARTLY, UNTESTABLE
from paperlib.report import analysis
from paperlib.report.analysis import FAILS, HOLDS, INCONCLUSIVE, PAPER_TABLE1, Interval, interval
from paperlib.tasks import chains

NOISE = [-0.02, -0.01, 0, 0.01, 0.02]


def test_the_interval_is_students_and_one_seed_gives_none():
    assert interval([1, 2, 3, 4, 5]) == pytest.approx((3, 1.0368, 4.9632), abs=1e-4)
    alone = interval([1.5, math.nan])
    assert f"{alone}" == "+1.50"
    assert analysis.rises(alone, 0) == analysis.no_difference(alone, 99) == INCONCLUSIVE


def halting(slope, x, seeds=5, correct=1.0, at_ceiling=0.0):
    """Each seed's slope is `slope` plus a little noise. The last seed has the given faults."""
    rows = [
        (seed, depth, size, 3 + (slope + NOISE[seed]) * {"depth": depth, "size": size}[x])
        + ((correct, at_ceiling) if seed == seeds - 1 else (1.0, 0.0))
        for seed in range(seeds)
        for depth, size in [(2, 2), (2, 3), (2, 4), (1, 4), (3, 4)]
    ]
    columns = ["seed", "depth", "n_equations", "steps", "correct", "at_ceiling"]
    return pd.DataFrame(rows, columns=columns).eval("expected_steps = steps").assign(learnt=True)


@pytest.mark.parametrize(
    ("fresh", "verdict"),
    [
        (halting(0.5, "size"), HOLDS),
        (halting(0.5, "size", at_ceiling=0.9), HOLDS),
        (halting(-0.5, "size"), FAILS),
        (halting(0, "size"), FAILS),
        (halting(0.1, "size"), FAILS),
        (halting(0, "size").assign(at_ceiling=0.9), FAILS),
        (halting(0.5, "size", correct=0.94), HOLDS),
        (halting(0, "size").assign(expected_steps=lambda rows: rows.n_equations), FAILS),
        (halting(0.25, "size"), INCONCLUSIVE),
        (halting(0.5, "size").assign(learnt=False), INCONCLUSIVE),
        (halting(0.5, "size", seeds=1), INCONCLUSIVE),
    ],
)
def test_c4(fresh, verdict):
    assert verdict == claims.overall(claims.of_halting(fresh, "")).C4


@pytest.mark.parametrize(
    ("fresh", "verdict"),
    [
        (halting(0, "depth"), HOLDS),
        (halting(0.1, "depth"), HOLDS),
        (halting(0.24, "depth"), INCONCLUSIVE),
        (halting(0.3, "depth"), FAILS),
        (halting(0.3, "depth").assign(expected_steps=3), FAILS),
        (halting(-0.5, "depth", at_ceiling=0.9), FAILS),
        (halting(0, "depth", at_ceiling=1.0), HOLDS),
        (halting(0.5, "depth").assign(at_ceiling=0.51), INCONCLUSIVE),
        (halting(0, "depth").assign(learnt=False), INCONCLUSIVE),
        (halting(0, "depth", seeds=1), INCONCLUSIVE),
    ],
)
def test_c5(fresh, verdict):
    assert verdict == claims.overall(claims.of_halting(fresh, "")).C5


def test_a_wide_interval_shows_neither_an_effect_nor_its_absence():
    wide = Interval(0.1, -0.3, 0.5)
    assert analysis.no_difference(wide, 0.25) == analysis.rises(wide, 0.25) == INCONCLUSIVE


def test_the_seed_is_the_unit_however_many_problems_it_has():
    fresh = halting(0.5, "size").query("depth == 2")
    lopsided = pd.concat([fresh, *[fresh.query("seed == 0 and n_equations == 2")] * 50])
    assert analysis.slopes(lopsided, "n_equations").tolist() == pytest.approx(
        [0.5 + e for e in NOISE]
    )


@pytest.mark.parametrize(
    ("passed", "seeds", "expected"),
    [(5, 5, True), (4, 5, True), (3, 5, None), (2, 5, None), (1, 5, False), (3, 3, None)],
)
def test_learnt(passed, seeds, expected):
    assert (
        claims.is_learnt(pd.Series([0.95] * passed + [0.949] * (seeds - passed)), False) is expected
    )


def table1(accuracy):
    rows = [
        (setting, model, seed, depth, accuracy(setting, model, seed, depth))
        for setting in PAPER_TABLE1.index
        for model in MODELS
        for seed in range(5)
        for depth in (2, 3)
    ]
    return pd.DataFrame(rows, columns=["setting", "model", "seed", "depth", "correct"])


def results(test, claim, is_faithful=False):
    cases = claims.of_accuracy(test, is_faithful)
    return cases[cases.claim == claim].set_index("case").result, claims.overall(cases)[claim]


@pytest.mark.parametrize(
    ("gap", "verdict"),
    [
        (lambda seed: 0.01, HOLDS),
        (lambda seed: 5 * NOISE[seed], INCONCLUSIVE),
        (lambda seed: 0.015 + NOISE[seed] / 2, INCONCLUSIVE),  # above 0, but mostly inside
        (lambda seed: 0.05, FAILS),
    ],
)
def test_c1_is_judged_row_by_row_and_seed_by_seed(gap, verdict):
    def accuracy(setting, model, seed, _):
        return seed / 10 + gap(seed) * (model == "loop") if setting == "1K/0/0" else 0.99

    each, whole = results(table1(accuracy), "C1")
    moved = ["1K/0/0, Vanilla − Loop", "1K/0/0, Loop − Ponder"]
    assert (set(each[moved]), set(each.drop(moved)), whole) == ({verdict}, {HOLDS}, verdict)
    assert len(each) == 15


@pytest.mark.parametrize(
    ("failing", "c2", "c3"),
    [
        (lambda setting, seed, depth: setting == "1K/5K/0", HOLDS, HOLDS),
        (lambda setting, seed, depth: False, FAILS, HOLDS),
        (lambda setting, seed, depth: setting == "1K/5K/0" and seed < 3, INCONCLUSIVE, HOLDS),
        (lambda setting, seed, depth: depth == 3, FAILS, FAILS),
        (lambda setting, seed, depth: True, INCONCLUSIVE, INCONCLUSIVE),
    ],
)
def test_c2_and_c3(failing, c2, c3):
    test = table1(lambda setting, _, seed, depth: 0.4 if failing(setting, seed, depth) else 0.99)
    assert (results(test, "C2")[1], results(test, "C3")[1]) == (c2, c3)


@pytest.mark.parametrize("is_faithful", [False, True])
def test_one_seed_settles_nothing_and_is_no_failure_to_train(is_faithful):
    cases = claims.of_accuracy(table1(lambda *_: 0.5).query("seed == 0"), is_faithful)
    assert set(cases.result) == {INCONCLUSIVE} and not cases.failed_to_train.any()


@pytest.mark.parametrize(
    ("accuracies", "expected"),
    [
        ([0.9, 0.9, 0.9], True),
        ([1.0, 0.95, 0.75], True),
        ([1.0, 1.0, 0.4], None),
        ([1.0, 0.89, 0.89], None),
        ([1.0, 0.4, 0.4], False),
        ([0.89, 0.89, 0.89], False),
        ([1.0, 1.0], None),
    ],
)
def test_on_three_seeds_the_mean_and_two_seeds_must_agree(accuracies, expected):
    assert claims.is_learnt(pd.Series(accuracies), True) is expected


def faithful(failing=lambda setting, model, depth: setting == "1K/5K/0"):
    """Three seeds; 0.92 is learnt only at 0.9."""
    test = table1(lambda setting, model, _, depth: 0.4 if failing(setting, model, depth) else 0.92)
    return test.query("seed < 3")


def ponder_fails(setting, model, _):
    return setting == "1K/5K/0" or model == "ponder"


@pytest.mark.parametrize(
    ("test", "each", "whole"),
    [
        (faithful(), [HOLDS] * 3, HOLDS),
        (faithful(lambda *_: False), [FAILS] * 3, FAILS),
        (faithful(ponder_fails), [HOLDS, HOLDS, INCONCLUSIVE], PARTLY),
        (
            faithful().query("model == 'loop' or seed < 2 or setting == '1K/5K/0'"),
            [INCONCLUSIVE, HOLDS, INCONCLUSIVE],
            PARTLY,
        ),
        (faithful().query("setting == '1K/0/0'"), [INCONCLUSIVE] * 3, INCONCLUSIVE),
    ],
)
def test_under_faithful_c2_is_judged_for_each_model(test, each, whole):
    found = results(test, "C2", True)
    assert (found[0].tolist(), found[1]) == (each, whole)


@pytest.mark.parametrize(
    ("test", "verdict"),
    [
        (faithful(), HOLDS),
        (faithful(lambda setting, model, depth: depth == 3), FAILS),
        (faithful(lambda setting, model, depth: depth == 3 and model == "loop"), PARTLY),
        (faithful(lambda setting, model, depth: setting == "1K/15K/5K"), INCONCLUSIVE),
        (faithful().query("setting == '1K/0/0'"), INCONCLUSIVE),
    ],
)
def test_under_faithful_c3_is_judged_for_each_model(test, verdict):
    assert results(test, "C3", True)[1] == verdict


def test_c1_stays_open_while_a_row_has_no_runs():
    assert results(faithful(), "C1", True)[1] == HOLDS
    each, whole = results(faithful().query("setting != '1K/0/0'"), "C1", True)
    assert each.index[each != HOLDS].str.startswith("1K/0/0").tolist() == [True] * 3
    assert whole == INCONCLUSIVE


def test_a_model_that_failed_to_train_refutes_nothing():
    cases = claims.of_accuracy(faithful(ponder_fails), True)
    assert cases.failed_to_train.equals(cases.case.str.contains("Ponder"))
    assert set(cases[cases.failed_to_train].result) == {INCONCLUSIVE}
    assert set(cases[~cases.failed_to_train].result) == {HOLDS}
    assert claims.overall(cases).C1 == INCONCLUSIVE


def test_shortcuts_score_what_counting_says():
    """Depth 2 has 2, 3 or 4 equations equally often, so a random other number fits 11 in 18."""
    problems = make_dataset((0, 3000, 0)).train
    scores = [chains.expected_accuracy(rule, problems) for rule in chains.SHORTCUTS.values()]
    assert scores == pytest.approx([1 / 200, 1 / 3, 11 / 18, 1], abs=0.025)
    assert chains.constant_plus_another(parse("a=7, a=?")) == [7]


def test_one_lookup_is_always_right_on_the_papers_data_and_follows_no_chain():
    dataset = make_dataset((1000, 1000, 1000))
    assert chains.expected_accuracy(chains.one_lookup, dataset.train) == 1
    for dummies in ("d=a+500", "d=c+7, e=d+500"):
        assert chains.one_lookup(parse(f"a=1, b=a+2, c=b+3, {dummies}, c=?")) == [506]


@pytest.mark.parametrize(
    ("found", "verdict"),
    [
        ([HOLDS, HOLDS], HOLDS),
        ([HOLDS, FAILS], PARTLY),
        ([HOLDS, UNTESTABLE], PARTLY),
        ([FAILS, UNTESTABLE], FAILS),
        ([FAILS, INCONCLUSIVE], INCONCLUSIVE),
        ([FAILS, INCONCLUSIVE, UNTESTABLE], INCONCLUSIVE),
        ([UNTESTABLE], INCONCLUSIVE),
    ],
)
def test_a_claim_with_several_cases(found, verdict):
    assert verdict == claims.overall(pd.DataFrame({"claim": "H1", "result": found})).H1


def test_halting_leaves_out_a_run_that_did_not_learn():
    table = halting(0.5, "size")
    table.loc[table.seed == 4, "steps"] = -2 * table.n_equations
    for learnt, expected in ((True, [5, INCONCLUSIVE]), (table.seed < 4, [4, HOLDS])):
        c4 = claims.of_halting(table.assign(learnt=learnt), "").iloc[0]
        assert [c4.seeds, c4.result] == expected


def test_a_priors_table_gives_the_mean_step_and_the_share_at_the_last():
    table = pd.DataFrame({"step": [2, 6], "share": [0.25, 0.75]})
    table = table.assign(model="ponder", seed=0, learnt=True, depth=2, n_equations=3)
    assert paper.mean_steps(table, 6)[["steps", "at_ceiling"]].to_numpy().tolist() == [[5, 0.75]]


@pytest.fixture
def study(monkeypatch):
    """Judges one case of `claims.CASES` as if the workspace had stored `table` for it."""

    def judge(claim, model, table):
        (test,) = (test for *case, test, _ in claims.CASES if case == [claim, model])
        if table is not None:
            table = table.assign(model=table.get("model", model), learnt=table.get("learnt", True))
        experiment = SimpleNamespace(stored=lambda lab: table)
        monkeypatch.setattr(claims, "CASES", [(claim, model, test, [experiment])])
        return claims.of_studies(Lab())

    return judge


def test_a_study_that_has_not_been_run_gives_no_case(study):
    assert study("C6", "ponder-general", None).empty


@pytest.mark.parametrize(
    ("failed", "seeds", "verdict"),
    [([], 5, INCONCLUSIVE), ([4], 4, HOLDS), (range(5), 5, INCONCLUSIVE)],
)
def test_a_run_that_did_not_learn_is_left_out_and_counted(study, failed, seeds, verdict):
    table = halting(0.5, "depth").assign(name="Ponder", learnt=lambda x: ~x.seed.isin(failed))
    if len(failed) < 5:
        table.loc[table.seed == 4, "steps"] = -2 * table.depth
    (row,) = study("H2", "ponder-raw", table).itertuples()
    assert (row.seeds, row.left_out, row.result) == (seeds, len(failed), verdict)


@pytest.mark.parametrize(
    ("low", "high", "verdict"),
    [(0.021, 0.08, HOLDS), (0.005, 0.09, INCONCLUSIVE), (0.001, 0.019, FAILS)],
)
def test_a_rise_must_clear_the_margin(low, high, verdict):
    assert analysis.rises(Interval((low + high) / 2, low, high), 0.02) == verdict


@pytest.mark.parametrize(("link", "other", "verdict"), [(0.5, 0, HOLDS), (0.5, 0.5, FAILS)])
def test_c6_is_the_asked_chain_less_another_chain(study, link, other, verdict):
    rows = [
        (seed, kind, dummies, (1 + extra) * dummies)
        for seed in range(5)
        for kind, extra in {"chain": link + NOISE[seed], "branch": 0, "second_chain": other}.items()
        for dummies in range(4)
    ]
    table = pd.DataFrame(rows, columns=["seed", "kind", "dummies", "expected_steps"])
    (found,) = study("C6", "ponder-general", table.assign(depth=2, needed_digits=0)).itertuples()
    assert (found.estimate, found.result) == (pytest.approx(link - other), verdict)


@pytest.mark.parametrize(
    ("changes", "verdict"),
    [
        ({}, HOLDS),
        ({"never asked": 0.5}, FAILS),
        ({"fresh start": 0.9}, FAILS),
        ({"donor's states, donor's value": 0.0}, FAILS),
        ({"never asked": 0.0, "constant": 0.5}, UNTESTABLE),
        ({"never asked": 0.5, "asked before": 0.5}, UNTESTABLE),
    ],
)
def test_h1(study, changes, verdict):
    shares = dict.fromkeys(["never asked", "asked before", "donor's states, donor's value"], 0.9)
    shares |= {"fresh start": 0.1, "own states, donor's value": 0.0, "constant": 1.0} | changes
    rows = [(1, "never asked", shares.pop("constant")), *((8, *x) for x in shares.items())]
    table = pd.DataFrame(rows, columns=["depth", "case", "share"])
    table = table.merge(pd.Series(range(3), name="seed"), how="cross")
    assert study("H1", "ponder", table).result.tolist() == [verdict]


@pytest.mark.parametrize(
    ("own", "loop", "lead", "verdict"),
    [(0.7, 0.8, 0.1, HOLDS), (0.7, 0.89, 0.01, FAILS), (0.9, 0.8, 0, FAILS)],
)
def test_h3_needs_a_lead_over_the_best_way_of_stopping_without_a_gate(
    study, own, loop, lead, verdict
):
    ways = [("ponder-deep", "Ponder", "PonderNet", 0.9), ("ponder-deep", "Ponder", "fixed", own)]
    ways += [("loop-deep", "Loop", "confidence", loop), ("loop-deep", "Loop", "fixed", 0.1)]
    rows = [
        (seed, split, *x) for seed in range(3) for split in ("validation", "test") for x in ways
    ]
    table = pd.DataFrame(rows, columns=["seed", "split", "model", "weights", "exit", "accuracy"])
    table = table.assign(threshold=0.5, mean_steps=4, n=100)
    (found,) = study("H3", "ponder-deep", table).itertuples()
    assert (found.estimate, found.result) == (pytest.approx(lead), verdict)


def test_a_method_can_be_paired_with_itself_or_with_one_that_is_absent():
    scores = pd.DataFrame({"seed": [0, 1], "name": "a", "steps": [2.0, 3.0]})
    assert analysis.differences(scores, "name", "a", "a", "steps").tolist() == [0, 0]
    assert analysis.differences(scores, "name", "a", "b", "steps").isna().all()
