"""The benchmark's own workings. Speed itself is never asserted."""

import subprocess
import sys

import psutil
import pytest

from helpers import ROOT, command, wait_until
from paperlib.studies import _speed as speed

KILLED_WHILE_BUSY = """
import sys
from paperlib._legacy import timing

def race(*_):
    print(flush=True)
    sys.stdin.readline()
    return [1.0]

timing.race = race
timing.busy_machine([], 1)
"""


def test_the_sides_take_turns_and_the_warm_up_is_not_counted(monkeypatch):
    clock, costs = [0], iter([100, 100, 1, 10, 3, 30])
    monkeypatch.setattr(speed.time, "perf_counter", lambda: sum(clock))
    assert speed.race([lambda: clock.append(next(costs))] * 2, rounds=2) == [2, 20]


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_the_busy_process_ends_when_the_benchmark_is_killed():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([sys.executable, "-c", KILLED_WHILE_BUSY], cwd=ROOT, **pipes) as parent:
        try:
            parent.stdin.write(parent.stdout.readline())  # the idle timing ends
            assert parent.stdout.readline()  # and the busy one has begun
            (busy,) = psutil.Process(parent.pid).children()
            idle = busy.cpu_times().user
            wait_until(lambda: busy.cpu_times().user > idle + 0.05)
        finally:
            parent.kill()
    try:
        wait_until(lambda: has_ended(busy), seconds=20)
    finally:
        if not has_ended(busy):
            busy.kill()


@pytest.mark.skipif(speed.torch.cuda.is_available(), reason="it would measure the GPU")
def test_the_gpu_check_runs_under_its_released_path():
    done = command("paperlib.studies.speed", cwd=ROOT)
    assert done.returncode == 1 and "device cuda is not available" in done.stderr
