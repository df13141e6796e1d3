"""A chain of elementwise steps, run in blocks, gives what NumPy gives step by step."""

import tracemalloc

import numpy as np
import pytest

import tracedmodule as tm
from tests.models import weights

F = tm.functional
MEAN, VAR = weights(5, seed=3), abs(weights(5, seed=4))
STEPS = [
    lambda a, b: a + b,
    lambda a, b: a * b,
    lambda a, b: 0.5 - a,
    lambda a, b: np.where(a > b, a, b * 2),
    lambda a, b: (a.astype("f8") + b).astype("f4"),
    lambda a, b: F.relu(a),
    lambda a, b: F.clip(a, -1, 1),
    lambda a, b: F.leaky_relu(a, 0.25),
    lambda a, b: F.batch_norm(a, MEAN, VAR, None, MEAN) if a.ndim == 3 else -a,
    lambda a, b: a[::-1],
    lambda a, b: -a if a.shape[-1] > 0 and b.shape[0] < 99 else None,
]


@pytest.mark.parametrize("seed", range(60))
def test_random_chains(seed, request):
    def model(*inputs):
        rng, values = np.random.default_rng(seed), list(inputs)
        for _ in range(14):
            other = values[rng.integers(len(values))]
            values.append(STEPS[rng.integers(len(STEPS))](values[-rng.integers(1, 3)], other))
        return values[-1], values[-2 - seed % 5]

    x = weights(4, 5, 9) if seed % 2 else weights(4, 9, 5).mT
    inputs = weights(9, seed=1), weights(4, 5, 1, seed=2), x, x[:1]
    traced, want, before = tm.trace_module(model, *inputs), model(*inputs), x.copy()
    request.getfixturevalue("small_blocks")
    for got, wanted in zip(tm.loads(tm.dumps(traced))(*inputs), want, strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True)
    np.testing.assert_array_equal(x, before)


def test_what_lies_between_the_steps_is_never_whole(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    traced = tm.trace_module(lambda x: (x + 1) * (x + 2) * np.where(x > 0, x, 3), weights(4))
    x = np.ones(1 << 22, "f4")
    tracemalloc.start()
    with tm.profile() as profile:
        result = traced(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (result == 6).all() and peak < 1.5 * x.nbytes
    assert "add+multiply+greater+where" in profile.table()


def test_the_result_lies_in_memory_as_numpys_does():
    x = weights(600, 500).T
    assert tm.trace_module(lambda x: x * 2 + 1, x)(x).strides == (x * 2 + 1).strides


def test_an_error_names_its_own_step(small_blocks):
    x = np.arange(1, 200)
    traced = tm.trace_module(lambda x, y: (x + 1) ** y * 2, x, x % 2)
    with pytest.raises(tm.GuardError, match=r"negative.*\*\*"):
        traced(x, 198 - x)
    with pytest.raises(tm.GuardError, match=r"broadcast.*\*\*"):
        traced(x, x[1:])


def test_sizes_and_guards_do_not_end_a_chain(small_blocks):
    class Part(tm.nn.Module):
        def forward(self, x, y):
            z = x * 2 + y
            return z, z.shape[1]

    class Model(tm.nn.Module):
        def __init__(self):
            super().__init__()
            self.part = Part()

        def forward(self, x, y):
            z, width = self.part(x, y)
            return (F.relu(z), width) if width % 2 else None

    model = Model()
    traced = tm.trace_module(model, weights(4, 5), weights(4, 5))
    for shapes in [((9, 7), (9, 7))] * 10 + [((9, 1), (9, 3))]:
        inputs = [weights(*shape) for shape in shapes]
        np.testing.assert_equal(traced(*inputs), model(*inputs))
    with tm.profile() as profile, pytest.raises(tm.GuardError):
        traced(weights(9, 6), weights(9, 6))
    assert "multiply+add+relu" in profile.table()
