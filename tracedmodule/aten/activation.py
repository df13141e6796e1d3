"""Activation functions."""

from __future__ import annotations

import math
from typing import Any

from tracedmodule.aten.axes import axes_of, takes_rank_0
from tracedmodule.aten.dtypes import cast, dtype_of, float_type, given_or, rounds_once
from tracedmodule.aten.elementwise import is_number, scaled
from tracedmodule.aten.errors import FOR_GRADIENTS, NOT_DRAWN, Random
from tracedmodule.aten.registry import ordered
from tracedmodule.ops import catalog as F
from tracedmodule.ops.composites import hard_sigmoid, hard_swish, log_sigmoid
from tracedmodule.ops.dtypes import FLOAT32, DType
from tracedmodule.ops.shaping import along, flatten, rank, reshape, static
from tracedmodule.ops.sizes import assume, compute, dim

ordered("relu")(F.relu)
ordered("silu")(F.silu)
ordered("gelu")(F.gelu)
ordered("leaky_relu")(F.leaky_relu)


@ordered("sigmoid special_expit")
def sigmoid(x: Any) -> Any:
    return F.sigmoid(cast(x, float_type(x)))


@ordered("hardtanh")
def hardtanh(x: Any, low: Any, high: Any) -> Any:
    return F.clip(x, cast(low, dtype_of(x)), cast(high, dtype_of(x)))


@ordered("relu6")
def relu6(x: Any) -> Any:
    return F.clip(x, 0, 6)


ordered("hardsigmoid")(rounds_once(hard_sigmoid))
ordered("hardswish")(rounds_once(hard_swish))
ordered("log_sigmoid")(log_sigmoid)


@ordered("elu")
@rounds_once
def elu(x: Any, alpha: float, scale: float, input_scale: float) -> Any:
    if is_number(input_scale, 1):
        return scaled(F.elu(x, alpha), scale)
    return scaled(F.where(F.greater(x, 0), x, scaled(F.expm1(scaled(x, input_scale)), alpha)), scale)


ordered("selu")(lambda x: elu(x, 1.6732632423543772, 1.0507009873554805, 1))
ordered("celu")(lambda x, alpha: elu(x, alpha, 1, 1 / alpha))
ordered("hardshrink")(lambda x, limit: F.where(F.less_equal(F.abs(x), limit), 0, x))
ordered("softshrink")(lambda x, limit: F.subtract(x, F.clip(x, -limit, limit)))
ordered("_prelu_kernel")(lambda x, slopes: F.where(F.greater(x, 0), x, F.multiply(x, slopes)))


@ordered("threshold")
def threshold(x: Any, limit: Any, value: Any) -> Any:
    return F.where(F.less_equal(x, cast(limit, dtype_of(x))), cast(value, dtype_of(x)), x)


@ordered("prelu")
def prelu(x: Any, slopes: Any) -> Any:
    slopes = along(flatten(slopes), 1, rank(x)) if rank(x) > 1 else reshape(slopes, ())
    if rank(x) > 1 and static(slopes)[0] != 1:
        assume(compute("eq", dim(x, 1), dim(slopes, 0)), "prelu() needs one slope, or one for each channel")
    return F.where(F.greater(x, 0), x, F.multiply(x, slopes))


@ordered("glu")
@rounds_once
def glu(x: Any, axis: int) -> Any:
    assume(compute("eq", compute("mod", dim(x, axis), 2), 0), f"glu() needs an even size on axis {axis}")
    half = compute("floordiv", dim(x, axis), 2)
    return F.multiply(F.slice(x, axis, None, half), F.sigmoid(F.slice(x, axis, half)))


@ordered("softplus")
@rounds_once
def softplus(x: Any, beta: float, threshold: float) -> Any:
    steep = scaled(x, beta)
    smooth = scaled(F.softplus(steep), 1 / beta)
    # Past the default threshold, float32 cannot tell the curve from the line that torch switches to.
    if threshold >= 20 and dtype_of(x) == FLOAT32:
        return smooth
    return F.where(F.greater(steep, threshold), x, smooth)


@ordered("mish")
@rounds_once
def mish(x: Any) -> Any:
    return F.multiply(x, F.tanh(F.softplus(x)))


@ordered("softmax.int special_softmax")
@takes_rank_0
def softmax(x: Any, axis: int, dtype: DType | None) -> Any:
    return F.softmax(cast(x, given_or(dtype, dtype_of(x))), axis)


@ordered("log_softmax.int special_log_softmax")
@takes_rank_0
def log_softmax(x: Any, axis: int, dtype: DType | None) -> Any:
    return F.log_softmax(cast(x, given_or(dtype, dtype_of(x))), axis)


@ordered("_safe_softmax")
def safe_softmax(x: Any, axis: int, dtype: DType | None) -> Any:
    is_hidden = F.all(F.equal(x, -math.inf), axes_of(x, axis), keepdims=True)
    return F.where(is_hidden, 0, softmax(x, axis, dtype))


@ordered("_softmax")
def core_softmax(x: Any, axis: int, half_to_float: bool) -> Any:
    return softmax(x, axis, FLOAT32 if half_to_float else dtype_of(x))


@ordered("_log_softmax")
def core_log_softmax(x: Any, axis: int, half_to_float: bool) -> Any:
    return log_softmax(x, axis, FLOAT32 if half_to_float else dtype_of(x))


ordered("log_sigmoid_forward")(lambda x: (log_sigmoid(x), FOR_GRADIENTS))


@ordered("rrelu_with_noise_functional")
def rrelu(x: Any, noise: Any, lower: float, upper: float, training: bool) -> Any:
    if training:
        raise Random(NOT_DRAWN)
    return F.leaky_relu(x, (lower + upper) / 2), noise


ordered("rrelu")(lambda x, *options: rrelu(x, None, *options)[0])
