"""MegEngine's raw operators. An adapter takes the OpDef's fields, with enums in lower case, and then its inputs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tracedmodule.compat.allowance import quoted
from tracedmodule.compat.megengine.adapters import indexing, layout, norms, qat, quantised, reduction, spatial, vision
from tracedmodule.compat.megengine.adapters.elemwise import COMPARISONS, compare, elemwise
from tracedmodule.compat.megengine.adapters.registry import FUNCTIONS, OPDEFS, Adapter, as_size, registered
from tracedmodule.compat.megengine.errors import Unsupported, supported
from tracedmodule.compat.megengine.tensor import Tensor
from tracedmodule.ops import catalog as F
from tracedmodule.ops import sizes

_WHOLE_SHAPE = 7  # GetVarShape's and Reshape's "no axis"
_ALL_AXES = 2**31 - 1
_REDUCTIONS = {"sum": "sum", "product": "prod", "min": "min", "max": "max", "mean": "mean", "sum_sqr": "sum"}


class Fields:
    """An OpDef's fields as attributes."""

    def __init__(self, fields: dict[str, Any]) -> None:
        self._fields = fields

    def __getattr__(self, name: str) -> Any:
        supported(name in self._fields, f"it has no field {name!r}")
        return self.get(name, None)

    def get(self, name: str, default: Any) -> Any:
        value = self._fields.get(name, default)
        return value.lower() if isinstance(value, str) else value

    def per_axis(self, name: str) -> list[Any]:
        """The values of fields such as `pad_h` and `pad_w`."""
        return [self._fields[f"{name}_{axis}"] for axis in "dhw" if f"{name}_{axis}" in self._fields]

    def require(self, **usual: Any) -> None:
        for name, value in usual.items():
            supported(self.get(name, value) == value, f"its {name} is not {value!r}")


def _opdef(*names: str) -> Callable[[Adapter], Adapter]:
    return registered(OPDEFS, *names)


_SIMPLE: dict[str, Any] = {
    "Elemwise": lambda op, *inputs: elemwise(op.mode, *inputs),
    "TypeCvt": lambda op, x: quantised.astype(x, op.dtype).copy(),
    "Dimshuffle": lambda op, x: layout.transpose(x, op.pattern),
    "Concat": lambda op, *inputs: layout.concat(inputs, op.axis),
    "Stack": lambda op, *inputs: layout.stack(inputs, op.axis),
    "Broadcast": lambda op, x, shape=None: layout.broadcast_to(x, shape or op.shape),
    "Fill": lambda op, shape: layout.full(shape, op.value, op.dtype),
    "FillLike": lambda op, x: layout.full_like(x, op.value),
    "Diag": lambda op, x: layout.diag(x, op.k),
    "Dot": lambda op, x, y: reduction.dot(x, y),
    "MatrixInverse": lambda op, x: reduction.matinv(x),
    "Softmax": lambda op, x: reduction.softmax(x, op.axis),
    "Argmax": lambda op, x: reduction.argmax(x, op.axis, True),
    "Argmin": lambda op, x: reduction.argmin(x, op.axis, True),
    "Argsort": lambda op, x: reduction.sort(x, op.order == "descending"),
    "CondTake": lambda op, x, mask: indexing.cond_take(mask, x),
    "IndexingOneHot": lambda op, x, index: indexing.indexing_one_hot(x, index, op.axis, True),
    "LRN": lambda op, x: norms.local_response_norm(x, op.n, op.k, op.alpha, op.beta),
    "FakeQuant": lambda op, x, scale, zero: qat.fake_quant(x, scale, zero, op.qmin, op.qmax),
    "TQT": lambda op, x, scale: qat.fake_quant(x, elemwise("pow", 2, scale), 0, op.qmin, op.qmax),
    "LSQ": lambda op, x, scale, zero, gradient: qat.learned_step_quant(x, scale, zero, op.qmin, op.qmax),
    "Images2Neibs": lambda op, x: spatial.sliding_window(x, *map(op.per_axis, ("window", "pad", "stride", "dilate"))),
}
OPDEFS.update(_SIMPLE)


