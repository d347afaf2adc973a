"""Settings for nbval and xdist. In `addopts` they would stop pytest where those are missing."""

import pytest


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    if hasattr(config.option, "nbval"):
        config.option.nbval = config.option.nbval_current_env = True
        config.pluginmanager.import_plugin("saved_figures")
    if getattr(config.option, "dist", None) == "load":  # it would split a notebook's cells
        config.option.dist = "loadfile"
