"""Kernels along axes: reductions, scans, softmax and sorting."""

from __future__ import annotations

from typing import Any

import numpy as np

from tracedmodule.backends.numpy.backend import kernel
from tracedmodule.backends.numpy.long_sums import SHORT, Axes, steady_sum
from tracedmodule.backends.numpy.parts import Block, along, by_rows
from tracedmodule.backends.registry import Kernel
from tracedmodule.ops.dtypes import Array


def _reduction(ufunc: np.ufunc) -> Kernel:
    return lambda x, axis, keepdims: ufunc.reduce(x, axis, x.dtype.type, keepdims=keepdims)


def _scan(ufunc: np.ufunc) -> Kernel:
    return lambda x, axis: ufunc.accumulate(x, axis, x.dtype.type)


for _name, _ufunc in {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}.items():
    kernel(_name)(_reduction(_ufunc))
    kernel(f"cum{_name}")(_scan(_ufunc))
_sum = _reduction(np.add)
kernel("any")(_reduction(np.logical_or))
kernel("all")(_reduction(np.logical_and))
kernel("argmax")(np.argmax)
kernel("argmin")(np.argmin)
kernel("searchsorted")(np.searchsorted)


@kernel("mean")
def mean(x: Array, axis: Axes, keepdims: bool) -> Any:
    if 0 < x.size <= SHORT and x.dtype.kind == "f":  # the same bits, without most of the time of NumPy's wrapper
        total = _sum(x, axis, keepdims)
        return total / (x.size // total.size)
    return x.mean(axis, keepdims=keepdims) if x.size else x.sum(axis, keepdims=keepdims) * np.nan


@kernel("var")
def var(x: Array, axis: Axes, keepdims: bool, ddof: float) -> Any:
    deviation = x - mean(x, axis, True)
    deviation *= deviation
    total = deviation.sum(axis, keepdims=keepdims)
    return total / max(x.size // max(total.size, 1) - ddof, 0)


def _peak(x: Array, axis: Axes | int) -> Any:
    return np.maximum.reduce(x, axis, keepdims=True, initial=-np.inf)


@kernel("logsumexp")
def logsumexp(x: Array, axis: Axes, keepdims: bool) -> Any:
    peak = _peak(x, axis)
    shift = np.where(np.isfinite(peak), peak, 0)
    result = np.log(steady_sum(np.exp(x - shift), axis, keepdims))
    return result + shift.reshape(result.shape)


def _below_peak(x: Array, axis: int, out: Array) -> Any:
    """`x` less its maximum. In C order, a sum of that is pairwise along the last axis and in turn along any other."""
    return np.subtract(x, _peak(x, axis), out=out)


@kernel("softmax")
def softmax(x: Array, axis: int) -> Array:
    def fill(block: Block, out: Array) -> None:
        np.exp(_below_peak(x[block], axis, out), out=out)
        out /= out.sum(axis, keepdims=True)

    return by_rows(fill, x, axis)


@kernel("log_softmax")
def log_softmax(x: Array, axis: int) -> Array:
    def fill(block: Block, out: Array) -> None:
        out -= np.log(np.exp(_below_peak(x[block], axis, out)).sum(axis, keepdims=True))

    return by_rows(fill, x, axis)


@kernel("argsort")
def argsort(x: Array, axis: int, descending: bool) -> Any:
    if not descending:
        return x.argsort(axis, kind="stable")
    # Reversing before and after keeps equal elements in their order.
    return x.shape[axis] - 1 - np.flip(np.flip(x, axis).argsort(axis, kind="stable"), axis)


def _top_unsorted(rows: Array, k: int, largest: bool) -> Array | None:
    """Where the top `k` of each row are, found without sorting, unless a tie at the cut leaves a choice."""
    cut = rows.shape[-1] - k if largest else k - 1
    bound = np.partition(rows, cut)[..., cut, None]
    chosen = ~(rows < bound) if largest else rows <= bound
    if (np.count_nonzero(chosen, axis=-1) != k).any():
        return None
    places: Array = np.flatnonzero(chosen) % rows.shape[-1]
    return places.reshape(*rows.shape[:-1], k)


@kernel("topk", recheck=True)
def topk(x: Array, k: int, axis: int, largest: bool) -> tuple[Array, Array]:
    rows = x.swapaxes(axis, -1)
    places = _top_unsorted(rows, k, largest) if 0 < 4 * k < rows.shape[-1] else None
    if places is None:
        indices = argsort(x, axis, largest)[along(axis, slice(k))].copy()
    else:
        order = argsort(np.take_along_axis(rows, places, -1), -1, largest)
        indices = np.take_along_axis(places, order, -1).swapaxes(axis, -1)
    return np.take_along_axis(x, indices, axis), indices


@kernel("nonzero")
def nonzero(x: Array) -> Array:
    return np.stack(x.nonzero())
