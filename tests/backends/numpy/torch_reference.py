"""Ops in terms of torch's own functions. It shares nothing with the torch backend, so as to be independent."""

import functools

import torch
import torch.nn.functional as nnf


def _spatial(name, x):
    return getattr(nnf, f"{name}{x.ndim - 2}d")


def _each(values, x):
    return values * (x.ndim - 2) if values and len(values) == 1 else values


def _reduction(function):
    def reduce(x, axis, keepdims, **options):
        axes = [a % x.ndim + 1 for a in (range(x.ndim) if axis is None else axis)]
        result = x[None].movedim(axes, list(range(1, len(axes) + 1))).flatten(0, len(axes))
        result = function(result, 0, **options).to(x.dtype)
        return result.reshape([1 if i + 1 in axes else n for i, n in enumerate(x.shape)]) if keepdims else result

    return reduce


def _max_pool(x, kernel, stride, padding, dilation, ceil_mode):
    settings = [_each(values, x) for values in (kernel, stride or kernel, padding, dilation)]
    values, places = _spatial("max_pool", x)(x.double(), *settings, ceil_mode, return_indices=True)
    return values.to(x.dtype), places


def _adaptive_max_pool(x, size):
    values, places = _spatial("adaptive_max_pool", x)(x.double(), _each(size, x), return_indices=True)
    return values.to(x.dtype), places


def _avg_pool(x, kernel, stride, padding, ceil_mode, count_include_pad, divisor):
    settings = [_each(values, x) for values in (kernel, stride or kernel, padding)]
    return _spatial("avg_pool", x)(x, *settings, ceil_mode, count_include_pad, *([divisor] if divisor else []))


def _convolution(x, weight, bias, groups, **settings):
    function = _spatial("conv_transpose" if "output_padding" in settings else "conv", x)
    wide = [None if t is None else t.to(torch.promote_types(x.dtype, torch.float64)) for t in (x, weight, bias)]
    result = function(*wide, groups=groups, **{name: _each(values, x) for name, values in settings.items()})
    return result if x.is_floating_point() or x.is_complex() else result.long()


def _resize(x, size, mode, align_corners, scales, antialias):
    sizes = (None, _each(scales, x)) if scales else (_each(size, x), None)
    if mode.startswith("nearest"):
        return nnf.interpolate(x, *sizes, mode.replace("_", "-"))
    return nnf.interpolate(x, *sizes, ["", "bi", "tri"][x.ndim - 3] + mode, align_corners, antialias=antialias)


def _grid_sample(x, grid, mode, padding_mode, align_corners):
    return nnf.grid_sample(x, grid, mode if mode == "nearest" else f"bi{mode}", padding_mode, align_corners)


def _attention(query, key, value, mask, causal, scale):
    if causal:
        allowed = torch.ones(query.shape[-2], key.shape[-2], dtype=torch.bool).tril()
        mask = (
            allowed if mask is None else torch.where(allowed, mask, False if mask.dtype == torch.bool else -torch.inf)
        )
    if query.ndim > 3:
        query = query.expand(*torch.broadcast_shapes(query.shape[:-3], value.shape[:-3]), *query.shape[-3:])
    return nnf.scaled_dot_product_attention(query, key, value, mask, scale=scale, enable_gqa=query.ndim > 2)


def _recurrent(function, x, states, w_ih, w_hh, b_ih, b_hh, reverse, w_hr=None):
    biases = [w_ih.new_zeros(len(w_ih)) if bias is None else bias for bias in (b_ih, b_hh)]
    weights = [w_ih, w_hh, *biases] + ([] if w_hr is None else [w_hr])
    start = states[0][None] if len(states) == 1 else [state[None] for state in states]
    every, *finals = function(x.flip(0) if reverse else x, start, weights, True, 1, 0.0, False, False, False)
    return every.flip(0) if reverse else every, *(final[0] for final in finals)


def _rnn(x, h, *weights, reverse, activation):
    return _recurrent(getattr(torch, f"rnn_{activation}"), x, [h], *weights, reverse)


def _lstm(x, h, c, w_ih, w_hh, b_ih, b_hh, w_hr, reverse):
    return _recurrent(torch.lstm, x, [h, c], w_ih, w_hh, b_ih, b_hh, reverse, w_hr)


