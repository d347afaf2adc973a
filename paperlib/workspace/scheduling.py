"""Many runs at once: reuse the finished ones, train the rest, parents first and longest first."""

from __future__ import annotations

import json
import math
import shutil
import time
import traceback
from collections.abc import Iterable, Sequence
from concurrent.futures import (
    FIRST_COMPLETED,
    BrokenExecutor,
    CancelledError,
    Executor,
    Future,
    wait,
)
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from paperlib import tasks
from paperlib._plumbing import console, devices, errors, files
from paperlib.config import RunConfig
from paperlib.workspace import _classes, executors, runs, store
from paperlib.workspace.estimates import work
from paperlib.workspace.progress import Progress, _Names

_LOST = "the Dask scheduler was lost. Finished runs are stored; run again to resume"


class RunsFailed(RuntimeError):
    """Some runs failed. All that did not depend on them are finished and stored."""


def pending(configs: Iterable[RunConfig], results: Path) -> list[RunConfig]:
    """The runs still to train, with the parents that they need, in the order to start them."""
    priority: dict[RunConfig, float] = {}
    for config in configs:
        ahead = 0.0
        for step in reversed(config.lineage()):
            if run := store.find(step, results):
                run.verify()
                break
            ahead += work(step)
            priority[step] = max(priority.get(step, 0), ahead)
    return sorted(priority, key=priority.__getitem__, reverse=True)


def obtain(
    configs: Sequence[RunConfig],
    results: Path,
    device: str = "auto",
    workers: int | None = None,
    scheduler: str | None = None,
    deadline: float = math.inf,
    names: _Names = None,
) -> list[store.Run]:
    """The finished run of each config, from `results` or trained and stored there.

    If `time.monotonic()` passes `deadline` first, it raises `TimeoutError`; checkpoints stay.
    """
    if todo := pending(configs, results):
        for config in todo:
            tasks.check(config.data)
        slots = [device] * len(todo) if scheduler else devices.slots(device, workers)[: len(todo)]
        queue = _Queue(todo, results, slots, remote=bool(scheduler))
        # With several GPUs each run gets a new process, or every process would hold memory on all.
        reuse = len(set(slots)) == 1
        pool = executors.cluster(scheduler) if scheduler else executors.local(len(slots), reuse)
        where = f"the workers of {scheduler}" if scheduler else devices.describe(*slots)
        print(f"Training on {where}", file=console.stream(), flush=True)
        # The workers end before their locks are released.
        with console.resumable(), queue.locks, pool as executor:
            queue.drain(executor, deadline, names)
    return [store.Run.open(results / store.name(config), config) for config in configs]


class _Queue:
    """Each run trains in `.partial/<name>`, under a lock, and is renamed into place when whole."""

    def __init__(
        self, todo: list[RunConfig], results: Path, slots: list[str], remote: bool
    ) -> None:
        self.waiting, self.results, self.free, self.remote = list(todo), results, slots, remote
        self.running: dict[Future[dict[str, bytes]], tuple[RunConfig, str, FileLock]] = {}
        self.failed: dict[RunConfig, str] = {}
        self.tracebacks: list[str] = []  # of the failures that our message does not explain
        self.locks, self.had_workers = ExitStack(), True
        (results / ".partial").mkdir(parents=True, exist_ok=True)

    def scratch(self, config: RunConfig) -> Path:
        return self.results / ".partial" / store.name(config)

    def drain(self, executor: Executor, deadline: float, names: _Names) -> None:
        self.progress = Progress(self.waiting, names)
        try:
            while self.waiting or self.running:
                if time.monotonic() >= deadline:
                    raise TimeoutError("the time is up; run again to resume")
                for config in list(self.waiting):
                    if self.free and self.start(config, executor):
                        self.waiting.remove(config)
                if self.running:
                    for future in wait(self.running, 1, FIRST_COMPLETED).done:
                        self.collect(future)
                elif self.waiting:  # another process holds what is left
                    time.sleep(0.5)
                self.progress.update({c: self.scratch(c) for c, _, _ in self.running.values()})
                if self.remote:
                    self.watch_cluster(executor)
        except BrokenExecutor:
            raise RunsFailed("a worker died, perhaps out of memory. Run again to resume") from None
        finally:
            self.progress.close()
        if self.failed:
            config, cause = next(iter(self.failed.items()))
            first = self.progress.names[config]
            error = RunsFailed(f"{len(self.failed)} run(s) failed, first {first}: {cause}")
            error.__notes__ = self.tracebacks[:1]
            raise error

    def watch_cluster(self, executor: Any) -> None:
        try:
            has_workers = executor.worker_count() > 0
        except Exception:  # Dask has many ways to say so
            raise RunsFailed(_LOST) from None
        if self.had_workers and not has_workers:
            print("The scheduler has no workers; waiting for one to join.", file=console.stream())
        self.had_workers = has_workers

    def start(self, config: RunConfig, executor: Executor) -> bool:
        """Whether `config` has left the queue: submitted, failed, or finished by someone else."""
        if config.parent in self.failed:
            self.fail(config, "the run that it starts from failed")
            return True
        parent = config.parent and store.find(config.parent, self.results)
        if config.parent and not parent:
            return False
        lock = FileLock(f"{self.scratch(config)}.lock")
        try:
            lock.acquire(blocking=False)
        except Timeout:
            return False
        self.locks.callback(lock.release)
        if store.find(config, self.results):
            lock.release()
            self.progress.finished(config, "trained by another process")
            return True
        weights = parent.read(store.WEIGHTS) if parent else None
        device, scratch = self.free.pop(), None if self.remote else self.scratch(config)
        future = executor.submit(
            runs.execute, config, weights, device, scratch, _classes.packed(config)
        )
        self.running[future] = config, device, lock
        return True

    def collect(self, future: Future[dict[str, bytes]]) -> None:
        config, device, lock = self.running.pop(future)
        self.free.append(device)
        try:
            contents = future.result()
            if json.loads(contents[store.RECORD])["key"] != store.key(config):
                raise ValueError("its worker has another version of paperlib")
        except CancelledError:
            raise RunsFailed(_LOST) from None
        except Exception as error:
            if isinstance(error, BrokenExecutor | OSError) and not errors.users_lines(error):
                raise  # no other run would fare better
            self.fail(config, errors.one_line(error))
            if not errors.is_refusal(error):
                frames = "".join(traceback.format_list(errors.frames(error)))
                self.tracebacks.append(f"In the worker:\n{frames}{error}")
        else:
            whole = self.scratch(config) / "whole"
            shutil.rmtree(whole, ignore_errors=True)
            for file, content in contents.items():
                files.write(whole / file, content)
            folder = whole.rename(self.results / store.name(config))
            shutil.rmtree(self.scratch(config))
            self.progress.finished(config, store.Run.open(folder))
        lock.release()

    def fail(self, config: RunConfig, cause: str) -> None:
        self.failed[config] = cause
        self.progress.finished(config, f"failed: {cause}")
