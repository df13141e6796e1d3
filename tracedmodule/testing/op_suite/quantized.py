"""Examples for the ops on weights that are stored small."""

from __future__ import annotations

import numpy as np

from tracedmodule.ops import dtypes
from tracedmodule.ops.dtypes import Array
from tracedmodule.testing.op_suite.examples import Calls, Draw, call, examples, refused


def _int8(draw: Draw, rows: int, columns: int) -> tuple[Array, Array]:
    return draw.indices(-128, 128, rows, columns, dtype="int8"), draw.between(0.005, 0.02, rows, 1)


def _int4(draw: Draw, rows: int, columns: int, groups: int) -> tuple[Array, Array, Array]:
    packed = draw.indices(0, 256, rows, columns // 2, dtype="uint8")
    return packed, draw.between(0.05, 0.2, rows, groups), draw.indices(0, 16, rows, groups, dtype="uint8")


@examples("dequantize")
def _dequantize(draw: Draw) -> Calls:
    yield call(*_int4(draw, 3, 12, 2))
    yield call(*_int8(draw, 3, 4))
    yield call(draw.indices(-128, 128, 2, 3, 2, dtype="int8"), draw(1, 3, 1))
    yield call(*_int4(draw, 0, 4, 1))


@refused("dequantize")
def _bad_dequantize(draw: Draw) -> Calls:
    yield call(_int8(draw, 3, 4)[0], draw(2, 1))
    yield call(*_int4(draw, 3, 8, 3))


@examples("quantized_linear")
def _quantized_linear(draw: Draw) -> Calls:
    yield call(draw(2, 3, 4), *_int8(draw, 5, 4), None, draw(5))
    yield call(draw(2, 12), *_int4(draw, 5, 12, 2), draw(5))
    yield call(draw(4), draw(5, 4).astype(np.float16))
    yield call(draw(9, 4), draw(5, 4).astype(dtypes.from_name("bfloat16")), None, None, draw(5))
    yield call(draw(3, 4, 8), *_int4(draw, 5, 8, 1))
    yield call(draw(0, 4), *_int8(draw, 5, 4))
    yield call(draw(0, 8), *_int4(draw, 5, 8, 2))


@refused("quantized_linear")
def _bad_quantized_linear(draw: Draw) -> Calls:
    yield call(draw(2, 1), *_int8(draw, 5, 4))
    yield call(draw(2, 4), *_int8(draw, 5, 4), None, draw(1))
