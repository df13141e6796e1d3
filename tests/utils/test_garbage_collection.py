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


class Cycle:
    def __init__(self):
        self.itself = self


def cycles(count):
    with garbage_collection.collector_paused():
        return [weakref.ref(Cycle()) for _ in range(count)]


def test_the_garbage_of_many_pauses_is_bounded(monkeypatch):
    monkeypatch.setattr(garbage_collection, "_MOST_UNSEEN", 50_000)
    gc.collect()
    references = [reference for _ in range(30) for reference in cycles(6_000)]
    assert sum(reference() is not None for reference in references) < 60_000


def test_what_the_user_has_frozen_stays_frozen():
    gc.collect()
    frozen = Cycle()
    reference = weakref.ref(frozen)
    gc.freeze()
    try:
        del frozen
        cycles(6_000)
        gc.collect()
        assert reference() is not None
    finally:
        gc.unfreeze()
