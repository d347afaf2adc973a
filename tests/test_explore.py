"""The live panel, driven through its widgets with no browser."""

import random

import pytest
import torch

import paperlib
from helpers import ROOT, problem_for, tiny
from paperlib import halting, parse, tokens
from paperlib.commands import panel as panels
from paperlib.config import SHIPPED_MODELS, TEXT_MARKS
from paperlib.studies import _harder as harder
from paperlib.studies import _playground as playground
from paperlib.studies import _variables as variables
from paperlib.workspace._lab import Lab

DEEP = "a=3, b=a*4, c=2-b, d=c+1, e=d*3, f=e-2, f=? mod 7"
SIX = "a=1, b=1, c=1, d=1, e=1, f=7, f=?"

pytestmark = pytest.mark.filterwarnings("ignore:.*it has depth 6")


@pytest.fixture
def panel(monkeypatch):
    """Its picture is the title, which is quick."""

    def save(figure, file, **_):
        file.write(f"{figure.get_suptitle()} {figure.axes[3].get_title('left')}".encode())

    monkeypatch.setattr(playground.plots.Picture, "savefig", save)
    return paperlib.explore()


@pytest.mark.parametrize("name", SHIPPED_MODELS)
def test_it_shows_what_trace_and_solve_give(name):
    model, problem = paperlib.load(name), parse(problem_for(name) or panels.EXAMPLE)
    seen = playground.think(model, problem)
    assert seen.answers == paperlib.trace(model, problem).prediction.tolist()
    assert seen.halting_step() == paperlib.solve(model, problem).steps[0]
    sure = paperlib.solve(model, problem, halt=halting.confident(0.9)).steps[0]
    assert [x >= 0.9 for x in seen.confidence].index(True) + 1 == sure
    assert seen.attention.shape == (model.config.steps, model.config.heads, len(seen.labels))
    assert seen.has_threshold == name.startswith("ponder")


def test_typing_chooses_a_model_and_the_sliders_move_the_picture(panel):
    panel.text.value = DEEP
    assert str(panel.problem) == DEEP and "ponder-deep" in panel.note.value
    for threshold in (0.95, 0.05):
        panel.threshold.value = threshold
        (row,) = paperlib.solve(panel.model, DEEP, halt=halting.cumulative(threshold)).itertuples()
        assert f"halts at step {row.steps} and answers {row.prediction}".encode() in bytes(
            panel.image.value
        )
        assert panel.step.value == row.steps
    panel.step.value = 12
    assert b"attends to at step 12" in bytes(panel.image.value)
    panel.text.value = "a=40, c=5, b=a+12, b=?"
    assert "ponder-general" in panel.note.value and panel.step.max == 10


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a=1, b=c+1, b=?", "c is not defined"),
        ("<b>", "&lt;b&gt;"),
        ("", "no question"),
        (SIX, "more variables"),
    ],
)
def test_a_mistake_is_one_line_and_the_last_good_picture_stays(panel, text, cause):
    before = bytes(panel.image.value), panel.problem
    panel.text.value = text
    assert cause in panel.note.value and "error" in panel.note.value
    assert (bytes(panel.image.value), panel.problem) == before
    panel.text.value = "a=77, a=?"
    assert "error" not in panel.note.value and b"answers 77" in bytes(panel.image.value)
    with pytest.raises(ValueError) as raised:
        paperlib.explore(problem=text)
    assert len(raised.value._render_traceback_()) == 1


def test_drawn_problems_have_the_depth_and_dummies_asked_for(panel):
    for depth in range(1, 9):
        for dummies in range(min(9, 13 - depth)):
            problem = panels.drawn(random.Random(0), depth, dummies, None)
            assert (problem.depth, problem.n_equations) == (depth, depth + dummies)
    panel.depth.value, panel.dummies.value = 6, 3
    panel.button.click()
    assert (panel.problem.depth, panel.text.value) == (6, str(panel.problem))
    panel.choice.value = "loop"
    panel.button.click()
    assert "reads 5 equations" in panel.note.value
    panel.depth.value, panel.dummies.value = 2, 1
    panel.button.click()
    assert panel.model.kind == "loop" and panel.threshold.disabled


def test_your_own_module_and_task(tmp_path):
    class Wrapper(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = paperlib.load("loop")

        def forward(self, source, prefix):
            return self.inner(source, prefix)

    assert paperlib.explore(Wrapper()).thought.answers == [52]
    folder = paperlib.save(tiny(vocabulary=TEXT_MARKS + "01$"), tmp_path / "mine")
    panel = paperlib.explore(folder)
    assert panel._repr_mimebundle_()["image/png"].startswith(b"\x89PNG")
    panel.button.click()
    assert "task of its own" in panel.note.value


def test_the_chain_has_a_place_for_every_equation():
    problem = parse("g=5, i=b+2, h=g+a, a=3, b=a+4, c=2+b, c=?")
    assert playground.needed(problem) == set("abc")
    places = playground.places(problem)
    assert [places[name] for name in "abc"] == [(0, 0), (1, 0), (2, 0)]
    assert len(set(places.values())) == 6


def test_an_unreadable_problem_is_not_called_wrong():
    assert playground.answers({"ponder": tiny()}, parse(SIX)).correct.isna().all()


def test_the_causal_test_finds_only_what_has_had_time_to_be_worked_out():
    model, problem = paperlib.load("ponder-modular"), parse(DEEP)
    others = variables.asking(problem)
    chances = harder.interrupted(model, [problem] * 6, others)
    right = tokens.encode_answers(others, model.config.vocabulary, 2)[:, 0]
    found = chances[:, range(6), 0, right] > 0.5
    assert found[0].tolist() == [True] + [False] * 5 and found[10].sum() >= 5
    stored = harder.front(Lab()).query("step == 0 and depth > 1")
    assert stored.share.max() < 0.25  # chance is 1 in 7
    assert (ROOT / "figures/front.gif").stat().st_size < 1e6
