"""Windows, and the short-time Fourier transform and its inverse."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from tracedmodule.aten.bessel import bessel_i
from tracedmodule.aten.conversions import as_pairs, from_pairs
from tracedmodule.aten.dtypes import cast, default_float, dtype_of, given_or, kind_of, promoted
from tracedmodule.aten.fourier import transform
from tracedmodule.aten.indexing import windows
from tracedmodule.aten.layout import pad
from tracedmodule.aten.registry import adapter
from tracedmodule.ops import catalog as F
from tracedmodule.ops import dtypes
from tracedmodule.ops.dtypes import FLOAT64, DType
from tracedmodule.ops.shaping import along, iota, move_axes, swap_axes
from tracedmodule.ops.sizes import assume, assume_all, compute, dim, shape_of

Function = Callable[..., Any]


def _window(name: str) -> Callable[[Function], Function]:
    """Register a window, given as a function of the place in it, from 0 to 1."""

    def register(shape: Function) -> Function:
        @adapter(f"{name}_window")
        def window(length: Any, periodic: bool = True, *options: float, dtype: DType | None) -> Any:
            assume(compute("ge", length, 0), "the length of a window must not be negative")
            period = compute("max", length if periodic else compute("sub", length, 1), 1)
            values = shape(F.divide(F.arange(0, length, 1, FLOAT64), period), *options)
            values = F.where(F.full((), compute("eq", length, 1), dtypes.BOOL), 1, values)
            return cast(values, given_or(dtype, default_float()))

        return shape

    return register


@_window("hamming")
def _hamming(place: Any, alpha: float = 0.54, beta: float = 0.46) -> Any:
    return F.subtract(alpha, F.multiply(F.cos(F.multiply(place, 2 * math.pi)), beta))


_window("hann")(lambda place: _hamming(place, 0.5, 0.5))
_window("bartlett")(lambda place: F.subtract(1, F.abs(F.subtract(F.multiply(place, 2), 1))))
_window("blackman")(lambda place: F.add(_hamming(place, 0.42, 0.5), _hamming(F.multiply(place, 2), 0, -0.08)))


@_window("kaiser")
def _kaiser(place: Any, beta: float = 12.0) -> Any:
    height = F.sqrt(F.multiply(F.multiply(place, F.subtract(1, place)), 4))
    return F.divide(bessel_i(0, F.multiply(height, beta)), bessel_i(0, F.full((), beta, FLOAT64)))


def _frame_window(window: Any, length: Any, points: Any, dtype: DType) -> Any:
    """The window, or a flat one of this length, in the middle of a frame."""
    length = points if length is None else length
    if window is None:
        window = F.full([length], 1, dtypes.real_part(dtype))
    assume(compute("eq", dim(window, 0), length), "the window must have win_length elements")
    spare = compute("sub", points, length)
    assume(compute("ge", spare, 0), "the window must not be longer than n_fft")
    left = compute("floordiv", spare, 2)
    return pad(window, [left, compute("sub", spare, left)], "constant")


@adapter("stft.center")
def centred_stft(
    x: Any, points: Any, hop: Any, length: Any, window: Any, center: bool, pad_mode: str, *options: Any
) -> Any:
    if center:
        x = pad(x, [compute("floordiv", points, 2)] * 2, pad_mode)
    return stft(x, points, hop, length, window, *options)


@adapter("stft.default")
def stft(
    x: Any,
    points: Any,
    hop: Any,
    length: Any,
    window: Any,
    normalized: bool,
    onesided: bool | None,
    return_complex: bool | None,
    align_to_window: bool | None,
) -> Any:
    if align_to_window and length is not None:
        x = pad(x, [compute("floordiv", compute("sub", points, length), 2)] * 2, "constant")
    frames = windows(x, -1, points, compute("floordiv", points, 4) if hop is None else hop)
    frames = F.multiply(*promoted(frames, _frame_window(window, length, points, dtype_of(x))))
    is_complex = kind_of(frames) == "c"
    name = "fft" if is_complex or onesided is False else "rfft"
    spectra = swap_axes(transform(name, frames, None, [-1], "ortho" if normalized else None))
    return spectra if (is_complex if return_complex is None else return_complex) else as_pairs(spectra)


@adapter("istft")
def istft(
    spectra: Any,
    points: Any,
    hop: Any,
    window_length: Any,
    window: Any,
    center: bool,
    normalized: bool,
    onesided: bool | None,
    length: Any,
    return_complex: bool,
) -> Any:
    spectra = swap_axes(spectra if kind_of(spectra) == "c" else from_pairs(spectra))
    hop, bins = compute("floordiv", points, 4) if hop is None else hop, dim(spectra, -1)
    onesided = bool(compute("ne", bins, points)) if onesided is None else onesided
    wanted = compute("add", compute("floordiv", points, 2), 1) if onesided else points
    assume(compute("eq", bins, wanted), "the number of frequencies does not fit n_fft")
    frames = transform("ifft" if return_complex else "irfft", spectra, [points], [-1], "ortho" if normalized else None)
    frames, window = promoted(frames, _frame_window(window, window_length, points, dtype_of(frames)))
    start = compute("floordiv", points, 2) if center else 0
    whole = _overlap_add(F.multiply(frames, window), hop)
    stop = compute("sub", dim(whole, -1), start) if length is None else compute("add", start, length)
    signal = F.slice(whole, -1, start, stop)
    squares = F.broadcast_to(F.multiply(window, window), shape_of(frames)[-2:])
    envelope = F.slice(_overlap_add(squares, hop), -1, start, stop)
    assume_all(F.greater_equal(F.abs(envelope), 1e-11), "the windows of istft() must overlap everywhere")
    signal = F.divide(signal, envelope)
    return signal if length is None else pad(signal, [0, compute("sub", length, dim(signal, -1))], "constant")


def _overlap_add(frames: Any, hop: Any) -> Any:
    *batch, count, points = shape_of(frames)
    places = F.add(along(F.multiply(iota(count), hop), 0, 2), iota(points))
    total = compute("add", points, compute("mul", hop, compute("sub", count, 1)))
    silence = F.full((total, *batch), 0, dtype_of(frames))
    return move_axes(F.index_put(silence, [places], move_axes(frames, (-2, -1), (0, 1)), "add"), [0], [-1])
