"""Quantisation-aware training: observers, fake quantisation, and the modules of `module.qat`.

A model that runs here is no longer calibrated, so each observer's scale and zero point are worked out while loading,
in float32 as MegEngine does, and become constants of the graph.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tracedmodule.compat.allowance import quoted
from tracedmodule.compat.megengine.adapters import layout, modules, norms
from tracedmodule.compat.megengine.adapters.elemwise import elemwise, round_away
from tracedmodule.compat.megengine.adapters.registry import FORWARDS, FUNCTIONS, Adapter, Tensors, adapter, registered
from tracedmodule.compat.megengine.errors import Unsupported, supported
from tracedmodule.compat.megengine.placeholders import Placeholder
from tracedmodule.compat.megengine.tensor import QParams, Tensor
from tracedmodule.ops import catalog as F
from tracedmodule.ops import dispatch
from tracedmodule.ops.sizes import assume_all

_RANGE_OBSERVERS = [f"{sync}{kind}Observer" for sync in ("", "Sync") for kind in ("MinMax", "ExponentialMovingAverage")]
_SYMMETRIC, _ASYMMETRIC = 1, 2


@adapter
def fake_quant(x: Tensor, scale: Any, zero_point: Any, qmin: int, qmax: int) -> Any:
    """`x` rounded to the nearest of the values that a quantised dtype has."""
    steps = elemwise("round", elemwise("true_div", layout.copy(x), scale))
    bounds = (
        elemwise("sub", bound, zero_point) if isinstance(zero_point, Tensor) else bound - zero_point
        for bound in (qmin, qmax)
    )
    return elemwise("mul", elemwise("clip", steps, *bounds), scale)


@adapter
def learned_step_quant(x: Tensor, scale: Any, zero_point: Any, qmin: int, qmax: int) -> Any:
    """`fake_quant` as LSQ does it, which adds the zero point before rounding."""
    steps = elemwise("clip", elemwise("add", elemwise("true_div", layout.copy(x), scale), zero_point), qmin, qmax)
    return elemwise("mul", elemwise("sub", elemwise("round", steps), zero_point), scale)


def _number(value: Any) -> np.float32:
    array = np.asarray(value.stored if isinstance(value, Tensor) else 0 if value is None else value)
    supported(array.size == 1 and array.dtype.kind in "iuf", "it is quantised with more than one scale or zero point")
    return np.float32(array.item())


def _mode(mode: Any) -> Any:
    return mode.args[0] if isinstance(mode, Placeholder) and mode.kind == "QuantMode" else None


def _qparams(mode: Any, dtype: Any, scale: Any, zero_point: Any = None) -> QParams:
    """`dtype` is a QuantDtypeMeta."""
    _, _, storage, qmin, qmax, _ = dtype.args
    supported(type(qmin) is type(qmax) is int and type(storage) is str, "its quantised dtype is strange")
    zero = _number(zero_point if mode == _ASYMMETRIC else None)
    return QParams(float(_number(scale)), float(zero), qmin, qmax, mode == _SYMMETRIC and storage == "int8")


def _stored_qparams(holder: Any) -> QParams:
    stored = holder.qparams
    supported(isinstance(stored, dict), "its scale was never set")
    return _qparams(_mode(stored["mode"]), stored["dtype_meta"], stored["scale"], stored["zero_point"])


def _assume_within(x: Tensor, low: float, high: float) -> None:
    slack = 1 + 1e-5  # for a weight that MegEngine folded with other rounding
    inside = F.bitwise_and(F.greater_equal(x.value, low * slack), F.less_equal(x.value, high * slack))
    assume_all(inside, "a SyncMinMaxObserver, which is never disabled, would widen its range here")


def _observed(observer: Any, x: Tensor) -> QParams:
    if observer.kind == "PassiveObserver":
        return _stored_qparams(observer)
    supported(observer.kind in _RANGE_OBSERVERS, f"its observer, a {quoted(observer.kind)}, changes on every call")
    supported(not observer.enabled, "its observer is still enabled; call eval() before tracing and saving")
    low, high = np.minimum(_number(observer.min_val), 0), np.maximum(_number(observer.max_val), 0)
    if observer.kind == "SyncMinMaxObserver":
        _assume_within(x, float(low), float(high))
    qmin, levels = observer.integer("qmin"), observer.integer("qmax") - observer.integer("qmin")
    mode = _mode(observer.mode)
    step = np.maximum(-low, high) / (levels / 2) if mode == _SYMMETRIC else (high - low) / levels
    scale = np.maximum(step, _number(observer.scale_limit))
    with dispatch.interpreting(dispatch.EAGER):
        zero_point = qmin - round_away(np.asarray(low / scale))
    return _qparams(mode, observer.dtype, scale, zero_point)


def _own_qparams(quantiser: Any) -> QParams | None:
    """The grid of a fake quantiser that does not take its observer's."""
    if quantiser.kind == "TQT":
        return _qparams(_SYMMETRIC, quantiser.dtype, np.exp2(_number(quantiser.scale)))
    if quantiser.kind == "LSQ":
        scale = abs(_number(quantiser.step_size)) + _number(quantiser.eps)
        qparams = _qparams(_mode(quantiser.mode), quantiser.dtype, scale)
        return qparams._replace(zero_point=float(_number(quantiser.zero_point)))  # LSQ adds it in either mode
    supported(quantiser.kind == "FakeQuantize", f"its fake quantiser is a {quoted(quantiser.kind)}")
    return _stored_qparams(quantiser) if quantiser.has("qparams") else None


