"""An architecture computes the same however it is built, and shows what it attends to."""

import copy
import pickle
from dataclasses import replace
from functools import cached_property

import pytest
import torch

import paperlib
from helpers import STYLES, problem_for, tensors, tiny
from paperlib import halting, recording, tokens
from paperlib.config import SMOKE
from paperlib.models import Loop, Ponder, evaluating
from paperlib.training import outputs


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