def _topk(x, k, axis, largest):
    return tuple(part.narrow(axis, 0, k) for part in x.sort(dim=axis, descending=largest, stable=True))


def _group_norm(x, weight, bias, groups, eps):
    return nnf.group_norm(x, groups, x.new_ones(x.shape[1]) if weight is None else weight, bias, eps)


def _dequantize(weight, scale, zero):
    if zero is None:
        return weight * scale
    values = torch.dstack([weight % 16, weight // 16]).flatten(1).int()
    length = values.shape[1] // zero.shape[1]
    return (values - zero.repeat_interleave(length, 1)) * scale.repeat_interleave(length, 1)


def _quantized_linear(x, weight, scale, zero, bias):
    return nnf.linear(x, weight.to(x.dtype) if scale is None else _dequantize(weight, scale, zero), bias)


_SAME_NAME = "rsqrt erf erfc erfinv lgamma digamma relu sigmoid matmul det slogdet complex"
REFERENCE = {
    **{name: getattr(torch, name) for name in _SAME_NAME.split()},
    **{name: getattr(nnf, name) for name in ("silu", "gelu", "leaky_relu", "elu", "linear")},
    **{name: getattr(torch.linalg, name) for name in ("inv", "cholesky", "qr", "svd", "eigh")},
    "softplus": functools.partial(nnf.softplus, threshold=50),
    "solve": lambda a, b: torch.linalg.inv(a) @ b,
    "sum": _reduction(torch.sum),
    "prod": _reduction(torch.prod),
    "mean": _reduction(torch.mean),
    "max": _reduction(torch.amax),
    "min": _reduction(torch.amin),
    "any": _reduction(torch.any),
    "all": _reduction(torch.all),
    "logsumexp": _reduction(torch.logsumexp),
    "var": _reduction(lambda x, axis, ddof: x.var(axis, correction=ddof)),
    "cumsum": lambda x, axis: x.cumsum(axis, dtype=x.dtype),
    "cumprod": lambda x, axis: x.cumprod(axis, dtype=x.dtype),
    "cummax": lambda x, axis: x.cummax(axis).values,
    "cummin": lambda x, axis: x.cummin(axis).values,
    "softmax": lambda x, axis: x.softmax(axis),
    "log_softmax": lambda x, axis: x.log_softmax(axis),
    "argsort": lambda x, axis, descending: x.argsort(dim=axis, descending=descending, stable=True),
    "topk": _topk,
    "einsum": lambda tensors, equation: torch.einsum(equation, *tensors),
    "fft": lambda x, n, axis, inverse: (torch.fft.ifft if inverse else torch.fft.fft)(x, n, axis),
    "rfft": lambda x, n, axis: torch.fft.rfft(x, n, axis),
    "irfft": lambda x, n, axis: torch.fft.irfft(x, n, axis),
    "conv": _convolution,
    "conv_transpose": _convolution,
    "max_pool": lambda x, **settings: _max_pool(x, **settings)[0],
    "argmax_pool": lambda x, **settings: _max_pool(x, **settings)[1],
    "avg_pool": _avg_pool,
    "adaptive_avg_pool": lambda x, size: _spatial("adaptive_avg_pool", x)(x, _each(size, x)),
    "adaptive_max_pool": lambda x, size: _adaptive_max_pool(x, size)[0],
    "adaptive_argmax_pool": lambda x, size: _adaptive_max_pool(x, size)[1],
    "resize": _resize,
    "grid_sample": _grid_sample,
    "batch_norm": nnf.batch_norm,
    "group_norm": _group_norm,
    "layer_norm": lambda x, weight, bias, axis, eps: nnf.layer_norm(x, x.shape[axis:], weight, bias, eps),
    "rms_norm": lambda x, weight, axis, eps: nnf.rms_norm(x, x.shape[axis:], weight, eps),
    "attention": _attention,
    "rnn": _rnn,
    "gru": lambda x, h, *weights, reverse: _recurrent(torch.gru, x, [h], *weights, reverse),
    "lstm": _lstm,
    "dequantize": _dequantize,
    "quantized_linear": _quantized_linear,
}
