"""A worker process: calls come in on standard input, and their results leave on standard output."""

from __future__ import annotations

import os
import pickle
import queue
import threading
import traceback
from contextlib import suppress

import cloudpickle


def main() -> None:
    calls: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    # On Windows, importing NumPy waits while a thread reads descriptor 0.
    parent, results = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # what a model prints must not mix with the results

    def listen() -> None:
        with suppress(EOFError, pickle.UnpicklingError):
            while True:
                calls.put(pickle.load(parent))
        os._exit(0)  # the parent is gone

    threading.Thread(target=listen, daemon=True).start()
    while True:
        try:
            function, arguments, keywords = cloudpickle.loads(calls.get())
            outcome = cloudpickle.dumps((function(*arguments, **keywords), None))
        except Exception as error:
            outcome = cloudpickle.dumps((None, _sendable(error)))
        pickle.dump(outcome, results)
        results.flush()


def _sendable(error: Exception) -> Exception:
    """`error` with its frames, which pickling drops. One that cannot be rebuilt is replaced."""
    frames = [(f.filename, f.lineno, f.name) for f in traceback.extract_tb(error.__traceback__)]
    try:
        error = cloudpickle.loads(cloudpickle.dumps(error))
    except Exception:
        error = RuntimeError(f"{type(error).__name__}: {error}")
    vars(error)["worker_frames"] = frames
    return error


if __name__ == "__main__":
    main()
