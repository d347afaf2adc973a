"""A pytest plugin. While nbval runs a notebook, it also saves its tables, as it does when it is
published. One more test for each notebook then compares them with `figures/` and the docs."""

import tempfile
from pathlib import Path

import pandas as pd
import pytest

from paperlib.commands import notebooks, publish

ROOT = Path(__file__).parents[1]
RUN_MODELS = ("00_overview", "12_playground")  # so what they save varies by CPU
# Images are not compared, and the smoke reproduction writes them all.
SAVING = "\nout = {!r}\n__import__('paperlib').Lab._save_images = lambda *_: None"


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    report = yield
    name = collector.path.stem
    if collector.path == notebooks.available().get(name) and name not in RUN_MODELS:
        out = tempfile.TemporaryDirectory()
        collector.config.add_cleanup(out.cleanup)
        saves = any("lab.save" in item.cell.source for item in report.result)
        report.result[0].cell.source += SAVING.format(out.name)
        report.result.append(
            pytest.Function.from_parent(
                collector,
                name="saved as committed",
                callobj=lambda: compare(Path(out.name) / "figures", saves),
            )
        )
    return report


def compare(figures, saves):
    assert figures.is_dir() or not saves
    pages = [page.read_text("utf-8") for page in publish.pages(ROOT)]
    for saved in figures.glob("*"):
        committed, start = ROOT / "figures" / saved.name, f"<!-- {saved.name} -->\n"
        if committed.exists() and saved.suffix == ".csv":
            tables = map(pd.read_csv, (committed, saved))
            pd.testing.assert_frame_equal(*tables, rtol=1e-4, obj=saved.name)
        elif committed.exists() and saved.suffix in (".tex", ".md"):
            assert committed.read_bytes() == saved.read_bytes(), saved.name
        for block in (block for page in pages for block in page.split(start)[1:]):
            assert block.partition("<!-- end -->")[0] == saved.read_text("utf-8"), saved.name
