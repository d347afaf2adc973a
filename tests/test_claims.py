"""The verdict rules, on made-up results whose verdict is known."""

import math

import numpy as np
import pandas as pd
import pytest

from paperlib import Lab, make_dataset, parse
from paperlib.config import MODELS
from paperlib.report import _halts as halts
from paperlib.report import _outcome as rules
from paperlib.report import _verdicts as verdicts
from paperlib.report import _wording as wording
from paperlib.report import effects, shortcuts
from paperlib.report._outcome import (
    FAILS,
    HOLDS,
    INCONCLUSIVE,
    NOT_RUN,
    PARTLY,
    TOO_FEW,
    UNTESTABLE,
    Outcome,
)
from paperlib.report.analysis import PAPER_TABLE1
from paperlib.report.effects import Interval, interval

NOISE = [-0.02, -0.01, 0, 0.01, 0.02]


def test_the_interval_is_students_and_one_seed_gives_none():
    assert interval([1, 2, 3, 4, 5]) == pytest.approx((3, 1.0368, 4.9632), abs=1e-4)
    alone = interval([1.5, math.nan])
    assert f"{alone}" == "+1.50" and not alone.excludes_zero and not alone.within(99)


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
        (halting(0, "size").assign(expected_steps=lambda rows: rows.n_equations), HOLDS),
        (halting(0.5, "size", seeds=1), INCONCLUSIVE),
    ],
)
def test_c4(fresh, verdict):
    assert verdicts.halting_slope(fresh, "n_equations").result == verdict


@pytest.mark.parametrize(
    ("fresh", "verdict"),
    [
        (halting(0, "depth"), HOLDS),
        (halting(0.1, "depth"), HOLDS),
        (halting(0.24, "depth"), INCONCLUSIVE),
        (halting(0.3, "depth"), FAILS),
        (halting(-0.5, "depth", at_ceiling=0.9), FAILS),
        (halting(0, "depth", at_ceiling=1.0), HOLDS),
        (halting(0.5, "depth").assign(at_ceiling=0.51), INCONCLUSIVE),
        (halting(0, "depth").assign(learnt=False), INCONCLUSIVE),
        (halting(0, "depth", seeds=1), INCONCLUSIVE),
    ],
)
def test_c5(fresh, verdict):
    assert verdicts.halting_slope(fresh, "depth").result == verdict


def test_a_wide_interval_shows_neither_an_effect_nor_its_absence():
    wide = Interval(0.1, -0.3, 0.5)
    assert rules.no_difference(wide, 0.25) == rules.rises(wide, 0.25) == INCONCLUSIVE


def test_the_seed_is_the_unit_however_many_problems_it_has():
    fresh = halting(0.5, "size").query("depth == 2")
    lopsided = pd.concat([fresh, *[fresh.query("seed == 0 and n_equations == 2")] * 50])
    assert effects.slopes(lopsided, "n_equations").tolist() == pytest.approx(
        [0.5 + e for e in NOISE]
    )


def test_effects_for_right_answers_leave_out_the_wrong_ones():
    right = halting(0.5, "size").query("depth == 2").assign(correct=True)
    scored = pd.concat([right, right.assign(correct=False, steps=6)])
    sizes = effects.halting_effects(scored.assign(expected_steps=2 * scored.steps), "n_equations")
    assert sizes["mean"].tolist() == pytest.approx([0.25, 0.5, 0.5, 1])


@pytest.mark.parametrize(
    ("passed", "seeds", "expected"),
    [(5, 5, True), (4, 5, True), (3, 5, None), (2, 5, None), (1, 5, False), (3, 3, None)],
)
def test_learnt(passed, seeds, expected):
    assert rules.learnt(pd.Series([0.95] * passed + [0.949] * (seeds - passed))) is expected


