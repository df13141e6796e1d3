import collections
import dataclasses
import random

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402

import tracedmodule as tm  # noqa: E402
from tests.tracing.torch.models import Net, assert_same, line_with, rand, trace  # noqa: E402

Pair = collections.namedtuple("Pair", "first second")


@dataclasses.dataclass(frozen=True)
class Batch:
    values: torch.Tensor
    scale: float


def test_arguments_and_results_may_be_nested_and_need_not_be_tensors():
    def model(batch, extra, mode="sum"):
        total = batch.values * batch.scale + extra["pair"].second[0]
        return Batch(total, 1.5), Pair(total.max(0), None), {"mode": mode}

    def arguments(rows, scale=2.0):
        return Batch(rand(rows, 3), scale), {"pair": Pair("text", [rand(3)])}

    traced = trace(model, *arguments(2))
    assert_same(traced, model, *arguments(4))
    assert traced(*arguments(4))[1].first.indices.shape == (3,)
    with pytest.raises(tm.GuardError, match=r"batch\.scale"):
        traced(*arguments(4, 3.0))
    with pytest.raises(tm.GuardError, match="mode"):
        traced(*arguments(4), mode="mean")


def test_arrays_may_be_the_example():
    model = nn.Linear(3, 2).eval()
    assert_same(trace(model, np.ones((2, 3), "float32")), model, rand(4, 3))


def test_a_model_that_sees_the_order_of_keys_refuses_another():
    traced = trace(lambda parts: torch.cat(list(parts.values())), {"a": rand(2), "b": rand(3)})
    with pytest.raises(tm.GuardError):
        traced({"b": rand(3), "a": rand(2)})


def test_a_model_that_takes_the_middle_value_sees_the_order_of_keys():
    traced = trace(lambda parts: list(parts.values())[1] * 2, {"a": rand(2), "b": rand(2), "c": rand(2)})
    with pytest.raises(tm.GuardError):
        traced({"b": rand(2), "a": rand(2), "c": rand(2)})


@pytest.mark.parametrize("mapping", [collections.OrderedDict, collections.UserDict])
def test_the_order_of_keys_matters_in_other_mappings_too(mapping):
    a, b = rand(2), rand(2) + 1
    for convert in (torch.clone, torch.Tensor.numpy):
        traced = tm.trace_module(lambda parts: next(iter(parts.values())) * 2, mapping(a=convert(a), b=convert(b)))
        with pytest.raises(tm.GuardError):
            traced(mapping(b=b, a=a))
    by_key = tm.trace_module(lambda parts: parts["a"] - parts["b"], mapping(a=a, b=b))
    np.testing.assert_array_equal(by_key(mapping(b=b, a=a)), a - b)


def test_training_mode_is_refused_with_the_modules_path():
    model = nn.Sequential(nn.Linear(3, 3), nn.Dropout()).eval()
    model[1].train()
    with pytest.raises(tm.TraceError, match=r"'1' \(Dropout\) is in training mode"):
        tm.trace_module(model, rand(2, 3))


def writes_input(self, x):
    x[0] = 0  # here
    return x


def writes_input_and_hides_it(self, x):
    try:
        x.add_(1)  # here
    except Exception:
        return x
    return x


def draws_in_python(self, x):
    chance = random.random()  # here
    return x if chance < 2 else -x


def draws_from_own_generator(self, x):
    chance = self.generator.random()  # here
    return x if chance < 2 else -x


def keeps_history(self, x):
    self.history.append(x.sum())  # here
    return x / len(self.history)


def leaves_torch(self, x):
    return torch.tensor(np.linalg.matrix_rank(np.ma.array(x)))  # here


def takes_gradients(self, x):
    with torch.enable_grad():
        x = x.detach().requires_grad_()
        return torch.autograd.grad(x.sum(), x)  # here


def drops_out(self, x):
    return nn.functional.dropout(x, 0.5)  # here


@pytest.mark.parametrize(
    ("forward", "reason"),
    [
        (writes_input, "its input x"),
        (writes_input_and_hides_it, "its input x"),
        (draws_in_python, "random"),
        (draws_from_own_generator, "random"),
        (drops_out, "random"),
        (keeps_history, "self.history.*new length"),
        (leaves_torch, "tensor.numpy"),
        (takes_gradients, "no gradients"),
    ],
)
def test_a_refusal_names_the_line_and_leaves_everything_as_it_was(forward, reason, capfd):
    members = {"calls": 0, "history": [], "first": None, "generator": np.random.default_rng(0)}
    model, x = Net(forward, norm=nn.BatchNorm1d(3), **members), rand(2, 3)
    torch_state = torch.get_rng_state()
    with pytest.raises(tm.TraceError, match=reason) as caught:
        tm.trace_module(model, x)
    caught.match(line_with("# here", forward))
    assert (model.calls, model.history, model.first) == (0, [], None)
    assert model.generator.random() == np.random.default_rng(0).random()
    assert torch.equal(x, rand(2, 3))
    assert torch.equal(torch.get_rng_state(), torch_state)
    assert not model.norm.running_mean.any()
    assert not (model.norm._forward_hooks or model.norm._forward_pre_hooks)
    assert capfd.readouterr() == ("", "")


def test_a_cache_that_does_not_depend_on_the_inputs_values_is_allowed_and_undone():
    def forward(self, x):
        if self.table is None:
            self.table = torch.arange(100.0)
        return x + self.table[: x.shape[0]]

    model = Net(forward, table=None)
    traced = trace(model, rand(3))
    assert model.table is None
    assert_same(traced, model, rand(7))


@pytest.mark.parametrize(
    ("model", "example", "reason"),
    [
        (nn.LazyLinear(2), rand(2, 3), "lazy"),
        (nn.Identity(), rand(2, 3).to_sparse(), "dense"),
        (nn.Identity(), rand(2, 3).to("meta"), "meta device"),
        (nn.Identity(), rand(2, 3).to(torch.float8_e4m3fn), "float8"),
        (nn.Identity(), object(), "register_supported_type"),
    ],
)
def test_what_has_no_place_in_a_graph_is_refused(model, example, reason):
    with pytest.raises(tm.TraceError, match=reason):
        tm.trace_module(model.eval(), example)


def test_a_model_that_moves_freezes_and_seeds_in_its_call_leaves_no_mark():
    def forward(self, x):
        torch.manual_seed(1)
        self.register_buffer("mask", torch.ones(3), persistent=False)
        return self.layer.to(x.device).requires_grad_(False)(x)

    model, before = Net(forward, layer=torch.nn.Linear(3, 2)), torch.get_rng_state()
    traced = trace(model, rand(2, 3))
    assert not model._non_persistent_buffers_set
    assert model.layer.weight.requires_grad and torch.equal(before, torch.get_rng_state())
    assert_same(traced, model, rand(4, 3))
