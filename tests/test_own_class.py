"""A user's own class never gives a stale run, and never loads as another model in silence."""

import json
import linecache
import random
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch

import paperlib
from helpers import DATA
from paperlib.config import SMOKE
from paperlib.models import Loop, Ponder
from paperlib.workspace import _behaviour, _cells, _classes, runs, scheduling, store

pytestmark = pytest.mark.filterwarnings("error")

TASK = pd.DataFrame({"input": [f"{n:03}" for n in range(60)], "answer": list("012") * 20})
PROBLEM = "a=1, b=a+2, b=?"
SOURCE = """
import collections, dataclasses, os, random, numpy as np, torch
{setup}
class Mine(torch.nn.Module):
    def __init__(self, config):
        super().__init__()
        self.shape = config.answer_length, len(config.vocabulary)
        self.bag = torch.nn.EmbeddingBag(self.shape[1], 16)
        self.out = torch.nn.Linear(16, self.shape[0] * self.shape[1])
        {init}
    def forward(self, source, prefix):
        x = self.bag(source)
        return self.out({forward}).unflatten(1, self.shape)[:, : prefix.shape[1]]
    {more}
"""


def defined(setup="", init="", forward="x", more="", cell=True, source=SOURCE):
    """The namespace of a script, or of a notebook in which the imports have their own cell."""
    source = source.format(setup=setup, init=init, forward=forward, more=more)
    namespace = {"__name__": "__main__"}
    for part in source.lstrip().split("\n", 1) if cell else [source]:
        name = f"<cell {hash(part)}>" if cell else __file__
        if cell:
            linecache.cache[name] = len(part), None, part.splitlines(True), name
        exec(compile(part, name, "exec"), namespace)
    return namespace


@pytest.fixture
def folder(here):
    def swept(cls, **options):
        cls = cls["Mine"] if isinstance(cls, dict) else cls
        return Path(paperlib.sweep(cls, **{"task": TASK} | here | options).folder[0])

    return swept


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


LOSS = """def training_loss(self, logits, halts, answers, recipe):
        return logits.flatten(1).pow(2).mean(dim=1) * float(os.environ["SCALE"])"""
SLOTS = """@dataclasses.dataclass(slots=True)
class Settings:
    def scale(self): return 1
S = Settings()"""
UNREAD_EDITS = {
    "second name": (
        {
            "setup": "A, B = dict(k=1), dict(k=2); C = A",
            "forward": "x * (A['k'] + B['k']) * C['k']",
        },
        "C = B",
        "C = A",
    ),
    "defaultdict": (
        {"setup": "D = collections.defaultdict(lambda: 1)", "forward": "x * D['k']"},
        "D.default_factory = lambda: 2",
        "D.default_factory = lambda: 1",
    ),
    "slots": (
        {"setup": SLOTS, "forward": "x * S.scale()"},
        "Settings.scale = lambda _: 2",
        "Settings.scale = lambda _: 1",
    ),
    "function": (
        {"setup": "def f(x): return x * f.k\nf.k = 1", "forward": "f(x)"},
        "f.k = 2",
        "f.k = 1",
    ),
}
ENVIRONMENT = "os.environ['SCALE'] = '1.1'", "os.environ['SCALE'] = '1'"
SCALE = "float(os.environ['SCALE'])"
UNREAD_EDITS |= {
    name: (parts, *ENVIRONMENT)
    for name, parts in {
        "environment": {"forward": f"x * {SCALE}"},
        "loss": {"more": LOSS},
        "training only": {"forward": f"x * {SCALE} if self.training else x"},
        "gradient only": {"forward": f"x if {SCALE} == 1 else x.detach()"},
        "behind a gate": {
            "init": f"self.k, self.gate = {SCALE}, torch.nn.Parameter(torch.zeros(1))",
            "forward": "x + self.gate * self.k",
        },
    }.items()
}


@pytest.mark.parametrize(("parts", "edit", "undo"), UNREAD_EDITS.values(), ids=UNREAD_EDITS)
def test_an_edit_that_code_does_not_show_gives_a_new_run_and_keeps_the_old(
    parts, edit, undo, folder, monkeypatch
):
    monkeypatch.setenv("SCALE", "1")
    space = defined(**parts)
    before, label = contents(old := folder(space)), _classes.register(space["Mine"])
    exec(edit, space)
    assert _classes.register(space["Mine"]) == label
    assert (new := folder(space)) != old and contents(old) == before
    monkeypatch.delattr(scheduling, "executors")
    assert folder(space) == new
    exec(undo, space)
    assert folder(space) == old


