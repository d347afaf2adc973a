import json
import shutil
from dataclasses import replace

import pandas as pd
import pytest

import paperlib
from helpers import DATA, short_run
from paperlib._plumbing.files import BadFile
from paperlib.config import FIGURES, LAPTOP, PAPER, TABLE1
from paperlib.models import Loop
from paperlib.workspace import runs, scheduling, store


@pytest.fixture
def folder(tmp_path):
    """A copy of a run stored in format 1, under the name that a workspace would give it."""
    name = store.name(store.Run.open(DATA / "format1").config)
    return shutil.copytree(DATA / "format1", tmp_path / name)


def test_keys_are_pinned():
    assert store.name(LAPTOP.run("ponder", FIGURES)) == "ponder-1000-15000-15000-seed0-36282bd4cd"
    assert store.name(LAPTOP.run("vanilla", None, seed=3)) == "vanilla-sums-seed3-0a6f8db3d2"
    assert store.name(PAPER.run("loop", TABLE1[2])) == "loop-1000-5000-0-seed0-14f19cf2d8"


def test_a_key_follows_everything_that_decides_the_result(monkeypatch):
    base = LAPTOP.run("loop", TABLE1[0])
    variants = [
        base,
        replace(base, seed=1),
        replace(base, parent=replace(base.parent, seed=1)),
        replace(base, data=replace(base.data, max_constant=99)),
        replace(base, recipe=replace(base.recipe, rate=1e-3)),
        replace(base, model=replace(base.model, vocabulary=base.model.vocabulary + "f")),
    ]
    keys = set(map(store.key, variants))
    assert store.key(replace(base, recipe=replace(base.recipe, clip=1))) == store.key(base)
    monkeypatch.setattr(store, "REVISION", store.REVISION + 1)
    assert len(keys | {store.key(base)}) == len(variants) + 1


def test_a_short_runs_loss_is_pinned():
    """If this fails, a config now computes something else: raise `store.REVISION`."""
    record = json.loads(runs.execute(short_run("ponder"), None, "cpu")[store.RECORD])
    assert record["curve"]["rows"][-1][2] == pytest.approx(2.6769, abs=2e-3)


def test_a_run_stored_in_format_1_opens_whole():
    run = store.Run.open(DATA / "format1")
    stored = run.predictions.query("split == 'test'")
    again = paperlib.solve(paperlib.load(DATA / "format1"), stored.problem)
    assert again.prediction.tolist() == stored.prediction.tolist()
    assert again.steps.tolist() == stored.steps.tolist()
    assert again.correct.mean() == run.record["accuracy"]["test"] > 0.2
    assert run.curve.step.max() == run.record["steps"]
    assert store.key(run.config) == run.record["key"]


@pytest.mark.parametrize("file", [store.RECORD, store.PREDICTIONS, store.WEIGHTS])
@pytest.mark.parametrize("damage", ["truncated", "empty", "junk", "another run's"])
def test_a_damaged_file_is_named_and_never_taken_for_a_result(folder, file, damage):
    config, content = store.Run.open(folder).config, (folder / file).read_bytes()
    assert scheduling.pending([config], folder.parent) == []
    if damage == "another run's":
        damaged = runs.execute(short_run(), None, "cpu")[file]
    else:
        damaged = {"truncated": content[:-40], "empty": b"", "junk": b'{"a": 1}'}[damage]
    (folder / file).write_bytes(damaged)
    with pytest.raises(BadFile, match=f"{folder.name}.{file}"):
        scheduling.obtain([config], folder.parent)
    assert (folder / file).read_bytes() == damaged


def test_a_run_that_lost_its_weights_is_not_finished(folder):
    (folder / store.WEIGHTS).unlink()
    with pytest.raises(BadFile, match=store.WEIGHTS):
        scheduling.pending([store.Run.open(folder).config], folder.parent)


def test_a_newer_format_is_refused_by_name(folder):
    (folder / store.RECORD).write_text(json.dumps({"format": store.FORMAT + 1}))
    with pytest.raises(BadFile, match=f"run.json: it has format version {store.FORMAT + 1}"):
        paperlib.load(folder)


@pytest.mark.parametrize("is_right", [True, False])
def test_a_run_without_its_problems_opens_whole_or_says_why_not(is_right, folder, monkeypatch):
    for name, content in ({} if is_right else runs.execute(short_run(), None, "cpu")).items():
        (folder / name).write_bytes(content)
    whole = store.Run.open(folder)
    for name, content in store._without_problems(whole).items():
        (folder / name).write_bytes(content)
    run = store.Run.open(folder)
    assert run.record["format"] == 2 and store._without_problems(run) == {}
    assert whole.predictions.correct.all() == is_right and "problem" not in run._stored
    pd.testing.assert_frame_equal(run.predictions, whole.predictions)
    run.verify()
    monkeypatch.setattr(store, "_drawn", lambda *_: [paperlib.parse("1+1=")])
    pd.testing.assert_frame_equal(store.Run.open(folder).scores, whole.scores)
    with pytest.raises(BadFile, match="run.json: its problems are not stored"):
        _ = store.Run.open(folder).predictions


class Scaled(Loop):
    def __init__(self, config):
        super().__init__(config)
        self.scale = 1.0

    def step(self, n, x, state):
        return self.scale * super().step(n, x, state)


@pytest.mark.filterwarnings("error")
def test_a_model_saved_in_format_1_opens_whole():
    model = paperlib.load(DATA / "saved1", cls=Scaled)
    assert model.scale == 0.25
    assert paperlib.activations(model, "a=1, a=?").states.sum() == pytest.approx(46.9656, abs=1e-3)
