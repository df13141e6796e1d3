"""The ways in which ONNX Runtime runs a model of ours."""

import io
import warnings

import pytest

import tracedmodule as tm

onnxruntime = pytest.importorskip("onnxruntime")


def on_backend(traced, *inputs):
    return traced.with_backend("onnxruntime")(*inputs)


def on_frozen(traced, *inputs):
    return traced.with_backend("onnxruntime-frozen")(*inputs)


def from_file(traced, *inputs):
    """With the default settings, under which the weights are constants that the optimiser can see."""
    stream = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        tm.to_onnx(traced, stream)
    session = onnxruntime.InferenceSession(stream.getvalue())
    results = session.run(None, {port.name: x for port, x in zip(session.get_inputs(), inputs, strict=True)})
    return results[0] if len(results) == 1 else results


each_way = pytest.mark.parametrize("run", [on_backend, on_frozen, from_file])
