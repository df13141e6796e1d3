"""The op suite passes a right backend, and names what is wrong with others."""

import itertools

import numpy as np
import pytest

import tracedmodule as tm
from tracedmodule.ops import dtypes
from tracedmodule.ops.table import OPS
from tracedmodule.testing.op_suite import cases, check_backend

NAMES = [name for name, op in OPS.items() if not op.host]
_numbers = itertools.count()


def backend_with(op, kernel):
    name = f"op-suite-{next(_numbers)}"
    tm.register_backend(name).kernel(op)(kernel)
    return name


@pytest.mark.parametrize("name", NAMES)
def test_numpy_backend_passes(name):
    check_backend("numpy", [name])


def test_cases_repeat_and_have_their_own_ids():
    first, second = cases(), cases()
    assert len({case.id for case in first}) == len(first)
    for a, b in zip(first, second, strict=True):
        assert [x.tobytes() for x in a.inputs(dynamic=True)] == [x.tobytes() for x in b.inputs(dynamic=True)]


def test_cases_cover_every_dtype_that_an_op_takes():
    assert {case.args[0].dtype.name for case in cases("add") if case.inputs() and np.ndim(case.args[0])} == set(
        dtypes.NAMES
    )


def test_a_right_kernel_passes():
    check_backend(backend_with("relu", lambda x: np.where(x < 0, np.zeros_like(x), x)), [tm.functional.relu])


def overwriting_negative(x):
    return np.negative(x, out=x)


@pytest.mark.parametrize(
    ("op", "kernel", "complaint"),
    [
        ("relu", lambda x: np.where(x > 0, x, np.zeros_like(x)), "relu fails .* NaN or infinite in different places"),
        ("sum", lambda x, axis, keepdims: np.sum(x, axis, keepdims=keepdims), "first sum-int32-0"),
        ("negative", overwriting_negative, "wrote to an input"),
        ("embedding", lambda indices, weight: weight[indices], "embedding-refused-1: .* gave an answer"),
        ("exp", lambda x: x.missing, "AttributeError"),
    ],
)
def test_a_wrong_kernel_is_named(op, kernel, complaint):
    with pytest.raises(AssertionError, match=complaint):
        check_backend(backend_with(op, kernel), [op])


def test_a_missing_kernel_is_named():
    with pytest.raises(AssertionError, match=r"no kernel for: tanh\(Tensor x\)"):
        check_backend(backend_with("abs", np.abs), ["abs", "tanh"])


@pytest.mark.parametrize(("backend", "op"), [("no-such-backend", "relu"), ("numpy", "no_such_op"), ("numpy", "guard")])
def test_unknown_names_are_errors(backend, op):
    with pytest.raises(tm.BackendError, match="there is no"):
        check_backend(backend, [op])
