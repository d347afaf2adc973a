import random
from dataclasses import replace
from itertools import product

import matplotlib
import nbformat
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import paperlib
from helpers import DATA, ROOT, tiny
from paperlib import halting, inference, parse, recording, tasks
from paperlib.config import FIGURES, LAPTOP, SMOKE, TEXT_MARKS
from paperlib.experiments import Experiment, budget, claims, controls, dummies, paper, variables
from paperlib.files import BadFile
from paperlib.runs import asking, trained
from paperlib.runs.lab import Lab
from paperlib.runs.store import Run
from paperlib.runs.variants import Cell
from paperlib.tasks import mixed
from paperlib.tasks.mixed import GENERAL_DATA


@settings(max_examples=60)
@given(
    st.integers(0, 10**6), st.integers(1, 4), st.lists(st.integers(0, 199), min_size=5, max_size=5)
)
def test_kinds_of_dummy_change_nothing_but_the_dummies(seed, depth, constants):
    drawn = [mixed.draw(random.Random(seed), kind, depth, constants) for kind in mixed.MIX]
    for problem in drawn:
        assert (problem.answer, problem.depth) == (sum(constants[:depth]), depth)
        assert problem.constants == drawn[0].constants and problem.question == drawn[0].question
        assert tasks.why_unfamiliar(problem, GENERAL_DATA) is None


@pytest.mark.parametrize(
    ("kind", "depths"),
    [
        ("chain", [3, 4, 5]),
        ("branch", [2, 2, 2]),
        ("constant", [1, 1, 1]),
        ("second_chain", [1, 2, 3]),
    ],
)
def test_each_kind_attaches_its_dummies_as_it_says(kind, depths):
    problem = mixed.draw(random.Random(0), kind, 2, [1, 2, 30, 40, 50])
    spare = sorted((e for e in problem.equations if e.constants[0] > 2), key=lambda e: e.constants)
    assert [replace(problem, question=(e.name,)).depth for e in spare] == depths


@settings(max_examples=60)
@given(st.integers(0, 10**6), st.integers(0, 199))
def test_each_style_of_numbers_is_what_it_says(seed, largest):
    drawn = {s: mixed.draw_numbers(random.Random(seed), s, 5, largest) for s in mixed.STYLES}
    assert all(len(xs) == 5 and 0 <= min(xs) <= max(xs) <= largest for xs in drawn.values())
    assert len(set(drawn["equal"])) == 1 and len(set(drawn["two values"])) <= 2
    assert max(drawn["one digit"]) < 10 and max(drawn["close"]) - min(drawn["close"]) < 10
    assert not any(x % 10 for x in drawn["round"])


def test_mixed_data_has_every_group_and_no_overlap():
    dataset = tasks.build(replace(GENERAL_DATA, setting=(400,) * 4), 0)
    everything = [*dataset.train, *dataset.validation, *dataset.test]
    assert len(set(everything)) == len(everything) > 1500 and len(dataset.test) == 40
    groups = {(p.depth, p.n_equations) for p in dataset.train}
    assert groups == {(d, n) for d in range(1, 5) for n in range(d, 6)}


@pytest.mark.parametrize("kind", mixed.KINDS)
@pytest.mark.parametrize("depth", [1, 2, 3, 4])
def test_the_shipped_general_model_answers_each_kind(kind, depth):
    rng = random.Random(999)
    problems = [mixed.draw(rng, kind, depth, rng.choices(range(200), k=5)) for _ in range(60)]
    assert paperlib.solve(paperlib.load("ponder-general"), problems).correct.mean() >= 0.9


@pytest.mark.filterwarnings("error")
def test_the_general_model_answers_what_people_type():
    typed = {
        "a=1, c=5, b=a+1, b=?": 2,
        "x=3, y=4, y=?": 4,
        "a=1, b=a+1, c=b+1, d=c+1, d=?": 4,
        "a=10, b=a+10, c=b+10, d=c+10, d=?": 40,
        "a=10, b=a+11, c=b+12, d=c+13, d=?": 46,
        "a=100, b=a+1, c=b+1, c=?": 102,
    }
    table = paperlib.solve(paperlib.load("ponder-general"), typed)
    assert table.prediction.tolist() == list(typed.values())


