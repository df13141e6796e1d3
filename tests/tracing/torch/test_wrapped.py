import pytest

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402

import tracedmodule as tm  # noqa: E402
from tests.tracing.torch.models import Net, assert_same, line_with, rand, trace  # noqa: E402


@tm.wrap(name="tests.torch.moments")
def moments(x, power):
    return (x**power).sum(-1), x * 2


@tm.wrap(name="tests.torch.only_torch")
def only_torch(x):
    return x.sigmoid()


@tm.wrap(name="tests.torch.first_two")
def first_two(x):
    return x[:2]


def test_a_wrapped_function_is_one_expr():
    model = Net(lambda self, x: moments(self.linear(x), power=2)[0].reshape(x.shape[0], 1), linear=nn.Linear(3, 3))
    with tm.enable_expr_checker():
        traced = trace(model, rand(3, 3))
    assert traced.graph.get_function_by_type(moments).as_count() == 1
    assert_same(traced, model, rand(5, 3))


def test_the_size_of_its_result_is_dynamic():
    def model(x):
        return first_two(x).shape[0] * x

    traced = trace(model, rand(2))
    for length in (1, 5):
        assert_same(traced, model, rand(length))


def test_a_wrapped_function_must_work_on_arrays():
    def model(x):
        return only_torch(x)

    with pytest.raises(tm.TraceError, match=rf"{line_with('only_torch', model)}.*NumPy arrays"):
        tm.trace_module(model, rand(2))
