import numpy as np
import pytest

import tracedmodule as tm
from tracedmodule.nn import Linear, ReLU, Sequential


def test_stages_run_in_order_and_may_repeat():
    linear = Linear(2, 2)
    x = np.ones(2, "float32")
    expected = np.tanh(linear.weight @ x + linear.bias) @ linear.weight.T + linear.bias
    np.testing.assert_allclose(Sequential(linear, np.tanh, linear)(x), expected, atol=1e-6)
    assert Sequential()(x) is x


def test_it_acts_as_a_list_of_its_stages():
    first, second, third = Linear(2, 2), ReLU(), Linear(2, 1)
    model = Sequential({"a": first, "b": second}).append(third)
    assert (len(model), list(model), model[-1], model.a) == (3, [first, second, third], third, first)
    assert list(model[1:].state_dict()) == ["2.weight", "2.bias"]
    assert list(model[1:].append(first)) == [second, third, first]
    model[0] = third
    assert model.a is third


def test_a_list_of_stages_is_refused():
    with pytest.raises(TypeError, match="one to an argument"):
        Sequential([ReLU()])


def test_tracing_looks_inside_and_keeps_the_layers_as_leaves():
    model = Sequential(Linear(2, 3), Sequential(ReLU(), Linear(3, 1)))
    traced = tm.trace_module(model, np.ones((4, 2), "float32"))
    x = np.arange(6, dtype="float32").reshape(3, 2)
    np.testing.assert_array_equal(traced(x), model(x))
    assert isinstance(traced.get_submodule("1"), tm.TracedModule)
    assert type(traced.get_submodule("1.1")) is Linear
