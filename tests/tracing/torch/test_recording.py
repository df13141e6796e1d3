import pytest

torch = pytest.importorskip("torch")


import tracedmodule as tm  # noqa: E402
from tests.tracing.torch.models import Net, assert_same, line_with, rand, trace  # noqa: E402


def test_the_data_of_a_tensor_is_the_tensor():
    def forward(self, x):
        y = x.data * self.scale.data
        y.data.clamp_(max=0.5)
        return y

    model = Net(forward, scale=torch.nn.Parameter(rand(3)))
    assert_same(trace(model, rand(2, 3)), model, rand(5, 3))


def test_assigning_to_data_is_refused_even_where_the_example_hides_it():
    def model(x):
        y = x * 2
        y.data = y.clamp(-99, 99)
        return y

    with pytest.raises(tm.TraceError, match=f"{line_with('y.data', model)}.*assigns"):
        tm.trace_module(model, rand(3))
