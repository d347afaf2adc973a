"""A user's own class never gives a stale run, and never loads as another model in silence."""

import atexit
import functools
import json
import linecache
import random
import re
import shutil
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch

import paperlib
from helpers import DATA, ROOT, command, short_run
from paperlib import checkpoints, devices, halting, probe, training
from paperlib.config import SMOKE
from paperlib.models import Loop, Ponder, build_model
from paperlib.runs import reuse, scheduling, store, worker

pytestmark = pytest.mark.filterwarnings("error")

TASK = pd.DataFrame({"input": [f"{n:03}" for n in range(60)], "answer": list("012") * 20})
SCRIPTS = tempfile.TemporaryDirectory()
atexit.register(SCRIPTS.cleanup)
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
        name = f"<cell {hash(part)}>" if cell else str(Path(SCRIPTS.name, f"{hash(part)}.py"))
        if cell:
            linecache.cache[name] = len(part), None, part.splitlines(True), name
        else:
            Path(name).write_text(part, "utf-8")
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
    before, label = contents(old := folder(space)), reuse.register(space["Mine"])
    exec(edit, space)
    assert reuse.register(space["Mine"]) == label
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
    alone = paperlib.sweep(two["Mine"], task=TASK, **here).folder[0]
    first, second, again = (contents(Path(x))[store.WEIGHTS] for x in (*table.folder, alone))
    assert first != second == again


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
    space, execute = defined(forward="__import__('queued_aid').f(x)"), worker.execute

    def after_an_edit(*arguments):
        aid.write_text("def f(x): return x + 10")
        del sys.modules["queued_aid"]  # a worker reads the file
        return execute(*arguments)

    monkeypatch.setattr(worker, "execute", after_an_edit)
    with pytest.raises(scheduling.RunsFailed, match="Mine differs in its outputs"):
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
    assert folder(defined(**parts, cell=False)) == first  # as in a script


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
        patch.setattr(
            "paperlib.weights.weights_of", lambda m: safetensors.torch.save(m.state_dict())
        )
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


def test_a_run_that_was_stored_without_a_probe_is_still_reused(folder, monkeypatch):
    as_released(old := folder("ponder"))
    monkeypatch.delattr(scheduling, "executors")
    assert folder("ponder") == old


def test_the_check_allows_for_rounding_and_for_no_more():
    batch = probe.batch_for((model := paperlib.load("ponder")).config)
    check = probe.of_trained(model, batch, loss := training.loss_of(model, SMOKE.fine_tuning))

    def off_by(share, dtype=torch.float32):
        other = paperlib.load("ponder").to(dtype)
        for weight in other.parameters():
            weight.data.mul_(1 + share * torch.randn_like(weight))
        return other

    assert probe.changed(check, off_by(1e-7, torch.float64), loss) is None
    rough = off_by(1e-3)  # as a GPU's TF32 is
    assert probe.changed(check, rough, loss) == "outputs"
    on_a_gpu = check | {"tolerance": probe.COARSE_TOLERANCE}
    assert probe.changed(on_a_gpu, rough, loss) is None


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


class Raising(Ponder):
    def step(self, n, x, state):
        raise NotImplementedError


class Same(Ponder):
    pass


@pytest.mark.parametrize("stored", ["run", "saved", "ours", "format 1"])
def test_load_refuses_another_class_unless_it_is_not_strict(stored, folder, tmp_path):
    place = {
        "run": lambda: folder(Same),
        "saved": lambda: paperlib.save(Same(SMOKE.model), tmp_path),
        "ours": lambda: "ponder",
        "format 1": lambda: saved_as_released(Same(SMOKE.model), tmp_path),
    }[stored]()
    assert type(paperlib.load(place, cls=Same)) is Same
    differing = "name" if stored == "format 1" else "(outputs|halting)"
    for other in (Halved, Raising):
        with pytest.raises(ValueError, match=f"{other.__name__} differs in its {differing}"):
            paperlib.load(place, cls=other)
        assert type(loaded := paperlib.load(place, cls=other, strict=False)) is other
        assert torch.equal(loaded.output.weight, paperlib.load(place, cls=Same).output.weight)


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