@registered(FUNCTIONS, "qat.QATModule._apply_fakequant_with_observer")
def _quantised(self: Any, target: Tensor, quantiser: Any, observer: Any) -> Any:
    """`target` on the grid, which it then carries, so that the next module can round its bias."""
    qparams = observer and _observed(observer, target)
    if quantiser:
        qparams = _own_qparams(quantiser) or qparams
        if quantiser.enabled:
            if qparams is None:
                raise Unsupported("it has a fake quantiser but no observer")
            rounding = learned_step_quant if quantiser.kind == "LSQ" else fake_quant
            target = rounding(target, qparams.scale, qparams.zero_point, qparams.qmin, qparams.qmax)
    target.qparams = qparams or target.qparams
    return target


def _activation(layer: Any, x: Tensor) -> Any:
    return _quantised(layer, x, layer.act_fake_quant, layer.act_observer)


def _weighted(layer: Any, inner: Any, inp: Tensor, weight: Tensor, bias: Tensor | None) -> Any:
    """`inner`'s product on fake-quantised weights, then the activation of `layer`, which is `inner` or holds it."""
    weight = _quantised(layer, weight.copy(), layer.weight_fake_quant, layer.weight_observer)
    enabled = all(quantiser and quantiser.enabled for quantiser in (layer.act_fake_quant, layer.weight_fake_quant))
    first, second = inp.qparams, weight.qparams
    if bias and enabled and first and second and first.symmetric_int8 and second.symmetric_int8:
        bias = fake_quant(bias, float(np.float32(first.scale * second.scale)), 0, -(2**31), 2**31 - 1)
    return _activation(layer, modules.activated(layer, modules.weighted(inner, inp, weight, bias)))


def _forward(*names: str) -> Callable[[Adapter], Adapter]:
    return registered(FORWARDS, *(f"qat.{name}" for name in names))


@_forward(*modules.WEIGHTED)
def _plain(self: Any, inp: Tensor) -> Any:
    return _weighted(self, self, inp, self.weight, self.bias)


@_forward(*modules.FUSED)
def _fused(self: Any, inp: Tensor) -> Any:
    """The BatchNorm is folded into the weight and bias before they are rounded."""
    supported(not self.training, norms.UPDATES_STATE)
    inner, bn = getattr(self, modules.FUSED[self.kind]), self.bn
    mean, var, gain, shift, bias = (
        default if tensor is None else F.reshape(tensor.value, -1)
        for tensor, default in (
            (bn.running_mean, 0),
            (bn.running_var, 1),
            (bn.weight, 1),
            (bn.bias, 0),
            (inner.bias, 0),
        )
    )
    inverse = F.divide(1, F.sqrt(F.add(var, bn.eps)))
    weight = inner.weight
    if inner.kind == "Linear":
        weight_shape, bias_shape = [-1, 1], [-1]
    else:
        groups, channels = [inner.groups][: weight.rank - 4], [1, -1] if "Transpose" in inner.kind else [-1, 1]
        weight_shape, bias_shape = [*groups, *channels, 1, 1], [1, -1, 1, 1]
    folded_weight = elemwise("mul", weight, layout.reshape(F.multiply(gain, inverse), weight_shape))
    folded_bias = F.add(shift, F.multiply(F.multiply(gain, F.subtract(bias, mean)), inverse))
    return _weighted(self, inner, inp, folded_weight, layout.reshape(folded_bias, bias_shape))


@_forward("QuantStub")
def _stub(self: Any, inp: Tensor) -> Any:
    return _activation(self, inp)


@_forward("Elemwise")
def _elemwise(self: Any, *inps: Any) -> Any:
    return _activation(self, elemwise(self.method, *inps))


@_forward("Concat")
def _concat(self: Any, inps: Tensors, axis: int = 0) -> Any:
    return _activation(self, layout.concat(inps, axis))


@registered(FORWARDS, *(f"quantization.{name}" for name in (*_RANGE_OBSERVERS, "PassiveObserver")))
def _observer(self: Any, x: Tensor) -> Any:
    _observed(self, x)
    return x


@registered(FORWARDS, "quantization.FakeQuantize", "quantization.TQT", "quantization.LSQ")
def _quantiser(self: Any, inp: Tensor, qparams: Any = None) -> Any:
    supported(qparams is None, "it is passed its qparams")
    return _quantised(self, inp.copy(), self, None).copy()
