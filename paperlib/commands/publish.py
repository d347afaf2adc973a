"""`make publish`: train any missing published run, then rewrite the committed outputs."""

from __future__ import annotations

import re
import shutil
import tempfile
from collections.abc import Iterable
from itertools import chain
from pathlib import Path

import nbformat

from paperlib._plumbing import files
from paperlib.commands import gpu_results, notebooks
from paperlib.config import FAITHFUL, PUBLISHED_SEEDS, RunConfig
from paperlib.studies import _controls
from paperlib.workspace import locations, store
from paperlib.workspace._catalogue import ALSO_PUBLISHED, EXPERIMENTS, SHIPPED
from paperlib.workspace._cells import POSITIONS, table1_of
from paperlib.workspace._lab import Lab
from paperlib.workspace._published import VERDICT_SEEDS

_FAITHFUL = {step for config in table1_of(FAITHFUL) + POSITIONS for step in config.lineage()}


def published_configs() -> list[RunConfig]:
    """Every cell on its published seeds, the searches, and the runs that they start from. To keep
    the repository small, a verdict's own seeds have only their last runs."""
    ends = [c for name, row in EXPERIMENTS.items() for c in Lab().on_seeds(row.seeds).configs(name)]
    ends += ALSO_PUBLISHED
    ends += [run.config for run in store.stored(Lab().results) if _is_slow(run.config)]
    kept = ([end] if end.seed in VERDICT_SEEDS else end.lineage() for end in ends)
    return list(dict.fromkeys(chain(*kept)))


def _is_slow(config: RunConfig) -> bool:
    """Such a run is published once someone has trained it. Publishing never waits for it."""
    return _controls.is_full_size(config) or config in _FAITHFUL


def shipped_runs(results: Path) -> list[store.Run]:
    """For each model that `load` offers, its best published seed on validation data."""
    best = []
    for cell in SHIPPED.values():
        labs = map(Lab().on_seeds, (PUBLISHED_SEEDS, VERDICT_SEEDS))  # in that order
        found = ([store.find(config, results) for config in lab.configs([cell])] for lab in labs)
        seeds = filter(None, next(filter(any, found)))
        best.append(max(seeds, key=lambda run: run.accuracy("validation")))
    return best


def take_in(archive: Path, results: Path) -> None:
    """The runs that `make gpu-results` left. None replaces a run that is published."""
    with tempfile.TemporaryDirectory() as scratch:
        with files.reading(archive):
            shutil.unpack_archive(archive, scratch)
            runs = store.stored(Path(scratch))
            if not all(_is_slow(run.config) for run in runs):
                raise ValueError("it holds runs of neither `faithful` nor the paper's full size")
            for run in runs:
                run.read(store.PREDICTIONS)
        _add(runs, results)


def _add(runs: Iterable[store.Run], results: Path) -> None:
    for run in runs:
        if not store.find(run.config, results):
            shutil.copytree(run.folder, results / store.name(run.config))


def publish_runs(results: Path) -> None:
    """Training happens in `out/laptop`. Of the weights, only those that `load` offers are kept."""
    _add((run for run in store.stored(Lab("faithful").results) if _is_slow(run.config)), results)
    configs, laptop = set(published_configs()), Lab("laptop")
    _add(laptop.obtain([config for config in configs if not store.find(config, results)]), results)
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
        for name, content in store._without_problems(run).items():
            files.write(run.folder / name, content)
    for table in results.glob("studies/*/*-seed*.csv"):
        if table.name not in names:
            table.unlink()


def cleaned(executed: Path) -> str:
    """An executed notebook without papermill's parameters, timestamps, paths and widgets."""
    notebook = nbformat.read(executed, as_version=4)
    notebook.metadata = {
        "kernelspec": notebook.metadata.kernelspec,
        "language_info": {"name": "python"},
    }
    injected = ["injected-parameters"]
    notebook.cells = [cell for cell in notebook.cells if cell.metadata.get("tags") != injected]
    for cell in notebook.cells:
        cell.metadata = {"tags": cell.metadata.tags} if cell.metadata.get("tags") else {}
    code = (cell for cell in notebook.cells if cell.cell_type == "code")
    for count, cell in enumerate(code, start=1):
        for part in (cell, *cell.outputs):
            if "execution_count" in part:
                part.execution_count = count
            part.get("data", {}).pop("application/vnd.jupyter.widget-view+json", None)
    return f"{nbformat.writes(notebook)}\n"


def with_tables(text: str, figures: Path) -> str:
    """`text` with each block from `<!-- NAME.md -->` to `<!-- end -->` copied from `figures`."""

    def block(match: re.Match[str]) -> str:
        return f"<!-- {match[1]} -->\n{(figures / match[1]).read_text('utf-8')}<!-- end -->"

    return re.sub(r"<!-- (\w+\.md) -->.*?<!-- end -->", block, text, flags=re.DOTALL)


def pages(root: Path) -> list[Path]:
    return [root / "README.md", root / "figures" / "README.md", *sorted(root.glob("docs/*.md"))]


def shown(root: Path) -> set[str]:
    """The files of `figures/` that are committed: those that its index links to."""
    index = (root / "figures" / "README.md").read_text("utf-8")
    return set(re.findall(r"\]\((\w+\.\w+)\)", index))


def main() -> None:
    if not locations.is_checkout():
        raise SystemExit("publishing needs a checkout of the repository")
    root = locations.published()
    if (archive := gpu_results.default_folder() / gpu_results.ARCHIVE).exists():
        take_in(archive, root / "results")
    publish_runs(root / "results")
    with tempfile.TemporaryDirectory() as out:
        sources = notebooks.available()
        executed = [notebooks.execute(name, {"out": out}, Path(out)) for name in sources]
        for source, path in zip(sources.values(), executed, strict=True):
            files.write(source, cleaned(path))
        for page in pages(root):
            files.write(page, with_tables(page.read_text("utf-8"), Path(out) / "figures"))
        for old in set((root / "figures").iterdir()) - set(pages(root)):
            old.unlink()
        for name in shown(root):
            shutil.copy(Path(out) / "figures" / name, root / "figures")


if __name__ == "__main__":
    main()
