"""`paperlib reproduce` and `paperlib run`."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from itertools import chain

import pandas as pd

from paperlib._plumbing import devices
from paperlib.config import (
    LAPTOP,
    MODELS,
    PUBLISHED_SEEDS,
    RunConfig,
    Setting,
    as_setting,
    check_choice,
    setting_name,
)
from paperlib.report import analysis
from paperlib.tasks.chains import check_setting
from paperlib.testbed import _sweep as sweeps
from paperlib.workspace import estimates, locations, scheduling, store, variants
from paperlib.workspace._catalogue import UNTRAINED, of_notebook
from paperlib.workspace._experiments import PAPER_CELLS
from paperlib.workspace._lab import Lab
from paperlib.workspace.progress import duration


def reproduce(lab: Lab, only: Sequence[str] | None = None, dry_run: bool = False) -> None:
    """Train for all the notebooks together, which keeps every worker busy, then execute them."""
    from paperlib.commands import notebooks  # `run` must work where papermill is missing

    names = notebooks.select(only)
    configs = []
    for cells in chain(*map(of_notebook, names)):
        configs += (lab if cells in PAPER_CELLS else lab.for_studies(cells)).configs(cells)
    todo = scheduling.pending(configs, lab.results)
    plan = _plan(lab, todo)
    others = [name for name in names if not (of_notebook(name) or name in UNTRAINED)]
    if lab.trains and others:
        plan = f"{plan if todo else ''} {', '.join(others)} will run its own experiments.".strip()
    if dry_run:
        print(*map(store.name, todo), plan, sep="\n")
        return
    out = lab.out or locations.workspace(lab.name)
    (out / "notebooks").mkdir(parents=True, exist_ok=True)
    print(plan, file=sys.stderr)
    lab.obtain(configs)
    parameters = {
        "preset": lab.name,
        "seeds": list(lab.seeds) if lab.chose_seeds else None,
        "out": str(out),
        "device": lab.device,
        "workers": lab.workers,
        "scheduler": lab.scheduler,
        "overrides": variants.label(lab.overrides),
    }
    for name in names:
        notebooks.execute(name, parameters, out / "notebooks")
    print(f"Done ({lab.caption}). The figures and executed notebooks are in {out}")


def run(
    lab: Lab,
    kind: str,
    setting: str | None,
    task: str | None = None,
    changes: Sequence[str] = (),
    columns: dict[str, str] | None = None,
) -> None:
    """One cell beside ours and the paper's or, for anything more, the table of a sweep."""
    kinds = kind.lower().replace(",", " ").split()
    if (
        len(kinds) == len(lab.seeds) == 1
        and setting
        and "," not in setting
        and not (task or changes or columns)
    ):
        check_choice("model", kinds[0], MODELS)
        _one_cell(lab, kinds[0], as_setting(setting))
        return
    options = variants.parse(" ".join(changes))
    variants.checked({name: values[0] for name, values in options.items()})
    settings = setting and setting.split(",")
    table = sweeps.table(lab, kinds, setting=settings, task=task, columns=columns, **options)
    digits = {"accuracy": "{:.4f}".format, "halting_step": "{:.2f}".format}
    print(table.to_string(index=False, formatters=digits, na_rep="-"))
    print(f"Test accuracy ({lab.caption})")


def _one_cell(lab: Lab, kind: str, counts: Setting) -> None:
    check_setting(lab.preset.run(kind, counts).data)
    (result,) = lab.runs([(kind, counts)])
    found = (store.find(LAPTOP.run(kind, counts, s), Lab().results) for s in PUBLISHED_SEEDS)
    ours = [f"{one.accuracy('test'):.4f}" for one in found if one]
    theirs = analysis.PAPER_TABLE1[kind].get(setting_name(counts))
    rows = {
        f"this run ({lab.caption})": f"{result.accuracy('test'):.4f}",
        "published (laptop preset)": ", ".join(ours) or "not run",
        "the paper": "not reported" if pd.isna(theirs) else f"{theirs:.4f}",
    }
    print(f"Test accuracy of {kind.title()} on {setting_name(counts)}, seed {result.config.seed}")
    for source, accuracy in rows.items():
        print(f"  {source:<{max(map(len, rows))}}  {accuracy}")
    print(f"The run is in {result.folder}")


def _plan(lab: Lab, todo: Sequence[RunConfig]) -> str:
    if not todo:
        return "Nothing to train."
    if lab.scheduler:
        return f"{len(todo)} runs to train on the workers of {lab.scheduler}."
    slots = devices.slots(lab.device, lab.workers)
    caps = ", if every run goes to its cap" if any(map(estimates.runs_to_cap, todo)) else ""
    return (
        f"{len(todo)} runs to train: about {duration(estimates.project(todo, slots))} with "
        f"{len(slots)} worker(s) on {', '.join(dict.fromkeys(slots))}{caps}."
    )
