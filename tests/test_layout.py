import ast
import json
import re
import sys
from functools import reduce
from graphlib import TopologicalSorter
from importlib import import_module

import paperlib
from helpers import DATA, ROOT, command
from paperlib._plumbing import aliases

PACKAGE = ROOT / "paperlib"
ORDER = (
    "__version__ _plumbing config problems data tokens batches halting positions layers models "
    "optimisers training decoding _recorder evaluation "
    "tasks architectures workspace report testbed studies commands __init__ __main__"
)
LIVE = {
    ".".join(path.relative_to(PACKAGE).with_suffix("").parts): ast.parse(path.read_text("utf-8"))
    for path in sorted(PACKAGE.rglob("*.py"))
    if "_legacy" not in path.parts
}


def imported_by(tree):
    """The modules of paperlib that `tree` imports, each with the name that it takes, if any."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                path = ".".join(filter(None, [getattr(node, "module", None), alias.name]))
                if path.startswith("paperlib.") and path != "paperlib.__version__":
                    path = path.removeprefix("paperlib.")
                    whole = path in LIVE or f"{path}.__init__" in LIVE
                    yield (path, None) if whole else tuple(path.rpartition(".")[::2])


def home(module):
    return module if module in LIVE else f"{module}.__init__".lstrip(".")


def test_imports_flow_one_way_and_never_in_a_circle():
    rank = {name: i for i, name in enumerate(ORDER.split())}
    graph = {name: {home(used) for used, _ in imported_by(tree)} for name, tree in LIVE.items()}
    for name, homes in graph.items():
        for used in homes:
            assert rank[used.partition(".")[0]] <= rank[name.partition(".")[0]], (name, used)
    TopologicalSorter(graph).prepare()


def test_only_the_lazy_tables_import_by_name():
    """A user's own module, which `_classes` follows, is no part of paperlib."""
    importing = {name for name, tree in LIVE.items() if "import_module" in ast.dump(tree)}
    assert importing - {"workspace._classes"} == {
        "__init__",
        "_plumbing.aliases",
        "_plumbing.handed",
    }


def notebook_code(path):
    cells = json.loads(path.read_bytes())["cells"]
    return ast.parse("\n".join("".join(c["source"]) for c in cells if c["cell_type"] == "code"))


def test_nothing_live_uses_an_old_path_or_retired_code():
    notebooks = {path.name: notebook_code(path) for path in ROOT.glob("notebooks/*.ipynb")}
    for user, tree in (LIVE | notebooks).items():
        for module, name in imported_by(tree):
            assert home(module) in LIVE, (user, module)
            here = vars(import_module(f"paperlib.{module}".rstrip(".")))
            assert name is None or name in here or name in paperlib.__all__, (user, module, name)


def test_the_papers_notebooks_need_no_study():
    for path in ROOT.glob("notebooks/0[3-6]_*.ipynb"):
        wings = {module.partition(".")[0] for module, _ in imported_by(notebook_code(path))}
        assert not wings & {"studies", "testbed", "commands"}, path.name


def test_a_public_name_was_released_or_is_in_the_manual():
    released = json.loads((DATA / "released_names.json").read_bytes())
    documented = set(re.findall(r"\w+", (ROOT / "docs" / "api.md").read_text("utf-8")))
    known = {}
    for path, names in released.items():
        known.setdefault(import_module(path).__name__, set()).update(names)
    for name, tree in LIVE.items():
        module = f"paperlib.{name}".removesuffix(".__init__")
        if "._" not in module:
            new = set(defined_in(tree)) - known.get(module, set()) - documented
            assert not {each for each in new if each[0] != "_"}, module


def defined_in(tree):
    for node in tree.body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            for target in getattr(node, "targets", None) or [node.target]:
                yield from (x.id for x in ast.walk(target) if isinstance(x, ast.Name))


def test_an_old_path_gives_the_very_same_module():
    for old, new in aliases.MODULES.items():
        assert import_module(f"paperlib.{old}") is import_module(f"paperlib.{new}")
        assert reduce(getattr, old.split("."), paperlib) is sys.modules[f"paperlib.{new}"]


def test_parsing_and_help_start_without_torch(tmp_path):
    lines = "import sys, paperlib.cli; paperlib.parse('1+1='); paperlib.cli.parser().format_help()"
    (tmp_path / "light.py").write_text(f"{lines}; print('torch' in sys.modules)")
    assert command("light", cwd=tmp_path).stdout == "False\n"
