import numpy as np
import pytest
import torch
from torch import nn

import tracedmodule as tm
from tests.compat.torch.script.models import Recurrent, Stream, floats, scripted

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


def tensor(*shape):
    return torch.from_numpy(floats(*shape))


def check(traced, model, x):
    with torch.no_grad():
        np.testing.assert_allclose(traced(x), model(x), atol=1e-5)


def centred(x: torch.Tensor, gain: float) -> torch.Tensor:
    return x * gain / x.size(0) if x.size(0) > 2 else x


class Outer(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x):
        return self.inner(x + 1) * 2


def test_a_scripted_module_keeps_its_loop():
    model = scripted(Recurrent())
    check(tm.loads(tm.dumps(tm.trace_module(model, tensor(3, 3)))), model, tensor(7, 3))


def test_a_scripted_function_and_a_method():
    traced = tm.trace_module(scripted(centred), tensor(4), 2.0)
    np.testing.assert_allclose(traced(floats(5), 3.0), centred(tensor(5), 3.0), rtol=1e-6)
    assert tm.trace_module(scripted(Stream()).summary).summary()[0] == 0


def test_the_state_of_both_stays_as_it_was():
    model = scripted(Stream())
    traced = tm.trace_module(model, tensor(2, 3))
    for rows in (1, 2, 3):
        check(traced, model, tensor(rows, 3))


def test_training_mode_and_draws_are_refused():
    with pytest.raises(tm.TraceError, match="training mode"):
        tm.trace_module(torch.jit.script(nn.Dropout()), tensor(2))
    noisy = torch.jit.CompilationUnit("def f(x):\n  return x + torch.rand_like(x)\n").f
    with pytest.raises(tm.TraceError, match="random=True"):
        tm.trace_module(noisy, tensor(2))
    assert tm.trace(noisy, (tensor(2),), random=True)(floats(5)).shape == (5,)


@pytest.mark.parametrize("way", ["script", "trace", "freeze"])
def test_a_module_inside_the_model(way):
    inner = nn.Sequential(nn.Linear(3, 4), nn.ReLU(True), nn.Flatten(0)).eval()
    inner = torch.jit.trace(inner, tensor(2, 3)) if way == "trace" else scripted(inner)
    model = Outer(torch.jit.freeze(inner) if way == "freeze" else inner).eval()
    traced = tm.trace_module(model, tensor(2, 3))
    check(traced, model, tensor(5, 3))
    weights = {key: value + 1 for key, value in model.state_dict().items()}
    model.load_state_dict(weights), traced.load_state_dict(weights)
    check(traced, model, tensor(4, 3))


def test_a_branch_of_a_function_inside_the_model_is_a_guard():
    helper = torch.jit.CompilationUnit("def f(x):\n  return x / x.size(0) if x.size(0) > 2 else x\n").f
    model = Outer(helper).eval()
    traced = tm.trace_module(model, tensor(4, 3))
    check(traced, model, tensor(6, 2))
    with pytest.raises(tm.GuardError):
        traced(floats(2, 3))


def test_state_in_the_attributes_of_an_inner_module_is_refused():
    model = Outer(scripted(Stream())).eval()
    with pytest.raises(tm.TraceError, match="keeps state in its attributes"):
        tm.trace_module(model, tensor(2, 3))
    assert (model.inner.count, model.inner.peaks, float(model.inner.total.sum())) == (0, [], 0)


def test_dynamic_shapes_and_add_trace_take_a_scripted_model():
    model = scripted(nn.Linear(3, 2))
    traced = tm.trace(model, (tensor(2, 3),), dynamic_shapes=({0: "batch"},))
    check(traced, model, tensor(5, 3))
    check(tm.add_trace(traced, model, tensor(3)), model, tensor(3))


def test_a_sparse_example_is_refused():
    with pytest.raises(tm.TraceError, match="sparse"):
        tm.trace_module(scripted(nn.ReLU()), tensor(2).to_sparse())
