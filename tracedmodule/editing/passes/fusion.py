"""The rules that fold a scale and a shift into the weights, or the constants, that come before them."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tracedmodule.editing.passes.rewriter import (
    MOST_CANCELLED,
    Pattern,
    Rule,
    Sweep,
    discard,
    kind_of,
    layer_of,
    operand_of,
    sole_use,
    static_value,
)
from tracedmodule.editing.passes.rounding_safety import rounded
from tracedmodule.graph.builder import Builder
from tracedmodule.graph.calls import Call
from tracedmodule.graph.expr import Expr
from tracedmodule.graph.finalize import content_key
from tracedmodule.graph.nodes import Node
from tracedmodule.nn.module import set_member
from tracedmodule.ops import catalog as F
from tracedmodule.ops import dtypes
from tracedmodule.ops.dtypes import Array, DType
from tracedmodule.ops.table import scalar_array
from tracedmodule.runtime.copying import from_state

FILTERS = ("conv", "conv_transpose", "linear")
_SHIFTS, _SCALES = ("add", "subtract"), ("multiply", "divide")
_HOMOGENEOUS = ("relu", "leaky_relu")  # f(c * x) == c * f(x) for c > 0
_MOVES = ("reshape", "transpose", "squeeze", "expand_dims")
_FARTHEST = 8  # how many Exprs back a scale is carried
_FEW_TERMS = 8  # a shorter sum may round alike on every backend
_MOST_SCALED = 2.0**32

Change = Callable[[], None]


def _parameters(expr: Any, *names: str) -> list[Any] | None:
    """A layer's attributes or an op's arguments, with arrays for Nodes; None if a run computes any of them."""
    if (layer := layer_of(expr)) is not None:
        return [getattr(layer, name, None) for name in names]
    given = [expr.named_args.get(name) for name in names]
    found = [static_value(value) if isinstance(value, Node) else value for value in given]
    return None if any((a is None) != (b is None) for a, b in zip(given, found, strict=True)) else found


def _wide(array: object) -> Array:
    return np.asarray(array).astype(np.float64)


def _channel_axis(expr: Expr) -> int:
    """Of a filter's output, counted from the end."""
    (weight,) = _parameters(expr, "weight") or [None]
    return -1 if weight is None or kind_of(expr) == "linear" else 1 - int(weight.ndim)


def _per_channel(array: Array, expr: Expr) -> Array | None:
    """A vector for an array that varies only along the channels of a filter's output."""
    axis, shape = _channel_axis(expr), expr.outputs[0].type.shape
    along = array.shape[axis] if array.ndim >= -axis else 1
    if array.size != along or along not in (1, shape[axis]) or shape[axis] is None:
        return None
    return np.broadcast_to(array.ravel(), shape[axis])


def _folded_filter(sweep: Sweep, expr: Expr, scale: Array | None, shift: Array | None) -> Change | None:
    """What makes a convolution or a linear map give `scale * result + shift`, both being vectors."""
    found, dtype = _parameters(expr, "weight", "bias", "groups"), expr.outputs[0].type.dtype
    if found is None or dtypes.kind(dtype) != "f" or found[0].dtype != dtype or not found[0].size:
        return None
    weight, bias, groups = found
    new = {}
    if scale is not None:
        # A transposed convolution's weight is (groups * inputs, outputs, *kernel), for each group's own channels.
        split = (groups, -1, weight.shape[1]) if kind_of(expr) == "conv_transpose" else (len(weight), 1, 1)
        taps = weight[0, 0].size if kind_of(expr) == "conv_transpose" else weight[0].size
        scaled = _wide(weight).reshape(*split, taps) * scale.reshape(split[0], 1, split[2], 1)
        channels = [rounded(part, dtype) for part in np.moveaxis(scaled, 2, 1).reshape(len(scale), -1)]
        if any(part is None for part in channels):
            return None
        new["weight"] = scaled.astype(dtype).reshape(weight.shape)
    if bias is not None or shift is not None:
        total = (0 if bias is None else _wide(bias)) * (1 if scale is None else scale) + (0 if shift is None else shift)
        if (narrow := rounded(np.asarray(total), dtype)) is None:
            return None
        new["bias"] = narrow
    return partial(_set_parameters, sweep, expr, new, weight)


