"""Outside a trace, `tm.cond`, `tm.while_loop` and `tm.scan` just run."""

import numpy as np
import pytest
import torch

import tracedmodule as tm
from tests.models import weights
from tracedmodule.ops import dispatch

LIBRARIES = pytest.mark.parametrize("convert", [np.array, torch.tensor])


@LIBRARIES
def test_cond_runs_one_side(convert):
    x = convert([1.0, 2.0])
    assert tm.cond(x.sum() > 0, lambda x: x.sum(), pytest.fail, (x,)) == 3
    assert tm.cond(x[:1] < 0, pytest.fail, lambda: "other") == "other"


@LIBRARIES
def test_while_loop_carries_pytrees_and_numbers(convert):
    def step(state, count):
        return [{"x": state["x"] / 2}, count + 1]

    state, count = tm.while_loop(lambda state, _: state["x"] > 1, step, ({"x": convert(12.0)}, 0))
    assert (state["x"], count) == (0.75, 4)
    assert tm.while_loop(lambda x: False, pytest.fail, [1]) == (1,)


@LIBRARIES
@pytest.mark.parametrize("rows", [4, 0])
def test_scan_stacks_pytrees_of_what_each_pass_gave(convert, rows):
    def step(total, x):
        total += x["a"] * x["b"]
        return total, {"total": total, "nothing": None}

    a, b = weights(rows, 2), weights(rows, seed=1)
    total, ys = tm.scan(step, convert(np.ones(2, "f4")), {"a": convert(a), "b": convert(b)})
    want = 1 + np.cumsum(a * b[:, None], 0)
    assert type(ys["total"]) is type(total) and ys["nothing"] is None and ys["total"].shape == (rows, 2)
    np.testing.assert_allclose(ys["total"], want, rtol=1e-5)
    np.testing.assert_allclose(total, want[-1] if rows else 1, rtol=1e-5)


def test_gradients_pass_through_scan():
    xs = torch.tensor([2.0, 3.0], requires_grad=True)
    tm.scan(lambda product, x: (product * x,) * 2, torch.tensor(1.0), xs)[1].sum().backward()
    assert xs.grad.tolist() == [4, 2]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: tm.cond(True, abs, abs, x), TypeError, r"write \(x,\)"),
        (lambda x: tm.cond(True, x, abs), TypeError, "if_true of tm.cond must be a function"),
        (lambda x: tm.while_loop(np.any, abs, (x,)), TypeError, "must return a tuple"),
        (lambda x: tm.while_loop(np.any, lambda x: (x, x), (x,)), TypeError, "1 items, not 2"),
        (lambda x: tm.scan(lambda c, x: c + x, 0, x), TypeError, r"pair \(carry, y\)"),
        (lambda x: tm.scan(lambda c, x: (c, x), 0, [1, 2]), TypeError, "at least one axis"),
        (lambda x: tm.scan(lambda c, x: (c, x), 0, (x, x[1:])), ValueError, "one length"),
        (lambda x: tm.scan(lambda c, _: (c[1:], c), x, x), ValueError, "shapes differ"),
        (lambda x: tm.scan(lambda c, x: (True, x if c else None), False, x), TypeError, "same structure"),
    ],
)
def test_a_misuse_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call(np.ones(2))


def test_an_interpreter_can_take_the_calls_over():
    class Hooks(dispatch.Interpreter):
        cond = while_loop = scan = lambda self, *args: args[-1]

    with dispatch.interpreting(Hooks()):
        assert tm.cond(True, abs, abs, [1]) == tm.while_loop(abs, abs, [1]) == tm.scan(abs, None, (1,)) == (1,)