@_opdef("Identity", "Copy", "Borrow", "FastpathCopy")
def _copy(op: Any, x: Tensor) -> Any:
    return layout.copy(x)


@_opdef("GetVarShape")
def _shape(op: Any, x: Tensor) -> Any:
    return Tensor.of_sizes(x.shape if op.axis == _WHOLE_SHAPE else [x.dim(as_size(op.axis))])


@_opdef("ElemwiseMultiType")
def _elemwise_multi_type(op: Any, *inputs: Tensor) -> Any:
    if op.mode in ("isnan", "isinf"):
        return FUNCTIONS[op.mode](*inputs)
    if op.mode in COMPARISONS:
        return compare(op.mode, *inputs)
    return quantised.elemwise_multi_type(op.mode, op.dtype, *inputs)


@_opdef("Reduce")
def _reduce(op: Any, x: Tensor) -> Any:
    op.require(data_type="default")
    supported(op.mode in _REDUCTIONS, "its mode is unknown")
    reduce = FUNCTIONS[_REDUCTIONS[op.mode]]
    terms = elemwise("square", x) if op.mode == "sum_sqr" else x
    return reduce(terms) if op.axis == _ALL_AXES else reduce(terms, op.axis, op.get("keepdim", True))


@_opdef("Reshape")
def _reshape(op: Any, x: Tensor, shape: Tensor | None = None) -> Any:
    target = list(shape.as_sizes() if shape else op.shape)
    if op.axis != _WHOLE_SHAPE:
        target[op.axis] = -1
    return layout.reshape(x, target)


@_opdef("AddAxis")
def _add_axes(op: Any, x: Tensor) -> Any:
    for axis in op.axis:
        x = layout.expand_dims(x, axis)
    return x.copy()


@_opdef("RemoveAxis")
def _remove_axes(op: Any, x: Tensor) -> Any:
    for axis in op.axis:
        x = layout.squeeze(x, axis)
    return x.copy()


@_opdef("Cumsum")
def _cumsum(op: Any, x: Tensor) -> Any:
    axis = as_size(op.axis)
    terms = F.flip(x.value, axis) if op.reverse else x.value
    if op.exclusive:
        zero = F.full(sizes.shape_of(F.slice(terms, axis, 0, 1)), 0, x.dtype)
        terms = F.concatenate([zero, F.slice(terms, axis, 0, -1)], axis)
    return F.flip(F.cumsum(terms, axis), axis) if op.reverse else F.cumsum(terms, axis)


@_opdef("TopK")
def _topk(op: Any, x: Tensor, k: Tensor) -> Any:
    supported(type(as_size(k)) is int, "its k, whose sign gives the order, is computed while the model runs")
    found = reduction.topk(x, k, False, op.mode == "kth_only", op.mode == "value_idx_nosort")
    return found[0] if op.mode == "kth_only" else found


@_opdef("Linspace")
def _linspace(op: Any, start: Tensor, stop: Tensor, num: Tensor) -> Any:
    op.require(endpoint=True)
    return layout.linspace(start, stop, num)


@_opdef("Eye")
def _eye(op: Any, shape: Tensor) -> Any:
    op.require(k=0)
    return layout.eye(shape, dtype=op.dtype)


@_opdef("Subtensor", "IndexingMultiAxisVec")
def _subtensor(op: Any, x: Tensor, *bounds: Tensor) -> Any:
    """Each item is an axis, and whether a start, a stop, a step or an index for it is among the inputs."""
    supported(not op.get("slice_items", ()), "its bounds are fields")
    key: list[Any] = [slice(None)] * x.rank
    given = list(reversed(bounds))
    for axis, *present in op.items:
        start, stop, step, index = (given.pop() if flag else None for flag in present)
        key[axis] = slice(start, stop, step) if index is None else index
    return indexing.getitem(x, tuple(key))


