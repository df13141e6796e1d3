"""Examples for the ops on each element."""

from __future__ import annotations

import numpy as np

from tracedmodule.ops import dtypes
from tracedmodule.testing.op_suite.examples import Calls, Draw, call, examples, refused

_GROWING = "exp expm1 sinh cosh tan"
_UNARY = """
    abs negative sign floor ceil trunc round sqrt rsqrt log log1p log2 log10 sin cos arcsin arccos arctan tanh arcsinh
    arccosh arctanh erf erfc erfinv lgamma digamma isnan isinf signbit invert real imag conj detach relu sigmoid silu
    gelu leaky_relu elu softplus
"""
_BINARY = """
    add subtract multiply divide floor_divide remainder fmod maximum minimum arctan2 hypot copysign logaddexp nextafter
    bitwise_and bitwise_or bitwise_xor equal not_equal less less_equal greater greater_equal complex
"""


@examples(f"{_UNARY} {_GROWING}")
def _unary(draw: Draw) -> Calls:
    yield call(draw(3, 8))
    yield call(draw())
    yield call(draw(0, 2))
    if draw.kind != "c":
        yield call(draw.edges())


@examples(_UNARY)
def _far_from_zero(draw: Draw) -> Calls:
    if draw.kind == "f":
        yield call(draw.of([-200.25, -30.25, -9.25, 1.5, 2.5, 9.25, 30.25, 200.25]))


@examples("gelu")
def _gelu(draw: Draw) -> Calls:
    yield call(draw.between(-8, 8, 24), "tanh")


@examples("leaky_relu elu")
def _sloped(draw: Draw) -> Calls:
    for slope in (0.0, 0.3, 2.0, -1.0):
        yield call(draw(12), slope)


@examples(_BINARY)
def _binary(draw: Draw) -> Calls:
    yield call(draw(2, 1, 4), draw(3, 4))
    yield call(draw(), draw())
    yield call(draw(0, 3), draw(3))
    if draw.kind in "iuf":
        yield call(draw(5), 2)
        yield call(3, draw(5))
        yield call(draw.edges()[:, None], draw.edges())


@refused("add less")
def _unequal(draw: Draw) -> Calls:
    yield call(draw(3), draw(2))


@examples("power")
def _power(draw: Draw) -> Calls:
    yield call(draw.between(0, 3, 2, 1, 4), draw.between(0, 4, 3, 4))
    for exponent in (0, 1, 2, 3, 4):
        yield call(draw(6), exponent)
    yield call(2, draw.between(0, 5, 6))
    if draw.kind == "f":
        yield call(draw(6), -0.5)
        yield call(draw.edges()[:, None], draw.edges())


@refused("power")
def _negative_power(draw: Draw) -> Calls:
    yield call(draw.indices(2, 5, 3), np.array([1, -1, 2]))


@examples("left_shift right_shift")
def _shift(draw: Draw) -> Calls:
    yield call(draw(2, 1, 4), draw.between(0, 5, 3, 4))
    yield call(draw(5), 2)
    yield call(draw.edges()[:, None], draw.of([0, 1, 8 * draw.dtype.itemsize - 1, 8 * draw.dtype.itemsize, 100]))


@examples("where")
def _where(draw: Draw) -> Calls:
    yield call(draw.mask(3, 1), draw(2, 1, 4), draw(4))
    yield call(draw.mask(8), draw.spoilt(8), 0)
    yield call(draw.mask(), draw(), draw())
    yield call(draw.mask(0), draw(0), draw())


@examples("clip")
def _clip(draw: Draw) -> Calls:
    yield call(draw(3, 4), draw(4), draw(2, 3, 1))
    yield call(draw.edges(), 0, 1)
    yield call(draw(6), min=1)
    yield call(draw(6), max=1)
    yield call(draw(), 1, -1)
    yield call(draw(9)[: len(draw.edges())], draw.edges(), draw.edges()[::-1].copy())


@examples("astype")
def _astype(draw: Draw) -> Calls:
    yield call(draw(3, 4), "float32")
    for name in dtypes.NAMES:  # a negative float has no defined value as an unsigned integer
        yield call(draw.between(0, 100, 6) if draw.kind == "f" and name[0] == "u" else draw(6), name)
    yield call(draw.edges(), "bool")
    yield call(draw.edges(), "float16" if draw.kind == "f" else "int8")


@examples("bitcast")
def _bitcast(draw: Draw) -> Calls:
    if draw.dtype.itemsize <= 8:
        yield call(draw(3, 4), f"int{8 * draw.dtype.itemsize}")
        yield call(draw(), f"uint{8 * draw.dtype.itemsize}")
    if draw.dtype == np.int32:
        yield call(draw.of([0x3F800000, 0x7F800000, -0x40000000]), "float32")
