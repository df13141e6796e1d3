"""The adapters of `numpy_api/ufuncs.py`, against NumPy."""

import itertools

import numpy as np
import pytest

import tracedmodule as tm
from tests.against_numpy import after, check, each
from tracedmodule.ops import numpy_api
from tracedmodule.runtime.comparison import difference


@each(
    lambda x: (x + 1, 1 + x, x - 2.5, 2 - x, x * True, x / 3, 3 / x, x // 0.3),
    lambda x: (5 // x, x % 0.7, 2**x, x**2, -x, +x, abs(x)),
    lambda i: (i / 2, i // 2, i % 4, i**2, i << 2, 1 << i, i >> 1),
    lambda i: (i & 3, 5 | i, i ^ 1, ~i, divmod(i, 4), divmod(9, i + 1)),
    lambda x, y: (x < y, x <= 0, x < 0, x >= y, x == y, x != y, x @ y.T, x[:, :4] == [1.0] * 3 + [2.0]),
    lambda x, i: (x + i, x * i.astype("i1"), i * 0.5, i + np.float32(1), x * np.float64(2), x * 1j, i + np.arange(1)),
    lambda x: (x * x.shape[0], x / len(x), x * np.sqrt(x.shape[1])),
    lambda x: (x * x.shape[0] ** -0.5, x.astype("i1") + x.shape[0]),
    lambda i: (i.astype("u1") < -1, i.astype("u1") == 300, i.astype("i1") < i.size * 100, i.astype("u8") >= 0, i < 2.5),
    lambda x: (
        (x > 0) + (x > 1),
        (x > 0) * 2,
        (x > 0) @ (x > 1).T,
        np.exp(x > 0),
        np.sqrt(abs(x).astype("u1")),
    ),
    lambda x: (np.cbrt(x), np.exp2(x), np.square(x), np.reciprocal(x)),
    lambda x: (np.rint(x), np.fabs(x), np.deg2rad(x), np.degrees(x)),
    lambda i: (np.floor(i), np.isnan(i), np.isfinite(i), np.sign(i), np.conj(i), np.square(i), np.float_power(i, 2)),
    lambda holes, x: (np.fmax(holes, x), np.fmin(x, holes), np.maximum(holes, 0)),
    lambda holes, x: (np.isfinite(holes), np.heaviside(holes, x)),
    lambda x, i: (np.logical_and(x, i), np.logical_or(i, 0), np.logical_xor(i, x > 0)),
    lambda x, i: (np.logical_not(i), np.ldexp(x, i)),
    lambda x, y: (np.hypot(x, y), np.arctan2(x, y), np.logaddexp(x, y), np.logaddexp2(x, y), np.modf(x), np.fmod(x, y)),
    lambda z: (abs(z), z.conj(), z.real, z.imag, z * z, np.exp(z)),
    lambda z: (np.angle(z), z / 2, np.vecdot(z, z), z.var(0), z.round(1)),
    lambda x, i: (np.add(x, 1, dtype="f8"), np.multiply(i, 2, dtype="f4")),
    lambda x: np.add(x, 0.5, dtype="i4", casting="unsafe"),
    lambda x: (x > 0) ** 2,
    lambda x, y: np.divide(x, y, out=np.zeros_like(x), where=y > 0),
    lambda x, v: (np.exp(v, out=np.empty(x.shape, "f8")), after(x, lambda a: np.maximum(a, v, out=a))),
    lambda x: (np.add.reduce(x), np.maximum.reduce(x, 1, keepdims=True)),
    lambda x: (np.logaddexp.reduce(x), np.bitwise_or.reduce(x > 0)),
    lambda x, i: (np.add.accumulate(i), np.maximum.accumulate(x, 1)),
    lambda x, i: (np.logical_or.accumulate(x > 0), np.minimum.accumulate(i)),
    lambda x, v: (np.subtract.outer(v, v), np.multiply.outer(x, v), np.equal.outer(np.arange(3), v.astype(int))),
    lambda v, i: (after(v, lambda a: np.add.at(a, i[0], v)), after(v, lambda a: np.maximum.at(a, i, 0.5))),
    lambda x, i: after(x, lambda a: np.subtract.at(a, (slice(None), i[0]), 1)),
    lambda x: (x.astype("f2") * 2.5, x.astype("f2").sum(0), x.astype("f2").mean(1), np.tanh(x.astype("f2"))),
)
def test_gives_numpys_answer_at_other_sizes(function):
    check(function)


DTYPES = ("bool", "int8", "uint8", "int32", "int64", "float16", "float32", "float64", "complex64")
UNSUPPORTED = (np.bitwise_count, np.frexp, np.gcd, np.lcm, np.spacing)
UFUNCS = sorted({value for value in vars(np).values() if isinstance(value, np.ufunc)}, key=lambda ufunc: ufunc.__name__)


def operand_sets(count):
    arrays = [np.array([[1, 2], [3, 1]]).astype(dtype) for dtype in DTYPES]
    if count == 1:
        return [(x,) for x in arrays]
    return [*itertools.product(arrays, [*arrays, True, 2, 1.5, 2j]), *itertools.product([2, 1.5], arrays)]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("ufunc", UFUNCS, ids=lambda ufunc: ufunc.__name__)
def test_every_loop_has_numpys_dtype_and_value_or_is_refused(ufunc):
    for operands in operand_sets(ufunc.nin):
        try:
            want = ufunc(*operands)
        except (TypeError, ValueError):
            continue
        try:
            got = numpy_api.ufunc(ufunc, "__call__", operands, {})
        except tm.GraphError:
            is_complex = any(map(np.iscomplexobj, operands))
            assert is_complex or ufunc in UNSUPPORTED or (ufunc is np.reciprocal and want.dtype.kind in "iu"), operands
        else:
            assert difference(got, want) is None, operands
