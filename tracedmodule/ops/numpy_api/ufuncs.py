"""Python's operators and NumPy's ufuncs. NumPy itself picks each loop's dtypes, so promotion is exactly its own."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any

import numpy as np

from tracedmodule.errors import OpError
from tracedmodule.ops import catalog as F
from tracedmodule.ops import dispatch, dtypes, shaping, sizes
from tracedmodule.ops.dtypes import DType
from tracedmodule.ops.methods import METHODS
from tracedmodule.ops.numpy_api import reductions, values
from tracedmodule.ops.numpy_api.indexing import updated
from tracedmodule.ops.numpy_api.registry import call, name_of, only, unsupported
from tracedmodule.ops.numpy_api.values import tensor, truth
from tracedmodule.ops.table import is_scalar
from tracedmodule.ops.types import Symbolic, type_of


def _for_kinds(kinds: str, op: Callable[[Any], Any], otherwise: Callable[[Any], Any] = lambda x: x) -> Any:
    return lambda x: op(x) if dtypes.kind(x.dtype) in kinds else otherwise(x)


def _never(x: Any) -> Any:
    return F.full(sizes.shape_of(x), False, dtypes.BOOL)


def matmul(x: Any, y: Any) -> Any:
    if x.dtype == y.dtype == dtypes.BOOL:
        return truth(F.matmul(tensor(x, dtypes.FLOAT32), tensor(y, dtypes.FLOAT32)))
    return F.matmul(x, y)


def _ignoring_nan(op: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda x, y: F.where(isnan(x), y, F.where(isnan(y), x, op(x, y)))


def _modf(x: Any) -> Any:
    whole = F.trunc(x)
    return F.copysign(F.where(F.isinf(x), 0, F.subtract(x, whole)), x), whole


isnan = _for_kinds(dtypes.INEXACT, F.isnan, _never)
isinf = _for_kinds(dtypes.INEXACT, F.isinf, _never)
conj = _for_kinds("c", F.conj)


def isfinite(x: Any) -> Any:
    return F.invert(F.bitwise_or(isnan(x), isinf(x)))


_COMPARISONS = "equal not_equal less less_equal greater greater_equal"
_SAME_NAME = (
    "negative sign sqrt exp expm1 log log1p log2 log10 sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh "
    "arccosh arctanh signbit invert add subtract multiply divide floor_divide remainder fmod power maximum minimum "
    "arctan2 hypot copysign logaddexp nextafter bitwise_and bitwise_or bitwise_xor left_shift right_shift"
)
# These are ops, which take a weak scalar as it is.
_OPS = {name: getattr(F, name) for name in f"{_SAME_NAME} {_COMPARISONS}".split()}
_OPS |= {"absolute": F.abs, "fabs": F.abs, "float_power": F.power}
# These get tensors only, of the loop's dtypes.
_COMPOSED: dict[str, Callable[..., Any]] = {
    **{name: _for_kinds("f", getattr(F, name)) for name in ("floor", "ceil", "trunc")},
    "rint": F.round,
    "positive": lambda x: x,
    "conjugate": conj,
    "isnan": isnan,
    "isinf": isinf,
    "isfinite": isfinite,
    "square": lambda x: F.multiply(x, x),
    "reciprocal": lambda x: F.divide(1, x),
    "cbrt": lambda x: F.copysign(F.power(F.abs(x), 1 / 3), x),
    "exp2": lambda x: F.power(2, x),
    **dict.fromkeys(("deg2rad", "radians"), lambda x: F.multiply(x, math.pi / 180)),
    **dict.fromkeys(("rad2deg", "degrees"), lambda x: F.multiply(x, 180 / math.pi)),
    "logical_not": lambda x: F.invert(truth(x)),
    "logical_and": lambda x, y: F.bitwise_and(truth(x), truth(y)),
    "logical_or": lambda x, y: F.bitwise_or(truth(x), truth(y)),
    "logical_xor": lambda x, y: F.bitwise_xor(truth(x), truth(y)),
    "fmax": _ignoring_nan(F.maximum),
    "fmin": _ignoring_nan(F.minimum),
    "logaddexp2": lambda x, y: F.logaddexp(x * math.log(2), y * math.log(2)) / math.log(2),
    "heaviside": lambda x, y: F.where(F.equal(x, 0), y, F.maximum(F.sign(x), 0)),
    "ldexp": lambda x, y: F.multiply(tensor(x, dtypes.FLOAT64), F.power(2.0, tensor(y, dtypes.FLOAT64))),
    "divmod": lambda x, y: (F.floor_divide(x, y), F.remainder(x, y)),
    "modf": _modf,
    "matmul": matmul,
    "vecdot": lambda x, y: F.squeeze(matmul(F.expand_dims(conj(x), -2), F.expand_dims(y, -1)), (-2, -1)),
    "matvec": lambda x, y: F.squeeze(matmul(x, F.expand_dims(y, -1)), -1),
    "vecmat": lambda x, y: F.squeeze(matmul(F.expand_dims(conj(x), -2), y), -2),
}
_SPECIAL = {"erf": F.erf, "erfc": F.erfc, "erfinv": F.erfinv, "expit": F.sigmoid, "gammaln": F.lgamma}  # SciPy's


def _spelling(target: np.ufunc) -> Callable[..., Any]:
    name = target.__name__
    found = _OPS.get(name) or _COMPOSED.get(name) if getattr(np, name, None) is target else _SPECIAL.get(name)
    if found is None:
        raise unsupported(name_of(target))
    return found


@cache
def _loop(target: Any, given: tuple[Any, ...], dtype: DType | None, casting: str) -> tuple[DType, ...]:
    options = {} if dtype is None else {"signature": (None,) * target.nin + (dtype,) * target.nout}
    try:
        found = target.resolve_dtypes(given, casting=casting, **options)
    except TypeError as error:
        raise OpError(f"{name_of(target)}: {error}") from None
    return tuple(map(dtypes.as_dtype, found))


def _promotes_as(value: Any) -> Any:
    if not is_scalar(value):
        return value.dtype
    return dtypes.BOOL if values.scalar_kind(value) is bool else values.scalar_kind(value)


def _comparable(operands: list[Any]) -> list[Any]:
    """NumPy compares integers with a Python int that their dtype cannot hold, so widen them when that may happen."""
    scalar, x = operands if is_scalar(operands[0]) else operands[::-1]
    if not is_scalar(scalar) or values.scalar_kind(scalar) is not int or x.dtype.kind not in "iu":
        return operands
    limits = np.iinfo(x.dtype)
    if x.dtype.itemsize == 8 or (not isinstance(scalar, Symbolic) and limits.min <= scalar <= limits.max):
        return operands
    return [value if value is scalar else tensor(value, dtypes.INT64) for value in operands]


def _elementwise(
    target: np.ufunc,
    /,
    *inputs: Any,
    into: tuple[Any, ...] = (),
    where: Any = True,
    dtype: Any = None,
    casting: str = "same_kind",
) -> Any:
    spelling, operands = _spelling(target), [values.operand(value) for value in inputs]
    if all(map(is_scalar, operands)):
        operands = [tensor(value) for value in operands]
    if target.__name__ in _COMPARISONS.split():
        operands = _comparable(operands)
    into = into or (None,) * target.nout
    given = (*map(_promotes_as, operands), *(None if out is None else out.dtype for out in into))
    loop = _loop(target, given, None if dtype is None else dtypes.as_dtype(dtype), casting)
    if target.nin == 2 and loop[0] != loop[1] and target is not np.ldexp:
        raise unsupported(f"{name_of(target)} of {loop[0]} and {loop[1]}")
    convert = values.operand_of if target.__name__ in _OPS else tensor
    found = spelling(*map(convert, operands, loop))
    computed = map(tensor, found if target.nout > 1 else (found,), loop[target.nin :])
    results = tuple(_store(result, out, where, operands) for result, out in zip(computed, into, strict=True))
    return results if target.nout > 1 else results[0]


def _store(result: Any, out: Any, where: Any, operands: list[Any]) -> Any:
    if out is None:
        if where is not True:
            raise unsupported("where= without out=, which leaves elements undefined,")
        return result
    if where is not True:
        result = F.where(tensor(where), tensor(result, out.dtype), out)
    keeps_shape = where is True and all(value is out or not values.rank(value) for value in operands)
    if keeps_shape and result.ndim == out.ndim and type_of(result).shape == type_of(out).shape:
        dispatch.current().assign(out, tensor(result, out.dtype))
    else:
        dispatch.current().assign(out, values.fitted(result, out))
    return out


def _outer(target: np.ufunc, x: Any, y: Any, /, *, dtype: Any = None) -> Any:
    x, y = tensor(x), tensor(y)
    return _elementwise(target, shaping.expanded(x, range(x.ndim, x.ndim + y.ndim)), y, dtype=dtype)


def _at(target: np.ufunc, x: Any, key: Any, value: Any, /) -> None:
    reduce = {"add": "add", "subtract": "add", "multiply": "multiply", "maximum": "max", "minimum": "min"}
    only("the ufunc", target.__name__, *reduce)
    value = tensor(value)
    if dtypes.kind(x.dtype) in dtypes.BITS and dtypes.kind(value.dtype) in dtypes.INEXACT:
        raise unsupported("combining floats into integers")
    value = F.negative(tensor(value, x.dtype)) if target is np.subtract else value
    dispatch.current().assign(x, updated(x, key, value, reduce[target.__name__]))


_METHODS: dict[str, Callable[..., Any]] = {
    "__call__": _elementwise,
    "outer": _outer,
    "at": _at,
    "reduce": reductions.reduce,
    "accumulate": reductions.accumulate,
}


def ufunc(target: np.ufunc, method: str, inputs: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
    """A call of a ufunc or of one of its methods, as `__array_ufunc__` receives it."""
    if method == "__call__" and not kwargs:
        return _elementwise(target, *inputs)
    name = name_of(target) + ("" if method == "__call__" else f".{method}")
    if method not in _METHODS:
        raise unsupported(name)
    options: dict[str, Any] = ({"axis": 0} if method in ("reduce", "accumulate") else {}) | dict(kwargs)
    if "out" in options:
        outs = options.pop("out")
        options.update({"into": outs} if method == "__call__" else {"out": outs[0]})
    return call(name, _METHODS[method], (target, *inputs), options)


IN_PLACE = [method for method in METHODS if method.startswith("__i") and f"__{method[3:]}" in METHODS]


def _operators() -> dict[str, Callable[..., Any]]:
    table: dict[str, Callable[..., Any]] = {
        "__pos__": partial(_elementwise, np.positive),
        "__divmod__": partial(_elementwise, np.divmod),
        "__rdivmod__": lambda x, y: _elementwise(np.divmod, y, x),
    }
    for method, name in METHODS.items():
        if not method.startswith("__"):
            continue
        compute = partial(_elementwise, getattr(np, name))
        if method in IN_PLACE:
            table[method] = lambda x, y, compute=compute: compute(x, y, into=(x,))
        elif f"__i{method[3:]}" in IN_PLACE and method.startswith("__r"):
            table[method] = lambda x, y, compute=compute: compute(y, x)
        else:
            table[method] = compute
    return table


_OPERATORS = _operators()


def is_operand(value: Any) -> bool:
    """Whether Python's operators on a tensor take this as the other side."""
    return isinstance(value, Symbolic | np.ndarray | np.generic | int | float | complex | list | tuple | range)


def operator(method: str, x: Any, *others: Any) -> Any:
    """Python's operator `method`, such as `"__radd__"`. An in-place one writes to `x` through the interpreter."""
    if not all(map(is_operand, others)) or (is_scalar(x) and any(isinstance(y, list | tuple) for y in others)):
        return NotImplemented  # `[0] * size` repeats the list
    if method == "__pow__" and type(others[0]) is int and others[0] == 2 and tensor(x).dtype == dtypes.BOOL:
        return _elementwise(np.square, x)  # NumPy's shortcut, whose dtype differs from `power`'s only for bools
    if method not in METHODS:
        return _OPERATORS[method](x, *others)
    with dispatch.spelled_as(method):
        return _OPERATORS[method](x, *others)
