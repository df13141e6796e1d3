"""The built-in modules that mean what one of our layers means, and so become that layer.

A layer's own constructor would draw weights of whatever size the file claims, so its attributes are set directly.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from tracedmodule import nn
from tracedmodule.compat.megengine.adapters.registry import Ints, Mode, adapter
from tracedmodule.compat.megengine.adapters.spatial import COUNTS_PADDING, check_conv_mode, effective_output_padding
from tracedmodule.compat.megengine.errors import supported
from tracedmodule.compat.megengine.tensor import Tensor
from tracedmodule.ops.rules import per_axis

_RANKS = range(1, 8)  # of all but scalars


class Leaf(NamedTuple):
    """How to make a layer, and which inputs give MegEngine's result through it."""

    cls: type
    settings: dict[str, Any]
    shapes: Mapping[str, tuple[int, ...]]  # for each weight, the shape that the layer keeps it in
    takes: Callable[[Tensor], bool]
    returns_its_input: bool = False  # the very object, so that a later `+=` changes both


def _floats(weight: Tensor | None = None, *ranks: int) -> Callable[[Tensor], bool]:
    return lambda x: x.dtype.kind == "f" and (not weight or x.dtype == weight.dtype) and (not ranks or x.rank in ranks)


def _without_offset(x: Tensor) -> bool:
    return x.dtype.kind in "iuf" and not (x.quantised and x.quantised.zero_point)


@adapter
def _per_axis(values: Ints, count: int) -> Any:
    return per_axis(values, count)


@adapter
def _lower(mode: Mode) -> Any:
    return mode


def _conv(m: Any) -> Leaf:
    check_conv_mode(_lower(m.conv_mode) if m.has("conv_mode") else "cross_correlation")
    axes, groups, transposed = int(m.kind[-2]), m.integer("groups"), "Transpose" in m.kind
    supported(m.weight.rank == axes + 2 + (groups != 1) and groups > 0, "its weight has a strange shape")
    first, second, *kernel = m.weight.static_shape[-axes - 2 :]
    channels = (first * groups, second * groups)[:: 1 if transposed else -1]
    supported(not m.bias or m.bias.static_shape == (1, channels[1], *[1] * axes), "its bias has a strange shape")
    settings = {name: _per_axis(getattr(m, name), axes) for name in ("stride", "padding", "dilation")}
    settings |= {"in_channels": channels[0], "out_channels": channels[1], "kernel_size": tuple(kernel)}
    settings |= {"groups": groups, "padding_mode": _lower(m.padding_mode)}
    if transposed:
        settings["output_padding"] = effective_output_padding(_per_axis(m.output_padding, axes))
    shapes = {"weight": (first * groups, second, *kernel), "bias": (-1,)}
    return Leaf(getattr(nn, m.kind), settings, shapes, _floats(m.weight, axes + 2))


def _linear(m: Any) -> Leaf:
    rows, columns = m.weight.static_shape
    settings = {"in_features": columns, "out_features": rows}
    return Leaf(nn.Linear, settings, {"weight": (rows, columns), "bias": (rows,)}, _floats(m.weight))


def _embedding(m: Any) -> Leaf:
    rows, columns = m.weight.static_shape
    settings = {"num_embeddings": rows, "embedding_dim": columns, "padding_idx": None, "max_norm": None}
    return Leaf(nn.Embedding, settings, {"weight": (rows, columns)}, lambda x: not x.quantised)


def _channel_norm(cls: type, m: Any, channels: str, momentum: float, *ranks: int) -> Leaf:
    tracked = m.has("running_mean") and m.running_mean is not None
    settings = {"num_features": m.integer(channels), "eps": m.number("eps"), "momentum": momentum}
    settings |= {"affine": bool(m.weight), "track_running_stats": tracked, "num_batches_tracked": None}
    shapes = dict.fromkeys(("weight", "bias", "running_mean", "running_var"), (-1,))
    return Leaf(cls, settings, shapes, _floats(m.running_mean if tracked else m.weight, *ranks))


def _batch_norm(m: Any) -> Leaf:
    supported(m.running_mean is None or m.freeze or not m.training, "it is in training mode")
    cls, ranks = (nn.BatchNorm1d, (2, 3)) if m.kind == "BatchNorm1d" else (nn.BatchNorm2d, (4,))
    return _channel_norm(cls, m, "num_features", 1 - m.number("momentum"), *ranks)


