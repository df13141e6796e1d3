import tracemalloc

import numpy as np
import pytest

import tracedmodule as tm
from tracedmodule import functional as F

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.standard_normal(shape, dtype="float32")


def repeated(x, copies=3):
    batch, heads, length, width = x.shape
    broadcast = np.broadcast_to(x[:, :, None], (batch, heads, copies, length, width))
    return broadcast.reshape(batch, heads * copies, length, width)


def tiled(x):
    """The same shapes, but the heads come round in turn."""
    batch, heads, length, width = x.shape
    return np.broadcast_to(x[:, None], (batch, 3, heads, length, width)).reshape(batch, 3 * heads, length, width)


def fused(repeat):
    return lambda query, key, value: F.attention(query, repeat(key), repeat(value))


def by_products(repeat):
    return lambda query, key, value: (query @ repeat(key).transpose(0, 1, 3, 2)) @ repeat(value)


@pytest.mark.parametrize("form", [fused, by_products])
@pytest.mark.parametrize("repeat", [repeated, tiled])
@pytest.mark.parametrize(("batch", "queries", "keys"), [(2, 4, 5), (1, 1, 7), (2, 3, 0), (0, 2, 2)])
def test_the_answer_is_that_of_the_copies(form, repeat, batch, queries, keys):
    model = form(repeat)
    traced = tm.trace_module(model, normal(2, 6, 4, 8), normal(2, 2, 5, 8), normal(2, 2, 5, 8))
    inputs = normal(batch, 6, queries, 8), normal(batch, 2, keys, 8), normal(batch, 2, keys, 8)
    np.testing.assert_allclose(traced(*inputs), model(*inputs), rtol=1e-4, atol=1e-4)


def test_one_head_of_the_left_operand_still_broadcasts():
    def model(x, y):
        return x @ repeated(y)

    traced, x, y = (
        tm.trace_module(model, normal(2, 6, 4, 5), normal(2, 2, 5, 8)),
        normal(2, 1, 4, 5),
        normal(2, 2, 5, 8),
    )
    np.testing.assert_allclose(traced(x, y), model(x, y), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("shape", [(5, 8), (5, 8, 6, 2)])
def test_a_product_with_all_axes_reversed_is_left_alone(shape):
    def model(x, y, other):
        return (x @ repeated(y)) @ other.T

    inputs = normal(2, 6, 4, 5), normal(2, 2, 5, 8), normal(*shape)
    np.testing.assert_allclose(tm.trace_module(model, *inputs)(*inputs), model(*inputs), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("form", [fused, by_products])
def test_the_keys_are_not_copied(form):
    query, key = normal(1, 6, 1, 64), normal(1, 2, 2000, 64)
    traced = tm.trace_module(form(repeated), query, key[:, :, :5], key[:, :, :5])
    traced(query, key, key)
    tracemalloc.start()
    traced(query, key, key)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < key.nbytes / 2
