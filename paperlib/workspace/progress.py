"""Progress of many runs: a bar on a terminal or in a notebook, plain lines in a log."""

from __future__ import annotations

import json
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from tqdm import tqdm

from paperlib._plumbing import console, files
from paperlib.config import RunConfig
from paperlib.training import History
from paperlib.workspace import store
from paperlib.workspace._curves import LiveCurves, points
from paperlib.workspace.estimates import typical_steps, work

PROGRESS = "progress.json"
LOG_SECONDS = 60
SETTLING_SECONDS = 20  # of training, before the time left is estimated

_Names = Mapping[RunConfig, str] | None  # in place of their `label`


def post(scratch: Path, history: History) -> None:
    """Called by a worker, so that the process that started it can tell how it stands."""
    state = {"step": history.steps, "end": history.end, "accuracy": history.accuracy}
    with suppress(PermissionError):  # Windows cannot replace a file while it is being read
        files.write(scratch / PROGRESS, json.dumps(state | {"curve": points(history.curve)}))


def label(config: RunConfig) -> str:
    return f"{store.model_name(config)} {store.data_name(config)} seed {config.seed}"


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:,.1f} h"


class Progress:
    def __init__(self, configs: list[RunConfig], names: _Names = None) -> None:
        self.names = {config: label(config) for config in configs} | dict(names or {})
        self.curves = LiveCurves()
        self.left = {config: work(config) for config in configs}
        self.count, self.total = len(configs), sum(self.left.values())
        self.logged = time.monotonic()
        self.first: tuple[float, float] | None = None  # the time and share of the first report
        self.live = sys.stderr.isatty() or console.in_notebook()
        self.bar = tqdm(
            total=1.0,
            bar_format="|{bar:12}| {desc}",
            disable=not self.live,
            dynamic_ncols=True,
            file=console.stream(),
        )

    def finished(self, config: RunConfig, outcome: store.Run | str) -> None:
        del self.left[config]
        name = self.names[config]
        if isinstance(outcome, store.Run):
            self.curves.add(name, points(outcome.curve))
            outcome = (
                f"validation accuracy {outcome.accuracy('validation'):.3f} after "
                f"{outcome.record['steps']:,} updates, {duration(outcome.record['seconds'])}"
            )
        done = self.count - len(self.left)
        self.bar.write(f"[{done}/{self.count}] {name}: {outcome}", file=console.stream())

    def update(self, running: Mapping[RunConfig, Path]) -> None:
        now = []
        for config, scratch in running.items():
            with suppress(OSError, ValueError):  # nothing is posted yet, or the worker is remote
                state = json.loads((scratch / PROGRESS).read_bytes())
                share = state["step"] / (
                    state["end"] or max(typical_steps(config), 1.3 * state["step"])
                )
                self.left[config] = work(config) * (1 - share)
                now.append(f"{self.names[config]} at accuracy {state['accuracy']:.2f}")
                self.curves.add(self.names[config], state.get("curve", []))
        share, clock = 1 - sum(self.left.values()) / self.total, time.monotonic()
        text = f"{self.count - len(self.left)}/{self.count} runs"
        if not self.first and now:  # starting workers and resuming say nothing about the pace
            self.first = clock, share
        if self.first and share < 1:
            seconds, gained = clock - self.first[0], share - self.first[1]
            if seconds >= SETTLING_SECONDS and gained > 0:
                text += f", about {duration(seconds * (1 - share) / gained)} left"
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
        self.curves.draw()
