import numpy as np
import pytest

import tracedmodule as tm
from tracedmodule.serialization import container
from tracedmodule.utils import byte_streams


@pytest.fixture
def scaler(monkeypatch):
    """Makes a model that multiplies by a number. Its file counts as large, and has several digests."""
    monkeypatch.setattr(byte_streams, "MAP_ABOVE", 1000)
    monkeypatch.setattr(container, "CHUNK", 4096)

    def make(factor, size=5000):
        layer = tm.nn.Linear(1, size, bias=False)
        layer.weight = np.full((size, 1), factor, "f4")
        return tm.trace_module(tm.nn.Sequential(layer), np.ones(1, "f4"))

    return make
