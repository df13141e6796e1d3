import pytest

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402

from tests.tracing.torch.models import Net, assert_same, rand, trace  # noqa: E402
from tracedmodule.runtime.comparison import difference  # noqa: E402


def test_torchs_transformer_layers_trace_with_their_defaults_and_any_mask():
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 4, batch_first=True), 1).eval()
    padding = torch.tensor([[False, False, False], [False, False, True]])
    causal = torch.ones(3, 3, dtype=torch.bool).triu(1)
    traced = trace(model, rand(2, 3, 4), mask=causal, src_key_padding_mask=padding)
    other = rand(2, 3, 4).cos(), causal.flip(0, 1) & ~padding[1], padding
    assert difference(traced(*other), model(*other)) is None


def test_the_modules_of_a_model_with_shared_ones_are_all_found():
    shared = nn.Linear(3, 3)
    model = Net(lambda self, x: self.again(self.first(x)), first=nn.Sequential(shared), again=nn.Sequential(shared))
    traced = trace(model, rand(2, 3))
    assert traced.first[0] is traced.again[0]
    assert_same(traced.again, shared, rand(5, 3))


def test_a_model_need_not_take_tensors():
    model = Net(lambda self, count: torch.arange(count) * self.scale, scale=rand(1))
    assert_same(trace(model, 3), model, 3)
