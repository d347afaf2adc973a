"""Settings for nbval, xdist and new processes. In `addopts` they would stop pytest where those
plugins are missing."""

import compileall
import os
import sys

import pytest


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    if hasattr(config.option, "nbval"):
        config.option.nbval = config.option.nbval_current_env = True
        config.pluginmanager.import_plugin("committed_notebooks")
    if getattr(config.option, "dist", None) == "load":  # it would split a notebook's cells
        config.option.dist = "loadfile"


def pytest_collection_finish(session: pytest.Session) -> None:
    """Kernels and commands find `tests/startup` by PYTHONPATH, and workers by `sys.path`."""
    sys.path.insert(0, startup := str(session.config.rootpath / "tests" / "startup"))
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [startup, os.getenv("PYTHONPATH")]))
    compileall.compile_dir(session.config.rootpath / "paperlib", quiet=1)  # once, for them all
