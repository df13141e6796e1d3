"""The analysis, against the shapes of real runs."""

import numpy as np
import pytest

import tracedmodule as tm
from tests.graph.analysing import analyse
from tracedmodule.graph.dimension_analysis import DimensionAnalysis
from tracedmodule.ops import catalog as F
from tracedmodule.ops.dimension_math import compute, evaluate
from tracedmodule.ops.table import OPS
from tracedmodule.ops.types import TensorType
from tracedmodule.testing.op_suite.case import usual_cases
from tracedmodule.testing.op_suite.examples import EXAMPLES

FLOAT32 = np.dtype("float32")


def dynamic(rank):
    return TensorType(FLOAT32, (None,) * rank)


def value_in(analysis, term, inputs):
    """What an expression gives for real inputs, or None if it has a symbol that is not theirs."""
    if analysis.input_sizes(term) is None:
        return None

    def value_of(symbol):
        name, axis = symbol.place
        return inputs[name] if axis is None else inputs[name].shape[axis]

    return evaluate(analysis.value(term), value_of)


@pytest.mark.parametrize("name", EXAMPLES)
def test_each_rule_gives_the_real_shape_and_no_false_fact(name):
    op = OPS[name]
    for case in usual_cases(op):
        analysis, inputs = DimensionAnalysis(), {}

        def describe(value, is_size, analysis=analysis, inputs=inputs):
            if type(value) is tuple:
                return tuple(describe(item, is_size) for item in value)
            if not (isinstance(value, np.ndarray) or (is_size and type(value) is int and value >= 0)):
                return value
            label = f"x{len(inputs)}"
            inputs[label] = np.empty((value, 0), bool) if type(value) is int else value
            found = analysis.input(label, TensorType(inputs[label].dtype, (None,) * inputs[label].ndim))
            return found.shape[0] if type(value) is int else found

        sizes = [param.kind.dynamic and not param.kind.tensor and case.id[-1] in "02468" for param in op.params]
        results = analysis.apply(op, tuple(map(describe, case.args, sizes)))
        for found, real in zip(results, case.expected(), strict=True):
            if isinstance(found, TensorType):
                shape = tuple(value_in(analysis, size, inputs) for size in found.shape)
                assert all(size in (None, truth) for size, truth in zip(shape, real.shape, strict=True)), case
                assert None not in shape or name in ("nonzero", "arange", "slice"), case
        for (label, axis), size in analysis.inputs.items():
            assert value_in(analysis, size, inputs) == inputs[label].shape[axis], case


def test_either_of_two_broadcast_sizes_may_be_one():
    analysis = DimensionAnalysis()
    x, y = analysis.input("x", dynamic(1)), analysis.input("y", dynamic(1))
    [z] = analysis.apply(F.add, (x, y))
    assert analysis.apply(F.add, (z, x)) == [z]
    assert analysis.decide(compute("eq", z.shape[0], x.shape[0])) is None
    analysis.assume(compute("gt", x.shape[0], 1))
    assert analysis.size(z, 0) == x.shape[0]
    assert analysis.decide(compute("eq", y.shape[0], x.shape[0])) is None


def test_a_computed_size_of_a_reshape_may_be_minus_one():
    analysis = DimensionAnalysis()
    x, y = analysis.input("x", dynamic(1)), analysis.input("y", dynamic(1))
    [z] = analysis.apply(F.reshape, (x, (y.shape[0] - 2,)))
    assert analysis.decide(compute("ge", y.shape[0], 2)) is None
    assert analysis.decide(compute("eq", z.shape[0], y.shape[0] - 2)) is None


@pytest.mark.parametrize("step", [-3, -1, 1, 2])
def test_slices_are_clamped(step):
    bounds = [None, -9, -3, -1, 0, 1, 4, 2**63 - 1]
    analysis = DimensionAnalysis()
    x = analysis.input("x", dynamic(1))
    for start, stop in ((start, stop) for start in bounds for stop in bounds):
        [part] = analysis.apply(F.slice, (x, 0, start, stop, step))
        for real in (np.empty(length) for length in range(11)):
            assert value_in(analysis, part.shape[0], {"x": real}) == len(real[start:stop:step])
            assert F.slice.infer((real, 0, start, stop, step))[0].shape == real[start:stop:step].shape


def test_sizes_are_followed_through_children_and_layers():
    class Stem(tm.nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = tm.nn.Conv2d(3, 4, 3, stride=2, padding=1)

        def forward(self, x):
            return self.conv(x)

    class Net(tm.nn.Module):
        def __init__(self):
            super().__init__()
            self.stem = Stem()

        def forward(self, image):
            y = self.stem(image)
            return y.reshape(y.shape[0], -1), np.nonzero(y)[0]

    graph = tm.trace_module(Net(), np.ones((2, 3, 8, 6), "float32")).graph
    analysis = analyse(graph)
    flat, found = graph.outputs
    assert analysis.text(analysis.size(flat, 1)) == "4 * ((image.shape[2] + 1) // 2) * ((image.shape[3] + 1) // 2)"
    assert analysis.input_sizes(analysis.size(flat, 1)) == [("image", 2), ("image", 3)]
    assert analysis.input_sizes(analysis.size(found, 0)) is None
    assert analysis.fixed_by_ops == {("image", 1): 3}
    assert analyse(graph, enters_calls=False).fixed_by_ops == {}


def test_an_expression_that_grows_without_end_becomes_a_symbol():
    analysis = DimensionAnalysis()
    size = analysis.input("x", dynamic(1)).shape[0]
    for _ in range(40):
        [size] = analysis.apply(F.size_math, ("mul", (size + 1, size)))
    assert analysis.input_sizes(size) is None
