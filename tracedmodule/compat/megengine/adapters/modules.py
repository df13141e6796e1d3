"""The `forward` of each class in `megengine.module`. `self` gives the stored module's attributes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tracedmodule.compat.megengine.adapters import indexing, layout, norms, reduction, sequences, spatial, vision  # noqa: F401
from tracedmodule.compat.megengine.adapters.elemwise import dropout, elemwise
from tracedmodule.compat.megengine.adapters.registry import FORWARDS, FUNCTIONS, Adapter, Tensors, registered
from tracedmodule.compat.megengine.tensor import Tensor, promoted


def _forward(*names: str) -> Callable[[Adapter], Adapter]:
    return registered(FORWARDS, *names)


def _calling(function: str, attributes: str) -> Adapter:
    """The `forward` that passes its input, and then some of the module's attributes, to a function."""

    def forward(self: Any, inp: Tensor) -> Any:
        return FUNCTIONS[function](inp, *(getattr(self, name) for name in attributes.split()))

    return forward


_WRAPPERS = {
    "Identity": ("copy", ""),
    "ReLU": ("relu", ""),
    "Sigmoid": ("sigmoid", ""),
    "SiLU": ("silu", ""),
    "GELU": ("gelu", ""),
    "PReLU": ("prelu", "weight"),
    "LeakyReLU": ("leaky_relu", "negative_slope"),
    "Softmax": ("softmax", "axis"),
    "Embedding": ("embedding", "weight"),
    "MaxPool2d": ("max_pool2d", "kernel_size stride padding"),
    "AvgPool2d": ("avg_pool2d", "kernel_size stride padding mode"),
    "AdaptiveMaxPool2d": ("adaptive_max_pool2d", "oshp"),
    "AdaptiveAvgPool2d": ("adaptive_avg_pool2d", "oshp"),
    "GroupNorm": ("group_norm", "num_groups affine weight bias eps"),
    "InstanceNorm": ("instance_norm", "affine weight bias eps"),
    "LayerNorm": ("layer_norm", "normalized_shape affine weight bias eps"),
    "GeneralNorm": ("general_norm", "normalized_axis affine weight bias eps"),
    "LocalResponseNorm": ("local_response_norm", "kernel_size k alpha beta"),
    "Pad": ("pad", "pad_width mode pad_val"),
    "PixelShuffle": ("pixel_shuffle", "upscale_factor"),
    "SlidingWindow": ("sliding_window", "kernel_size padding stride dilation"),
    "SlidingWindowTranspose": ("sliding_window_transpose", "output_size kernel_size padding stride dilation"),
    "ConvTranspose3d": ("conv_transpose3d", "weight bias stride padding output_padding dilation"),
    "LocalConv2d": ("local_conv2d", "weight bias stride padding dilation conv_mode"),
}
for _name, _wrapped in _WRAPPERS.items():
    _forward(_name)(_calling(*_wrapped))


def activated(layer: Any, x: Tensor) -> Any:
    """`x` after the ReLU that a fused module has in its name."""
    return elemwise("relu", x) if "Relu" in layer.kind else x


def weighted(layer: Any, inp: Tensor, weight: Tensor, bias: Tensor | None) -> Any:
    """What a linear or convolution module makes of `inp` with this weight and bias, before any activation."""
    if layer.kind.startswith("Linear"):
        return reduction.linear(inp, weight, bias)
    if layer.kind == "BatchMatMulActivation":
        product = reduction.matmul(weight, inp)
        result = elemwise("add", product, bias) if bias else product
        return elemwise("relu", result) if layer.nonlinear_mode == "relu" else result
    if layer.kind.startswith("ConvTranspose"):
        settings = layer.stride, layer.padding, layer.output_padding, layer.dilation
        return spatial.conv_transpose(inp, weight, bias, *settings, layer.groups, layer.conv_mode)
    x, padding = spatial.with_padding_mode(layer, inp)
    return spatial.conv(x, weight, bias, layer.stride, padding, layer.dilation, layer.groups, layer.conv_mode)


WEIGHTED = [
    "Linear",
    "LinearRelu",
    "BatchMatMulActivation",
    "Conv2d",
    "ConvRelu2d",
    "ConvTranspose2d",
    "ConvTransposeRelu2d",
]
# For each module that is followed by a BatchNorm of its own, the child that comes before that.
FUSED = {
    **dict.fromkeys(("ConvBn2d", "ConvBnRelu2d"), "conv"),
    **dict.fromkeys(("ConvTransposeBn2d", "ConvTransposeBnRelu2d"), "conv_transpose2d"),
    **dict.fromkeys(("LinearBn1d", "LinearBnRelu1d"), "linear"),
}


@_forward(*WEIGHTED, "Conv1d", "Conv3d")
def _weighted(self: Any, inp: Tensor) -> Any:
    return activated(self, weighted(self, inp, self.weight, self.bias))


@_forward(*FUSED)
def _fused(self: Any, inp: Tensor) -> Any:
    return activated(self, self.bn(getattr(self, FUSED[self.kind])(inp)))


@_forward("BatchNorm1d", "BatchNorm2d", "SyncBatchNorm")
def _batch_norm(self: Any, inp: Tensor) -> Any:
    training = self.running_mean is None or (self.training and not self.freeze)
    tracked = self.track_running_stats or self.kind == "SyncBatchNorm" or self.freeze
    statistics = (self.running_mean, self.running_var) if tracked else (None, None)
    x = inp.to(promoted([inp.dtype, self.running_mean.dtype])) if self.freeze else inp
    return norms.batch_norm(x, *statistics, self.weight, self.bias, training=training, eps=self.eps)


@_forward("QuantStub", "DequantStub", "qat.DequantStub")
def _identity(self: Any, inp: Tensor) -> Any:
    return inp


@_forward("Dropout")
def _dropout(self: Any, inputs: Tensor) -> Any:
    return dropout(inputs, self.drop_prob, self.training)


@_forward("Elemwise")
def _elemwise(self: Any, *inps: Any) -> Any:
    return elemwise(self.method, *inps)


@_forward("Concat")
def _concat(self: Any, inps: Tensors, axis: int = 0) -> Any:
    return layout.concat(inps, axis)


def _settings(layer: Any) -> tuple[Any, ...]:
    return layer.bias, layer.stride, layer.padding, layer.dilation, layer.groups, layer.conv_mode


@_forward("DeformableConv2d")
def _deformable_conv(self: Any, inp: Tensor, offset: Tensor, mask: Tensor) -> Any:
    return vision.deformable_conv2d(inp, self.weight, offset, mask, *_settings(self))


@_forward("RegionRestrictedConv")
def _region_restricted_conv(self: Any, inp: Tensor, rin: Tensor, rout: Tensor) -> Any:
    return spatial.region_restricted_conv(inp, self.weight, rin, rout, *_settings(self))