def table1(accuracy):
    rows = [
        (setting, model, seed, depth, accuracy(setting, model, seed, depth))
        for setting in PAPER_TABLE1.index
        for model in MODELS
        for seed in range(5)
        for depth in (2, 3)
    ]
    return pd.DataFrame(rows, columns=["setting", "model", "seed", "depth", "correct"])


def test_c1_is_judged_row_by_row_and_seed_by_seed():
    def with_gap(gap):
        def accuracy(setting, model, seed, _):
            return seed / 10 + (gap(seed) if (setting, model) == ("1K/0/0", "loop") else 0)

        found = verdicts.c1(table1(accuracy), "laptop")
        return found.result, wording.evidence(found)

    assert with_gap(lambda seed: 0.01)[0] == HOLDS
    assert with_gap(lambda seed: 5 * NOISE[seed])[0] == INCONCLUSIVE
    verdict, ours = with_gap(lambda seed: 0.05)
    assert verdict == FAILS and "4 of 5 rows; does not hold on 1K/0/0" in ours
    assert "Corrected" not in ours
    verdict, ours = with_gap(lambda seed: 0.045 + NOISE[seed])
    assert verdict == FAILS and "15 comparisons, the verdict would be inconclusive" in ours
    verdict, ours = with_gap(lambda seed: 0.015 + NOISE[seed] / 2)  # above 0, but mostly inside
    assert verdict == INCONCLUSIVE and "would take about 13 seeds" in ours


@pytest.mark.parametrize(
    ("failing", "c2", "c3"),
    [
        (lambda setting, seed, depth: setting == "1K/5K/0", HOLDS, HOLDS),
        (lambda setting, seed, depth: False, FAILS, HOLDS),
        (lambda setting, seed, depth: setting == "1K/5K/0" and seed < 3, INCONCLUSIVE, HOLDS),
        (lambda setting, seed, depth: depth == 3, FAILS, FAILS),
        (lambda setting, seed, depth: True, FAILS, INCONCLUSIVE),
    ],
)
def test_c2_and_c3(failing, c2, c3):
    test = table1(lambda setting, _, seed, depth: 0.4 if failing(setting, seed, depth) else 0.99)
    assert (verdicts.c2(test, "laptop").result, verdicts.c3(test, "laptop").result) == (c2, c3)


def test_a_claim_without_its_study_is_not_run_and_one_seed_is_named():
    alone = verdicts.c1(table1(lambda *_: 0.5).query("seed == 0"), "laptop")
    table = wording.claim_rows([alone, verdicts.whole_of("H1", [])])
    assert table.verdict.tolist() == [INCONCLUSIVE, NOT_RUN]
    assert table.ours[0].startswith("One seed gives no interval")


@pytest.mark.parametrize(
    ("accuracies", "expected"),
    [
        ([0.9, 0.9, 0.9], True),
        ([1.0, 0.95, 0.75], True),
        ([1.0, 1.0, 0.4], None),
        ([1.0, 0.89, 0.89], None),
        ([1.0, 0.4, 0.4], False),
        ([0.89, 0.89, 0.89], False),
    ],
)
def test_on_three_seeds_the_mean_and_two_seeds_must_agree(accuracies, expected):
    assert rules.learnt_on_three(pd.Series(accuracies)) is expected


def faithful(failing=lambda setting, model, depth: setting == "1K/5K/0"):
    """Three seeds on rows 3 and 4, and one on the others; 0.92 is learnt only at 0.9."""
    test = table1(lambda setting, model, _, depth: 0.4 if failing(setting, model, depth) else 0.92)
    return test.query("seed == 0 or (seed < 3 and setting in ('1K/5K/0', '1K/15K/0'))")