def test_options_that_no_model_of_a_sweep_can_use_are_named(here):
    source = SOURCE.replace("(self, config)", "(self, config, hidden=4)")
    mine, options = defined(source=source)["Mine"], {"hidden": 8, "beta": 0.2, "weight_decay": 0.3}
    paperlib.sweep({"stock": "ponder", "mine": mine}, task=TASK, **options, **here)  # each is used
    with pytest.warns(UserWarning) as caught:
        paperlib.sweep(mine, task=TASK, **options, **here)
    assert [str(warning.message).split(", which")[0] for warning in caught] == [
        "the option beta changes nothing in Mine",
        "the option weight_decay changes nothing in Mine",
    ]


def test_the_class_in_the_docs_is_swept_with_its_own_loss(here):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/api.md").read_text("utf-8"), re.S)
    (source,) = (block for block in blocks if "class MyModel" in block)
    cls = defined(source=source.replace("{", "{{").replace("}", "}}"), cell=False)["MyModel"]
    table = paperlib.sweep([cls, "ponder"], setting="1K/0/0", **here)
    mine, stock = (store.Run.open(Path(x)).curve.loss.iloc[0] for x in table.folder)
    assert mine > 1.3 * stock and type(paperlib.load(table.folder[0], cls=cls)) is cls


@pytest.mark.parametrize("name", ["Net0.5", "Net1/2", "../x", "名" * 200])
def test_a_class_of_any_name_is_stored_inside_the_workspace(name, folder, here):
    stored = folder(cls := type(name, (defined()["Mine"],), {}))
    assert stored.parent == here["out"] / "results" and re.fullmatch(r"[\w-]+", stored.name)
    assert folder(cls) == stored and type(paperlib.load(stored, cls=cls)) is cls


@pytest.mark.parametrize(
    ("forward", "cause"),
    [
        ("x + self.bag(prefix)", "sees the answer: .*causal mask"),
        ("x + torch.zeros(5, 16)[source].sum(dim=1)", "fails on a source of shape .*IndexError"),
        (
            "x + torch.zeros(3, 16)[: source.shape[1]].sum(dim=0) * [1][source.shape[1] > 9]",
            "fails",
        ),
        ("x[:1]", r"must return logits of shape \(3, 1, \d+\)"),
    ],
    ids=["no mask", "few tokens", "few positions", "shape"],
)
def test_a_forward_that_breaks_its_contract_is_refused_before_training(forward, cause, here):
    cls, too_long = defined(forward=forward)["Mine"], {"input": "0" * 20, "answer": "0"}
    task = pd.concat([TASK.assign(split="train"), pd.DataFrame([too_long | {"split": "test"}])])
    with pytest.raises(ValueError, match=f"Mine.forward.*{cause}"):
        paperlib.sweep(cls, task=task, **here)
    with pytest.raises(ValueError, match=f"Mine.forward.*{cause}"):
        paperlib.train(cls(SMOKE.model), task)
    assert not here["out"].exists()


class Masked(torch.nn.Module):
    def __init__(self, is_causal):
        super().__init__()
        self.is_causal, self.embed = is_causal, torch.nn.Embedding(22, 8)
        self.layers = torch.nn.Transformer(8, 2, 1, 1, 8, batch_first=True)
        torch.nn.init.zeros_((out := torch.nn.Linear(8, 22)).weight)
        self.out = out

    def forward(self, source, prefix):
        mask = self.layers.generate_square_subsequent_mask(prefix.shape[1])
        x, y = self.embed(source), self.embed(prefix)
        return self.out(self.layers(x, y, tgt_mask=mask if self.is_causal else None))


def test_pytorchs_transformer_trains_only_with_its_causal_mask(chains):
    assert trained(Masked(is_causal=True), chains, None).steps == 6
    with pytest.raises(ValueError, match="Give its decoder a causal mask"):
        trained(Masked(is_causal=False), chains, None)


class Net(Loop):
    def __init__(self, config, loops=6, shares=(1, 1), warmth=1.0):
        super().__init__(config)
        self.loops, self.shares, self.warmth, self.seen = loops, shares, warmth, []

    def encode(self, x, n_steps=None):
        if self.training:
            self.warmth *= 0.9
        self.seen.append(self.training)
        return super().encode(x, n_steps or self.loops)


