"""State that lies in no dict. Each counter changes the answer only after the calls that a trace replays."""

import dataclasses
import itertools

import numpy as np
import pytest

import tracedmodule as tm

X, CALLS = np.ones(2), 0


@dataclasses.dataclass(slots=True)
class Clock:
    calls: int = 0


class InSlots(tm.nn.Module):
    def __init__(self):
        super().__init__()
        self.clock = Clock()

    def forward(self, x):
        self.clock.calls += 1
        return x * (self.clock.calls // 5)


def in_a_class():
    class Counting(tm.nn.Module):
        calls = 0

        def forward(self, x):
            Counting.calls += 1
            return x * (self.calls // 5)

    return Counting()


def in_a_closure():
    calls = 0

    def model(x):
        nonlocal calls
        calls += 1
        return x * (calls // 5)

    return model


def in_a_global(x):
    global CALLS
    CALLS += 1
    return x * (CALLS // 5)


def in_captured_objects():
    class Tally:
        calls = 0

    clock, table = Tally(), {"calls": 10}

    def model(x):
        clock.calls += 1
        table["calls"] += 2
        return x * (clock.calls // 5) * (table["calls"] // 20)

    return model


@pytest.mark.parametrize("make", [InSlots, in_a_class, in_a_closure, in_captured_objects, lambda: in_a_global])
def test_a_counter_is_state_and_is_left_as_it_was(make):
    model = make()
    traced = tm.loads(tm.dumps(tm.trace_module(model, X)))
    for each in (traced, model):
        assert [each(X)[0] for _ in range(6)] == [0, 0, 0, 0, 1, 1]


def test_an_iterator_of_the_model_is_refused_before_it_advances():
    class Counting(tm.nn.Module):
        def forward(self, x):
            return x * (next(self.clock) // 5) * next(iter([1]))

    model = Counting()
    model.clock = itertools.count()
    with pytest.raises(tm.TraceError, match=r"self\.clock.*it is an iterator"):
        tm.trace_module(model, X)
    assert next(model.clock) == 0