def test_an_edit_that_only_the_code_shows_gives_a_new_run(folder):
    late = "x * 2 if source.shape[1] > {} else x"
    assert folder(defined(forward=late.format(50))) != folder(defined(forward=late.format(60)))


def test_two_classes_that_read_alike_get_a_row_each(here):
    one, two = (defined(**UNREAD_EDITS["function"][0]) for _ in "12")
    two["f"].k = 2
    table = paperlib.sweep([one["Mine"], two["Mine"]], task=TASK, **here)
    assert table.model.tolist() == ["Mine 1", "Mine 2"] and table.folder.nunique() == 2
    assert paperlib.sweep(two["Mine"], task=TASK, **here).folder[0] == table.folder[1]


def test_pretraining_is_not_reused_after_an_edit_either(folder, here, monkeypatch):
    space = defined(forward=f"x * {SCALE}")
    for scale, setting in (("1", "1K/0/0"), ("1", "2K/0/0"), ("2", "3K/0/0")):
        monkeypatch.setenv("SCALE", scale)
        folder(space, task=None, setting=setting)
    assert len(list(here["out"].glob("results/Mine-sums-*"))) == 2


def test_a_module_that_is_edited_while_a_sweep_is_queued_stores_nothing(
    folder, here, tmp_path, monkeypatch
):
    monkeypatch.syspath_prepend(tmp_path)
    (aid := tmp_path / "queued_aid.py").write_text("def f(x): return x")
    space, execute = defined(forward="__import__('queued_aid').f(x)"), runs.execute

    def after_an_edit(*arguments):
        aid.write_text("def f(x): return x + 10")
        del sys.modules["queued_aid"]  # a worker reads the file
        return execute(*arguments)

    monkeypatch.setattr(runs, "execute", after_an_edit)
    with pytest.raises(scheduling.RunsFailed, match="changed its outputs since the sweep began"):
        folder(space)
    assert store.stored(here["out"] / "results") == []


def test_an_interrupted_run_does_not_resume_as_another_class(folder, here, monkeypatch):
    space = defined(forward=f"x * {SCALE}")
    monkeypatch.setenv("SCALE", "1")
    with monkeypatch.context() as patch, pytest.raises(scheduling.RunsFailed):
        patch.delattr(store, "pack")  # it fails once its last checkpoint is saved
        folder(space)
    monkeypatch.setenv("SCALE", "2")
    resumed, unbroken = folder(space), folder(space, out=here["out"] / "other")
    assert contents(resumed)[store.WEIGHTS] == contents(unbroken)[store.WEIGHTS]


@pytest.mark.parametrize(
    "parts",
    [
        {"forward": "torch.tanh(x)"},
        {"setup": "R = np.random.default_rng(0)", "forward": "x + R.normal() * self.training"},
        {"setup": "R = torch.Generator().manual_seed(0)", "init": "torch.rand(1, generator=R)"},
        {"init": "self.out = torch.nn.LazyLinear(self.shape[0] * self.shape[1])"},
        {"setup": "SEEN = []", "forward": "SEEN.append(1) or x"},
        {"forward": "x + np.random.default_rng().normal() * self.training"},
    ],
)
def test_the_same_class_is_not_trained_again_from_elsewhere(parts, folder, monkeypatch):
    first = folder(space := defined(**parts))
    monkeypatch.delattr(scheduling, "executors")
    assert folder(space) == folder(defined(**parts)) == first
    assert folder(defined(**parts, cell=False)) == first  # as in a script, or under a debugger


def test_the_seed_fixes_numpy_and_random_and_the_callers_states_are_kept(folder, here):
    draw = "np.random.rand() + random.random()"
    space = defined(init=f"self.k = {draw}", forward=f"x * self.k + {draw}")
    found = []
    for n, seed in enumerate((0, 0, 1)):
        random.seed(n), np.random.seed(n)
        found.append(contents(folder(space, seeds=seed, out=here["out"] / str(n)))[store.WEIGHTS])
        assert random.random() == random.Random(n).random()
        assert np.random.rand() == np.random.RandomState(n).rand()
    assert found[0] == found[1] != found[2]


