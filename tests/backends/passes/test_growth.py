"""A caller's own loop. Loops in a graph are in test_loops.py."""

import numpy as np
import pytest

import tracedmodule as tm
from tracedmodule.runtime.traced_module import runtime_of

WIDTH = 512
STEPS = {
    "append": lambda kept, new: np.concatenate([kept, new], 1),
    "prepend": lambda kept, new: np.concatenate([new, kept], 1),
    "window": lambda kept, new: np.concatenate([kept, new], 1)[:, -6:],
    "drop the newest": lambda kept, new: np.concatenate([kept[:, :-1], new, new], 1),
    "every other": lambda kept, new: np.concatenate([kept[:, ::2], new, new], 1),
    "backwards": lambda kept, new: np.concatenate([kept[:, ::-1], new], 1),
}


def carrying(step):
    traced = tm.trace_module(step, np.ones((2, 4, WIDTH)), np.ones((2, 1, WIDTH)))
    return lambda *args: runtime_of(traced).call_carrying("forward", *args)


@pytest.mark.parametrize("name", STEPS)
def test_no_call_changes_an_earlier_result(name):
    """A caller may go on from any of them, as it does after a guard has failed."""
    random, call = np.random.default_rng(0), carrying(STEPS[name])
    first = random.random((2, 4, WIDTH))
    results = [(first, first.copy())]
    for _ in range(60):
        got, expected = results[-1 if random.random() < 0.8 else random.integers(len(results))]
        new = random.random((2, random.integers(3), WIDTH))
        results.append((call(got, new), STEPS[name](expected, new)))
    for got, expected in results:
        np.testing.assert_array_equal(got, expected)


@pytest.mark.parametrize("name", ["append", "window"])
def test_few_calls_copy_what_they_are_given(name):
    call, kept, copies = carrying(STEPS[name]), np.ones((2, 4, WIDTH)), 0
    for _ in range(60):
        earlier, kept = kept, call(kept, np.ones((2, 1, WIDTH)))
        copies += not np.shares_memory(earlier, kept)
    assert copies <= 10