@pytest.mark.parametrize("stored", ["run", "saved"])
def test_a_stored_argument_never_replaces_the_one_that_load_is_given(stored, folder, tmp_path):
    place = paperlib.save(Net(SMOKE.model), tmp_path) if stored == "saved" else folder(Net)
    twelve = 12
    same = paperlib.load(place, cls=lambda c: Net(c, loops=6))
    assert same.loops == 6 and (same.warmth < 1) == (stored == "run")  # as training left it
    for make in (
        lambda c: Net(c, loops=12),
        lambda c: Net(c, twelve),
        functools.partial(Net, loops=12),
    ):
        with pytest.raises(ValueError, match=r"differs in its loops \(12, not 6\)"):
            paperlib.load(place, cls=make)
        assert paperlib.load(place, cls=make, strict=False).loops == 12
    with pytest.raises(ValueError, match=r"differs in its shares \(\(1, 2\), not \(1, 1\)\)"):
        paperlib.load(place, cls=lambda c: Net(c, shares=(1, 2)))


def test_a_default_that_load_is_given_counts_as_an_argument_too(tmp_path):
    place, wanted = paperlib.save(Net(SMOKE.model, loops=3), tmp_path), SMOKE.model
    assert paperlib.load(place, cls=Net).loops == 3
    for make in (lambda c: Net(c, 6), lambda c: Net(c, loops=wanted.steps)):
        with pytest.raises(ValueError, match=r"differs in its loops \(6, not 3\)"):
            paperlib.load(place, cls=make)


def trained(model, data, checkpoint, stop_at=None):
    def progress(history):
        if history.steps == stop_at:
            raise KeyboardInterrupt

    how = {"device": "cpu", "checkpoint": checkpoint, "progress": progress}
    return paperlib.train(model, data, SMOKE.fine_tuning, **how)


@pytest.mark.parametrize(
    "arguments", [{"loops": 12}, {"shares": (1, 2)}, {"warmth": 0.5}], ids=lambda x: min(x)
)
def test_a_checkpoint_is_refused_after_an_edit_to_an_argument(arguments, chains, tmp_path):
    trained(Net(SMOKE.model), chains, path := tmp_path / "c.pt")
    with pytest.raises(ValueError, match=f"the attribute {min(arguments)} changed"):
        trained(Net(SMOKE.model, **arguments), chains, path)


@pytest.mark.parametrize(
    ("edit", "what"),
    [
        ("defined(forward='x * 2 if self.training else x')", "the class's code"),
        ("monkeypatch.setenv('SCALE', '2')", "the model's outputs"),
        ("monkeypatch.setattr(training, 'losses', doubled(training.losses))", "the model's loss"),
        ("task.update(task.answer[::-1].set_axis(task.index))", "the data's answers"),
    ],
    ids=["code", "environment", "loss", "answers"],
)
def test_a_checkpoint_is_refused_after_any_other_edit(edit, what, tmp_path, monkeypatch):
    monkeypatch.setenv("SCALE", "1")
    space, task, path = defined(forward=f"x * {SCALE}"), TASK.copy(), tmp_path / "c.pt"
    trained(space["Mine"](SMOKE.model), task, path)
    content, model = path.read_bytes(), (eval(edit) or space)["Mine"](SMOKE.model)
    before = model.out.weight.clone()
    with pytest.raises(ValueError, match=f"another training: {what} changed"):
        trained(model, task, path)
    assert path.read_bytes() == content and torch.equal(model.out.weight, before)


def test_the_same_instance_resumes_and_the_probe_leaves_it_alone(chains, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "SECONDS", 0)
    trained(whole := build_model(SMOKE.model, cls=Net), chains, None)
    with pytest.raises(KeyboardInterrupt):
        trained(model := build_model(SMOKE.model, cls=Net), chains, tmp_path / "c.pt", stop_at=4)
    trained(model, chains, tmp_path / "c.pt")
    assert (model.warmth, model.seen) == (whole.warmth, whole.seen)
    torch.testing.assert_close(model.state_dict(), whole.state_dict(), atol=0, rtol=0)


