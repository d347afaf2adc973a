import json
import re

import pytest

from helpers import ROOT
from paperlib.commands import notebooks, publish


@pytest.mark.parametrize("page", ["api.md", "runs.md", "development.md"])
def test_the_python_examples_run(page):
    blocks = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs" / page).read_text("utf-8"), re.DOTALL
    )
    assert blocks
    exec("\n".join(blocks), {})


def test_the_readmes_example_prints_what_it_shows(capsys):
    text = (ROOT / "README.md").read_text("utf-8")
    code, output = re.search(r"```python\n(.*?)```\n```text\n(.*?)```", text, re.DOTALL).groups()
    exec(code, {})
    assert capsys.readouterr().out == output


def markdown_of(page):
    text = page.read_text("utf-8")
    if page.suffix == ".md":
        return text
    cells = json.loads(text)["cells"]
    return "\n".join("".join(c["source"]) for c in cells if c["cell_type"] == "markdown")


@pytest.mark.parametrize(
    "page", [*publish.pages(ROOT), *notebooks.available().values()], ids=lambda p: p.name
)
def test_links_lead_to_files_and_to_anchors_that_github_and_jupyterlab_both_know(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", markdown_of(page)):
        target = page.parent / file if file else page
        assert target.is_file(), file
        assert not anchor or f'<a id="{anchor}"></a>' in markdown_of(target), (file, anchor)
