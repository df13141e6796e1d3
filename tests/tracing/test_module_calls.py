"""Modules keep their tree, and a user's code stays whole."""

import dataclasses

import numpy as np
import pytest

import tracedmodule as tm
from tests.against_numpy import assert_same, reloaded
from tracedmodule.graph.module_base import graphs_of

RNG = np.random.default_rng(0)
X, OTHER = RNG.standard_normal((4, 6), dtype="f4"), RNG.standard_normal((7, 6), dtype="f4")


class Does(tm.nn.Module):
    """A module with any members, whose `forward` is a function of itself and its arguments."""

    def __init__(self, action=None, **members):
        self.action = action
        for name, member in members.items():
            setattr(self, name, member)

    def forward(self, *args, **kwargs):
        return self.action(self, *args, **kwargs)


def dense():
    return Does(lambda self, x: np.tanh(x @ self.w), w=RNG.standard_normal((6, 6), dtype="f4"))


def checked(model):
    loaded = reloaded(tm.trace_module(model, X))
    assert_same(loaded(OTHER), model(OTHER))
    return loaded


def test_the_tree_and_the_weights_keep_their_names():
    def forward(self, x):
        for block in self.blocks:
            x = block(x) + self.gains["a"][0]
        return self.head(x)

    head = tm.nn.Sequential(tm.nn.Linear(6, 3), tm.nn.ReLU(), np.exp)
    model = Does(forward, blocks=[dense(), dense()], gains={"a": (X[0],)}, head=head, unused=dense(), size=3)
    model.register_buffer("cache", X, persistent=False)
    loaded = checked(model)
    assert_same(loaded.state_dict(), model.state_dict())
    assert type(loaded.head[0]) is tm.nn.Linear
    assert_same(loaded.blocks[1](OTHER), model.blocks[1](OTHER))


def test_a_module_may_be_a_dataclass():
    @dataclasses.dataclass
    class Scale(tm.nn.Module):
        gain: np.ndarray

        def forward(self, x):
            return x * self.gain

    loaded = checked(Does(lambda self, x: self.parts[0](x), parts=[Scale(X[0])]))
    assert_same(loaded.parts[0](X), X * X[0])


def test_weights_are_copied_and_stay_editable():
    model = dense()
    traced, want = tm.trace_module(model, X), model(X)
    model.w *= 2
    assert_same(traced(X), want)
    traced.load_state_dict(model.state_dict())
    assert_same(traced(X), model(X))


def test_shared_modules_and_tied_weights_stay_one():
    block = dense()
    tied = Does(lambda self, x: x @ self.w.T, w=block.w)
    loaded = checked(Does(lambda self, x: self.c(self.b(x) + self.a(x * 2) + self.a(x)), a=block, b=block, c=tied))
    assert loaded.a is loaded.b
    assert loaded.a.w is loaded.c.w
    assert len(graphs_of(loaded.a)) == 1


def test_a_weight_is_indexed_by_traced_values_and_sizes():
    checked(Does(lambda self, x: self.table[x.argmax(1)] + self.table[: len(x)], table=RNG.random((9, 2))))


def test_a_child_writes_to_its_argument():
    def double(self, x, out):
        x *= 2
        out[0] = x.sum()

    def forward(self, x):
        y, out = x + 1, np.zeros(2)
        self.child(y[:, :3], out)
        return y, out

    checked(Does(forward, child=Does(double)))


def test_values_pass_beside_arguments_and_results():
    def forward(self, x):
        notes = {"shift": x * 3}
        return self.outer(x, notes, lambda y: y * len(x)) + notes["seen"]

    def note(self, x, notes, scale):
        notes["seen"] = np.sin(x)
        return scale(x) + notes["shift"]

    checked(Does(forward, outer=Does(lambda self, *args: self.inner(*args), inner=Does(note))))


def test_a_child_given_one_tensor_twice_takes_two():
    loaded = checked(Does(lambda self, x: self.child(x, x, X[0]), child=Does(lambda self, a, b, c: a - 2 * b + c)))
    assert_same(loaded.child(X, -X, X[1]), X * 3 + X[1])


def test_a_child_that_returns_its_argument_has_its_own_output():
    traced = tm.trace_module(Does(lambda self, x: self.child(x) + x, child=Does(lambda self, x: x)), X)
    call, add = (expr for expr in traced.graph.exprs(recursive=False) if isinstance(expr, tm.CallMethod))
    assert add.inputs == [call.outputs[0], traced.graph.inputs[1]]


def test_a_write_to_what_a_leaf_returns_reaches_its_argument_or_is_refused():
    def forward(self, x):
        y = x + 1
        self.same(y)[0] = 0
        return y

    with pytest.raises(tm.TraceError, match="may share memory"):
        tm.trace(Does(forward, same=tm.nn.Identity()), (X,), check=False)


def test_the_error_of_a_child_can_be_caught():
    def forward(self, x):
        try:
            return self.child(x)
        except NotImplementedError:
            return -x

    checked(Does(forward, child=tm.nn.Module()))


def test_modules_outside_the_tree_and_back_references():
    outside, model = dense(), Does(lambda self, x: self.child(x), bias=X[0])
    model.child = Does(lambda self, x: tm.nn.ReLU()(outside(x)) + self.parent.bias, parent=model)
    checked(model)
    checked(lambda x: outside(x) + outside.w[0])


def test_a_layer_and_a_traced_model_as_the_source_or_a_child():
    layer = tm.nn.Linear(6, 6)
    assert_same(checked(layer).state_dict(), layer.state_dict())
    inner = tm.trace_module(Does(lambda self, x: self.b(self.a(x)) / len(x), a=dense(), b=layer), X)
    loaded = checked(Does(lambda self, x: self.inner(x) + 1, inner=inner))
    assert_same(loaded.inner.a(X), inner.a(X))
    checked(inner)
    checked(lambda x: inner(x) * 2)


@tm.register_as_builtin(name="tests.Rolling")
class Rolling(tm.nn.Module):
    def __init__(self):
        self.period, self.gains = 3.0, [np.full(6, 2, "f4")]

    def forward(self, x):
        return np.unwrap(x * self.gains[0], period=self.period)


def test_a_registered_module_is_a_leaf():
    assert type(checked(Does(lambda self, x: self.leaf(x + 1) * 2, leaf=Rolling())).leaf) is Rolling


def unwrapped(x, period):
    return {"phase": np.unwrap(x, period=period), "count": int((x > 0).sum())}


tm.wrap(unwrapped, name="tests.unwrapped")


def test_a_function_is_wrapped_without_rebinding_its_name():
    def function(x):
        found = unwrapped(x, period=2.0)
        return found["phase"] * found["count"]

    plain = unwrapped
    assert checked(function).graph.get_function_by_type().as_list()[0].func.name == "tests.unwrapped"
    assert unwrapped is plain


def test_a_wrapped_function_may_not_write_to_its_argument():
    clear = tm.wrap(lambda x: x.fill(0), name="tests.clear")
    with pytest.raises(tm.TraceError, match="tests.clear writes to its argument"):
        tm.trace_module(lambda x: clear(x + 1), X)


def test_functional_ops_and_opdefs_are_recorded():
    loaded = checked(lambda x: tm.apply(tm.OpDef("sum", axis=0), tm.functional.softmax(x.T + 1)))
    assert [type(expr).__name__ for expr in loaded.graph.exprs()][-3:] == ["CallMethod", "CallFunction", "Apply"]
