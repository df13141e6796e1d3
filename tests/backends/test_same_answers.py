"""Whole models and awkward values give NumPy's answers on torch and ONNX Runtime, run here or exported."""

import json
import warnings
from pathlib import Path

import numpy as np
import pytest

import tracedmodule as tm
from tests.models import X, assert_same, traced_net, weights
from tracedmodule.graph import pytree
from tracedmodule.ops import dtypes
from tracedmodule.ops.scalars import SIZE_FUNCTIONS
from tracedmodule.ops.table import OPS

F = tm.functional
FIXTURES = Path(__file__).parents[2] / "fixtures"


@pytest.fixture(params=["torch", "onnxruntime", "onnxruntime-frozen"])
def backend(request):
    pytest.importorskip(request.param.removesuffix("-frozen"))
    return request.param


def agree(backend, function, *inputs):
    with np.errstate(all="ignore"):
        traced = tm.trace(function, inputs, {}, check=False)
    got, want = (pytree.flatten(model(*inputs))[1] for model in (traced.with_backend(backend), traced))
    for a, b in zip(got, want, strict=True):
        assert (a.dtype, a.shape) == (b.dtype, b.shape)
        if b.dtype.kind in "biu":
            np.testing.assert_array_equal(a, b)
        else:  # each element on its own scale, since a huge one would hide the others
            tolerance = {4: 1e-4, 8: 1e-10}.get(b.dtype.itemsize, 1e-3)
            np.testing.assert_allclose(a.astype("f8"), b.astype("f8"), tolerance, tolerance)


