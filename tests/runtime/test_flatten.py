import numpy as np
import pytest

import tracedmodule as tm
from tests.editing.checks import assert_gives, module, reloaded, unchanged
from tests.models import Block, Net, X, traced_net


def test_only_leaves_are_called_and_the_state_is_kept():
    traced = traced_net()
    with unchanged(traced):
        flat = traced.flatten()
    assert {call.inputs[0].module_type for call in flat.graph.get_method_by_type("__call__")} == {tm.nn.Linear}
    assert all(a is b for a, b in zip(flat.state_dict().values(), traced.state_dict().values(), strict=True))
    source, state = Net(), {key: value / 2 for key, value in traced.state_dict().items()}
    for model in (flat, source):
        model.load_state_dict(state)
    assert_gives(flat, source(X[:3]), X[:3])


def test_guards_and_other_methods_are_kept():
    class Model(tm.nn.Module):
        def __init__(self):
            self.pinned, self.block = module(lambda self, x: x * int(x.shape[0])), Block(1)

        def forward(self, x):
            return self.pinned(x)

        def encode(self, x):
            return self.block(x)

    model = Model()
    traced = tm.trace_module(model, X)
    tm.add_trace(traced, model.encode, X)
    flat = reloaded(traced.flatten())
    np.testing.assert_array_equal(flat.encode(X[:2]), traced.encode(X[:2]))
    with pytest.raises(tm.GuardError):
        flat(X[:2])


def test_a_size_that_a_child_assumes_is_still_checked():
    child = tm.trace(lambda x: x / x.shape[0], (X,), {}, dynamic_shapes={"x": {}})
    traced = tm.trace_module(lambda x: -x, X)
    with traced.graph.insert_exprs():
        traced.graph.reset_outputs(child(traced.graph.inputs[1]))
    assert_gives(traced.flatten(), X / 4, X)
    with pytest.raises(tm.GuardError, match="== 4"):
        reloaded(traced.flatten())(X[:2])
