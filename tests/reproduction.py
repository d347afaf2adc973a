"""A small reproduction for tests to kill: `python reproduction.py RESULTS [SCHEDULER]`."""

import signal
import sys
from dataclasses import replace
from pathlib import Path

from helpers import short_run
from paperlib.workspace import runs, scheduling

PARENT = short_run("ponder", max_steps=20, validate_every=10)
CONFIGS = [replace(PARENT, seed=seed, parent=PARENT) for seed in (1, 2)]


def saving_often(*arguments):
    """Runs in a worker, whose `execute` is still the library's."""
    from paperlib.workspace import _train
    from paperlib.workspace.runs import execute

    _train.CHECKPOINT_SECONDS = 0.05
    return execute(*arguments)


if __name__ == "__main__":
    runs.execute = saving_often
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background shell job ignores it
    scheduling.obtain(CONFIGS, Path(sys.argv[1]), "cpu", 2, *sys.argv[2:])