@pytest.mark.parametrize(
    ("test", "each", "whole"),
    [
        (faithful(), [HOLDS] * 3, HOLDS),
        (faithful(lambda *_: False), [FAILS] * 3, FAILS),
        (
            faithful(lambda setting, model, _: setting == "1K/5K/0" or model == "ponder"),
            [HOLDS, HOLDS, FAILS],
            PARTLY,
        ),
        (
            faithful().query("model == 'loop' or seed < 2 or setting == '1K/5K/0'"),
            [TOO_FEW, HOLDS, TOO_FEW],
            PARTLY,
        ),
        (faithful().query("seed == 0"), [TOO_FEW] * 3, TOO_FEW),
        (faithful().query("setting == '1K/0/0'"), [NOT_RUN] * 3, NOT_RUN),
    ],
)
def test_under_faithful_c2_is_judged_for_each_model(test, each, whole):
    found = verdicts.c2(test, "faithful")
    assert ([part.result for part in found.parts], found.result) == (each, whole)
    assert ("Yes, for" in (brief := wording.brief(found))) == (whole == PARTLY)
    assert ("0.92 with 15K and 0.40 with 5K" in brief) == (HOLDS in each)
    assert ("no for Ponder, which mostly fails with" in brief) == (each == [HOLDS, HOLDS, FAILS])
    assert (f"Loop: {each[1]}." in wording.evidence(found)) == (whole not in (NOT_RUN, TOO_FEW))
    assert ("too few seeds" in brief.lower()) == (TOO_FEW in each)


@pytest.mark.parametrize(
    ("test", "verdict"),
    [
        (faithful(), HOLDS),
        (faithful(lambda setting, model, depth: depth == 3), FAILS),
        (faithful(lambda setting, model, depth: depth == 3 and model == "loop"), INCONCLUSIVE),
        (faithful(lambda *_: True), INCONCLUSIVE),
        (faithful().query("model == 'loop'"), INCONCLUSIVE),
        (faithful().query("setting == '1K/0/0'"), NOT_RUN),
    ],
)
def test_under_faithful_c3_pools_the_three_models(test, verdict):
    assert verdicts.c3(test, "faithful").result == verdict


def test_the_front_page_names_the_models_behind_a_mixed_result():
    def brief(judge, failing):
        return wording.brief(judge(faithful(failing), "faithful"))

    def only_vanilla(setting, model, depth):
        return model != "vanilla" or setting == "1K/5K/0"

    assert brief(verdicts.c2, only_vanilla).endswith(
        "; no for Loop and Ponder, which mostly fail with 15K too"
    )
    assert brief(verdicts.c3, only_vanilla) == (
        "**Open**: accuracy 0.92 for Vanilla; no other model learnt depth 2"
    )
    assert brief(verdicts.c3, lambda *_: True) == "**Open**: no model learnt depth 2"
    for weak in ("Vanilla", "Ponder"):
        gap = brief(verdicts.c1, lambda setting, model, depth, weak=weak: model == weak.lower())
        assert gap.startswith("**No**") and f" leads {weak} by " in gap


def test_under_faithful_c1_is_judged_on_the_rows_with_three_seeds():
    found = verdicts.c1(faithful(), "faithful")
    assert found.result == HOLDS and set(wording.gap_rows(found).setting) == {"1K/5K/0", "1K/15K/0"}
    assert verdicts.c1(faithful().query("model == 'loop'"), "faithful").result == NOT_RUN
    assert wording.brief(verdicts.c1(faithful().query("seed == 0"), "faithful")) == "Too few seeds"


def test_each_preset_has_its_own_column_of_verdicts():
    laptop = verdicts.c2(table1(lambda *_: 0.99), "laptop")
    presets = {"faithful": [verdicts.c2(faithful(), "faithful")], "laptop": [laptop]}
    assert wording.brief_table(presets, "notebooks/{}").iloc[0].tolist() == [
        "[C2](notebooks/03_table1.ipynb). Depth 2 needs 15K problems; 5K fail",
        "**Yes**: accuracy 0.92 with 15K and 0.40 with 5K",
        "**No**: accuracy 0.99 with 15K and 0.99 with 5K",
    ]