def test_each_control_is_another_run_and_the_general_model_starts_from_the_published_ponder():
    rungs = {each.configs(Lab("laptop"))[0] for each in controls.LADDER.values()}
    assert len(rungs) == len(controls.LADDER)
    general = dummies.GENERAL.config(SMOKE, 0)
    assert general.parent.parent == Cell("ponder", FIGURES).config(SMOKE, 0)
    for earlier in (general.parent, general.parent.parent):
        assert {*tasks.build(earlier.data, 0).train} < dummies.used_problems(general)


def test_matched_problems_differ_in_one_thing():
    chain, branch = (dummies.Variant(kind, 2, 3).problem("x") for kind in ("chain", "branch"))
    assert chain != branch and chain.constants == branch.constants
    assert len(str(chain)) == len(str(branch))
    short, long = (dummies.Variant("chain", 2, 3, 1, digits).problem("x") for digits in (1, 3))
    assert short.answer == long.answer and len(str(long)) == len(str(short)) + 6


def test_the_steps_for_each_dummy_recover_known_effects():
    table = pd.DataFrame(dummies.variants()).assign(seed=0)
    per_dummy = table.kind.map({"chain": 0.5, "branch": 0.2}).fillna(0)
    table["expected_steps"] = per_dummy * table.dummies + 0.05 * table.dummy_digits + table.depth
    sizes = [dummies.per_dummy(table, kind).item() for kind in mixed.KINDS]
    assert sizes == pytest.approx([0.5, 0.2, 0, 0])


def test_the_playground_explains_a_problem_that_no_model_can_spell():
    model, problem = tiny(), parse("a=1, b=1, c=1, d=1, e=1, f=7, f=?")
    assert inference.predict(model, [problem]).prediction.isna().all()
    assert "more variables" in asking.caveat(model, problem)


@pytest.mark.parametrize("kind", ["vanilla", "loop", "ponder"])
@pytest.mark.parametrize("task", [{}, {"vocabulary": TEXT_MARKS + "01"}], ids=["sums", "text"])
def test_the_playground_runs_to_its_end_with_a_readers_own_model(kind, task):
    notebook = nbformat.read(ROOT / "notebooks" / "12_playground.ipynb", 4)
    code = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "code")
    names = {"own": tiny(kind, **task)}
    with matplotlib.rc_context(), pd.option_context("display.max_colwidth", 50):
        exec(code.replace("paperlib.explore()", "paperlib.explore(own)"), names)
    assert names["panel"].model is names["own"]
    assert len(names["answers"]) == (1 if task else 6)
    assert len(names["stopped"]) == (2 if kind == "ponder" else 1)


def test_a_study_is_measured_once_and_a_cut_table_is_refused(tmp_path, monkeypatch):
    run, calls = Run.open(DATA / "format1"), []
    study = Experiment([], (), "toy", lambda *_: calls.append(1) or pd.DataFrame({"x": [1, 2, 3]}))
    lab = Lab("smoke", out=tmp_path)
    assert claims.of_studies(lab, "C6", "H1").empty and not list(tmp_path.iterdir())
    monkeypatch.setattr(Lab, "runs", lambda *_: [run])
    assert study.table(lab).equals(study.table(lab)) and len(calls) == 1
    path = run.table_path("toy", lab.results)
    path.write_bytes(path.read_bytes()[:-4])
    with pytest.raises(BadFile, match=f"{path.name}: it is truncated"):
        study.table(lab)


def test_studies_are_published_on_three_seeds():
    assert Lab().for_studies().seeds == (0, 1, 2)
    assert paper.TABLE.lab(Lab()).seeds == (0, 1, 2, 3, 4)
    assert variables.INTERRUPTED.lab(Lab(seeds="3-4")).seeds == (10, 11, 12, 13, 14)
    assert variables.INTERRUPTED.lab(Lab("smoke", seeds=3)).seeds == (3,)
    with pytest.raises(ValueError, match="published for seeds"):
        Lab(seeds=4).for_studies()


@pytest.mark.parametrize("text", ["c=5, a=3, d=c*2, b=a*4, b=? mod 7", "b=a+7, a=104, b=?"])
def test_a_donor_differs_in_one_number_and_in_its_answer(text):
    problem = parse(text)
    config = replace(GENERAL_DATA, modulus=problem.modulus)
    for seed in range(20):
        other = variables.donor(problem, random.Random(seed), config)
        assert len(set(other.equations) - set(problem.equations)) == 1
        assert other.answer != problem.answer and len(str(other)) == len(str(problem))


