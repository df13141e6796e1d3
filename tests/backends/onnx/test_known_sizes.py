"""A running model reads the shapes of its inputs alone, and still has every size right."""

import numpy as np
import pytest

import tracedmodule as tm
from tests.backends.onnx.running import on_backend
from tests.models import weights
from tracedmodule.backends.onnx.session import Session
from tracedmodule.runtime.lowering import lower

F = tm.functional
KERNEL = weights(3, 3, 3, 3)


def strided(x, y):
    z = F.conv(F.relu(F.conv(x, KERNEL, stride=2, padding=1)), KERNEL, stride=2) + y
    return z.reshape(len(z), -1) * z.shape[2] + z.shape[3]


def test_sizes_follow_from_the_inputs():
    traced = tm.trace_module(strided, weights(2, 3, 12, 12), weights(2, 3, 2, 2))
    proto, _ = Session(lower(traced.graph), frozen=True).model.proto()
    assert {node.input[0] for node in proto.graph.node if node.op_type == "Shape"} <= {
        x.name for x in proto.graph.input
    }
    for shapes in [((1, 3, 17, 9), (4, 3, 1, 1)), ((2, 3, 5, 6), (1, 3, 5, 7))]:
        inputs = [weights(*shape) for shape in shapes]
        np.testing.assert_allclose(on_backend(traced, *inputs), strided(*inputs), 1e-4, 1e-4, strict=True)
    with pytest.raises(tm.GuardError):
        on_backend(traced, weights(1, 3, 3, 3), weights(1, 3, 1, 1))


def test_a_size_that_depends_on_values():
    def model(x):
        twice = np.concatenate([x[x > 0]] * 2)
        return twice / len(twice)

    traced = tm.trace_module(model, weights(9))
    np.testing.assert_allclose(on_backend(traced, weights(30)), model(weights(30)), 1e-6)
