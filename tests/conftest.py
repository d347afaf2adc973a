from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from types import SimpleNamespace

import pytest
import torch

from paperlib import make_dataset
from paperlib.runs import executors, lab, scheduling

with suppress(ImportError):  # the GPU's tests run without it
    from hypothesis import settings

    settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
    settings.load_profile("seeded")
torch.set_num_threads(1)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("no GPU")


@pytest.fixture(autouse=True)
def seeded():
    """A model that a test builds itself has the same weights, whichever tests ran before."""
    torch.manual_seed(0)


@pytest.fixture(scope="session", autouse=True)
def lasting_worker():
    """One worker trains for every test, because each new one takes seconds to import torch."""
    with executors.local(1) as pool, pytest.MonkeyPatch.context() as patch:
        lasting = SimpleNamespace(local=lambda *_: nullcontext(pool), cluster=executors.cluster)
        patch.setattr(scheduling, "executors", lasting)
        patch.setattr(lab, "executors", lasting)
        yield


@pytest.fixture
def new_workers(monkeypatch):
    """For a test that needs several workers, or ones that see its environment."""
    monkeypatch.setattr(scheduling, "executors", executors)


@pytest.fixture(scope="session")
def chains():
    return make_dataset((60, 60, 60), seed=0)


@pytest.fixture
def here(tmp_path, monkeypatch):
    """Keywords for a sweep that trains in this process, and so sees what a test patches."""
    monkeypatch.setattr(scheduling.executors, "local", lambda *_: ThreadPoolExecutor(1))
    return {"preset": "smoke", "out": tmp_path / "out", "workers": 1}