def awkward(name):
    if name.startswith("float"):
        return np.array([np.nan, np.inf, -np.inf, 0.0, -0.0, 1, -1, 2, -2.5, 0.5, 1e-6, 0.999, 8, 30, -30, 1000], name)
    limits = np.iinfo(name)
    values = [limits.min, limits.max, limits.max - 1, limits.max // 2 + 2, 0, 1, 2, 7, 63, 64]
    return np.array(values + [-1, -2, -7] * (limits.min < 0), name)


@pytest.mark.parametrize("name", ["float32", "float64", "int8", "int64", "uint32", "uint64"])
def test_elementwise_ops_on_every_pair_of_awkward_values(backend, name):
    x = awkward(name)
    ops = [
        op
        for op in OPS.values()
        if op.rule.__module__.endswith("elementwise")
        and dtypes.kind(x.dtype) in op.accepts
        and op.names in (("x",), ("x", "y"))
        and op is not F.nextafter
        and (op is not F.power or x.dtype.kind != "i")
    ]
    agree(backend, lambda x, y: [op(*(x, y)[: len(op.names)]) for op in ops], x, x[:, None])


@pytest.mark.parametrize("name", ["float32", "float64", "int64", "uint64"])
def test_reductions_and_sorting_of_awkward_values(backend, name):
    x = np.random.default_rng(0).choice(awkward(name), (40, 5))
    ops = [F.sum, F.max, F.min, F.argmax, F.argmin, F.argsort, F.cummax, F.cumsum]
    agree(backend, lambda x: [op(x, axis) for op in ops for axis in (0, 1)] + [F.topk(x, 2), F.prod(x, 1)], x)


IMAGE = weights(2, 16, 6, 6)
SPOILT = np.where(weights(2, 16, 6, 6, seed=1) > 3, np.nan, IMAGE)
KERNEL, SQUARE, GATES = weights(16, 16, 3, 3), weights(6, 6), weights(24, 6)
INTEGERS = np.arange(-300, 300, 7)

# Chains that a runtime's optimiser might fuse into something else, and operators that might hide a value.
CHAINS = {
    "half precision rounds after each op": (lambda x: (x + 1000) - 1000, X.astype("f2")),
    "casts through narrower dtypes": (lambda x: [x.astype(via).astype("i8") for via in ("i1", "u4", "?")], INTEGERS),
    "cast through float16": (lambda x: (x.astype("f2").astype("f4") - x) * 1000, X),
    "NaN through conv, relu and pooling": (lambda x: F.max_pool(F.relu(F.conv(x, KERNEL)), 2), SPOILT),
    "a window of minus infinity": (lambda x: F.max_pool(x - np.inf, 2), IMAGE),
    "zero padding before max_pool": (lambda x: F.max_pool(F.pad(-abs(x), (0, 0, 1, 1), (0, 0, 1, 1)), 2), IMAGE),
    "infinity through a one-sided clip": (lambda x: F.clip(x, 0), awkward("float32")),
    "negative zero through where": (lambda x: 1 / np.where(x <= 0, x, -x), awkward("float32")),
    "the logarithm of a small sigmoid": (lambda x: np.log(F.sigmoid(x - 40)), X),
    "logarithms of powers": (lambda x: (np.floor(np.log2(2**x)), np.floor(np.log10(10**x))), np.arange(20.0)),
    "a range of negative indices": (lambda x: x[np.arange(-2, len(x) - 2)], X),
    "NaN through an LSTM": (lambda x: F.lstm(x[0], SQUARE, SQUARE, GATES, GATES), SPOILT),
    "NaN in a sampling grid": (lambda x: F.grid_sample(x, x[..., :2]), SPOILT),
    "an integer trace": (lambda x: F.einsum([x], "ii->"), np.diag([2**60, 3, 1])),
    "a spectrum": (lambda x: abs(np.fft.rfft(x, 1000)), X.astype("f8")),
}


@pytest.mark.parametrize("name", CHAINS)
def test_chain(backend, name):
    agree(backend, *CHAINS[name])


def test_size_math_is_pythons(backend):
    def model(x):
        rows, part = x.shape[0], F.item(x[0, 0])
        given = {1: [(part,)], 2: [(rows, 3), (-rows, 3)], 3: [(rows > 5, rows, 3)]}
        return [F.size_math(name, each) for name, (_, count, _) in SIZE_FUNCTIONS.items() for each in given[count]]

    traced = tm.trace_module(model, np.full((4, 1), 0.75))
    x = np.full((7, 1), 0.25)
    got, want = traced.with_backend(backend)(x), traced(x)
    assert list(map(type, got)) == list(map(type, want))
    assert got == pytest.approx(want, rel=1e-12)
    with pytest.raises(tm.GuardError, match="cannot take these inputs"):
        traced.with_backend(backend)(-x)  # Python has no square root of it


def test_guards_on_sizes_and_on_values_are_checked(backend):
    def model(x):
        F.guard(F.item(x.sum()) > 0, "the sum must be positive")
        return x.reshape(2, -1) if len(x) % 2 == 0 else x

    running = tm.trace_module(model, np.ones(4)).with_backend(backend)
    assert running(np.ones(6)).shape == (2, 3)
    with pytest.raises(tm.GuardError, match="the sum must be positive"):
        running(-np.ones(4))
    with pytest.raises(tm.GuardError, match="assumed"):  # not the reshape's own complaint
        running(np.ones(5))


def test_index_out_of_range_names_the_step(backend):
    running = tm.trace_module(lambda ids: F.embedding(ids, X), np.array([1, 2])).with_backend(backend)
    for bad in (4, -1):
        with pytest.raises(IndexError, match="embedding"):
            running(np.array([0, bad]))


@pytest.mark.parametrize("backend", ["torch", "onnxruntime"], indirect=True)
def test_weights_are_shared_and_results_are_not(backend):
    traced = traced_net()
    running = traced.with_backend(backend)
    before = running(X)
    traced.head[...] *= 2
    assert_same(running(X), traced(X))
    assert not np.allclose(running(X)["logits"], before["logits"])
    x = X.copy()
    for result in tm.trace_module(lambda x: (x, F.einsum([x], "ij->ji")), x).with_backend(backend)(x):
        assert not np.shares_memory(result, x)


def test_read_only_and_reversed_inputs(backend):
    x = X[::-1, ::-1]
    x.flags.writeable = False
    assert_same(traced_net().with_backend(backend)(x), traced_net()(x))


def test_wrapped_function_runs_among_the_ops(backend):
    sinc = tm.wrap(np.sinc, name="tests.backends.sinc")
    agree(backend, lambda x: np.tanh(sinc(x * 2)).reshape(x.shape[0], -1), X)


def test_frozen_branches(backend):
    traced = tm.load(FIXTURES / "frozen" / "host-1.tm")
    for part in (0.75, 0.25):
        assert_same(traced.with_backend(backend)(weights(4, 6), np.array(part)), traced(weights(4, 6), np.array(part)))


def megengine_cases():
    for folder in ("corpus", "further"):
        for case in json.loads((FIXTURES / "megengine" / folder / "manifest.json").read_text())["cases"]:
            if case["expect"] == "run":
                yield pytest.param(FIXTURES / "megengine" / folder / f"{case['name']}.pkl", case, id=case["name"])


@pytest.mark.parametrize(("path", "case"), list(megengine_cases()))
@pytest.mark.parametrize("way", ["to_torch", "onnxruntime", "to_onnx"])
def test_megengine_file_gives_megengines_results(way, path, case, tmp_path):
    runtime = pytest.importorskip("torch" if way == "to_torch" else "onnxruntime")
    with np.load(path.with_suffix(".npz")) as data:
        inputs, want = ([data[f"{p}_{i}"] for i in range(sum(k.startswith(p) for k in data))] for p in ("in1", "out1"))
    if way == "to_onnx":
        with warnings.catch_warnings(action="ignore"):
            tm.to_onnx(tm.load(path), tmp_path / "model.onnx")
        session = runtime.InferenceSession(tmp_path / "model.onnx")
        got = session.run(None, {port.name: x for port, x in zip(session.get_inputs(), inputs, strict=True)})
    elif way == "to_torch":
        got = [
            np.asarray(x.detach()) for x in pytree.flatten(tm.to_torch(tm.load(path))(*inputs), runtime.is_tensor)[1]
        ]
    else:
        got = pytree.flatten(tm.load(path, backend=way)(*inputs))[1]
    for a, b in zip(got, want, strict=True):
        assert a.dtype == b.dtype
        np.testing.assert_allclose(a, b, case["rtol"], case["atol"], strict=True)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("op", "sizes", "filters", "padding"),
    [
        (F.conv_transpose, (1, 2, 3), (2, 3, 2), 2),
        (F.conv_transpose, (0, 2, 3), (2, 3, 2), 0),
        (F.conv_transpose, (1, 0, 3), (0, 3, 2), 0),
        (F.conv, (1, 0, 3), (3, 0, 2), 0),
    ],
)
def test_a_convolution_of_no_terms(backend, dtype, op, sizes, filters, padding):
    bias = np.arange(3, dtype=dtype)
    agree(backend, lambda x, w: op(x, w, bias, padding=padding), np.ones(sizes, dtype), np.ones(filters, dtype))


def test_a_mask_that_is_larger_than_the_scores_is_refused(backend):
    x, mask = weights(1, 2, 3, 4), weights(5, 1, 3, 3)
    traced = tm.trace_module(lambda x, mask: F.attention(x, x, x, mask), x, mask[:1]).with_backend(backend)
    with pytest.raises(tm.GuardError):
        traced(x, mask)
