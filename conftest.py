"""Turns nbval on where it is installed. In `addopts` it would stop pytest everywhere else."""

import pytest


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    if hasattr(config.option, "nbval"):
        config.option.nbval = config.option.nbval_current_env = True
