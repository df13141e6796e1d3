"""MegEngine's Elemwise modes, its promotion of their operands, and the functions that are spellings of them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tracedmodule.compat.allowance import quoted
from tracedmodule.compat.megengine.adapters.registry import FUNCTIONS, Adapter, Mode, adapter, as_tensor, function
from tracedmodule.compat.megengine.errors import supported
from tracedmodule.compat.megengine.tensor import INT32, Tensor, cast, promoted, together, wrapped
from tracedmodule.ops import catalog as F
from tracedmodule.ops import sizes
from tracedmodule.ops.composites import hard_sigmoid, hard_swish, log_sigmoid
from tracedmodule.ops.dtypes import BOOL, FLOAT32, DType
from tracedmodule.ops.types import type_of


def _is_float(*values: Any) -> bool:
    return any(type(value) not in (bool, int, float) and type_of(value).dtype.kind == "f" for value in values)


def round_away(x: Any) -> Any:
    """Round floats with halves away from zero, as C's `round` does."""
    dtype = type_of(x).dtype
    below_half = np.nextafter(dtype.type(0.5), dtype.type(0))  # adding 0.5 itself would round this very number up
    return F.trunc(F.add(x, F.copysign(float(below_half), x)))


def _whole(rounding: Adapter) -> Adapter:
    return lambda x: rounding(x) if _is_float(x) else x


def _after_add(activation: Adapter) -> Adapter:
    return lambda x, y: activation(F.add(x, y))


def _fast_tanh(x: Any) -> Any:
    square = F.multiply(x, x)
    return F.divide(F.multiply(x, F.add(square, 27)), F.add(F.multiply(square, 9), 27))


def _prelu(x: Any, slope: Any) -> Any:
    if type(slope) in (int, float) and _is_float(x):
        return F.leaky_relu(x, slope)
    return F.where(F.greater(x, 0), x, F.multiply(x, slope))


def _clip(x: Any, lower: Any, upper: Any) -> Any:
    if {type(lower), type(upper)} <= {int, float} and lower <= upper:
        return F.clip(x, lower, upper)
    return F.where(F.less_equal(x, lower), lower, F.minimum(x, upper))


# Modes that make float32 of integers.
_FLOAT_MODES: dict[str, Adapter] = {
    **{
        name: getattr(F, name)
        for name in ["exp", "expm1", "log", "log1p", "sqrt", "sin", "cos", "tan", "sinh", "cosh", "tanh"]
    },
    **{name: getattr(F, name) for name in ["erf", "erfc", "erfinv", "sigmoid", "silu", "gelu", "softplus"]},
    **{f"a{name}": getattr(F, f"arc{name}") for name in ["sin", "cos", "sinh", "cosh", "tanh"]},
    "true_div": F.divide,
    "pow": F.power,
    "atan2": F.arctan2,
    "log_sum_exp": F.logaddexp,
    "erfcinv": lambda x: F.erfinv(F.subtract(1, x)),
    "logsigmoid": log_sigmoid,
    "hsigmoid": hard_sigmoid,
    "h_swish": hard_swish,
    "fast_tanh": _fast_tanh,
    "fuse_add_sigmoid": _after_add(F.sigmoid),
    "fuse_add_tanh": _after_add(F.tanh),
    "fuse_add_h_swish": _after_add(hard_swish),
}
_MODES: dict[str, Adapter] = {
    **_FLOAT_MODES,
    "abs": F.abs,
    "negate": F.negative,
    "sign": F.sign,
    "square": lambda x: F.multiply(x, x),
    "floor": _whole(F.floor),
    "ceil": _whole(F.ceil),
    "round": _whole(round_away),
    "relu": F.relu,
    "relu6": lambda x: F.clip(x, 0, 6),
    "prelu": _prelu,
    "clip": _clip,
    "add": F.add,
    "sub": F.subtract,
    "mul": F.multiply,
    "floor_div": lambda x, y: F.floor(F.divide(x, y)) if _is_float(x, y) else F.floor_divide(x, y),
    "mod": lambda x, y: F.fmod(x, y) if _is_float(x, y) else F.remainder(x, y),
    "max": F.maximum,
    "min": F.minimum,
    "shl": F.left_shift,
    "shr": F.right_shift,
    "not": F.invert,
    "and": F.bitwise_and,
    "or": F.bitwise_or,
    "xor": F.bitwise_xor,
    "switch_gt0": lambda x, y: F.where(F.greater(x, 0), y, 0),
    "cond_leq_mov": lambda x, y, z: F.where(F.less_equal(x, y), z, 0),
    "cond_lt_mov": lambda x, y, z: F.where(F.less(x, y), z, 0),
    "fuse_add_relu": _after_add(F.relu),
    "fuse_mul_add3": lambda x, y, z: F.add(F.multiply(x, y), z),
    "fuse_mul_add4": lambda x, y, z, w: F.add(F.multiply(x, y), F.multiply(z, w)),
}
COMPARISONS: dict[str, Adapter] = {
    "eq": F.equal,
    "neq": F.not_equal,
    "lt": F.less,
    "leq": F.less_equal,
    "gt": F.greater,
    "geq": F.greater_equal,
}
_SIZE_MODES = {"floor_div": "floordiv", "negate": "neg"} | {
    name: name for name in ["add", "sub", "mul", "mod", "min", "max", "abs"]
}


