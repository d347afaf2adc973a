"""A small reproduction for tests to kill: `python reproduction.py RESULTS [SCHEDULER]`."""

import signal
import sys
from dataclasses import replace
from pathlib import Path

from helpers import short_run
from paperlib import scheduling, training

PARENT = short_run("ponder", max_steps=60, validate_every=10)
CONFIGS = [replace(PARENT, seed=seed, parent=PARENT) for seed in (1, 2)]

if __name__ != "reproduction":  # this script, and the workers that it spawns
    training.CHECKPOINT_SECONDS = 0.1
if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background shell job ignores it
    scheduling.obtain(CONFIGS, Path(sys.argv[1]), "cpu", 2, *sys.argv[2:])
