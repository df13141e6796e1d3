import pytest

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402

import tracedmodule as tm  # noqa: E402
from tests.tracing.torch.models import Net, assert_same, rand, trace  # noqa: E402
from tracedmodule.graph.module_base import graphs_of  # noqa: E402
from tracedmodule.runtime.comparison import difference  # noqa: E402


def test_a_child_may_add_to_a_list_that_its_parent_reads():
    def child(self, x, features):
        features.append(features[0] + x.sin())
        return x.cos()

    def forward(self, x):
        features = [x * 2]
        return self.child(x, features), features

    model = Net(forward, child=Net(child))
    assert_same(trace(model, rand(2, 3)), model, rand(4, 5))


def test_values_may_cross_inside_an_object_of_any_class():
    class Box:
        pass

    def child(self, box):
        box.result = box.value * box.value.shape[0]
        return box

    def forward(self, x):
        box = Box()
        box.value = x + 1
        return self.child(box).result

    model = Net(forward, child=Net(child))
    traced = trace(model, rand(2, 3))
    assert_same(traced, model, rand(4, 5))
    with pytest.raises(tm.GuardError, match="on its own"):
        traced.child(rand(2, 3))


def test_a_module_may_call_itself_and_a_module_that_is_not_its_child():
    def recur(self, x, depth=2):
        return self(self.borrowed[0](x), depth - 1) if depth else x

    model = Net(lambda self, x: self.inner(x), linear=nn.Linear(3, 3), inner=Net(recur))
    model.inner.borrowed = [model.linear]
    traced = trace(model, rand(2, 3))
    assert_same(traced, model, rand(4, 3))
    nn.init.ones_(model.linear.weight)
    traced.load_state_dict(model.state_dict())
    assert_same(traced, model, rand(4, 3))


def test_calls_of_a_shared_module_that_do_the_same_share_a_graph():
    model = Net(lambda self, x: self.inner(self.inner(self.inner(x)), 3), inner=Net(lambda self, x, k=2: x * k))
    traced = trace(model, rand(2, 3))
    assert len(graphs_of(traced.inner)) == 2
    assert_same(traced, model, rand(4, 3))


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
