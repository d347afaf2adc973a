"""Progress of many runs: a bar on a terminal or in a notebook, plain lines in a log."""

from __future__ import annotations

import json
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from tqdm import tqdm

from paperlib import files, store
from paperlib.config import RunConfig, setting_name
from paperlib.estimates import typical_steps, work
from paperlib.training import History

PROGRESS = "progress.json"
LOG_SECONDS = 60


def post(scratch: Path, history: History) -> None:
    """Called by a worker, so that the process that started it can tell how it stands."""
    state = {"step": history.steps, "end": history.end, "accuracy": history.accuracy}
    with suppress(PermissionError):  # Windows cannot replace a file while it is being read
        files.write(scratch / PROGRESS, json.dumps(state))


def label(config: RunConfig) -> str:
    return f"{store.model_name(config)} {setting_name(config.data.setting)} seed {config.seed}"


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:,.1f} h"


class Progress:
    def __init__(self, configs: list[RunConfig]) -> None:
        self.left = {config: work(config) for config in configs}
        self.count, self.total = len(configs), sum(self.left.values())
        self.start = self.logged = time.monotonic()
        self.live = sys.stderr.isatty() or type(sys.stderr).__module__.startswith("ipykernel")
        self.bar = tqdm(
            total=1.0, bar_format="|{bar:12}| {desc}", disable=not self.live, dynamic_ncols=True
        )

    def finished(self, config: RunConfig, outcome: store.Run | str) -> None:
        del self.left[config]
        if isinstance(outcome, store.Run):
            outcome = (
                f"validation accuracy {outcome.accuracy('validation'):.3f} after "
                f"{outcome.record['steps']:,} steps, {duration(outcome.record['seconds'])}"
            )
        done = self.count - len(self.left)
        self.bar.write(f"[{done}/{self.count}] {label(config)}: {outcome}", file=sys.stderr)

    def update(self, running: Mapping[RunConfig, Path]) -> None:
        now = []
        for config, scratch in running.items():
            with suppress(OSError, ValueError):  # nothing is posted yet, or the worker is remote
                state = json.loads((scratch / PROGRESS).read_bytes())
                share = state["step"] / (
                    state["end"] or max(typical_steps(config), 1.3 * state["step"])
                )
                self.left[config] = work(config) * (1 - share)
                now.append(f"{label(config)} at accuracy {state['accuracy']:.2f}")
        share, clock = 1 - sum(self.left.values()) / self.total, time.monotonic()
        text = f"{self.count - len(self.left)}/{self.count} runs"
        if 0.01 < share < 1:
            text += f", about {duration((clock - self.start) * (1 - share) / share)} left"
        text = "; ".join([text, *now[:4]])
        self.bar.n = min(max(share, 0), 1)
        if self.live:
            self.bar.set_description_str(text, refresh=text != self.bar.desc)
        elif clock - self.logged >= LOG_SECONDS:
            self.logged = clock
            print(text, file=sys.stderr, flush=True)

    def close(self) -> None:
        self.update({})
        self.bar.close()
