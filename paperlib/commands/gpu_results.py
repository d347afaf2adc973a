"""`make gpu-results`: the paper's Loop at full size, for as many updates as a time limit allows."""

from __future__ import annotations

import argparse
import json
import math
import statistics
import time
import zipfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from paperlib._plumbing import devices, files
from paperlib.commands.cli import exit_status
from paperlib.config import MAX_EQUATIONS, PRESETS, TABLE1, RunConfig
from paperlib.experiments import ROW3, ROW4, Cell
from paperlib.workspace import estimates, executors, locations, store
from paperlib.workspace._lab import Lab

ROWS = (ROW3, ROW4, TABLE1[0])
ARCHIVE = "runs.zip"
PRETRAINING_SHARE = 0.2  # of the time, at most; it ends sooner if it gets every sum right
UPDATING_SHARE = 0.75  # of the time; the rest starts workers, validates, saves and scores


def default_folder() -> Path:
    return locations.workspace("gpu-results")


def train(lab: Lab, minutes: float) -> Path:
    """Pretraining, then `ROWS` side by side for equal updates. Returns the runs' archive."""
    if not 0 < minutes < math.inf:
        raise ValueError(f"the minutes must be a number above 0, not {minutes}")
    assert lab.out
    rows = lab.configs([Cell("loop", row) for row in ROWS])
    pace, seconds = _plan(lab, rows[0], minutes)
    first = _capped(rows[0].lineage()[0], PRETRAINING_SHARE * seconds / pace)
    (pretrained,) = lab.obtain([first])
    updates = (seconds - pretrained.record["seconds"]) / pace
    print(f"An update takes {pace:.3f} s, so each row gets {max(1, int(updates)):,}.")
    unreachable = 2.0  # a target, so that no row stops before the others
    rows = [
        replace(row, recipe=replace(row.recipe, target=unreachable), parent=first) for row in rows
    ]
    runs = [pretrained, *lab.obtain([_capped(row, updates) for row in rows])]
    with (
        files.replacing(lab.out / ARCHIVE) as file,
        zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive,
    ):
        for run in runs:
            print(f"{store.data_name(run.config)}: test accuracy {run.accuracy('test'):.4f}")
            for name in (store.RECORD, store.PREDICTIONS):
                archive.write(run.folder / name, f"{run.folder.name}/{name}")
    return lab.out / ARCHIVE


def _plan(lab: Lab, config: RunConfig, minutes: float) -> tuple[float, float]:
    """The seconds of an update with all rows running, and the seconds that updates may take.

    They are stored, so that the same command goes on with the same runs.
    """
    assert lab.out
    path = lab.out / f"plan-{minutes:g}-{store.key(config)}.json"
    if not path.exists():
        start, slots = time.monotonic(), devices.slots(lab.device, len(ROWS))
        with executors.local(len(slots)) as pool:
            arguments = MAX_EQUATIONS, 10_000, min(10, minutes)
            timings = [
                pool.submit(estimates.time_updates, config, devices.resolve(s), *arguments)
                for s in slots
            ]
            pace = max(statistics.median(timing.result()[1:]) for timing in timings)
        seconds = UPDATING_SHARE * (60 * minutes - (time.monotonic() - start))
        files.write(path, json.dumps([pace, seconds]))
    with files.reading(path):
        pace, seconds = json.loads(path.read_bytes())
    return pace, seconds


def _capped(config: RunConfig, updates: float) -> RunConfig:
    recipe = replace(config.recipe, max_steps=max(1, int(updates)), max_epochs=None)
    return replace(config, recipe=replace(recipe, min_decay=0, decay_share=0.0))


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=25)
    parser.add_argument("--out", default=default_folder())
    parser.add_argument("--device", default="cuda")
    presets = [name for name in PRESETS if name != "published"]
    parser.add_argument("--preset", default="paper", choices=presets, help="smoke, to rehearse")
    arguments = parser.parse_args(argv)

    def run() -> int:
        lab = Lab(arguments.preset, 0, arguments.out, arguments.device, len(ROWS))
        archive = train(lab, arguments.minutes)
        print(f"The runs are in {archive}. `make publish` takes in out/gpu-results/{ARCHIVE}.")
        return 0

    return exit_status(run)


if __name__ == "__main__":
    raise SystemExit(main())
