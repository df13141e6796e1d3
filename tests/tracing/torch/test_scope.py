import pytest

torch = pytest.importorskip("torch")


import tracedmodule as tm  # noqa: E402
from tests.tracing.torch.models import Net, assert_same, rand, trace  # noqa: E402


def test_a_child_reads_sizes_from_its_own_inputs():
    inner = Net(lambda self, x: x.reshape(x.shape[0] * 2, x.shape[1] // 2) / x.shape[0])
    model = Net(lambda self, x: self.inner(torch.cat([x, x], 1)), inner=inner)
    traced = trace(model, rand(2, 3))
    assert len(traced.inner.graph.inputs) == 2
    assert_same(traced, model, rand(4, 5))
    assert_same(traced.inner, inner, rand(3, 8))


def test_sizes_may_be_arguments_and_results():
    inner = Net(lambda self, x, height: (x.reshape(height, -1), x.shape[0] + 1))

    def forward(self, x):
        y, count = self.inner(x.flatten(), x.shape[0])
        return y * count, x.shape, x.shape[0] / 2

    model = Net(forward, inner=inner)
    traced = trace(model, rand(2, 3))
    assert_same(traced, model, rand(4, 5))


def test_a_child_called_on_its_own_repeats_the_guards_on_its_sizes():
    inner = Net(lambda self, x, y: x + 1 if x.shape[0] > 4 else x * y.shape[0])
    traced = trace(Net(lambda self, x: self.inner(x, x * 2), inner=inner), rand(3, 2))
    assert_same(traced.inner, inner, rand(4, 2), rand(4, 2))
    for rows in [(5, 5), (3, 2)]:
        with pytest.raises(tm.GuardError):
            traced.inner(*(rand(count, 2) for count in rows))


def test_a_child_whose_guard_needs_the_models_inputs_refuses_to_run_alone():
    inner = Net(lambda self, x: x + 1 if x.shape[0] > 2 else x)
    traced = trace(Net(lambda self, x: self.inner(x[::2]), inner=inner), rand(8))
    with pytest.raises(tm.GuardError, match="on its own"):
        traced.inner(rand(2))


def test_float_arithmetic_on_sizes_rounds_as_pythons_does():
    def model(x):
        return x[: torch.sym_int(x.shape[0] * 0.7 * 10 / 7)] * x.shape[0] ** -0.5

    traced = trace(model, rand(10))
    for length in range(2, 30):
        try:
            assert_same(traced, model, rand(length))
        except tm.GuardError:
            assert length != 10


def test_a_python_int_taken_from_a_size_fixes_it():
    traced = trace(lambda x: sum(x[i] for i in range(len(x))), rand(3, 2))
    assert traced.graph.inputs[1].shape == (3, None)
