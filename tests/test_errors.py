"""What a notebook shows of a mistake, of a bug, and of an error in a worker."""

import os
import pickle
import site
import sys
import types
from pathlib import Path

import pytest
from IPython.core.interactiveshell import InteractiveShell

from paperlib._plumbing import errors
from paperlib.workspace import _classes, executors


@pytest.fixture
def cell(tmp_path, monkeypatch):
    """Runs a cell that fails, and gives the error with the lines that are shown."""
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    shell, shown = InteractiveShell(colors="nocolor"), []
    monkeypatch.setattr("IPython.get_ipython", lambda: shell)
    shell._showtraceback = lambda kind, error, lines: shown.append((error, "\n".join(lines)))
    errors.shorten_tracebacks()
    shell.run_cell(f"import paperlib; out = {str(tmp_path / 'out')!r}")

    def run(source):
        shell.run_cell(source)
        error, text = shown.pop()
        return error, text.splitlines()

    return run


@pytest.mark.parametrize(
    ("source", "kind", "cause"),
    [
        ("paperlib.sweep(setting='1K/0/0', betta=1)", "ValueError", "the nearest is 'beta'"),
        ("paperlib.sweep(task='absent.csv')", "ValueError", "cannot read absent.csv"),
        ("paperlib.solve(paperlib.load('loop'), 'a=1, b=?')", "BadProblem", "b is not defined"),
        ("paperlib.parse('a=1, b=?')", "BadProblem", "b is not defined"),
        ("paperlib.Lab().runs('tabel1')", "ValueError", "tabel1"),
        ("paperlib.load('.')", "BadFile", "run.json"),
    ],
)
def test_a_mistake_shows_its_line_and_its_cause(cell, source, kind, cause):
    error, (line, message) = cell(source)
    assert type(pickle.loads(pickle.dumps(error))).__name__ == kind
    assert line == f"a cell, line 1: {source}"
    assert message.startswith(f"{kind}: ") and cause in message


def test_a_mistake_shows_every_line_of_the_users_and_the_rest_on_request(cell):
    _, lines = cell("def mine():\n    paperlib.parse('')\nmine()")
    assert lines[:-1] == ["a cell, line 3: mine()", "a cell, line 2: paperlib.parse('')"]
    assert any("_parser.py" in line for line in cell("%tb")[1])


@pytest.mark.parametrize(
    ("source", "innermost"),
    [
        ("paperlib.Problem((), ('a', 1), modulus='7')", "problems.py"),  # nothing checks this
        (
            "def rule(lambdas):\n    raise ValueError('mine')\n"
            "paperlib.solve(paperlib.load('ponder'), 'a=1, a=?', halt=rule)",
            "evaluation.py",
        ),
    ],
)
def test_any_other_error_keeps_its_traceback(cell, source, innermost):
    assert any(innermost in line for line in cell(source)[1])


BROKEN = """import paperlib.models
class Odd(Exception):
    def __init__(self, what, why):
        super().__init__(what)
class Mine(paperlib.models.Loop):
    def forward(self, source, prefix):
        if self.updates > 3 and self.config.steps == 2:
            open("absent.txt")
        if self.updates > 3:
            raise Odd("no good", "at all")
        self.updates += self.training
        return super().forward(source, prefix)
    updates = 0
paperlib.sweep(Mine, setting="1K/0/0", steps=[2, 3], preset="smoke", out=out, workers=1)
"""


def test_an_error_in_a_worker_shows_the_line_of_the_users_class(cell, capsys):
    error, lines = cell(BROKEN)
    progress = capsys.readouterr().err
    assert "FileNotFoundError: [Errno 2]" in progress and 'line 8: open("absent.txt")' in progress
    assert 'Odd: no good, at a cell, line 10: raise Odd("no good", "at all")' in progress
    assert type(error).__name__ == "RunsFailed" and ", at a cell, line " in str(error)
    assert "In the worker:" in lines and any("training.py" in line for line in lines)


def test_a_worker_leaves_standard_input_alone():
    with executors.local(1) as pool:
        assert pool.submit(os.read, 0, 1).result(60) == b""


def test_a_package_in_the_users_site_folder_is_a_library(monkeypatch):
    monkeypatch.setitem(sys.modules, "library", library := types.ModuleType("library"))
    library.__file__ = str(Path(site.getusersitepackages(), "library.py"))
    mine, labels = type("Mine", (), {"uses": library}), set()
    for library.version in (1, 2):
        labels.add(_classes.register(mine))
    assert len(labels) == 1
