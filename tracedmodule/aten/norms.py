"""Norms of vectors and matrices, and the distances that follow from them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from tracedmodule.aten.axes import axes_of
from tracedmodule.aten.dtypes import cast, dtype_of, given_or, promoted, rounds_once
from tracedmodule.aten.layout import pad
from tracedmodule.aten.reduction import Dims, norm, vector_norm
from tracedmodule.aten.registry import adapter
from tracedmodule.ops import accumulation
from tracedmodule.ops import catalog as F
from tracedmodule.ops.dtypes import DType
from tracedmodule.ops.rules import axis_index, axis_indices, require
from tracedmodule.ops.shaping import broadcast_together, move_axes, rank, static, with_rank


@adapter("norm")
def legacy_norm(x: Any, order: Any, dims: Dims = None, keepdim: bool = False, *, dtype: DType | None = None) -> Any:
    return vector_norm(x, 2 if order is None else order, dims, keepdim, dtype=dtype)


adapter("frobenius_norm")(lambda x, dims, keepdim: legacy_norm(x, 2, dims, keepdim))
adapter("dist")(lambda x, y, order: legacy_norm(F.subtract(*promoted(x, y)), order))


@adapter("linalg_matrix_norm")
def matrix_norm(x: Any, order: Any, dims: Sequence[int], keepdim: bool, *, dtype: DType | None = None) -> Any:
    require(len(dims) == 2, "a matrix norm needs two axes")
    x, axes = cast(x, given_or(dtype, dtype_of(x))), axis_indices(dims, rank(x))
    if order == "fro":
        return legacy_norm(x, 2, axes, keepdim)
    matrices = move_axes(x, axes, (-2, -1))
    if order in ("nuc", 2, -2):
        parts = F.svd(matrices, False)[1]
    else:
        require(order in (1, -1, math.inf, -math.inf), f"there is no matrix norm of order {order}")
        parts = accumulation.sum(F.abs(matrices), -2 if order in (1, -1) else -1)
    if order != "nuc" and order > 0:  # an empty matrix has the norm 0
        parts = pad(parts, [0, 1], "constant")
    found = (accumulation.sum if order == "nuc" else F.max if order > 0 else F.min)(parts, -1)
    return F.expand_dims(found, axes) if keepdim else found


adapter("nuclear_norm.default")(lambda x, keepdim: matrix_norm(x, "nuc", (0, 1), keepdim))
adapter("nuclear_norm.dim")(lambda x, dims, keepdim: matrix_norm(x, "nuc", dims, keepdim))


@adapter("linalg_norm")
def any_norm(x: Any, order: Any, dims: Sequence[int] | None, keepdim: bool, *, dtype: DType | None) -> Any:
    axes = axes_of(x, dims)
    if order is not None and (isinstance(order, str) or len(axes) == 2):
        return matrix_norm(x, order, axes, keepdim, dtype=dtype)
    return legacy_norm(x, order, dims, keepdim, dtype=dtype)


@adapter("norm_except_dim")
def norm_except(x: Any, order: int, kept_axis: int) -> Any:
    """An axis of -1 stands for none at all."""
    if kept_axis == -1:
        return legacy_norm(x, order)
    return norm(x, order, [axis for axis in range(rank(x)) if axis != axis_index(kept_axis, rank(x))], keepdim=True)


@adapter("_weight_norm")
@rounds_once
def weight_norm(direction: Any, length: Any, kept_axis: int) -> Any:
    return F.multiply(direction, F.divide(length, norm_except(direction, 2, kept_axis)))


@adapter("_weight_norm_interface")
@rounds_once
def weight_and_norm(direction: Any, length: Any, kept_axis: int) -> Any:
    kept_axis = axis_index(kept_axis, rank(direction))
    return weight_norm(direction, length, kept_axis), norm_except(direction, 2, kept_axis)


@adapter("renorm")
@rounds_once
def renorm(x: Any, order: Any, kept_axis: int, limit: Any) -> Any:
    lengths = norm_except(x, order, axis_index(kept_axis, rank(x)))
    return F.multiply(x, F.where(F.greater(lengths, limit), F.divide(limit, F.add(lengths, 1e-7)), 1))


@adapter("pairwise_distance")
@rounds_once
def pairwise_distance(x: Any, y: Any, order: float, eps: float, keepdim: bool = False) -> Any:
    return legacy_norm(F.add(F.subtract(x, y), eps), order, -1, keepdim)


@adapter("cosine_similarity")
@rounds_once
def cosine_similarity(x: Any, y: Any, axis: int, eps: float) -> Any:
    # Each is broadcast along the axis before its norm is taken. Along the others, that would only repeat work.
    x, y = (with_rank(one, max(rank(x), rank(y))) for one in (x, y))
    if rank(x) and not (static(x)[axis] is not None and static(x)[axis] == static(y)[axis]):
        x, y = broadcast_together(x, y)
    x, y = (F.divide(one, F.maximum(legacy_norm(one, 2, axis, True), eps)) for one in (x, y))
    return accumulation.sum(F.multiply(x, y), axes_of(x, axis))
