import pytest

torch = pytest.importorskip("torch")


import tracedmodule as tm  # noqa: E402
from tests.tracing.torch.models import Net, assert_same, ops, rand, trace  # noqa: E402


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
    assert_same(traced.inner, inner, rand(3, 2), rand(2, 2))
    with pytest.raises(tm.GuardError):
        traced.inner(rand(5, 2), rand(5, 2))


def test_a_child_does_not_guard_a_mask_or_an_argument_that_it_ignores():
    def attend(self, x, mask, ignored):
        heads = x.view(x.shape[0], x.shape[1], 2, 2).transpose(1, 2)
        return torch.nn.functional.scaled_dot_product_attention(heads, heads, heads, attn_mask=mask)

    inner = Net(attend)
    traced = trace(Net(lambda self, x: self.inner(x, (x @ x.mT)[:, None], x), inner=inner), rand(2, 3, 4))
    assert "guard" not in ops(traced.inner)
    assert_same(traced.inner, inner, rand(3, 5, 4), rand(1, 1, 1, 5), rand(7, 2, 4))
    with pytest.raises(tm.GuardError):
        traced.inner(rand(1, 5, 4), rand(3, 1, 5, 5), rand(7, 2, 4))


@pytest.mark.parametrize(
    "inner",
    [
        lambda self, x, y: x + 1 if y[1:].shape[0] < x.shape[0] else x,
        lambda self, x, y: x + 1 if x.is_same_size(y) else x * x.shape[0],
    ],
)
def test_a_child_guards_an_argument_that_gives_only_its_sizes(inner):
    traced = trace(Net(lambda self, x: self.inner(x, x * 2), inner=Net(inner)), rand(3, 2))
    with pytest.raises(tm.GuardError):
        traced.inner(rand(2, 3), rand(3, 2))


def test_a_limit_is_guarded_once():
    traced = trace(
        Net(lambda self, x: x + self.far[: len(x)] + self.near[: len(x)], far=rand(9), near=rand(6)), rand(3)
    )
    assert ops(traced).count("guard") == 1
    with pytest.raises(tm.GuardError, match="<= 6"):
        traced(rand(7))


def test_a_child_checks_its_own_guard_when_it_runs_alone():
    inner = Net(lambda self, x: x + 1 if x.shape[0] > 2 else x)
    traced = trace(Net(lambda self, x: self.inner(x[::2]), inner=inner), rand(8))
    assert_same(traced.inner, inner, rand(3))
    with pytest.raises(tm.GuardError):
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


def test_an_expansion_to_the_same_shape_is_left_out():
    def model(x):
        return x.view(-1, x.shape[1]).expand(x.shape).view(x.shape[1], x.shape[0])

    traced = trace(model, rand(3, 3))
    assert "broadcast_to" not in ops(traced)
    assert_same(traced, model, rand(2, 5))


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_a_product_of_flattened_rows_gets_their_shape_back(order):
    def forward(self, x):
        rows = torch.addmm(self.bias, x.view(-1, x.shape[2]), self.weight, alpha=2)
        return rows.view(*(x.shape[axis] for axis in order), 5)

    model = Net(forward, weight=rand(4, 5), bias=rand(5))
    traced = trace(model, rand(2, 2, 4))
    assert_same(traced, model, rand(3, 7, 4))


def test_int_of_a_float_assumes_only_the_whole_number():
    def model(x):
        return x[: int(len(x) ** 0.5)]

    assert_same(trace(model, rand(9)), model, rand(15))


def test_the_size_of_a_storage_is_guarded():
    traced = trace(lambda x: x * x.untyped_storage().nbytes(), rand(3))
    with pytest.raises(tm.GuardError, match="storage"):
        traced(rand(4))


def test_a_guard_on_a_value_quotes_its_line():
    def model(x):
        assert x.max() < 9
        return x

    with pytest.raises(tm.GuardError, match=r"is True in `assert x\.max\(\) < 9` at test_sizes\.py"):
        trace(model, rand(3))(rand(3) + 99)
