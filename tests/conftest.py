from contextlib import suppress

import pytest
import torch

from paperlib import make_dataset

with suppress(ImportError):  # the GPU's tests run without it
    from hypothesis import settings

    settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
    settings.load_profile("seeded")
torch.set_num_threads(1)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("no GPU")


@pytest.fixture(scope="session")
def chains():
    return make_dataset((60, 60, 60), seed=0)
