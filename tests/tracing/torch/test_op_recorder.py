import pytest

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402

import tracedmodule as tm  # noqa: E402
from tests.torch_versions import needs_torch  # noqa: E402
from tests.tracing.torch.models import Net, assert_same, line_with, ops, rand, trace  # noqa: E402

LIBRARY = torch.library.Library("tracedmodule_tests", "FRAGMENT")
LIBRARY.define("odd(Tensor x) -> Tensor")
LIBRARY.impl("odd", lambda x: x + 1, "CPU")
odd = torch.ops.tracedmodule_tests.odd


def test_all_unsupported_ops_are_reported_at_once_with_module_and_line():
    def inner(self, x):
        return odd(x).sin()

    def forward(self, x):
        y = self.inner(x)
        return y + torch.rand_like(y)

    with pytest.raises(tm.TraceError) as caught:
        tm.trace_module(Net(forward, inner=Net(inner)), rand(2, 3))
    caught.match(rf"odd.*\n\s+in Net\.inner at {line_with('odd', inner)}")
    caught.match(rf"rand_like.*random.*\n\s+in Net at {line_with('rand_like', forward)}")


def test_ops_that_change_nothing_leave_no_exprs():
    def model(x):
        torch.rand(()), x.shape[0] * 3, x.exp()
        return nn.functional.dropout(x.clone().contiguous().float(), training=False).relu()

    assert ops(trace(model, rand(2, 3))) == ["relu"]


def test_sizes_that_depend_on_values_cross_modules():
    inner = Net(lambda self, x: (x[x > 0], int(x.numel() > 0)))

    def forward(self, x):
        kept, _ = self.inner(x)
        return self.after(kept) + torch.arange(kept.shape[0]), x * self.count(x)

    model = Net(
        forward, inner=inner, after=Net(lambda self, x: x / x.shape[0]), count=Net(lambda self, x: x.max().item())
    )
    assert_same(trace(model, rand(2, 3)), model, rand(4, 5))


def test_the_models_own_checks_become_guards():
    def model(x, count):
        number = count.item()
        torch._check(number <= 5)
        return x * number

    traced = trace(model, rand(2), torch.tensor(3))
    assert_same(traced, model, rand(4), torch.tensor(5))
    with pytest.raises(tm.GuardError, match=line_with("_check", model)):
        traced(rand(4), torch.tensor(6))


def test_cond_keeps_both_branches():
    def forward(self, x):
        return torch.cond(x.sum() > 0, lambda y: self.linear(y) * y.shape[0], lambda y: y.cos(), (x,))

    model = Net(forward, linear=nn.Linear(3, 3))
    traced = trace(model, rand(2, 3))
    assert_same(traced, lambda x: model.linear(x) * 4, rand(4, 3).abs())
    assert_same(traced, torch.cos, -rand(4, 3).abs())


def test_a_child_under_another_grad_mode_keeps_its_place():
    def forward(self, x):
        with torch.enable_grad():
            return self.linear(x)

    model = Net(forward, linear=nn.Linear(3, 3))
    traced = trace(model, rand(2, 3))
    assert traced.graph.get_module_by_type(tm.nn.Linear).as_count() == 1
    assert_same(traced, model, rand(4, 3))


@pytest.mark.parametrize(
    "build",
    [
        lambda: nn.LSTM(3, 4, 2, bidirectional=True, proj_size=2),
        lambda: nn.GRU(3, 4, batch_first=True, bias=False),
        lambda: nn.RNN(3, 4, nonlinearity="relu"),
        lambda: nn.RNN(3, 4, 2, dropout=0.5),
    ],
)
@pytest.mark.filterwarnings("ignore:LSTM with projections")
def test_a_recurrent_layer_that_is_no_leaf_takes_any_length(build):
    model = build().eval()
    traced = trace(model, rand(5, 2, 3))
    assert set(ops(traced)) & {"lstm", "gru", "rnn"}
    for shape in [(1, 1, 3), (9, 4, 3)]:
        assert_same(traced, model, rand(*shape))


@needs_torch("2.13")
def test_the_code_of_a_tensor_subclass_is_traced():
    class Capped(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            result = super().__torch_function__(function, types, args, kwargs)
            return result.clamp(max=9) if function is torch.exp else result

    def model(x):
        return torch.exp(x.as_subclass(Capped) + 1).as_subclass(torch.Tensor)

    assert_same(trace(model, torch.zeros(3)), model, rand(4) * 5)


def test_a_derivative_by_torch_func_is_refused_at_its_line():
    with pytest.raises(tm.TraceError, match=r"test_op_recorder\.py:\d+: .*Write the derivative out"):
        trace(lambda x: torch.func.grad(lambda a: a.sin().sum())(x), rand(3))
