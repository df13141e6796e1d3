import numpy as np
import pytest

import tracedmodule as tm
from tests.against_numpy import assert_same

INPUTS = [np.random.default_rng(rows).standard_normal((rows, 3), "f4") * 3 for rows in (4, 1, 7, 2)]


def nested(x):
    def step(total, row):
        (halved,) = tm.while_loop(lambda row: np.abs(row).max() > 0.5, lambda row: (row / 2,), (row,))
        return total + tm.cond(row[0] > 0, lambda: halved * len(x), lambda: -x[0]), {"row": halved, "sum": total.sum()}

    return tm.scan(step, np.zeros(3, "f4"), x)


def counts_in_python_numbers(x):
    return tm.while_loop(lambda i, total: i < len(x), lambda i, total: (i + 1, total + x[i, 0]), (0, 0))


def fills_a_carried_array(x):
    def step(i, out):
        out[i] = x[: i + 1].sum(0)
        return i + 1, out

    return tm.while_loop(lambda i, out: i < x.shape[0], step, (0, np.zeros_like(x)))[1]


def grows_from_a_fixed_size(x):
    return tm.scan(lambda seen, row: (np.concatenate([seen, row[row > 0]]), None), np.zeros(1, "f4"), x)[0]


def gives_numbers(x):
    same, differs, size = tm.cond(len(x) > 2, lambda: (1, 2.0, len(x)), lambda: (1, 3.0, 0))
    return x * same * differs + size


def uses_a_written_array(x):
    y = x * 1
    view = y[:, 1:]
    y[0] = 5
    return tm.cond(x.sum() > 0, lambda: view * 2, lambda: view), view + 1


def never_ends_for_the_example(x):
    def count_down(n):
        return tm.while_loop(lambda n: n != 0, lambda n: (n - 1,), (n,))[0]

    return tm.cond(len(x) < 3, count_down, lambda n: n, (2 - len(x),))


class Recurrent(tm.nn.Module):
    def __init__(self):
        self.cell, self.gain = tm.nn.Sequential(tm.nn.Linear(3, 3), tm.nn.Tanh()), np.full(3, 0.5, "f4")

    def forward(self, x):
        return tm.scan(lambda h, row: (self.cell(h + row) * self.gain, h), self.cell(x[0]), x)


@pytest.mark.parametrize(
    "model",
    [
        nested, counts_in_python_numbers, fills_a_carried_array, grows_from_a_fixed_size, gives_numbers,
        uses_a_written_array, never_ends_for_the_example, Recurrent(),
    ],
)  # fmt: skip
def test_a_trace_of_loops_and_branches_takes_other_inputs(model):
    traced = tm.loads(tm.dumps(tm.trace_module(model, INPUTS[0])))
    for x in INPUTS:
        assert_same(traced(x), model(x))


def test_a_loops_file_does_not_grow_with_its_passes():
    short, long = (len(tm.dumps(tm.trace_module(nested, np.ones((rows, 3), "f4")))) for rows in (2, 100))
    assert long - short < 64


def test_new_weights_reach_a_loop():
    model = Recurrent()
    traced = tm.trace_module(model, INPUTS[0])
    model.load_state_dict({key: weight * 2 for key, weight in model.state_dict().items()})
    traced.load_state_dict(model.state_dict())
    assert_same(traced(INPUTS[2]), model(INPUTS[2]))


def writes_outside(x):
    y = x * 1
    return tm.cond(x.sum() > 0, lambda: y.fill(0), lambda: None), y


def leaks(x):
    found = np.empty(1, object)
    tm.cond(x.sum() > 0, lambda: found.put(0, lambda y=x * 2: y), lambda: None)
    return found[0]()


def appends(x):
    rows = []
    tm.scan(lambda carry, row: (carry, rows.append(row)), 0, x)
    return len(rows)


def counts_outside(x):
    count = 0

    def step(carry, row):
        nonlocal count
        count += 1
        return carry, None

    tm.scan(step, 0, x)
    return x * count


def uses_the_old_operand(x):
    y = x * 1
    tm.cond(x.sum() > 0, lambda y: y.fill(0), lambda y: None, (y,))
    return y


def writes_to_what_may_be_the_input(x):
    y = tm.cond(x.sum() > 99, lambda: x, lambda: x * 2)
    y += 1
    return y


class Counting(tm.nn.Module):
    count = 0

    def forward(self, x):
        return tm.cond(x.sum() > 0, self.counted, np.negative, (x,))

    def counted(self, x):
        self.count += 1
        return x


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (writes_outside, "from outside it"),
        (leaks, "used after it"),
        (appends, "writes to rows"),
        (counts_outside, "writes to count"),
        (Counting(), "writes to self.count"),
        (uses_the_old_operand, "may share memory"),
        (writes_to_what_may_be_the_input, "its input x"),
        (lambda x: tm.cond(len(x) > 9, lambda: x[9], lambda: x[0]), "does not reach.*IndexError"),
        (lambda x: tm.cond(len(x) > 9, lambda: (x, x), lambda: x), "same structure"),
        (lambda x: tm.cond(len(x) > 9, lambda: x[0], lambda: x), "dtypes or ranks"),
        (lambda x: tm.while_loop(lambda y: y.size > 1, lambda y: (y[0],), (x,)), "keep its dtype and rank"),
    ],
)
def test_what_a_subgraph_cannot_repeat_is_refused(model, reason):
    with pytest.raises(tm.TraceError, match=reason):
        tm.trace_module(model, INPUTS[0])