def test_the_papers_model_comes_first_and_a_labs_own_runs_replace_the_committed_ones():
    own = [Outcome("C2", result=HOLDS), Outcome("H3", result=FAILS)]
    beside = verdicts.by_preset(Lab(), own)
    assert list(beside) == ["faithful", "laptop"] and beside["faithful"][1].result == NOT_RUN
    assert verdicts.by_preset(Lab("faithful"), own) == {"faithful": own}


def test_shortcuts_score_what_counting_says():
    """Depth 2 has 2, 3 or 4 equations equally often, so a random other number fits 11 in 18."""
    problems = make_dataset((0, 3000, 0)).train
    scores = [shortcuts.expected_accuracy(rule, problems) for rule in shortcuts.RULES.values()]
    assert scores == pytest.approx([1 / 200, 1 / 3, 11 / 18], abs=0.025)
    assert shortcuts.constant_plus_another(parse("a=7, a=?")) == [7]


def test_one_lookup_is_always_right_on_the_papers_data_and_follows_no_chain():
    dataset = make_dataset((1000, 1000, 1000))
    assert shortcuts.expected_accuracy(shortcuts.one_lookup, dataset.train) == 1
    for dummies in ("d=a+500", "d=c+7, e=d+500"):
        assert shortcuts.one_lookup(parse(f"a=1, b=a+2, c=b+3, {dummies}, c=?")) == [506]


@pytest.mark.parametrize(
    ("failing", "c2"),
    [
        (lambda setting, model: setting == "1K/5K/0", HOLDS),
        (lambda setting, model: True, FAILS),
        (lambda setting, model: (setting, model) == ("1K/5K/0", "loop"), INCONCLUSIVE),
    ],
)
def test_with_few_seeds_all_runs_must_agree(failing, c2):
    test = table1(lambda setting, model, *_: 0.4 if failing(setting, model) else 0.99)
    test = test.query("seed == 0 or (model == 'loop' and seed < 3)")
    found = verdicts.c2(test, "plain")
    assert found.result == c2 and "of 5 runs" in wording.evidence(found)
    assert verdicts.c2(test, "laptop").result == INCONCLUSIVE
    assert verdicts.c2(test.query("seed == 1"), "plain").result == INCONCLUSIVE


@pytest.mark.parametrize(
    ("found", "verdict"),
    [
        ([HOLDS, HOLDS], HOLDS),
        ([HOLDS, FAILS], PARTLY),
        ([HOLDS, UNTESTABLE], PARTLY),
        ([FAILS, UNTESTABLE], FAILS),
        ([FAILS, INCONCLUSIVE], INCONCLUSIVE),
        ([UNTESTABLE], INCONCLUSIVE),
    ],
)
def test_a_claim_with_several_cases(found, verdict):
    assert rules.over_cases(found) == verdict


@pytest.mark.parametrize(
    ("failed", "verdict"), [([], INCONCLUSIVE), ([4], HOLDS), (range(5), INCONCLUSIVE)]
)
def test_a_run_that_did_not_learn_is_left_out_and_counted(failed, verdict):
    table = halting(0.5, "size").assign(model="ponder", learnt=lambda x: ~x.seed.isin(failed))
    table.loc[table.seed == 4, "expected_steps"] = -2 * table.n_equations
    (row,) = wording.case_rows([verdicts.of_case(verdicts.CASES[0], table, Lab())]).itertuples()
    assert (row.seeds, row.left_out, row.verdict) == (5, len(failed), verdict)


def test_an_answer_settles_at_its_last_change():
    answers = np.array([[7, 7, 7, 7], [1, 7, 7, 7], [7, 1, 7, 7], [7, 7, 7, 1]])
    assert halts.settled_steps(answers).tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("low", "high", "verdict"),
    [(0.021, 0.08, HOLDS), (0.005, 0.09, INCONCLUSIVE), (0.001, 0.019, FAILS)],
)
def test_a_rise_must_clear_the_margin(low, high, verdict):
    assert rules.rises(Interval((low + high) / 2, low, high), 0.02) == verdict


