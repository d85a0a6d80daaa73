from pathlib import Path

import pytest

from . import shim


@pytest.fixture(scope="session")
def preloading(tmp_path_factory):
    """The `env` of a process that has the shim."""
    return shim.build(tmp_path_factory.mktemp("shim"))


@pytest.fixture(autouse=True)
def importable(monkeypatch):
    """Lets a new process import this folder."""
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1]), prepend=":")
