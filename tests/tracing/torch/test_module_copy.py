import numpy as np
import pytest

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402

import tracedmodule as tm  # noqa: E402
from tests.tracing.torch.models import Net, assert_same, rand, trace  # noqa: E402
from tracedmodule.nn.module import roles_of  # noqa: E402


def test_the_tree_keeps_names_ties_roles_and_modules_that_are_never_called():
    shared = nn.Linear(4, 4)
    model = Net(lambda self, x: self.b(self.a(x)) * self.bare, a=shared, b=shared, spare=nn.Linear(4, 4), bare=rand(4))
    model.spare.weight = shared.weight
    model.spare.bias.requires_grad_(False)
    model.register_buffer("kept", rand(2))
    model.register_buffer("hidden", rand(3), persistent=False)
    traced = trace(model, rand(2, 4))
    assert list(traced.state_dict()) == list(model.state_dict())
    assert traced.a is traced.b
    assert traced.spare.weight is traced.a.weight
    assert roles_of(traced.spare) == {"weight": ("parameter", True), "bias": ("parameter", False)}
    assert {name: role.name for name, role in roles_of(traced).items()} == {
        "kept": "buffer",
        "hidden": "non_persistent",
        "bare": "non_persistent",
    }
    assert_same(traced, model, rand(5, 4))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_weights_are_copies_of_the_same_dtype(dtype):
    model = nn.Sequential(nn.Linear(4, 3), nn.LayerNorm(3)).to(dtype).eval()
    traced = tm.trace_module(model, rand(2, 4).to(dtype))
    assert_same(traced, model, rand(5, 4).to(dtype))
    assert {weight.dtype.name for weight in traced.state_dict().values()} == {str(dtype).removeprefix("torch.")}
    model[0].weight.data.zero_()
    assert np.any(traced[0].weight)


def test_layers_with_tuples_among_their_settings_are_leaves_and_keep_those_very_tuples():
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.AdaptiveAvgPool2d((1, 1)), nn.Flatten(), nn.LayerNorm(4)).eval()
    kernel_size = model[0].kernel_size
    traced = tm.trace(model, (rand(2, 3, 5, 5),), dynamic_shapes={})
    assert [type(child) for child in traced] == [getattr(tm.nn, type(child).__name__) for child in model]
    assert model[0].kernel_size is kernel_size


def test_only_a_standard_layer_that_nothing_has_changed_is_a_leaf():
    class Doubled(nn.Linear):
        def forward(self, x):
            return super().forward(x) * 2

    model = nn.Sequential(*(nn.Linear(4, 4) for _ in range(5)), Doubled(4, 4))
    model[1].register_forward_hook(lambda module, args, output: output + 1)
    model[2].register_forward_pre_hook(lambda module, args: args[0] * 3)
    model[3].forward = torch.tanh
    nn.utils.parametrizations.weight_norm(model[4])
    traced = trace(model.eval(), rand(2, 4))
    assert [type(child) for child in traced] == [tm.nn.Linear, *[tm.TracedModule] * 5]
    assert list(traced.state_dict()) == list(model.state_dict())
    assert_same(traced, model, rand(3, 4))
    assert_same(traced[2], model[2], rand(3, 4))


def test_a_layer_is_no_leaf_if_its_caller_changes_its_weights_or_settings():
    def forward(self, x):
        self.pool.kernel_size = 3
        return self.pool(torch.func.functional_call(self.linear, {"weight": self.linear.weight * 2}, (x,)))

    model = Net(forward, linear=nn.Linear(6, 6), pool=nn.MaxPool1d(2))
    traced = trace(model, rand(2, 3, 6))
    assert type(traced.linear) is type(traced.pool) is tm.TracedModule
    assert_same(traced, model, rand(4, 2, 6))


def test_a_layer_under_autocast_is_no_leaf():
    def forward(self, x):
        with torch.autocast("cpu", dtype=torch.bfloat16):
            return self.linear(x)

    model = Net(forward, linear=nn.Linear(4, 4))
    traced = trace(model, rand(2, 4))
    assert type(traced.linear) is tm.TracedModule
    assert_same(traced, model, rand(3, 4))


def test_a_child_may_have_the_name_of_one_of_our_methods():
    model = Net(lambda self, x: self.graph(self.flatten(x)), graph=nn.Linear(6, 2), flatten=nn.Flatten())
    traced = trace(model, rand(2, 2, 3))
    assert type(traced.get_submodule("graph")) is tm.nn.Linear
    assert_same(traced, model, rand(5, 2, 3))


def test_a_function_may_name_a_variable_that_has_no_value_yet():
    layer = nn.Linear(4, 4).eval()
    traced = trace(lambda x: layer(x) if x.dim() else later, rand(2, 4))
    later = None
    assert_same(traced, layer, rand(3, 4))


def test_a_function_mirrors_the_modules_that_it_uses():
    first, second = nn.Linear(4, 4).eval(), nn.Linear(4, 2).eval()
    assert list(trace(lambda x: first(x) + 1, rand(2, 4)).state_dict()) == ["weight", "bias"]
    traced = trace(lambda x: second(first(x)), rand(2, 4))
    assert list(traced.state_dict()) == ["first.weight", "first.bias", "second.weight", "second.bias"]
    assert_same(traced, nn.Sequential(first, second), rand(3, 4))
