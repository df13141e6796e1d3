import pytest

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402

import tracedmodule as tm  # noqa: E402
from tests.torch_versions import needs_torch  # noqa: E402
from tests.tracing.torch.models import Net, assert_same, rand, trace  # noqa: E402
from tracedmodule.runtime.comparison import difference  # noqa: E402

INPUTS = [rand(4, 3) * 3, rand(1, 3), rand(7, 3) * 9]


def decodes(self, x):
    def step(i, hidden, out):
        hidden = self.cell(x[i][None], hidden)
        out[i] = tm.cond(hidden.sum() > 0, self.head, lambda h: -self.head(h).relu_(), (hidden,))[0]
        return i + 1, hidden, out

    return tm.while_loop(lambda i, *rest: i < len(x), step, (0, x.new_zeros(1, 4), x.new_zeros(len(x), 2)))


def branches_on_a_size(self, x):
    return torch.cond(x.shape[0] > 2, lambda y: y[1:] * 2, lambda y: y.clone(), (x,)) if self.own else (
        x[1:] * 2 if x.shape[0] > 2 else x
    )  # fmt: skip


def accumulates(self, x):
    return tm.scan(lambda total, row: (total + row.sum(), (row * total, total)), 0.0 * x.sum(), x)


def test_loops_call_children_and_write_to_what_they_carry():
    for forward in (decodes, accumulates):
        model = Net(forward, cell=nn.GRUCell(3, 4), head=nn.Linear(4, 2))
        traced = trace(model, INPUTS[0])
        for x in INPUTS:
            assert_same(traced, model, x)


def test_torchs_cond_keeps_both_sides_of_a_test_on_sizes():
    traced = trace(Net(branches_on_a_size, own=True), INPUTS[0])
    for x in INPUTS:
        assert_same(traced, Net(branches_on_a_size, own=False), x)


@pytest.mark.parametrize("reverse", [False, True])
def test_torchs_scan_is_ours(reverse):
    scan = pytest.importorskip("torch._higher_order_ops.scan").scan

    def model(x):
        return scan(lambda total, row: (total + row, total * row), torch.zeros(3), x, reverse=reverse)

    traced = trace(model, INPUTS[0])
    assert_same(traced, model, INPUTS[2])


@needs_torch("2.13")
@pytest.mark.parametrize("dim", [1, -1])
def test_torchs_scan_along_another_axis(dim):
    scan = pytest.importorskip("torch._higher_order_ops.scan").scan

    def step(total, column):
        return total + column, (torch.stack([total, column]), column * 2, column.sum())

    def model(x):
        return scan(step, torch.zeros(4), x, dim=dim)

    assert_same(trace(model, rand(4, 3)), model, rand(4, 5))


def test_gradients_flow_through_a_traced_loop():
    def forward(self, x):
        return tm.scan(lambda h, row: (self.linear(h + row).tanh(), None), x[0], x)[0]

    model = Net(forward, linear=nn.Linear(3, 3))
    ours = tm.to_torch(trace(model, INPUTS[0]))
    for each in (model, ours):
        each(INPUTS[2]).sum().backward()
    assert difference(ours.linear.weight.grad, model.linear.weight.grad) is None


def gives_one_tensor_twice(h, test):
    a, b = tm.cond(test, lambda h: (h * 2,) * 2, lambda h: (h * 2, h * 2), (h,))
    return a.add_(1), b


def gives_one_of_two_tensors(h, test):
    other = h * 2
    chosen = tm.cond(test, lambda: h, lambda: other)
    return h.add_(1), chosen


def writes_to_an_operand_that_comes_twice(h, test):
    return tm.cond(test, lambda a, b: a.add_(1) + b, torch.add, (h, h))


def writes_to_an_operand_that_it_captures(h, test):
    return tm.cond(test, lambda a: a.add_(1) + h, torch.neg, (h,))


def writes_to_the_rows_of_a_scan(h, test):
    return tm.scan(lambda carry, row: (carry, row.add_(test)), 0, h)[1] + h


@pytest.mark.parametrize(
    "function",
    [
        gives_one_tensor_twice,
        gives_one_of_two_tensors,
        writes_to_an_operand_that_comes_twice,
        writes_to_an_operand_that_it_captures,
        writes_to_the_rows_of_a_scan,
    ],
)
def test_memory_that_is_shared_only_for_other_inputs_is_not_written(function):
    with pytest.raises(tm.TraceError, match="[Cc]opy"):
        trace(lambda x: function(x * 1, x.max() > 9), rand(3))
