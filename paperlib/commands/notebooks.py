"""Running the notebooks through papermill."""

from __future__ import annotations

import logging
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import papermill
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager

from paperlib._plumbing import files
from paperlib.workspace import _catalogue, locations


class NotebookFailed(RuntimeError):
    """A cell raised an error."""


class OwnKernel(AsyncKernelManager):
    """Starts this interpreter's ipykernel, whatever other `python3` kernels are installed."""

    def __init__(self, **options: Any) -> None:
        super().__init__(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]), **options)


def available() -> dict[str, Path]:
    return {p.stem: p for p in sorted((locations.published() / "notebooks").glob("[0-9]*.ipynb"))}


def select(only: Sequence[str] | None) -> list[str]:
    """The notebooks that `only` names: as `03_table1`, `table1`, `03` or a path.

    The verdicts come last, because they read what the studies have stored.
    """
    if not only:
        return list(_catalogue.PAPER_NOTEBOOKS)
    spellings = {s: name for name in available() for s in (name, *name.split("_", 1))}
    wanted = [Path(part.strip()).stem for item in only for part in item.split(",") if part.strip()]
    for name in wanted or [""]:
        if name not in spellings:
            raise ValueError(f"unknown notebook {name!r}; choose from {', '.join(available())}")
    return sorted({spellings[name] for name in wanted}, key=lambda n: (n == "06_claims", n))


def execute(name: str, parameters: Mapping[str, object], folder: Path) -> Path:
    """Run one notebook and put the executed copy in `folder`, also if a cell fails."""
    print(f"Running {name}", file=sys.stderr, flush=True)
    logging.getLogger("papermill").setLevel(logging.ERROR)
    logging.getLogger("asyncio").setLevel(logging.CRITICAL)  # Ctrl-C orphans papermill's tasks
    target = folder / f"{name}.ipynb"
    with tempfile.TemporaryDirectory() as scratch:
        draft = Path(scratch) / target.name
        try:
            papermill.execute_notebook(
                _literal(available()[name]),
                _literal(draft),
                dict(parameters),
                progress_bar=False,
                stdout_file=sys.stderr if sys.stderr.isatty() else None,  # the cells' progress
                request_save_on_cell_execute=False,
                kernel_manager_class=OwnKernel,
                extra_arguments=["--log-level=CRITICAL", "--HistoryManager.enabled=False"],
            )
        except papermill.PapermillExecutionError as error:
            files.write(target, draft.read_bytes())
            raise NotebookFailed(f"{name} failed with {error.ename}: {error.evalue}") from None
        except OSError as error:  # the draft may be cut short, so an earlier copy is kept
            raise OSError(error.errno, error.strerror, error.filename or str(draft)) from None
        files.write(target, draft.read_bytes())
    return target


def _literal(path: Path) -> str:
    """papermill reads braces in a path as a template."""
    return str(path).replace("{", "{{").replace("}", "}}")
