import ml_dtypes
import numpy as np
import pytest

import tracedmodule as tm
from tracedmodule.ops import dtypes
from tracedmodule.ops.table import OPS

F = tm.functional


def test_every_op_is_in_functional_with_a_schema_and_a_docstring():
    assert sorted(F.__all__) == sorted(OPS)
    assert all(getattr(F, name) is op and op.__doc__ for name, op in OPS.items())
    assert F.relu.schema == "relu(Tensor x) -> Tensor"
    assert F.topk.schema == "topk(Tensor x, Size k, int axis=-1, bool largest=True) -> (Tensor, Tensor)"


@pytest.mark.parametrize("left", ["bool", "uint8", "int64", "float16", "float32", "complex64"])
@pytest.mark.parametrize("right", [True, 2, 2.5, 2j, np.int8(2), np.float64(2), np.ones(2, "uint64")])
def test_mixed_operands_are_promoted_as_in_numpy(left, right):
    x = np.ones(2, left)
    np.testing.assert_array_equal(F.multiply(x, right), x * right, strict=True)


def test_bfloat16_promotes_as_float16_does():
    brain = np.dtype(ml_dtypes.bfloat16)
    others = {"int8": brain, "int16": "float32", "float16": "float32", "float64": "float64"}
    assert {name: dtypes.promote([brain, np.dtype(name)], [float]) for name in others} == others


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: F.softmax(x, dim=1), "unexpected argument 'dim'"),
        (lambda x: F.softmax(x, 1, 2), "too many arguments"),
        (lambda x: F.reshape(x), "'shape' is missing"),
        (lambda x: F.softmax(x, 0.5), "bad argument 'axis'"),
        (lambda x: F.softmax(x, 2), "softmax: axis 2 is out of range"),
        (lambda x: F.exp(x.astype(int)), "does not take int64"),
        (lambda x: F.add(x.astype("u1"), 300), "does not fit uint8"),
        (lambda x: F.relu(x.astype(str)), "not supported"),
    ],
)
def test_a_bad_call_names_the_op_and_the_cause(call, message):
    with pytest.raises(tm.GraphError, match=message):
        call(np.ones((2, 3)))


def test_an_opdef_binds_attributes_and_is_traced_as_an_apply():
    join, x = tm.OpDef(F.concatenate, axis=1), np.ones((2, 3))
    traced = tm.loads(tm.dumps(tm.trace_module(lambda x: tm.apply(join, x, x * 2), x)))
    np.testing.assert_array_equal(traced(x), np.concatenate([x, x * 2], 1))
    assert traced.graph.outputs[0].expr.opdef == tm.OpDef("concatenate", axis=1) != tm.OpDef("concatenate")
    with pytest.raises(tm.GraphError, match="'dim' is not an attribute"):
        tm.OpDef("sum", dim=0)
