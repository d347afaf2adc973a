import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import torch

from paperlib import store
from paperlib.batches import Examples
from paperlib.config import PAPER, SMOKE
from paperlib.models import build_model

ROOT = Path(__file__).parents[1]
DATA = Path(__file__).parent / "data"
CPU = torch.device("cpu")
STYLES = {"laptop": SMOKE.model, "paper": replace(PAPER.model, width=16, heads=2, feed_forward=16)}
STYLES["modular"] = replace(SMOKE.model, positions="equations", normalise=True, readout="cls")


def tiny(kind="ponder", style="laptop", **changes):
    return build_model(replace(STYLES[style], kind=kind, **changes)).eval()


def tensors(model, problems):
    examples = Examples(problems, model.config, CPU)
    return examples.source, examples.answers


def short_run(kind="loop", seed=0, **recipe):
    """A run without a parent that takes a fraction of a second, unless `recipe` says otherwise."""
    config = SMOKE.run(kind, (1000, 1000, 0), seed)
    return replace(config, parent=None, recipe=replace(config.recipe, **recipe))


def weights(results):
    return {run.folder.name: run.read(store.WEIGHTS) for run in store.stored(results)}


def command(*arguments, **options):
    arguments = [sys.executable, "-m", *map(str, arguments)]
    return subprocess.run(arguments, capture_output=True, encoding="utf-8", timeout=500, **options)


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return result