def test_an_interruption_keeps_nothing_of_the_questions_position():
    model = paperlib.load("ponder-modular")
    source = variables.source_of(model, [parse("a=3, b=a*4, c=b+1, c=? mod 7")])
    with torch.no_grad():
        state = recording.start(model, source).advance(6).states[-1]
        noise, usual = 10 * torch.randn(state.shape[2]), variables.resumed(model, source, state)[1]
        for position, is_kept in ((0, False), (2, True)):
            changed = state.index_add(1, torch.tensor(position), noise[None, None])
            assert torch.equal(variables.resumed(model, source, changed)[1], usual) != is_kept


def test_the_shares_of_halting_steps_agree_with_the_runs_own_scores():
    run = trained.shipped("ponder")
    table = paper.PRIORS[0].measure(run, 20).assign(model="ponder", seed=0, learnt=True)
    problems = tasks.fresh_problems(replace(run.config.data, fresh=20), run.config.seed)
    scored = inference.score(run.model(), problems).groupby(["depth", "n_equations"])
    means = paper.mean_steps(table, run.config.model.steps)
    ours = means.set_index(["depth", "n_equations"])[["steps"]]
    assert len(ours) == 5
    pd.testing.assert_frame_equal(
        ours, scored[list(ours)].mean().astype(float).loc[ours.index], atol=1e-3
    )


def test_the_general_model_first_trains_on_second_chains():
    *_, parent, first, last = dummies.GENERAL.config(LAPTOP, 0).lineage()
    assert parent == Cell("ponder", FIGURES).config(LAPTOP, 0)
    assert (last.data, last.model) == (GENERAL_DATA, replace(parent.model, steps=10))
    problems = mixed.make_mixed(replace(first.data, setting=(0, 200))).train
    full = [problem for problem in problems if problem.n_equations == 4]
    assert full and all(sum(not e.inputs for e in p.equations) == 2 for p in full)


def test_overrides_that_a_studys_task_cannot_use_leave_it_unjudged(tmp_path):
    lab = Lab("smoke", out=tmp_path, overrides="max_constant=9")
    assert claims.of_studies(lab, "H1", "H3").empty
    with pytest.raises(ValueError, match="unknown kind of dummy 'chains'"):
        tasks.check(replace(GENERAL_DATA, dummies="chains"))


@pytest.mark.parametrize("preset", ["laptop", "plain"])
def test_the_priors_are_the_papers_three_and_the_authors(preset):
    names = {paper.name_of(each, Lab(preset)) for each in (paper.JUDGED, *paper.PRIORS)}
    assert names == {"β = 0.1", "β = 0.01", "β = 0.001", "the authors' regulariser"}


def test_each_exit_scores_on_each_split_what_solving_with_its_rule_does(chains, monkeypatch):
    run = trained.shipped("ponder")
    monkeypatch.setattr(tasks, "build", lambda *_: chains)
    measured = budget.TASKS["the paper's task"].measure(run, 0)
    table = measured.set_index(["split", "exit", "threshold"])[["mean_steps", "accuracy"]]
    rules = {"PonderNet": halting.cumulative(0.3), "confidence exit": halting.confident(0.3)}
    for split, method in product(("validation", "test"), rules):
        solved = paperlib.solve(run.model(), getattr(chains, split), halt=rules[method])
        expected = [solved.steps.mean(), solved.correct.mean()]
        assert table.loc[split, method, 0.3].tolist() == pytest.approx(
            [round(x, 5) for x in expected]
        )


def test_a_wait_ends_at_the_first_good_validation_or_else_at_the_last():
    accuracies = {
        (controls.SCALED, 0): [0.3, 0.3, 0.3, 0.4],
        (controls.SCALED, 1): [0.3, 0.6, 0.4, 1.0],
        (controls.EQUAL, 0): [0.3, 0.5, 0.9],
        (controls.EQUAL, 1): [0.7, 1.0],
    }
    rows = [(*run, 500 * n, x) for run, xs in accuracies.items() for n, x in enumerate(xs, 1)]
    curves = pd.DataFrame(rows, columns=["runs", "seed", "step", "accuracy"])
    assert controls.reaching(curves).step.tolist() == [2000, 1000, 1000, 500]
    assert controls.wait_ratio(curves) == pytest.approx((0.5, 0.5, 0.5))
    later = curves.assign(accuracy=curves.accuracy.where(curves.accuracy >= 0.9, 0))
    assert controls.wait_ratio(later).mean == pytest.approx((0.75 * 0.5) ** 0.5)
    renamed = curves.replace(controls.SCALED, "another")
    assert controls.wait_ratio(renamed, "another") == controls.wait_ratio(curves)
