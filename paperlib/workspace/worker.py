"""A worker process: calls come in on standard input, and their results leave on standard output."""

from __future__ import annotations

import os
import pickle
import queue
import sys
import threading
from contextlib import suppress

import cloudpickle


def main() -> None:
    calls: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    results = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a model prints must not mix with the results

    def listen() -> None:
        with suppress(EOFError, pickle.UnpicklingError):
            while True:
                calls.put(pickle.load(sys.stdin.buffer))
        os._exit(0)  # the parent is gone

    threading.Thread(target=listen, daemon=True).start()
    while True:
        try:
            function, arguments, keywords = cloudpickle.loads(calls.get())
            outcome = cloudpickle.dumps((function(*arguments, **keywords), None))
        except Exception as error:
            outcome = cloudpickle.dumps((None, error))
        pickle.dump(outcome, results)
        results.flush()


if __name__ == "__main__":
    main()
