import functools
import gc
import pickle
import weakref

import pytest

import tracedmodule as tm
from tracedmodule.utils import garbage_collection


@pytest.fixture
def no_automatic_collection():
    thresholds = gc.get_threshold()
    gc.set_threshold(0)
    yield
    gc.set_threshold(*thresholds)


@pytest.mark.parametrize("way", ["bytes", "pickle", "mapped"])
def test_dropped_models_do_not_pile_up(scaler, tmp_path, monkeypatch, no_automatic_collection, way):
    traced = scaler(1, size=50_000)
    tm.save(traced, tmp_path / "a.tm")
    if way == "mapped":
        load = functools.partial(tm.load, tmp_path / "a.tm")
    else:
        monkeypatch.setattr(garbage_collection, "COLLECT_ABOVE", 500_000)
        library = tm if way == "bytes" else pickle
        load = functools.partial(library.loads, library.dumps(traced))
    weights = []
    for _ in range(6):
        weights.append(weakref.ref(load()[0].weight))
        assert sum(weight() is not None for weight in weights) <= 3