def widest(dtypes: list[DType]) -> DType:
    """The promotion of MegEngine's Python layer, where the highest kind wins whatever its size."""
    return max(dtypes, key=lambda dtype: ("buifc".index(dtype.kind), dtype.itemsize))


def _number_dtype(number: Any, tensors: list[DType]) -> DType:
    """A Python number takes the dtype of the tensors beside it, unless they are of a lower kind."""
    own = {bool: BOOL, int: INT32, float: FLOAT32}[type(number)]
    kinds = {bool: "buifc", int: "uifc", float: "fc"}[type(number)]
    return widest(tensors) if tensors and widest(tensors).kind in kinds else own


def _operands(operands: tuple[Any, ...], floating: bool = False) -> tuple[list[Any], DType]:
    """The operands in their common dtype. Python numbers stay numbers, so that passes can see them."""
    supported(not any(type(x) is tuple for x in operands), "MegEngine reads only the first element of a tuple operand")
    typed = [x if isinstance(x, list) or type(x) in (bool, int, float) else as_tensor(x) for x in operands]
    tensors = [x.dtype for x in typed if isinstance(x, Tensor)]
    if not tensors:
        return _operands(tuple(map(as_tensor, operands)), floating)
    typed = [Tensor(as_tensor(x).to(widest(tensors))) if isinstance(x, list) else x for x in typed]
    dtype = promoted(x.dtype if isinstance(x, Tensor) else _number_dtype(x, tensors) for x in typed)
    if dtype.kind in "iu":
        typed = [x if isinstance(x, Tensor) else wrapped(x, dtype) for x in typed]
    if floating and dtype.kind not in "fc":
        dtype = FLOAT32
    return [x.to(dtype) if isinstance(x, Tensor) else x for x in typed], dtype


def _on_sizes(name: str, operands: tuple[Any, ...]) -> Tensor | None:
    """Integer arithmetic on sizes, if that is what the operands are."""
    tensors = [x for x in operands if isinstance(x, Tensor)]
    if not (tensors and all(type(x) is int or (isinstance(x, Tensor) and x.sizes is not None) for x in operands)):
        return None
    columns = [x.as_sizes() if isinstance(x, Tensor) else (x,) for x in operands]
    length = max(map(len, columns))
    rows = zip(*(column * length if len(column) == 1 else column for column in columns), strict=True)
    return Tensor.of_sizes([sizes.compute(name, *row) for row in rows], rank=max(x.rank for x in tensors))


