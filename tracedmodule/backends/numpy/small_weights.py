"""Kernels for weights that are stored small. A product widens one block of its weight at a time, into one buffer."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from tracedmodule.backends.numpy.backend import kernel
from tracedmodule.backends.numpy.parts import in_parallel, product_shares
from tracedmodule.backends.numpy.products import matmul
from tracedmodule.ops.dtypes import FLOAT32, Array, is_half

# With a few rows on the left, reading the weight is all the work, so a block must stay in a core's own cache.
# With more, the product is, and BLAS does better on a larger block.
_FEW_ROWS, _SMALL_BLOCK, _LARGE_BLOCK = 8, 2**16, 2**19  # the last two are elements
_FLOAT16_BITS = np.uint32(0x8FFFE000).view(np.int32)  # the sign, and where its other bits lie after the shift
_FLOAT16_BIAS, _FLOAT16_OVERFLOW = np.float32(2.0**112), 65536


def _widen(block: Array, out: Array) -> Array:
    """A cast into `out`. NumPy's own casts from half precision take several times as long as these passes."""
    if out.dtype != FLOAT32 or not is_half(block.dtype):
        np.copyto(out, block, casting="unsafe")
        return out
    bits = out.view(np.int32)
    np.copyto(bits, block.view(np.int16))
    if block.dtype != np.float16:
        bits <<= 16
        return out
    bits <<= 13
    bits &= _FLOAT16_BITS
    out *= _FLOAT16_BIAS
    if out.size and max(out.max(), -out.min()) >= _FLOAT16_OVERFLOW:  # an infinity or a NaN
        np.copyto(out, block)
    return out


def _unpacked(packed: Array) -> Array:
    """The two values of each byte, as two bytes."""
    pairs = packed.astype("<u2", order="C")
    pairs |= pairs << 4
    pairs &= 0x0F0F
    return pairs.view(np.uint8)


def _dequantize_int4(packed: Array, scale: Array, zero: Array, out: Array) -> Array:
    grouped = _widen(_unpacked(packed), out).reshape(*scale.shape, out.shape[1] // scale.shape[1])
    grouped -= zero[..., None].astype(out.dtype)
    grouped *= scale[..., None]
    return out


@kernel("dequantize", recheck=True)
def dequantize(weight: Array, scale: Array, zero: Array | None) -> Array:
    if zero is not None:
        return _dequantize_int4(weight, scale, zero, np.empty((len(weight), 2 * weight.shape[1]), scale.dtype))
    result = weight.astype(scale.dtype)
    result *= scale
    return result


def _blocks(count: int, width: int, rows: Array) -> Iterator[tuple[slice, Array]]:
    """Runs of the rows of a weight of shape (count, width), each with the buffer for it."""
    step = max(1, (_SMALL_BLOCK if len(rows) <= _FEW_ROWS else _LARGE_BLOCK) // max(width, 1))
    buffer = np.empty((min(step, count), width), rows.dtype)
    for start in range(0, count, step):
        yield slice(start, start + step), buffer[: count - start]


def _multiply(rows: Array, block: Array, out: Array) -> None:
    if len(rows) == 1:
        np.matmul(rows, block.T, out=out)
    else:
        out[...] = matmul(rows, block.T)


def _product(rows: Array, weight: Array, out: Array) -> None:
    """`rows @ weight.T`, for a weight of a narrower dtype."""
    count, width = weight.shape
    if weight.strides[0] != weight.itemsize:
        for part, buffer in _blocks(count, width, rows):
            _multiply(rows, _widen(weight[part], buffer), out[:, part])
        return
    out[...] = 0  # it lies in memory as (in, out), so a block holds some of the terms of every sum
    for part, buffer in _blocks(width, count, rows):
        out += rows[:, part] @ _widen(weight.T[part], buffer)


def _product_int4(rows: Array, packed: Array, scale: Array, zero: Array, out: Array) -> None:
    (count, groups), width = scale.shape, rows.shape[1]
    if len(rows) > _FEW_ROWS:
        for part, buffer in _blocks(count, width, rows):
            _multiply(rows, _dequantize_int4(packed[part], scale[part], zero[part], buffer), out[:, part])
        return
    # Scaling each group's sum is far less work than scaling each of its values.
    by_group = rows.reshape(len(rows), groups, width // groups).transpose(1, 2, 0)
    for part, buffer in _blocks(count, width, rows):
        values = _widen(_unpacked(packed[part]), buffer).reshape(len(buffer), groups, width // groups)
        values -= zero[part, :, None].astype(rows.dtype)
        out[:, part] = np.einsum("gnm,ng->mn", values.transpose(1, 0, 2) @ by_group, scale[part])


@kernel("quantized_linear", recheck=True)
def quantized_linear(x: Array, weight: Array, scale: Array | None, zero: Array | None, bias: Array | None) -> Array:
    rows, count = np.ascontiguousarray(x).reshape(math.prod(x.shape[:-1]), x.shape[-1]), len(weight)
    result = np.empty((len(rows), count), x.dtype)

    def fill(features: slice) -> None:
        out = result[:, features]
        if scale is not None and zero is not None:
            _product_int4(rows, weight[features], scale[features], zero[features], out)
        else:
            _product(rows, weight[features], out)
            if scale is not None:
                out *= scale[features, 0]
        if bias is not None:
            out += bias[features]

    # The steps on a small block are so short that threads would mostly wait for Python's lock.
    shares = product_shares(rows.size * count) if len(rows) > _FEW_ROWS else 1
    in_parallel(fill, [slice(count * i // shares, count * (i + 1) // shares) for i in range(shares)], shares)
    return result.reshape(*x.shape[:-1], count)
