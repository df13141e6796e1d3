import pytest

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402

import tracedmodule as tm  # noqa: E402
from tests.tracing.torch.models import Net, assert_same, rand, trace  # noqa: E402


def test_a_write_to_a_childs_result_reaches_the_tensor_that_it_was():
    def forward(self, x):
        y = x * 2
        self.same(y).clamp_(min=-100)  # changes nothing in the example
        return y

    model = Net(forward, same=nn.Identity())
    assert_same(trace(model, rand(2, 3)), model, rand(4, 3) * 1000)


def test_a_childs_write_to_its_argument_reaches_its_parent():
    def forward(self, x):
        y = x * 2
        view = y[:, 1:]
        self.relu(y)
        return y, view + 1

    model = Net(forward, relu=nn.ReLU(inplace=True))
    assert_same(trace(model, rand(2, 3)), model, rand(4, 5))


def test_writes_in_place_do_not_route_round_a_boundary():
    def forward(self, x):
        y = self.linear(x)
        y += x
        y = self.block(y)
        y *= 2
        return y

    model = Net(forward, linear=nn.Linear(3, 3), block=nn.Sequential(nn.ReLU(inplace=True), nn.Dropout()))
    traced = trace(model, rand(2, 3))
    assert [type(child) for child in traced.block] == [tm.nn.ReLU, tm.nn.Dropout]
    assert (len(traced.block.graph.inputs), len(traced.block.graph.outputs)) == (2, 1)
    with tm.edit(traced) as edit:
        edit["block.0"].input = edit["block.0"].input - 1
        edit["block.0"].output = edit["block.0"].output + 3
    model.block[0].register_forward_pre_hook(lambda module, args: args[0] - 1)
    model.block[0].register_forward_hook(lambda module, args, output: output + 3)
    assert_same(edit.module, model, rand(4, 3))
