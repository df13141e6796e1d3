"""Ops in terms of NumPy's public functions or plain loops, as an answer that is independent of the kernels."""

import operator

import numpy as np

_COMBINE = {
    "replace": lambda old, new: new,
    "add": operator.add,
    "multiply": operator.mul,
    "max": np.maximum,
    "min": np.minimum,
}


def _put(x, places, shape, values, reduce):
    result, values = x.copy(), np.broadcast_to(values, shape)
    for at in np.ndindex(shape):
        result[places(at)] = _COMBINE[reduce](result[places(at)], values[at])
    return result


def _put_along_axis(x, indices, values, axis, reduce):
    axis %= x.ndim
    return _put(x, lambda at: (*at[:axis], indices[at], *at[axis + 1 :]), indices.shape, values, reduce)


def _index_put(x, indices, values, reduce):
    key = np.broadcast_arrays(*indices)
    rank = key[0].ndim
    return _put(x, lambda at: (*(part[at[:rank]] for part in key), *at[rank:]), x[indices].shape, values, reduce)


def _set_slice(x, values, axes, starts, stops, steps):
    result = x.copy()
    np.moveaxis(result, axes, range(len(axes)))[(*map(slice, starts, stops, steps), ...)][...] = np.moveaxis(
        values.reshape((1,) * (x.ndim - values.ndim) + values.shape), axes, range(len(axes))
    )
    return result


def _pad(x, before, after, mode, value):
    options = {"constant_values": value} if mode == "constant" else {}
    return np.pad(x, list(zip(before, after, strict=True)), mode, **options) if x.ndim else x


def _astype(x, dtype):
    return (x.real if dtype.kind not in "bc" else x).astype(dtype)


_SAME_NAME = """
    abs negative sign floor ceil trunc round sqrt exp expm1 log log1p log2 log10 sin cos tan arcsin arccos arctan sinh
    cosh tanh arcsinh arccosh arctanh isnan isinf signbit invert real imag conj add subtract multiply divide power where
    floor_divide remainder fmod maximum minimum arctan2 hypot copysign logaddexp nextafter bitwise_and bitwise_or
    bitwise_xor left_shift right_shift equal not_equal less less_equal greater greater_equal argmax argmin searchsorted
    transpose broadcast_to squeeze expand_dims concatenate stack flip roll tile repeat tril triu take take_along_axis
"""
REFERENCE = {
    **{name: getattr(np, name) for name in _SAME_NAME.split()},
    "detach": np.copy,
    "clip": lambda x, low, high: np.minimum(
        raised := x if low is None else np.maximum(x, low), raised if high is None else high
    ),
    "astype": _astype,
    "bitcast": lambda x, dtype: np.frombuffer(x.tobytes(), dtype).reshape(x.shape),
    "nonzero": lambda x: np.argwhere(x).T,
    "full": lambda shape, value, dtype: np.full(shape, value, dtype),
    "arange": lambda start, stop, step, dtype: np.arange(start, stop, step).astype(dtype),
    "reshape": lambda x, shape: np.reshape(x, shape),
    "pad": _pad,
    "slice": lambda x, axis, start, stop, step: x.swapaxes(axis, 0)[start:stop:step].swapaxes(axis, 0),
    "select": lambda x, axis, index: np.take(x, index, axis),
    "set_slice": _set_slice,
    "embedding": lambda indices, weight: weight[indices],
    "index": operator.getitem,
    "put_along_axis": _put_along_axis,
    "index_put": _index_put,
}