@pytest.mark.parametrize(
    ("link", "other", "verdict", "words"), [(0.5, 0, HOLDS, "Yes"), (0.5, 0.5, FAILS, "No")]
)
def test_c6_is_the_asked_chain_less_another_chain(link, other, verdict, words):
    rows = [
        (seed, kind, dummies, (1 + extra) * dummies)
        for seed in range(5)
        for kind, extra in {"chain": link + NOISE[seed], "branch": 0, "second_chain": other}.items()
        for dummies in range(4)
    ]
    table = pd.DataFrame(rows, columns=["seed", "kind", "dummies", "expected_steps"])
    found = verdicts.per_link(table.assign(depth=2, needed_digits=0))
    assert (found.estimate, found.result) == (pytest.approx(link - other), verdict)
    assert wording.brief(found).startswith(f"**{words}**")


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
def test_h1(changes, verdict):
    shares = dict.fromkeys(["never asked", "asked before", "donor's states, donor's value"], 0.9)
    shares |= {"fresh start": 0.1, "own states, donor's value": 0.0, "constant": 1.0} | changes
    rows = [(1, "never asked", shares.pop("constant")), *((8, *x) for x in shares.items())]
    table = pd.DataFrame(rows, columns=["depth", "case", "share"])
    table = table.merge(pd.Series(range(3), name="seed"), how="cross")
    assert verdicts.never_asked(table).result == verdict


@pytest.mark.parametrize(
    ("own", "loop", "verdict", "best"),
    [
        (0.7, 0.8, HOLDS, "Loop (every step), confidence"),
        (0.7, 0.89, FAILS, "Loop (every step), confidence"),
        (0.9, 0.8, FAILS, "Ponder, fixed step"),
    ],
)
def test_h3_needs_a_lead_over_the_best_way_of_stopping_without_a_gate(own, loop, verdict, best):
    ways = [("PonderNet", "gate", 0.9), ("PonderNet", "fixed step", own)]
    ways += [("every step", "confidence", loop), ("last step", "fixed step", 0.1)]
    rows = [
        (seed, split, *x) for seed in range(3) for split in ("validation", "test") for x in ways
    ]
    table = pd.DataFrame(rows, columns=["seed", "split", "training", "exit", "accuracy"])
    found = verdicts.gate_lead(table.assign(threshold=0.5, mean_steps=4))
    assert found.result == verdict and found.facts["baseline"] == best


def test_a_claim_that_holds_in_part_names_the_cases_that_fail_and_those_that_are_open():
    each, effect = {"a": FAILS, "b": HOLDS, "c": INCONCLUSIVE}, Interval(0.05, 0.0, 0.1)
    cases = [Outcome("H3", name, effect, 0.02, result, "units") for name, result in each.items()]
    brief = wording.brief(verdicts.whole_of("H3", cases))
    assert brief == "**Yes, for b**: +0.050 units; no for a; open for c"


def test_a_method_can_be_paired_with_itself_or_with_one_that_is_absent():
    scores = pd.DataFrame({"seed": [0, 1], "name": "a", "steps": [2.0, 3.0]})
    assert effects.paired(scores, "name", "a", "a", "steps") == (0, 0, 0)
    assert effects.differences(scores, "name", "a", "b", "steps").isna().all()


def test_h3_names_the_cases_that_fail_even_while_another_is_open():
    each, effect = {"a": FAILS, "b": FAILS, "c": INCONCLUSIVE}, Interval(0.0, -0.1, 0.1)
    cases = [Outcome("H3", name, effect, 0.02, result, "units") for name, result in each.items()]
    brief = wording.brief(verdicts.whole_of("H3", cases))
    assert brief.startswith("**No, for a and b**") and brief.endswith("open for c")