def as_released(folder):
    """The run as the first release stored it: with no check, and only its `state_dict`."""
    run = store.Run.open(folder)
    predictions, model = run.predictions, run.model()
    record = {k: v for k, v in run.record.items() if k not in ("check", "format", "sha256")}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(store, "weights_of", lambda m: safetensors.torch.save(m.state_dict()))
        for name, content in store.pack(record, predictions, model).items():
            (folder / name).write_bytes(content)


@pytest.mark.parametrize("released", [False, True])
def test_a_tensor_that_is_no_parameter_is_the_same_after_load(released, folder):
    space = defined(init="self.proj = torch.randn(16, 16)", forward="x @ self.proj")
    run = store.Run.open(folder(space, seeds=1, rate=0.1, max_steps=30, validate_every=30))
    if released:
        as_released(run.folder)
    stored = store.Run.open(run.folder).predictions
    again = paperlib.solve(paperlib.load(run.folder, cls=space["Mine"]), stored.problem.tolist())
    assert (
        again.prediction.tolist() == stored.prediction.tolist() and again.prediction.nunique() > 1
    )


def test_a_run_of_the_first_release_is_reused_until_its_predictions_change(folder, monkeypatch):
    monkeypatch.setenv("SCALE", "1")
    space, options = defined(forward=f"x * {SCALE}"), {"rate": 0.1, "max_steps": 30}
    as_released(old := folder(space, **options))
    assert folder(space, **options) == old
    monkeypatch.setenv("SCALE", "-9")
    with pytest.warns(UserWarning, match="Mine differs in its outputs"):
        paperlib.load(old, cls=space["Mine"])
    assert folder(space, **options) != old


DAMPED = """from paperlib.models import Ponder
class Damped(Ponder):
    def step(self, n, x, state):
        return (state + super().step(n, x, state)) / 2
"""


def test_the_first_releases_label_still_finds_its_published_runs():
    cls = defined(source=DAMPED)["Damped"]
    table = paperlib.sweep(cls, task=_cells.parity(), max_steps=800, preset="published")
    assert _classes.register(cls) == "Damped-df4ad9a1dd79"
    assert Path(table.folder[0]).name == "Damped-text-seed0-448c827270"


def test_the_check_allows_for_rounding_and_for_no_more():
    batch = _behaviour.made_up((model := paperlib.load("ponder")).config)
    check = _behaviour.at_end(model, batch, recipe := SMOKE.fine_tuning)

    def off_by(share, dtype=torch.float32):
        other = paperlib.load("ponder").to(dtype)
        for weight in other.parameters():
            weight.data.mul_(1 + share * torch.randn_like(weight))
        return other

    assert _behaviour.changed_end(check, lambda: off_by(1e-7, torch.float64), recipe) is None
    rough = off_by(1e-3)  # as a GPU's TF32 is
    assert _behaviour.changed_end(check, lambda: rough, recipe) == "outputs"
    on_a_gpu = check | {"tolerance": _behaviour.COARSE_TOLERANCE}
    assert _behaviour.changed_end(on_a_gpu, lambda: rough, recipe) is None


class Kept(Loop):
    def __init__(self, config):
        super().__init__(config)
        self.late, self.scale, self._shift, self.extra = None, np.float32(1), torch.randn(16), {}
        self.table = np.random.rand(2)
        self.register_buffer("mask", torch.rand(16), persistent=False)

    def step(self, n, x, state):
        factor = float(self.scale) * (self.late or 1) * self.table[0]
        return factor * super().step(n, x, state) * self.mask + self._shift

    def get_extra_state(self):
        return self.extra

    def set_extra_state(self, state):
        self.extra = state


def test_save_keeps_all_the_data_that_a_model_holds(tmp_path):
    model = Kept(SMOKE.model)
    model.late, model.scale, model.extra = 3, np.float32(0.5), {1: ("a", [torch.ones(2)])}
    again = paperlib.load(paperlib.save(model, tmp_path), cls=Kept)
    assert (again.late, again.scale, again.table.tolist()) == (3, 0.5, model.table.tolist())
    assert again.extra[1][0] == "a" and again.extra[1][1][0].tolist() == [1, 1]
    assert torch.equal(*(paperlib.activations(m, PROBLEM).states for m in (model, again)))
    model.extra = object()
    with pytest.raises(ValueError, match="get_extra_state must give"):
        paperlib.save(model, tmp_path)


def test_extra_state_goes_through_both_stages_of_a_run(folder):
    run = folder(Kept, task=None, setting="1K/0/0", keep_best=True)
    assert paperlib.load(run, cls=Kept).extra == {}


