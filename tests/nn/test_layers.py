"""Every built-in layer against torch's layer of the same name."""

import numpy as np
import pytest

pytest.importorskip("torch")

import torch

import tracedmodule as tm
from tests.nn.layer_cases import CASES, draw_inputs, model_of
from tracedmodule import nn
from tracedmodule.backends.torch.tensors import to_numpy, to_tensor
from tracedmodule.nn.module import LAYERS, role_of
from tracedmodule.ops.dtypes import as_dtype

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def mapped(function, value):
    if isinstance(value, tuple):
        return tuple(mapped(function, item) for item in value)
    return function(value) if isinstance(value, np.ndarray | torch.Tensor) else value


def twins(name, args, kwargs):
    """Our layer and torch's, with the same random weights."""
    torch.manual_seed(0)
    ours, theirs = getattr(nn, name)(*args, **kwargs), getattr(torch.nn, name)(*args, **kwargs).eval()
    for key, weight in theirs.state_dict().items():
        if weight.is_floating_point():
            weight.uniform_(0.5 if key == "running_var" else -1, 1)
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs


def assert_same(ours, theirs, inputs, **tolerances):
    with torch.no_grad():
        expected = theirs(*mapped(to_tensor, inputs))
    torch.testing.assert_close(mapped(to_tensor, ours(*inputs)), expected, **tolerances)


def test_every_layer_has_a_case():
    assert {case.name for case in CASES} == set(LAYERS) == set(nn.__all__) - {"Module", "Sequential"}


@pytest.mark.parametrize("case", CASES, ids=str)
def test_gives_torchs_answer(case):
    """In float64, where the order of a long sum does not show."""
    ours, theirs = twins(case.name, case.args, case.kwargs)
    for key, weight in theirs.double().state_dict().items():
        setattr(ours, key, to_numpy(weight))
    assert_same(ours, theirs, draw_inputs(case, "float64"), rtol=1e-11, atol=1e-11)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_gives_torchs_gradients(case):
    ours, theirs = twins(case.name, case.args, case.kwargs)
    inputs = draw_inputs(case)

    def gradients(module):
        x, *rest = mapped(torch.tensor, inputs)
        result = module(x.requires_grad_(x.is_floating_point()), *rest)
        (result[0] if isinstance(result, tuple) else result).sin().mean().backward()
        return x.grad, {name.removeprefix("leaf."): weight.grad for name, weight in module.named_parameters()}

    converted = tm.to_torch(model_of(ours, inputs, dynamic=False))
    torch.testing.assert_close(gradients(converted), gradients(theirs), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_has_torchs_attributes_and_weights(case):
    ours, theirs = (getattr(home, case.name)(*case.args, **case.kwargs) for home in (nn, torch.nn))
    assert list(ours.state_dict()) == list(theirs.state_dict())
    for key, weight in ours.state_dict().items():
        expected = to_numpy(theirs.state_dict()[key])
        assert (weight.dtype, weight.shape) == (expected.dtype, expected.shape)
        assert (role_of(ours, key, weight).name == "buffer") == (key in theirs._buffers)
    for field in ours._fields():
        if not isinstance(value := getattr(ours, field), np.ndarray):
            assert getattr(theirs, field) in (value, (value,))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize(
    ("name", "args", "kwargs"),
    [
        ("BatchNorm1d", (4,), {}),
        ("BatchNorm1d", (4,), {"track_running_stats": False}),
        ("InstanceNorm1d", (4,), {"affine": True}),
        ("GroupNorm", (2, 4), {}),
        ("LayerNorm", (6,), {}),
        ("RMSNorm", (6,), {}),
    ],
)
def test_float32_statistics_keep_a_half_input_half(name, args, kwargs, dtype):
    x = np.random.default_rng(0).normal(size=(3, 4, 6)).astype(as_dtype(dtype))
    assert_same(*twins(name, args, kwargs), (x,), rtol=1e-2, atol=1e-2)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_rms_norm_has_torchs_default_eps(dtype):
    x = np.full((1, 4), 1e-4).astype(as_dtype(dtype))
    assert_same(*twins("RMSNorm", (4,), {"elementwise_affine": False}), (x,))
