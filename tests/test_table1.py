"""Table 1 under several presets, of which some cells may not be published."""

from dataclasses import replace

import pytest

from paperlib import Lab, tasks
from paperlib.config import FAITHFUL, ROW3, ROW4
from paperlib.experiments import claims, paper
from paperlib.report import analysis, figures
from paperlib.report.analysis import INCONCLUSIVE
from paperlib.runs import store
from paperlib.runs.lab import choose_beta
from paperlib.tasks import chains

TABLE = paper.slow_runs(FAITHFUL)


@pytest.fixture(scope="module")
def vanillas():
    return Lab().obtain([FAITHFUL.run("vanilla", ROW4, seed) for seed in range(3)])


@pytest.fixture
def publish(monkeypatch, vanillas):
    """Makes it seem that, of `faithful`'s runs, just these configs are published."""
    find, slow = store.find, {x for end in TABLE for x in end.lineage()}

    def only(configs):
        runs = {x: replace(vanillas[0], config=x) for end in configs for x in end.lineage()}
        monkeypatch.setattr(store, "find", lambda x, at: runs.get(x) if x in slow else find(x, at))

    return only


@pytest.mark.parametrize("count", [1, 44, 45])
def test_table_1_has_the_runs_that_are_published(publish, count):
    publish(TABLE[:count])
    assert [run.config for run in paper.table1_by_preset(Lab())["faithful"]] == TABLE[:count]


def test_faithful_has_the_beta_that_won_its_search():
    winner = choose_beta(Lab().obtain(paper.BETA_SEARCH), FAITHFUL.beta_tie).config
    lab = Lab("faithful", seeds=winner.seed)
    assert lab.configs("figures") == lab.configs([("ponder", "1K/15K/15K")]) == [winner]
    assert {run.recipe for run in paper.PAPERS_PONDERS} == {winner.recipe}
    assert set(Lab("faithful", seeds="0-2").configs("table1")) == set(TABLE)


def test_a_caption_names_the_preset_and_the_seeds_in_a_cell(vanillas):
    runs = vanillas + Lab().obtain(paper.PAPERS_PONDERS[:1])
    assert figures.origin(Lab(), "faithful", runs) == "faithful preset, 1–3 seeds"


def test_cells_that_are_not_published_settle_nothing(vanillas):
    assert set(analysis.with_row_names(analysis.accuracies(vanillas)).setting) == {"1K/15K/0"}
    assert set(claims.of_table1(vanillas, "faithful").result) == {INCONCLUSIVE}


def test_duplicates_are_left_out_by_their_place_in_the_test_set():
    (run,) = Lab().obtain([FAITHFUL.run("loop", ROW3, 0)])
    twins = set(map(str, chains.twins(tasks.build(run.config.data, 0))))
    test = run.predictions.query("split == 'test'")
    others, row = test[~test.problem.isin(twins)], paper.beside_shortcuts([run]).iloc[0]
    assert row["no twins"] == others.correct.mean() != row.accuracy
    assert row.twins == pytest.approx(len(twins) / len(test))