@adapter
def elemwise(mode: Mode, *operands: Any) -> Any:
    """What `megengine.module.Elemwise(mode)` computes."""
    if mode in COMPARISONS:
        values, dtype = _operands(operands)
        return cast(COMPARISONS[mode](*values), dtype)
    supported(mode in _MODES, f"its mode is {quoted(mode)}")
    if mode in _SIZE_MODES and (result := _on_sizes(_SIZE_MODES[mode], operands)):
        return result
    match mode, operands:
        case "relu", (Tensor() as x,) if x.quantised:
            return x.like(F.maximum(x.stored, x.quantised.zero_point))
    return _MODES[mode](*_operands(operands, floating=mode in _FLOAT_MODES)[0])


def at_least_a_vector(x: Any) -> Any:
    """Only some of MegEngine's operators give a scalar for scalars. The others give a vector of one element."""
    return x if type_of(x).rank else F.reshape(x, 1)


@adapter
def compare(mode: Mode, x: Any, y: Any) -> Any:
    return at_least_a_vector(COMPARISONS[mode](*_operands((x, y))[0]))


def _register(modes: str, make: Callable[[str], Adapter]) -> None:
    """Register functions from words of the form `name`, or `name:mode` where the two differ."""
    for word in modes.split():
        name, _, mode = word.partition(":")
        FUNCTIONS[name] = make(mode or name)


_register(
    "abs neg:negate sign square sqrt exp expm1 log log1p round ceil floor sin cos tan asin acos sinh cosh tanh "
    "asinh acosh atanh erf erfc erfinv logical_not:not relu relu6 sigmoid hsigmoid hswish:h_swish silu gelu",
    lambda mode: lambda x: elemwise(mode, x),
)
_register("softplus logsigmoid", lambda mode: lambda inp: elemwise(mode, inp))
_register(
    "add sub mul div:true_div floor_div pow mod maximum:max minimum:min logaddexp:log_sum_exp left_shift:shl "
    "right_shift:shr logical_and:and logical_or:or logical_xor:xor prelu",
    lambda mode: lambda x, y: elemwise(mode, x, y),
)
_register(
    "equal:eq not_equal:neq less:lt less_equal:leq greater:gt greater_equal:geq",
    lambda mode: lambda x, y: compare(mode, x, y),
)


@function
def atan(x: Tensor) -> Any:
    return F.arctan(x.to(FLOAT32))


@function
def atan2(y: Any, x: Any) -> Any:
    return elemwise("atan2", y, x)


@function
def leaky_relu(inp: Tensor, negative_slope: Any = 0.01) -> Any:
    return elemwise("prelu", inp, negative_slope)


@function
def clip(x: Tensor, lower: Any = None, upper: Any = None) -> Any:
    if lower is None or upper is None:
        return elemwise("min", x, upper) if lower is None else elemwise("max", x, lower)
    return elemwise("clip", x, lower, upper)


@function
def isnan(inp: Tensor) -> Any:
    return at_least_a_vector(F.isnan(inp.to(FLOAT32)))


@function
def isinf(inp: Tensor) -> Any:
    return at_least_a_vector(F.isinf(inp.to(FLOAT32)))


@function
def where(mask: Tensor, x: Tensor, y: Tensor) -> Any:
    dtype = widest([x.dtype, y.dtype])
    return F.where(mask.value, x.to(dtype), y.to(dtype))


@function
def complex_(real: Tensor, imag: Tensor) -> Any:
    return F.complex(*together(real, imag))


@function
def polar(abs: Tensor, angle: Tensor) -> Any:
    return complex_(elemwise("mul", abs, elemwise("cos", angle)), elemwise("mul", abs, elemwise("sin", angle)))


@function
def real(complex: Tensor) -> Any:
    return F.real(complex.value)


@function
def imag(complex: Tensor) -> Any:
    return F.imag(complex.value)


@function
def dropout(inp: Tensor, drop_prob: float, training: bool = True) -> Any:
    supported(not training or drop_prob == 0, "it is random in training mode; call eval() before tracing and saving")
    return inp