def _group_norm(m: Any) -> Leaf:
    settings = {name: m.integer(name) for name in ("num_groups", "num_channels")}
    settings |= {"eps": m.number("eps"), "affine": bool(m.weight)}
    return Leaf(nn.GroupNorm, settings, {"weight": (-1,), "bias": (-1,)}, _floats(m.weight))


def _layer_norm(m: Any) -> Leaf:
    shape = _per_axis(m.normalized_shape, len(m.normalized_shape))
    settings = {"normalized_shape": shape, "eps": m.number("eps"), "elementwise_affine": bool(m.weight)}
    return Leaf(nn.LayerNorm, settings, {"weight": shape, "bias": shape}, _floats(m.weight))


def _prelu(m: Any) -> Leaf:
    shape = m.weight.static_shape
    supported(shape == (1,) or (len(shape) == 4 and shape == (1, shape[1], 1, 1)), "its weight has a strange shape")
    takes = _floats(m.weight, *([4] if len(shape) == 4 else _RANKS))
    return Leaf(nn.PReLU, {"num_parameters": max(shape)}, {"weight": (-1,)}, takes)


def _pool(m: Any) -> Leaf:
    settings = {name: _per_axis(getattr(m, name), 2) for name in ("kernel_size", "stride", "padding")}
    settings["ceil_mode"] = False
    if m.kind == "MaxPool2d":
        return Leaf(nn.MaxPool2d, settings | {"dilation": 1, "return_indices": False}, {}, lambda x: x.rank == 4)
    settings |= {"count_include_pad": COUNTS_PADDING[_lower(m.mode)], "divisor_override": None}
    return Leaf(nn.AvgPool2d, settings, {}, _floats(None, 4))


def _global_pool(m: Any) -> Leaf:
    supported(_per_axis(m.oshp, 2) == (1, 1), "its windows are not torch's")
    settings = {"output_size": (1, 1)} | ({"return_indices": False} if "Max" in m.kind else {})
    return Leaf(getattr(nn, m.kind), settings, {}, _floats(None, 4))


def _dropout(m: Any) -> Leaf:
    supported(not m.training or m.drop_prob == 0, "it is in training mode")
    return Leaf(nn.Dropout, {"p": m.number("drop_prob"), "inplace": False}, {}, lambda x: True, True)


def _softmax(m: Any) -> Leaf:
    return Leaf(nn.Softmax, {"dim": None if m.axis is None else m.integer("axis")}, {}, _floats(None, *_RANKS))


LEAVES: dict[str, Callable[[Any], Leaf]] = {
    **dict.fromkeys(("Conv1d", "Conv2d", "Conv3d", "ConvTranspose2d", "ConvTranspose3d"), _conv),
    **dict.fromkeys(("BatchNorm1d", "BatchNorm2d", "SyncBatchNorm"), _batch_norm),
    **dict.fromkeys(("MaxPool2d", "AvgPool2d"), _pool),
    **dict.fromkeys(("AdaptiveMaxPool2d", "AdaptiveAvgPool2d"), _global_pool),
    **dict.fromkeys(("QuantStub", "DequantStub"), lambda m: Leaf(nn.Identity, {}, {}, lambda x: True, True)),
    "Identity": lambda m: Leaf(nn.Identity, {}, {}, lambda x: x.rank > 0),
    "Linear": _linear,
    "Embedding": _embedding,
    "GroupNorm": _group_norm,
    "InstanceNorm": lambda m: _channel_norm(nn.InstanceNorm2d, m, "num_channels", 0.1, 4),
    "LayerNorm": _layer_norm,
    "Dropout": _dropout,
    "Softmax": _softmax,
    "PReLU": _prelu,
    "ReLU": lambda m: Leaf(nn.ReLU, {"inplace": False}, {}, _without_offset),
    "SiLU": lambda m: Leaf(nn.SiLU, {"inplace": False}, {}, _floats()),
    "GELU": lambda m: Leaf(nn.GELU, {"approximate": "none"}, {}, _floats()),
    "Sigmoid": lambda m: Leaf(nn.Sigmoid, {}, {}, _floats()),
    "LeakyReLU": lambda m: Leaf(
        nn.LeakyReLU, {"negative_slope": m.number("negative_slope"), "inplace": False}, {}, _floats()
    ),
}
