"""Where runs execute: local processes or a Dask cluster, as `concurrent.futures` executors."""

from __future__ import annotations

import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any

from tqdm import tqdm


@contextmanager
def local(workers: int, reuse: bool = True) -> Iterator[Executor]:
    """Spawned processes that end when the block does, or when this process dies in any way."""
    context = multiprocessing.get_context("spawn")  # forking breaks CUDA, and Windows has none
    lifeline, held_end = context.Pipe(duplex=False)
    pool = ProcessPoolExecutor(
        workers,
        context,
        initializer=_hold,
        initargs=(lifeline,),
        max_tasks_per_child=None if reuse else 1,
    )
    try:
        yield pool
    finally:
        held_end.close()
        pool.shutdown(cancel_futures=True)
        lifeline.close()


def _hold(lifeline: Any) -> None:
    def exit_when_cut() -> None:
        with suppress(EOFError, OSError):
            lifeline.recv()
        os._exit(0)

    tqdm.set_lock(threading.RLock())  # its own is a semaphore, which a sudden exit would leak
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to handle
    threading.Thread(target=exit_when_cut, daemon=True).start()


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
        yield client.get_executor(pure=False)
