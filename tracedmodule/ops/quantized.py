"""Ops on weights that are stored small. `tm.quantize` puts them in a model.

The stored forms are these:

- int8: `weight * scale`, where `scale` has the weight's rank and broadcasts to it.
- int4: a uint8 matrix with two values from 0 to 15 in each byte, the first in the low bits. Each row is cut into equal
  groups of whole bytes. `scale` and the uint8 `zero` have a column for each group, and give `(value - zero) * scale`.
- Half precision: a float16 or bfloat16 weight, with no scale.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tracedmodule.ops import dtypes, elementwise, layout, linalg, scalars
from tracedmodule.ops.dtypes import FLOAT
from tracedmodule.ops.kinds import OwnTensor, Tensor
from tracedmodule.ops.rules import broadcasts_to, is_multiple, product, require, same_shape, same_size, static
from tracedmodule.ops.table import Rounding, op
from tracedmodule.ops.types import type_of


def _size(x: Any, axis: int) -> Any:
    fixed = type_of(x).shape[axis]
    return scalars.size(x, axis) if fixed is None else fixed


def _dequantized(weight: Any, scale: Any, zero: Any) -> Any:
    dtype = type_of(scale).dtype
    if zero is None:
        return elementwise.multiply(elementwise.astype(weight, dtype), scale)
    rows, groups, columns = _size(weight, 0), _size(scale, 1), 2 * _size(weight, 1)
    values = layout.stack([elementwise.bitwise_and(weight, 15), elementwise.right_shift(weight, 4)], -1)
    grouped = elementwise.astype(layout.reshape(values, (rows, groups, columns // groups)), dtype)
    steps = elementwise.subtract(grouped, layout.expand_dims(elementwise.astype(zero, dtype), -1))
    return layout.reshape(elementwise.multiply(steps, layout.expand_dims(scale, -1)), (rows, columns))


@op(accepts=FLOAT, rounding=Rounding.STABLE, decompose=_dequantized)
def dequantize(weight: OwnTensor, scale: Tensor, zero: OwnTensor | None = None) -> Tensor:
    """The floats that a stored weight stands for, in the dtype of `scale`.

    Without `zero`, that is an int8 `weight` times a `scale` of its rank. With it, `weight` is a uint8 matrix with two
    values in each byte, the first in the low bits. `scale` and the uint8 `zero` then have a column for each equal group
    of a row's bytes, and a value stands for `(value - zero) * scale`.
    """
    require(scale.rank == weight.rank, "the scale needs the rank of the weight")
    if zero is None:
        require(weight.dtype == np.int8, f"a weight with no zero points must be int8, not {weight}")
        broadcasts_to(scale.shape, weight.shape)
        return scale.with_shape(weight.shape)
    require(
        weight.dtype == zero.dtype == np.uint8 and weight.rank == 2, "4-bit values and zero points are uint8 matrices"
    )
    rows, groups = same_shape(scale.shape, zero.shape, "the sizes of the scales and the zero points")
    count = static(groups)
    require(count is None or (count > 0 and is_multiple(weight.shape[1], count)), "the groups do not divide a row")
    return scale.with_shape((same_size(weight.shape[0], rows, "the numbers of rows"), product((2, weight.shape[1]))))


def _widened_linear(x: Any, weight: Any, scale: Any, zero: Any, bias: Any) -> Any:
    widened = elementwise.astype(weight, type_of(x).dtype) if scale is None else dequantize(weight, scale, zero)
    return linalg.linear(x, widened, bias)


@op(accepts=FLOAT, rounding=Rounding.REORDERS, decompose=_widened_linear)
def quantized_linear(
    x: Tensor, weight: OwnTensor, scale: Tensor | None = None, zero: OwnTensor | None = None, bias: Tensor | None = None
) -> Tensor:
    """`linear` with the weight `dequantize(weight, scale, zero)`, in the dtype of `x`.

    An int8 weight has one scale for each row. With no `scale`, the weight is in half precision.
    """
    if scale is None:
        require(dtypes.is_half(weight.dtype) and zero is None, "a weight with no scale must be float16 or bfloat16")
        widened = weight.with_dtype(x.dtype)
    else:
        widened = dequantize.rule(weight, scale, zero)
    result: Tensor = linalg.linear.rule(x, widened, bias)
    if scale is not None and zero is None:
        same_shape(scale.shape, (weight.shape[0], 1), "the sizes of the scale and of one column")
    return result
