"""Where runs execute: local processes or a Dask cluster, as `concurrent.futures` executors."""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any

import cloudpickle


class _Workers(ThreadPoolExecutor):
    """Each thread hands its calls to a process of `worker`.

    multiprocessing would run the user's script again in every worker, and forking breaks CUDA.
    """

    def __init__(self, count: int, reuse: bool) -> None:
        super().__init__(count)
        self.reuse, self.closed = reuse, False
        self.idle: list[subprocess.Popen[bytes]] = []
        self.started: list[subprocess.Popen[bytes]] = []

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        return super().submit(self._call, cloudpickle.dumps((fn, args, kwargs)))

    def _call(self, call: bytes) -> Any:
        try:
            process = self.idle.pop()
        except IndexError:
            process = self._start()
        assert process.stdin and process.stdout
        try:
            pickle.dump(call, process.stdin)
            process.stdin.flush()
            result, error = cloudpickle.loads(pickle.load(process.stdout))
        except (EOFError, OSError, pickle.UnpicklingError):
            raise BrokenExecutor from None
        if self.reuse:
            self.idle.append(process)
        else:
            process.kill()
        if error:
            raise error
        return result

    def _start(self) -> subprocess.Popen[bytes]:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "paperlib.workspace.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
            start_new_session=True,  # Ctrl-C is for this process to handle
        )
        self.started.append(process)
        if self.closed:
            process.kill()
        return process

    def close(self) -> None:
        self.closed = True
        self.shutdown(wait=False, cancel_futures=True)
        for process in self.started:
            process.kill()
        self.shutdown()
        for process in self.started:
            with suppress(OSError), process:  # closes its pipes, and waits for it
                pass


@contextmanager
def local(workers: int, reuse: bool = True) -> Iterator[Executor]:
    """New processes that end when the block does, or when this process dies in any way."""
    pool = _Workers(workers, reuse)
    try:
        yield pool
    finally:
        pool.close()


@contextmanager
def cluster(address: str) -> Iterator[Executor]:
    """The workers of the Dask scheduler at `address`. Dask reruns a dead worker's task."""
    try:
        from distributed import Client
    except ImportError:
        raise ValueError("a scheduler needs Dask: install paperlib's `cluster` extra") from None
    try:
        client = Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError):
        raise ValueError(f"no Dask scheduler answers at {address}") from None
    with client:  # closing it cancels whatever is unfinished
        executor = client.get_executor(pure=False)
        executor.worker_count = lambda: len(client.nthreads())
        yield executor
