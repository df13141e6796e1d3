import numpy as np
import pytest

import tracedmodule as tm
from tests.against_numpy import assert_same

CHUNKS = [np.random.default_rng(rows).standard_normal((rows, 3), "f4") for rows in (2, 5, 1, 4, 2)]


class Plain:
    def __init__(self):
        self.count, self.last, self.level, self.taps = 0, None, np.ones(3, "f4"), [np.ones(3, "f4"), np.zeros(3, "f4")]


class Stateful(Plain, tm.nn.Module):
    pass


def counts(self, x):
    self.count += len(x)
    return x * self.count


def scales_in_place(self, x):
    self.taps[0] *= 2
    return x * self.taps[0]


def adds_in_place(self, x):
    self.level[:2] += x.sum(0)[:2]
    return x - self.level


def shifts_a_list(self, x):
    self.taps[1], self.taps[0] = self.taps[0], x[-1]
    return x + self.taps[1]


def pops_and_appends(self, x):
    self.taps.append(x.sum(0))
    return x * self.taps.pop(0)


def grows(self, x):
    self.last = x if self.last is None else np.concatenate([self.last, x])
    return self.last.mean(0)


@pytest.mark.parametrize("base", [Plain, Stateful])
@pytest.mark.parametrize("method", [counts, scales_in_place, adds_in_place, shifts_a_list, pops_and_appends, grows])
def test_state_is_found_and_the_model_is_left_as_it_was(base, method):
    model = type("Model", (base,), {"run": method})()
    traced = tm.loads(tm.dumps(tm.trace_module(model.run, CHUNKS[0])))
    assert_same(vars(model), vars(Plain()))
    for chunk in CHUNKS:
        assert_same(traced(chunk), model.run(chunk))


def test_a_weight_that_is_state_keeps_its_key():
    model = type("Model", (Stateful,), {"forward": scales_in_place})()
    traced = tm.trace_module(model, CHUNKS[0])
    traced(CHUNKS[1]), model(CHUNKS[1])
    assert_same(traced.state_dict(), model.state_dict())


def test_a_list_that_is_compared_is_read():
    class Model(tm.nn.Module):
        def __init__(self):
            super().__init__()
            self.seen = []

        def forward(self, x):
            self.seen.append(1)
            return x * 2 if self.seen == [1, 1, 1] else x

    with pytest.raises(tm.TraceError, match=r"self\.seen"):
        tm.trace_module(Model(), CHUNKS[0])


def test_a_function_without_state_can_be_added_to_a_model_with_state():
    class Model(Stateful):
        def forward(self, x):
            self.level = self.level + x
            return self.level

    traced = tm.add_trace(tm.trace_module(Model(), np.ones(3, "f4")), lambda x: x * 2, CHUNKS[0])
    assert traced(np.ones(3, "f4")).tolist() == [2, 2, 2]
    np.testing.assert_array_equal(traced(CHUNKS[1]), CHUNKS[1] * 2)
    assert traced(np.ones(3, "f4")).tolist() == [3, 3, 3]
