"""A chain from an expanding step to a reduction gives NumPy's answer, and never holds the expanded tensor."""

import tracemalloc

import numpy as np
import pytest

import tracedmodule as tm
from tracedmodule import functional as F
from tracedmodule.backends.passes import blocking


def windows(x, size=50):
    return x[np.arange(len(x) - size + 1)[:, None] + np.arange(size)]


def bags(x, y):
    ids = (abs(x[:, 0]) * 1000).astype("int64") % 3
    return F.index_put(y[:3], [ids], F.embedding(ids * 2, y) * x[:, :1], "add")


# Each takes two matrices with equally many columns.
CHAINS = {
    "distances": lambda x, y: abs(x[:, None] - y).sum(-1),
    "distances to itself": lambda x, y: np.square(x[:, None] - x[None]).mean(-1, keepdims=True),
    "nearest": lambda x, y: (x[:, None] - y).argmin(1),
    "membership": lambda x, y: (x.round()[..., None] == y.round()[:, 0]).any(-1),
    "a long outer axis": lambda x, y: (x[:, None] * y).sum(0),
    "two axes": lambda x, y: (x[:, None] * y).var((0, -1)),
    "every axis": lambda x, y: (x[:, None] * y).max(),
    "transposed": lambda x, y: (x[:, None] + y).transpose(2, 0, 1).min(1),
    "with its own transpose": lambda x, y: ((outer := x[:, :1] - x[:, 1]) * outer.T).sum(1),
    "windows": lambda x, y: windows(x).mean(1),
    "windows that are used twice": lambda x, y: abs((w := windows(x)) - w.mean(1, keepdims=True)).max(1),
    "windows that are needed whole": lambda x, y: (w := windows(x)) - w.mean(1, keepdims=True),
    "a table that is also an operand": lambda x, y: (x[np.arange(len(x))[::-1]] * x).sum(1),
    "a long chain": lambda x, y: sum((x[:, None] - y) * n for n in range(12)).sum(1),
    "bags": bags,
}


def matrices(*rows, columns=6):
    return [np.random.default_rng(count).normal(size=(count, columns)).astype("float32") for count in rows]


@pytest.mark.parametrize("backend", ["numpy", "torch"])
@pytest.mark.parametrize("name", CHAINS)
def test_blocks_of_any_size_give_numpys_answer(name, backend, monkeypatch):
    pytest.importorskip(backend)
    traced = tm.trace_module(CHAINS[name], *matrices(60, 8))
    x, y = matrices(71, 13)
    for block in (30, 700):
        monkeypatch.setattr(blocking, "_WORTH_CUTTING", block)
        monkeypatch.setattr(blocking, "_BLOCK", block)
        got = tm.loads(tm.dumps(traced), backend=backend)(x, y)
        np.testing.assert_allclose(got, CHAINS[name](x, y), rtol=1e-5, atol=1e-4, strict=True)


@pytest.mark.parametrize(
    ("name", "rows"),
    [
        ("distances", (400, 400)),
        ("nearest", (400, 400)),
        ("windows", (4000, 8)),
        ("windows that are used twice", (4000, 8)),
    ],
)
def test_the_expanded_tensor_is_never_whole(name, rows):
    traced = tm.trace_module(CHAINS[name], *matrices(60, 8))
    x, y = matrices(*rows, columns=64)
    tracemalloc.start()
    try:
        traced(x, y)
        assert tracemalloc.get_traced_memory()[1] < 10 * 2**20  # a quarter of the expanded tensor
    finally:
        tracemalloc.stop()


def test_a_long_outer_axis_drifts_as_in_numpy():
    traced = tm.trace_module(CHAINS["a long outer axis"], *matrices(60, 8))
    x, y = np.full((300_000, 1), 0.1, "float32"), np.ones((5, 1), "float32")
    np.testing.assert_array_equal(traced(x, y), (x[:, None] * y).sum(0))


def test_an_error_names_the_step_at_fault():
    table = np.ones((4, 64), "float32")
    traced = tm.trace_module(lambda ids, y: (F.embedding(ids, table) * y).sum(1), np.zeros((2, 3), int), table[0])
    with pytest.raises(IndexError, match="embedding"):
        traced(np.full((400, 100), 4), table[0])
    with pytest.raises(tm.GuardError):
        traced(np.zeros((400, 100), int), table[0, :5])
