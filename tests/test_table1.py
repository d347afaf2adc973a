"""Table 1 under several presets, of which some cells may not be published."""

import shutil
from dataclasses import replace

import pandas as pd
import pytest

from paperlib import Lab
from paperlib.config import FAITHFUL
from paperlib.report import _table1, _verdicts
from paperlib.studies import _controls
from paperlib.workspace import locations
from paperlib.workspace._cells import PLAIN_TABLE, POSITIONS


def test_the_published_runs_of_a_preset_are_found_in_the_tables_order():
    assert [run.config for run in _table1.published("plain")] == PLAIN_TABLE


def test_cells_that_are_not_published_stay_blank(tmp_path, monkeypatch):
    kept = [config for config in PLAIN_TABLE if config.data.setting == (1000, 15000, 0)]
    for run in Lab().obtain([config for config in kept if config.model.kind == "loop"]):
        shutil.copytree(run.folder, tmp_path / "results" / run.folder.name)
    monkeypatch.setattr(locations, "published", lambda: tmp_path)
    presets = {"plain": _table1.published("plain")}
    column = _table1.side_by_side(_table1.scores(presets))["`plain`"]
    assert column.tolist() == [*["– / – / –"] * 3, "– / 0.37 / –", "– / – / –"]
    assert _table1.caption(Lab(), presets).startswith("plain preset, 3 seeds")
    fit = _table1.seen_and_test(presets["plain"])
    assert len(fit) == 15 and fit.dropna().index.tolist() == [("1K/15K/0", "loop")]
    assert fit.loc["1K/15K/0", "loop"].tolist() == pytest.approx([0.33, 0.28, 0.37], abs=0.01)
    c1, c2, c3 = _verdicts.of_table1(presets["plain"], "faithful")
    assert c1.result == c2.result == c3.result == "not run"


def test_the_distance_bias_is_the_only_change_to_faithful_in_either_stage():
    for config in POSITIONS:
        usual = FAITHFUL.run(config.model.kind, config.data.setting, config.seed)
        for ours, theirs in zip(config.lineage(), usual.lineage(), strict=True):
            assert ours.model == replace(theirs.model, positions=config.model.positions)
            assert (ours.data, ours.recipe) == (theirs.data, theirs.recipe)


def test_each_kind_of_positions_is_judged_on_its_own_three_seeds():
    seeds = {"a": [0.5, 0.4, 0.95], "b": [1, 0.99, 0.85], "c": [1, 1, 0.4], "d": [1, 1]}
    rows = [(name, accuracy) for name, each in seeds.items() for accuracy in each]
    scores = pd.DataFrame(rows, columns=["positions", "accuracy"])
    table = _controls.positions_summary(scores.assign(model="loop", setting="", seen=1, updates=9))
    assert table.learnt.tolist() == ["no", "yes", "open", "open"]
    assert table["test accuracy at depth 2"][0] == "0.50 / 0.40 / 0.95"
