import copy

import numpy as np
import pytest

import tracedmodule as tm
from tests.generation.tiny_generators import WINDOW, full, hf, original, torch, window
from tracedmodule.runtime.comparison import difference

IDS = torch.from_numpy(np.random.default_rng(0).integers(3, 40, (3, 3 * WINDOW)))


def filled(model, ids):
    """The name of the model's argument for its cache, and a cache of these tokens."""
    with torch.no_grad():
        result = model(ids, use_cache=True)
    (name,) = result.keys() - {"logits"}
    return name, result[name]


def test_a_cache_goes_in_and_comes_out_at_any_length():
    model = original(window)
    name, example = filled(model, IDS[:2, :2])
    traced = tm.loads(tm.dumps(tm.trace_module(model, IDS[:2, 2:4], **{name: example})))
    assert example.get_seq_length() == 2

    cache, expected = filled(model, IDS[:, :1])[1], model(IDS).logits
    for start, stop in [(1, 2), (2, 5), (5, 6), (6, 12)]:  # a real cache first, and then each result's own
        result = traced(IDS[:, start:stop], **{name: cache})
        assert difference(result.logits, expected[:, start:stop]) is None
        cache = result[name]
    assert difference(cache, filled(model, IDS)[1]) is None
    assert cache.layers[0].cumulative_length == 12


def test_an_empty_cache_is_another_way_to_call():
    model = original(full)
    name, cache = filled(model, IDS[:, :2])
    empty = hf.DynamicCache(config=model.config)
    traced = tm.trace_module(model, IDS[:, :2], **{name: empty})
    first = traced(IDS[:, :5], **{name: empty})[name]
    with pytest.raises(tm.GuardError, match=name):
        traced(IDS[:, 5:], **{name: first})
    tm.add_trace(traced, model, IDS[:, 2:4], **{name: cache})
    before = copy.deepcopy(first)
    assert difference(traced(IDS[:, 5:], **{name: first}).logits, model(IDS).logits[:, 5:]) is None
    assert difference(first, before) is None


def test_an_update_that_the_caller_would_lose_is_refused():
    model = original(full)
    name, cache = filled(model, IDS[:, :2])
    with pytest.raises(tm.TraceError, match="Return the cache too"):
        tm.trace_module(lambda ids, cache: model(ids, **{name: cache}).logits, IDS, cache)
    with pytest.raises(tm.TraceError, match="in the example twice"):
        tm.trace_module(lambda ids, one, other: (ids, one, other), IDS, cache, cache)
