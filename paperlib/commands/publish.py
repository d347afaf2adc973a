"""`make publish`: train any missing published run, then rewrite the committed outputs."""

from __future__ import annotations

import json
import re
import shutil
import tempfile
from pathlib import Path

from paperlib import curriculum, files, locations, notebooks, store
from paperlib.config import BETA_SEARCH, RunConfig
from paperlib.experiments import PAPER_CELLS, SHIPPED, STUDY_CELLS
from paperlib.lab import Lab


def published_configs() -> list[RunConfig]:
    """Every cell on its published seeds, the two searches, and the runs that they start from."""
    paper = [config for cells in PAPER_CELLS for config in Lab().configs(cells)]
    studies = [c for cells in STUDY_CELLS for c in Lab().for_studies(cells).configs(cells)]
    ends = [*paper, *studies, *BETA_SEARCH, *curriculum.SEARCH.values()]
    return list(dict.fromkeys(config for end in ends for config in end.lineage()))


def shipped_runs(results: Path) -> list[store.Run]:
    """For each model that `load` offers, its best published seed on validation data."""
    best = []
    for cell in SHIPPED.values():
        seeds = (store.find(config, results) for config in Lab().configs([cell]))
        best.append(max(filter(None, seeds), key=lambda run: run.accuracy("validation")))
    return best


def publish_runs(results: Path) -> None:
    """Training happens in `out/laptop`. Of the weights, only those that `load` offers are kept."""
    configs, laptop = published_configs(), Lab("laptop")
    missing = [config for config in configs if not store.find(config, results)]
    for run in laptop.obtain(missing):
        shutil.copytree(run.folder, results / run.folder.name)
    shipped = {run.config: run for run in shipped_runs(results)}
    for run in laptop.obtain([config for config, run in shipped.items() if not run.has_weights]):
        shutil.copytree(run.folder, results / run.folder.name, dirs_exist_ok=True)
    if laptop.results.joinpath("studies").is_dir():
        shutil.copytree(laptop.results / "studies", results / "studies", dirs_exist_ok=True)
    names = set()
    for run in store.stored(results):
        if run.config not in configs:
            shutil.rmtree(run.folder)
            continue
        names.add(run.table_name)
        if run.config not in shipped:
            (run.folder / store.WEIGHTS).unlink(missing_ok=True)
    for table in results.glob("studies/*/*-seed*.csv"):
        if table.name not in names:
            table.unlink()


def cleaned(executed: Path) -> str:
    """An executed notebook without papermill's parameters, timestamps and paths."""
    notebook = json.loads(executed.read_bytes())
    cells = [
        c for c in notebook["cells"] if "injected-parameters" not in c["metadata"].get("tags", [])
    ]
    for cell in cells:
        tags = cell["metadata"].get("tags")
        cell["metadata"] = {"tags": tags} if tags else {}
    for count, cell in enumerate((c for c in cells if c["cell_type"] == "code"), start=1):
        for part in (cell, *cell["outputs"]):
            if "execution_count" in part:
                part["execution_count"] = count
    metadata = {
        "kernelspec": notebook["metadata"]["kernelspec"],
        "language_info": {"name": "python"},
    }
    notebook |= {"cells": cells, "metadata": metadata}
    return json.dumps(notebook, indent=1, sort_keys=True, ensure_ascii=False) + "\n"


def with_tables(text: str, figures: Path) -> str:
    """`text` with each block from `<!-- NAME.md -->` to `<!-- end -->` copied from `figures`."""

    def block(match: re.Match[str]) -> str:
        return f"<!-- {match[1]} -->\n{(figures / match[1]).read_text('utf-8')}<!-- end -->"

    return re.sub(r"<!-- (\w+\.md) -->.*?<!-- end -->", block, text, flags=re.DOTALL)


def main() -> None:
    if not locations.is_checkout():
        raise SystemExit("publishing needs a checkout of the repository")
    root = locations.published()
    publish_runs(root / "results")
    with tempfile.TemporaryDirectory() as out:
        sources = notebooks.available()
        executed = [notebooks.execute(name, {"out": out}, Path(out)) for name in sources]
        for source, path in zip(sources.values(), executed, strict=True):
            files.write(source, cleaned(path))
        shutil.rmtree(root / "figures", ignore_errors=True)
        shutil.copytree(Path(out) / "figures", root / "figures")
    for page in (root / "README.md", *(root / "docs").glob("*.md")):
        files.write(page, with_tables(page.read_text("utf-8"), root / "figures"))


if __name__ == "__main__":
    main()
