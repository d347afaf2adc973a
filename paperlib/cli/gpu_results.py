"""`make gpu-results`: Table 1's unpublished runs, under `faithful` and then at full size."""

import argparse
import json
import math
import time
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from copy import copy
from pathlib import Path

from paperlib import devices, files
from paperlib.cli import exit_status
from paperlib.config import FAITHFUL, PRESETS, RunConfig
from paperlib.experiments.paper import slow_runs
from paperlib.report.analysis import LEARNT
from paperlib.runs import progress, scheduling, store
from paperlib.runs.lab import Lab
from paperlib.runs.variants import varied

ARCHIVE = "runs.zip"
_UNFINISHED = "unfinished.txt"
_UPDATES = FAITHFUL.fine_tuning.max_steps  # the paper's own caps would take hours
_NARROW_RUNS = 16  # at once; at `faithful`'s size a run needs a CPU core, and little of a GPU


def default_folder() -> Path:
    return files.workspace("gpu-results")


def train(lab: Lab, minutes: float, *later: Lab, updates: int = _UPDATES) -> Path:
    """Train each lab's Table 1 in turn, for `minutes` in all. Returns an archive of finished runs.

    These are ordinary runs, and no stage's cap is above `updates`. One that the time cuts off is
    never taken for a result, and the next call goes on from its checkpoint.
    """
    if not 0 < minutes < math.inf:
        raise ValueError(f"the minutes must be a number above 0, not {minutes}")
    deadline = time.monotonic() + 60 * minutes
    with suppress(TimeoutError):
        for each in (lab, *later):
            rows = _wanted(each, updates)
            _obtain(each, [row.lineage()[0] for row in rows], deadline)
            rows = [row for row in rows if store.find(row.lineage()[0], each.results)]
            _obtain(each, [row for row in rows if not _why_not(row, each)], deadline)
    assert lab.out
    unfinished = [line for each in (lab, *later) for line in _unfinished(each, updates)]
    with (
        files.replacing(lab.out / ARCHIVE) as file,
        zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive,
    ):
        archive.writestr(_UNFINISHED, "".join(f"{line}\n" for line in unfinished))
        for run in store.stored(lab.results):
            print(f"{run.folder.name}: test accuracy {run.accuracy('test'):.4f}")
            for name in (store.RECORD, store.PREDICTIONS):
                archive.write(run.folder / name, f"{run.folder.name}/{name}")
    print(*unfinished, f"{len(unfinished)} runs are unfinished.", sep="\n")
    return lab.out / ARCHIVE


def _wanted(lab: Lab, updates: int) -> list[RunConfig]:
    """Pretraining is capped too, and ends at 0.99, since the last sum can take hours."""
    rows = []
    for row in slow_runs(lab.preset):
        sums = row.lineage()[0].recipe
        caps = {"max_steps": row.recipe.max_steps, "pretraining_max_steps": sums.max_steps}
        caps = {name: min(cap, updates) for name, cap in caps.items()}
        rows.append(varied(row, {**caps, "pretraining_target": min(sums.target, 0.99)}))
    return lab.settled([row for row in rows if not store.find(row, Lab().results)])


def _obtain(lab: Lab, configs: list[RunConfig], deadline: float) -> None:
    is_narrow = lab.preset.model.width <= FAITHFUL.model.width
    lab = copy(lab)
    lab.workers = lab.workers or (min(devices.cores(), _NARROW_RUNS) if is_narrow else None)
    with suppress(scheduling.RunsDiverged):  # the others are still worth their time
        lab.obtain(configs, deadline=deadline)


def _why_not(config: RunConfig, lab: Lab) -> str | None:
    """Fine-tuning says nothing about a model that has not learnt its sums."""
    parent = config.parent and store.find(config.parent, lab.results)
    is_capped = parent and lab.preset.learns and parent.record["stopped"] == "cap"
    if parent and is_capped and (accuracy := parent.accuracy("validation")) < LEARNT:
        return f"left out, as its pretraining reached only {accuracy:.3f} on validation data"
    return None


def _unfinished(lab: Lab, updates: int) -> list[str]:
    lines = []
    for config in scheduling.pending(_wanted(lab, updates), lab.results):
        state = _why_not(config, lab) or "not started"
        with suppress(FileNotFoundError):
            posted = lab.results / ".partial" / store.name(config) / progress.PROGRESS
            last = json.loads(posted.read_bytes())
            state = f"at update {last['step']:,}, with validation accuracy {last['accuracy']:.3f}"
        lines.append(f"Unfinished: {progress.label(config)} ({lab.name} preset), {state}")
    return lines


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=25)
    parser.add_argument("--updates", type=int, default=_UPDATES, help="the most for one stage")
    parser.add_argument("--out", default=default_folder())
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--workers", type=int, help="runs at once")
    presets = [name for name in PRESETS if not name.startswith("published")]
    parser.add_argument("--preset", choices=presets, help="this one alone; smoke, to rehearse")
    given = parser.parse_args(argv)

    def run() -> int:
        names = [given.preset] if given.preset else ["faithful", "paper"]
        first, *later = (Lab(name, 0, given.out, given.device, given.workers) for name in names)
        archive = train(first, given.minutes, *later, updates=given.updates)
        print(f"The runs are in {archive}. `make publish` takes in out/gpu-results/{ARCHIVE}.")
        return 0

    return exit_status(run)


if __name__ == "__main__":
    raise SystemExit(main())