def _set_parameters(sweep: Sweep, expr: Any, new: dict[str, Array], old: Array) -> None:
    """Arrays are replaced and never written, and a layer that is also used elsewhere is left to its other users."""
    layer = layer_of(expr)
    if layer is None:
        sweep.rebind(expr, **{name: sweep.hold(expr, array, [old]) for name, array in new.items()})
        return
    if sweep.is_shared(layer):
        shared = expr.inputs[0]
        expr.set_input(0, sweep.add_member(expr, f"{shared.name}_folded", _copy_with(sweep, layer, new)))
        discard([shared.expr])
    else:
        for name, array in new.items():
            set_member(layer, name, array)


def _copy_with(sweep: Sweep, layer: Any, new: dict[str, Array]) -> Any:
    """A layer with other arrays. Calls that need the same ones share it, unless it has been changed again since."""
    key = id(layer), *((name, content_key(array)) for name, array in new.items())
    copy, members = sweep.memo.get(key, (None, {}))
    if copy is None or any(vars(copy)[name] is not member for name, member in members.items()):
        copy = from_state(type(layer), layer.__getstate__())
        vars(copy).update(new)
        sweep.memo[key] = copy, dict(vars(copy))
    sweep.count_use(copy)
    return copy


def _has_few_terms(expr: Expr) -> bool:
    """Whether each result of a filter is so short a sum that its rounding does not hide a pass's."""
    (weight,) = _parameters(expr, "weight") or [None]
    return weight is not None and weight.size < _FEW_TERMS * (expr.outputs[0].type.shape[_channel_axis(expr)] or 1)


def _fuse_batch_norm(sweep: Sweep, norm: Expr, *earlier: Expr) -> list[Node] | None:
    statistics = ("running_mean", "running_var") if layer_of(norm) is not None else ("mean", "var")
    found, result = _parameters(norm, *statistics, "weight", "bias", "eps"), earlier[0].outputs[0]
    if found is None or found[0] is None or found[1] is None:
        return None
    if result.type.rank + _channel_axis(earlier[-1]) != 1 or result.type.dtype != norm.outputs[0].type.dtype:
        return None
    if _has_few_terms(earlier[-1]) and norm.outputs[0] in sweep.exact:
        return None
    mean, var, weight, bias, eps = found
    with np.errstate(all="ignore"):
        scale = (1 if weight is None else _wide(weight)) / np.sqrt(_wide(var) + eps)
        shift = (0 if bias is None else _wide(bias)) - _wide(mean) * scale
        change = _folded_filter(sweep, earlier[-1], scale, shift)
    if change is None:
        return None
    change()
    return [result]


def _constant_of(expr: Any) -> tuple[Array, Array] | None:
    """For `x + c`, `x - c`, `x * c` or `x / c`: the array that is added or multiplied, exactly; and `c` itself."""
    x, kind = operand_of(expr), kind_of(expr)
    left, right = expr.args
    other = right if left is x else left
    if x is None or (left is not x and kind in ("subtract", "divide")) or static_value(other) is None:
        return None
    dtype = x.type.dtype
    held = static_value(other) if isinstance(other, Node) else scalar_array(other, dtype)
    assert held is not None
    if dtypes.kind(dtype) not in "fiu" or held.ndim > x.type.rank:
        return None
    with np.errstate(all="ignore"):
        value = _wide(held) if dtypes.kind(dtype) == "f" else held
        return np.asarray(-value if kind == "subtract" else 1 / value if kind == "divide" else value), held


def _can_add(first: Array, second: Array, dtype: DType) -> bool:
    """Not for `x + c - c`, which rounds x, perhaps on purpose; nor for `x - 1 + 1e-9`, whose sum would lose a term."""
    total = first + second
    error, size = np.abs(_wide(total.astype(dtype)) - total), np.abs(second)
    cancels = np.abs(first) > MOST_CANCELLED * np.maximum(1, np.abs(total))
    return not np.any(cancels | (error > np.minimum(1e-3 * size, 1e-5 * np.maximum(1, size))))


def _is_moderate(factor: Array) -> bool:
    """Whether a product with this is as unlikely to overflow or underflow at one step as at another."""
    return bool(np.all((factor == 0) | ((np.abs(factor) <= _MOST_SCALED) & (np.abs(factor) >= 1 / _MOST_SCALED))))


