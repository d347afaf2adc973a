"""Every architecture computes what the released version did, however it is built."""

import copy
import pickle
from dataclasses import replace
from functools import cached_property

import pytest
import torch

import paperlib
from helpers import STYLES, problem_for, tensors, tiny
from paperlib import halting, recording, tasks, tokens
from paperlib.config import MODELS, MODULAR_VOCABULARY, PLAIN, SMOKE, DataConfig
from paperlib.models import Loop, Ponder, build_model, evaluating
from paperlib.tasks import deep, digits
from paperlib.training import outputs

SMALL = {"width": 16, "feed_forward": 16}
CHAINS = DataConfig((50, 50, 50), 19)
DEEP = DataConfig((20,) * 4, fresh=4, max_equations=6, modulus=7, task="deep")
EVERY_CHANGE = {"noise": 0.3, "afresh": True, "gated": True, "normalise": True, "readout": "cls"}
ARCHITECTURES = {
    "paper": (STYLES["paper"], CHAINS),
    "distance": (replace(PLAIN.model, positions="distance", **SMALL), CHAINS),
    "laptop": (SMOKE.model, CHAINS),
    "act": (replace(SMOKE.model, halting="act"), CHAINS),
    "mixture": (replace(SMOKE.model, halting="act", **EVERY_CHANGE), CHAINS),
    "modular": (
        replace(STYLES["modular"], vocabulary=MODULAR_VOCABULARY),
        DataConfig((50,) * 4, fresh=5, modulus=7, chains=(8, 4)),
    ),
    "deep": (replace(deep.MODEL, **SMALL), DEEP),
    "names": (replace(deep.MODEL, positions="names", afresh=False, **SMALL), DEEP),
    "digits": (
        replace(digits.MODEL, positions="columns", steps=8, **SMALL),
        DataConfig(task="digits", draws=100, fresh=4),
    ),
}
# The data's digest, and the last loss of Vanilla, Loop and Ponder after six updates.
RELEASED = {
    "paper": ["0f3852747405", 2.490474, 2.535503, 2.618549],
    "distance": ["0f3852747405", 2.326329, 2.638696, 2.607054],
    "laptop": ["0f3852747405", 2.942839, 2.80716, 2.926273],
    "act": ["0f3852747405", 2.942839, 2.80716, 2.905123],
    "mixture": ["0f3852747405", 3.108163, 2.91388, 2.981936],
    "modular": ["73d667bed024", 3.292762, 3.531616, 3.534315],
    "deep": ["78d5f64e02dc", 2.835134, 2.560288, 2.556678],
    "names": ["78d5f64e02dc", 2.918311, 2.680997, 2.553286],
    "digits": ["6c8be121ced2", 2.390502, 2.236835, 2.245261],
}


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_a_few_updates_give_the_released_loss(name):
    (config, data), (digest, *expected) = ARCHITECTURES[name], RELEASED[name]
    dataset = tasks.build(data, 0)
    models = (build_model(replace(config, kind=kind)) for kind in MODELS)
    options = {"progress": False, "device": "cpu"}
    curves = (paperlib.train(m, dataset, SMOKE.fine_tuning, **options).curve for m in models)
    assert dataset.digest()[:12] == digest
    assert [curve.loss.iloc[-1] for curve in curves] == pytest.approx(expected, abs=2e-3)


class Passing(Ponder):
    def step(self, n, x, state):
        return super().step(n, x, state)


class Explicit(Ponder):
    def step(self, n, x, state):
        return Ponder.step(self, n, x, state=state)

    def halting_logit(self, state):
        return Ponder.halting_logit(self, state)


@pytest.mark.parametrize(
    "name", ["ponder-modular", "ponder-deep", "ponder-digits", "ponder-graphs"]
)
@pytest.mark.parametrize("cls", [Ponder, Passing, Explicit])
def test_a_class_built_from_any_config_is_that_architecture_and_so_are_its_copies(name, cls):
    shipped = paperlib.load(name)
    (model := cls(shipped.config)).load_state_dict(shipped.state_dict())
    expected = paperlib.trace(shipped, problem_for(name))
    assert expected.correct.iloc[-1]
    for same in (model, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert type(same) is cls
        assert paperlib.trace(same, problem_for(name)).equals(expected)


class Remembering(Ponder):
    """It keeps a tensor with a row for each problem from one step to the next."""

    @cached_property
    def share(self):
        return torch.tensor(0.1)

    def embed(self, source):
        self.memory = (x := super().embed(source)).embedded
        return x

    def step(self, n, x, state):
        self.memory = super().step(n, x, state + self.share * self.memory)
        return self.memory


class RememberingWithShortForward(Remembering):
    def forward(self, source, prefix):
        return super().forward(source, prefix)


@pytest.mark.parametrize("cls", [Remembering, RememberingWithShortForward])
def test_a_class_that_keeps_state_between_steps_is_solved_as_it_was_trained(cls, chains):
    shipped = paperlib.load("ponder")
    (model := cls(replace(shipped.config, steps=8))).load_state_dict(shipped.state_dict())
    source, answers = tensors(model, chains.train)
    logits, halts = outputs(model.eval(), source, answers)
    steps = halting.halting_step(halts, halting.cumulative())
    written = logits[range(len(steps)), steps - 1].argmax(dim=-1)
    right = ((written == answers) | (answers == tokens.PAD)).all(dim=1)
    model.config = shipped.config  # so that eight steps have to be asked for
    table = paperlib.solve(model, chains.train, max_steps=8)
    assert table.steps.tolist() == steps.tolist() and table.steps.nunique() > 1
    assert table.correct.tolist() == right.tolist() and right.any()


def recorded(model, problems):
    with evaluating(model):
        record = recording.start(model, tensors(model, problems)[0]).advance(model.config.steps)
        return record, record.attention()


@pytest.mark.parametrize("style", STYLES)
def test_attention_is_the_softmax_of_the_layers_scores(style, chains):
    record, attention = recorded(model := tiny("loop", style), chains.test)
    layer, x = model.encoder[0], record.x
    q, k, _ = layer.split(layer.qkv(layer.enter(x.embedded.flatten(0, 1))), len(chains.test))
    expected = (q @ k.mT / q.shape[-1] ** 0.5 + x.bias).softmax(dim=-1)
    torch.testing.assert_close(attention[:, 0], expected)


class StockLayer(Loop):
    def __init__(self, config):
        super().__init__(config)
        self.layer = torch.nn.TransformerEncoderLayer(16, 2, 16, batch_first=True)

    def step(self, n, x, state):
        return self.layer(state)


class Resting(Loop):
    def step(self, n, x, state):
        return super().step(n, x, super().step(n, x, state)) if n % 2 else state


def test_a_users_own_layer_shows_its_attention_and_a_step_without_one_shows_none(chains):
    record, attention = recorded(model := StockLayer(SMOKE.model).eval(), chains.test[:1])
    state = record.states[2]
    _, expected = model.layer.self_attn(state, state, state, average_attn_weights=False)
    torch.testing.assert_close(attention[:, 2], expected)
    assert recorded(Resting(SMOKE.model), chains.test[:1])[1] is None
