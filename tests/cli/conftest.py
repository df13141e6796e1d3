import sys

import numpy as np
import pytest
from click.testing import CliRunner

import tracedmodule as tm
from tests.models import X, traced_net
from tracedmodule.cli import main


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """An empty working folder. What a test imports from it is forgotten afterwards."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    imported = set(sys.modules)
    yield tmp_path
    for name in sys.modules.keys() - imported:
        if str(getattr(sys.modules[name], "__file__", None)).startswith(str(tmp_path)):
            del sys.modules[name]


@pytest.fixture
def command():
    """Runs a command line in this process, and checks its status."""

    def invoke(*words, status=0):
        result = CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        assert "Traceback" not in result.stderr or "--traceback" in words
        return result

    return invoke


@pytest.fixture
def net():
    """Writes net.tm, with an example, and x.npy, of another batch size."""
    tm.save(traced_net(), "net.tm", metadata={"task": "testing"}, examples=[((X,), {})])
    np.save("x.npy", X[:3])