@_opdef("MatrixMul", "BatchedMatrixMul")
def _matmul(op: Any, x: Tensor, y: Tensor) -> Any:
    op.require(format="default")
    return reduction.matmul(x, y, op.transposeA, op.transposeB)


def _check_layout(op: Any) -> None:
    supported(op.format in ("nchw", "ncdhw"), f"its format is {quoted(str(op.format))}")


@_opdef("Convolution", "Convolution3D")
def _convolution(op: Any, x: Tensor, weight: Tensor) -> Any:
    _check_layout(op)
    settings = (op.per_axis(name)[: x.rank - 2] for name in ("stride", "pad", "dilate"))
    return spatial.conv(x, weight, None, *settings, conv_mode=op.mode)


@_opdef("ConvolutionBackwardData", "Convolution3DBackwardData")
def _conv_transpose(op: Any, weight: Tensor, x: Tensor) -> Any:
    _check_layout(op)
    stride, padding, dilation = map(op.per_axis, ("stride", "pad", "dilate"))
    return spatial.conv_transpose(x, weight, None, stride, padding, 0, dilation, conv_mode=op.mode)


@_opdef("ConvBias")
def _conv_bias(op: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Any:
    _check_layout(op)
    settings = [op.per_axis(name) for name in ("stride", "pad", "dilate")]
    if x.quantised:
        return quantised.conv_bias_activation(x, weight, bias, op.dtype, *settings, 1, op.nonlineMode, op.mode)
    result = spatial.conv(x, weight, bias, *settings, conv_mode=op.mode)
    return result if op.nonlineMode == "identity" else elemwise(op.nonlineMode, result)


@_opdef("Pooling")
def _pooling(op: Any, x: Tensor) -> Any:
    _check_layout(op)
    return spatial.avg_pool2d(x, *map(op.per_axis, ("window", "stride", "pad")), op.mode)


@_opdef("AdaptivePooling")
def _adaptive_pooling(op: Any, x: Tensor, shape: Tensor | None = None) -> Any:
    _check_layout(op)
    pool = spatial.adaptive_max_pool2d if op.mode == "max" else spatial.adaptive_avg_pool2d
    return pool(x, shape or op.shape)


@_opdef("Resize")
def _resize(op: Any, x: Tensor, shape: Tensor) -> Any:
    _check_layout(op)
    return vision.interpolate(x, shape, mode="bicubic" if op.imode == "cubic" else op.imode)


@_opdef("Padding")
def _padding(op: Any, x: Tensor) -> Any:
    before, after = ([op.get(f"{side}_offset_dim{axis}", 0) for axis in range(x.rank)] for side in ("front", "back"))
    return layout.pad_axes(x, before, after, op.padding_mode, op.padding_val)


def _after_first(result: Tensor, count: int) -> list[Tensor]:
    """A kernel's result, followed by by-products that only MegEngine's gradients use."""
    return [result, *(Tensor(None) for _ in range(count))]


@_opdef("LayerNorm")
def _layer_norm(op: Any, x: Tensor, *weights: Tensor) -> Any:
    shape = x.shape[-as_size(op.normalized_dim) :]
    return _after_first(norms.layer_norm(x, shape, op.affine, *weights, eps=op.eps), 2)


@_opdef("GroupNorm")
def _group_norm(op: Any, x: Tensor, *weights: Tensor) -> Any:
    _check_layout(op)
    return _after_first(norms.group_norm(x, op.group, op.affine, *weights, eps=op.eps), 2)


@_opdef("BatchNorm")
def _batch_norm(op: Any, x: Tensor, weight: Tensor, bias: Tensor, *running: Tensor) -> Any:
    """The result is the last output. How many by-products come before it depends on the release."""
    op.require(param_dim="dim_1c11")
    if op.fwd_mode not in ("training", "inference"):
        raise Unsupported("its fwd_mode is unknown")
    statistics = norms.batch_statistics(x) if op.fwd_mode == "training" else running
    result = norms.batch_norm(x, *statistics, weight, bias, eps=op.epsilon)
    return [*(Tensor(None) for _ in range(op.output_count - 1)), result]
