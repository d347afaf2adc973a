"""Table 1 under several presets, of which some cells may not be published."""

import shutil

import pytest

from paperlib import Lab
from paperlib.report import _table1, _verdicts
from paperlib.workspace import locations
from paperlib.workspace._cells import PLAIN_TABLE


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
