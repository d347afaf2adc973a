import ast
import sys

import paperlib
from helpers import ROOT, command
from paperlib import released

ORDER = (
    "released config problems data tokens batches console devices files halting positions layers "
    "readouts models optimisers training decoding evaluation tasks experiments workspace report "
    "lab studies commands __main__"
)


def test_imports_flow_one_way():
    rank = {name: i for i, name in enumerate(["__version__", *ORDER.split()])}
    for path in (ROOT / "paperlib").rglob("*.py"):
        room = path.relative_to(ROOT / "paperlib").parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if room != "__init__" and isinstance(node, ast.ImportFrom):
                for alias in node.names:
                    package, used, *_ = f"{node.module}.{alias.name}".split(".")
                    assert package != "paperlib" or rank[used] <= rank[room], (room, used)


def test_an_old_path_gives_the_very_same_module():
    for old, new in released.MODULES.items():
        assert getattr(paperlib, old) is sys.modules[f"paperlib.{new}"]
        assert sys.modules[f"paperlib.{old}"].__spec__.name == f"paperlib.{new}"


def test_parsing_and_help_start_without_torch(tmp_path):
    lines = "import sys, paperlib.cli; paperlib.parse('1+1='); paperlib.cli.parser().format_help()"
    (tmp_path / "light.py").write_text(f"{lines}; print('torch' in sys.modules)")
    assert command("light", cwd=tmp_path).stdout == "False\n"