def _fuse_constants(sweep: Sweep, last: Expr, first: Expr) -> list[Node] | None:
    a, b, x, result = _constant_of(first), _constant_of(last), operand_of(first), last.outputs[0]
    if a is None or b is None or x is None:
        return None
    if np.prod(np.broadcast_shapes(a[0].shape, b[0].shape)) > max(a[0].size, b[0].size):
        return None
    shifts, dtype = kind_of(last) in _SHIFTS, result.type.dtype
    with np.errstate(all="ignore"):
        both: Any = np.add(a[0], b[0]) if shifts else np.multiply(a[0], b[0])
    if dtypes.kind(dtype) == "f":
        with np.errstate(all="ignore"):
            is_safe = _can_add(a[0], b[0], dtype) if shifts else all(map(_is_moderate, (a[0], b[0])))
        # Half precision rounds so coarsely that leaving out a step shows.
        if not is_safe or dtypes.is_half(dtype) or result in sweep.repeatable:
            return None
        if (both := rounded(both, dtype)) is None:
            return None
    constant = sweep.hold(last, both, [a[1], b[1]])
    builder = Builder(last.top_graph, last)
    builder.source = last.source
    return [builder.apply(F.add if shifts else F.multiply, (x, constant))]


def _scaled(sweep: Sweep, node: object, scale: Array, reach: int = _FARTHEST) -> list[Change] | None:
    """The changes to earlier weights that multiply a Node by `scale`, or None if that cannot be done."""
    if not isinstance(node, Node) or not sole_use(node) or not reach:
        return None
    expr, kind = node.expr, kind_of(node.expr)
    if kind in FILTERS:
        vector = _per_channel(scale, expr)
        change = None if vector is None else _folded_filter(sweep, expr, vector, None)
        return change and [change]
    if kind == "identity" or (kind in _HOMOGENEOUS and np.all(scale > 0)):
        return _scaled(sweep, operand_of(expr), scale, reach - 1)
    if kind in _MOVES and scale.size == 1:
        return _scaled(sweep, operand_of(expr), scale.reshape(()), reach - 1)
    if kind in _SHIFTS and isinstance(expr, Call):
        left, right = (_scaled(sweep, operand, scale, reach - 1) for operand in expr.args)
        return left and right and left + right
    return None


def _shifted(sweep: Sweep, expr: Expr, shift: Array) -> list[Change] | None:
    """The change to a filter's bias that adds `shift` to its result, or None if that cannot be done."""
    vector = _per_channel(shift, expr)
    if vector is None or np.abs(vector).max() > MOST_CANCELLED:  # a later step may take a large shift away again
        return None
    change = _folded_filter(sweep, expr, None, vector)
    return change and [change]


def _keeps_shape(constant: Array, x: Node) -> bool:
    return all(size in (1, other) for size, other in zip(constant.shape[::-1], x.type.shape[::-1], strict=False))


def _fold_backward(sweep: Sweep, last: Expr, *earlier: Expr) -> list[Node] | None:
    found, x = _constant_of(last), operand_of(last)
    if found is None or x is None or not _keeps_shape(found[0], x) or last.outputs[0] in sweep.exact:
        return None
    with np.errstate(all="ignore"):
        if kind_of(last) in _SCALES:
            changes = _scaled(sweep, x, found[0]) if _is_moderate(found[0]) else None
        else:
            changes = _shifted(sweep, x.expr, found[0])
    for change in changes or ():
        change()
    return [x] if changes else None


FUSE_CONV_BN = [
    Rule(Pattern(("batch_norm",), Pattern(FILTERS)), _fuse_batch_norm),
    Rule(Pattern(("batch_norm",), Pattern(("identity",), Pattern(FILTERS))), _fuse_batch_norm),
]
FUSE_ADD_MUL = [Rule(Pattern(kinds, Pattern(kinds)), _fuse_constants) for kinds in (_SHIFTS, _SCALES)]
BACKWARD_FOLD_SCALE = [Rule(Pattern(_SCALES), _fold_backward), Rule(Pattern(_SHIFTS, Pattern(FILTERS)), _fold_backward)]