class Halved(Ponder):
    def step(self, n, x, state):
        return super().step(n, x, state) / 2


class Same(Ponder):
    pass


@pytest.mark.parametrize("stored", ["run", "saved", "ours", "format 1"])
def test_load_says_when_the_class_is_another(stored, folder, tmp_path):
    place = {
        "run": lambda: folder(Same),
        "saved": lambda: paperlib.save(Same(SMOKE.model), tmp_path),
        "ours": lambda: "ponder",
        "format 1": lambda: saved_as_released(Same(SMOKE.model), tmp_path),
    }[stored]()
    assert type(paperlib.load(place, cls=Same)) is Same
    with pytest.warns(UserWarning, match="Halved differs in its (outputs|name)"):
        paperlib.load(place, cls=Halved)


def saved_as_released(model, folder, **attributes):
    config = vars(replace(model.config, cls=type(model).__name__))
    record = {"format": 1, "model": config, "data": None, "attributes": {"": attributes}}
    metadata = {"paperlib": json.dumps(record)}
    safetensors.torch.save_file(model.state_dict(), folder / store.WEIGHTS, metadata)
    return folder


def test_a_save_of_format_1_keeps_its_attributes(tmp_path):
    assert paperlib.load(saved_as_released(Same(SMOKE.model), tmp_path, k=8), cls=Same).k == 8


def test_save_replaces_only_its_own_file(tmp_path):
    paperlib.save(Loop(SMOKE.model), tmp_path)
    assert type(paperlib.load(paperlib.save(model := Ponder(SMOKE.model), tmp_path))) is Ponder
    file = Path(shutil.copy(DATA / "format1" / store.WEIGHTS, tmp_path))
    for foreign in (file.read_bytes(), b"notes"):
        file.write_bytes(foreign)
        with pytest.raises(ValueError, match="would overwrite"):
            paperlib.save(model, tmp_path)
        assert file.read_bytes() == foreign


def test_a_number_that_only_matters_later_in_training_gives_a_new_run(folder, monkeypatch):
    namespace = defined(
        "import time", "self.top, self.now = int(os.environ['TOP']), time.time_ns()"
    )
    folders = []
    for top in ("0", "50", "0"):
        monkeypatch.setenv("TOP", top)
        folders.append(folder(namespace))
    assert folders[0] == folders[2] != folders[1]


def test_a_sweep_leaves_the_users_generator_alone(folder):
    namespace = defined(
        "RNG = np.random.default_rng(0)", "self.b = float(RNG.normal())", "x + self.b"
    )
    assert folder(namespace) == folder(namespace)
    assert namespace["RNG"].normal() == np.random.default_rng(0).normal()


def test_a_class_with_a_cached_property_is_swept_loaded_and_solved(folder):
    more = "@functools.cached_property\n    def scale(self): return torch.tensor(2.0)"
    cls = defined("import functools", forward="x * self.scale", more=more)["Mine"]
    stored = store.Run.open(path := folder(cls)).predictions
    again = paperlib.solve(paperlib.load(path, cls=cls), list(stored.problem))
    assert again.prediction.equals(stored.prediction)


def test_save_keeps_any_kind_of_dict_and_a_deque(tmp_path):
    init = "self.kept = self.a, self.b, self.c = (collections.defaultdict(list), "
    init += "collections.Counter(), collections.deque(maxlen=2))"
    model = (cls := defined(init=init)["Mine"])(SMOKE.model)
    model.a["x"].append(1), model.b.update("aab"), model.c.extend([1, 2, 3])
    loaded = paperlib.load(paperlib.save(model, tmp_path), cls=cls)
    assert repr((loaded.a, loaded.b, loaded.c)) == repr((model.a, model.b, model.c))


def test_options_that_a_users_class_or_our_model_cannot_use_are_named(here):
    source = SOURCE.replace("(self, config)", "(self, config, hidden=4)")
    models = {"stock": "ponder", "mine": defined(source=source)["Mine"]}
    with pytest.warns(UserWarning) as caught:
        paperlib.sweep(models, task=TASK, hidden=8, beta=0.2, weight_decay=0.3, **here)
    assert [str(warning.message).split(", which")[0] for warning in caught] == [
        "the option hidden changes nothing in Ponder",
        "the option beta changes nothing in Mine",
        "the option weight_decay changes nothing in Mine",
    ]