CELL = """import torch, paperlib
from paperlib.config import SMOKE
class Mine(paperlib.models.Loop):
    def __init__(self, config, scale=0.5):
        super().__init__(config)
        self.scale, self.updates, self.shift = scale, 0, torch.randn(config.width)
    def embed(self, source):
        self.updates += self.training
        return super().embed(source)
    def step(self, n, x, state):
        return super().step(n, x, state) * self.scale + self.shift / (1 + self.updates)
def run(checkpoint, progress):
    model, data = Mine(SMOKE.model), paperlib.make_dataset((60, 60, 0))
    how = dict(device="cpu", checkpoint=checkpoint, progress=progress)
    paperlib.train(model, data, SMOKE.fine_tuning, **how)
    return model
"""


def test_the_same_cell_resumes_in_a_new_process_with_its_own_attributes(tmp_path, monkeypatch):
    def stop(history):
        if history.steps == 4:
            raise KeyboardInterrupt

    monkeypatch.setattr(checkpoints, "SECONDS", 0)
    space = defined(source=CELL)
    with devices.seeded(1):
        whole = space["run"](None, False)
    with devices.seeded(1), pytest.raises(KeyboardInterrupt):
        space["run"](tmp_path / "c.pt", stop)
    again = "torch.set_num_threads(1)\npaperlib.save(run('c.pt', lambda h: print(h.steps)), '.')"
    (tmp_path / "again.py").write_text(CELL + again)
    done = command("again", cwd=tmp_path)
    assert done.stdout.split() == ["4", "6"], done.stderr
    resumed = paperlib.load(tmp_path, cls=space["Mine"])
    assert resumed.updates == 6 and torch.equal(resumed.shift, whole.shift)
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), atol=0, rtol=0)


def doubled(function):
    return functools.wraps(function)(lambda *given, **more: 2 * function(*given, **more))


@pytest.mark.parametrize(("module", "name"), [(training, "losses"), (halting, "ponder_loss")])
def test_a_loss_that_is_replaced_where_workers_cannot_see_it_is_refused(module, name, tmp_path):
    lab = paperlib.Lab("smoke", out=tmp_path, device="cpu", workers=1)
    (run,) = lab.obtain([short_run("ponder")])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(module, name, doubled(getattr(module, name)))
        with pytest.raises((ValueError, scheduling.RunsFailed), match="its loss.*Workers do not"):
            lab.obtain([run.config])
    assert store.stored(lab.results) == lab.obtain([run.config]) == [run]


STUDENT = """
import importlib, pathlib, sys, paperlib
from paperlib import halting, training
assert pathlib.Path(paperlib.__file__).parent.parent == pathlib.Path.cwd()
def sweep():
    task = paperlib.generated(lambda rng, n: (str(rng.randrange(99)), "1"), 1, count=50)
    try:
        print(paperlib.sweep(task=task, preset="smoke", device="cpu").folder[0])
    except ValueError as error:
        print(error)
def edit(module, old, new):
    text = (file := pathlib.Path(module.__file__)).read_text("utf-8")
    assert old in text
    file.write_text(text.replace(old, new), "utf-8")
LOSSES = "ignore_index=PAD,", "label_smoothing=0.5, ignore_index=PAD,"
PONDER_LOSS = "return reconstruction + beta", "return reconstruction + 20 * beta"
exec(sys.argv[1])
"""


def test_an_edit_to_a_loss_in_the_checkout_trains_again_once_python_is_restarted(tmp_path):
    shutil.copytree(ROOT / "paperlib", tmp_path / "paperlib")
    (tmp_path / "student.py").write_text(STUDENT)

    def session(*steps):
        done = command("student", "; ".join(steps), cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        return done.stdout.splitlines()

    first, refusal = session("sweep()", "edit(training, *LOSSES)", "sweep()")
    assert "differs in its loss" in refusal and "restart Python" in refusal
    second, third = session(
        "sweep()",
        "edit(training, *LOSSES[::-1]); edit(halting, *PONDER_LOSS)",
        "importlib.reload(halting); importlib.reload(training); sweep()",
    )
    runs = [store.Run.open(Path(folder)) for folder in (first, second, third)]
    assert [run.config.edit for run in runs] == [0, 1, 2]
    assert len({run.weights() for run in runs}) == 3
