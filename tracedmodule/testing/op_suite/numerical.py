"""Examples for linear algebra, and for the ops of neural networks."""

from __future__ import annotations

import itertools

import numpy as np

from tracedmodule.ops.dtypes import Array
from tracedmodule.testing.op_suite.examples import Calls, Draw, call, examples, refused


@examples("matmul")
def _matmul(draw: Draw) -> Calls:
    yield call(draw(2, 1, 3, 4), draw(2, 4, 5))
    for left, right in (((2, 3, 4), (4, 5)), ((4,), (4,)), ((4,), (2, 4, 3)), ((2, 3, 4), (4,)), ((2, 3, 0), (0, 2))):
        yield call(draw(*left), draw(*right))
    yield call(draw(0, 4), draw(4, 2))
    yield call(draw(20, 30, 4), draw(4, 5))


@examples("linear")
def _linear(draw: Draw) -> Calls:
    yield call(draw(2, 3, 4), draw(5, 4), draw(5))
    yield call(draw(4), draw(5, 4))
    yield call(draw(0, 4), draw(5, 4), draw(5))


@refused("linear")
def _bad_linear(draw: Draw) -> Calls:
    yield call(draw(2, 1), draw(5, 4))
    yield call(draw(2, 4), draw(5, 4), draw(1))


@examples("einsum")
def _einsum(draw: Draw) -> Calls:
    yield call([draw(2, 3, 4), draw(2, 5, 4)], "bik,bjk->bij")
    yield call([draw(3, 3)], "ii->")
    yield call([draw(3, 3, 2)], "iiJ->Ji")
    yield call([draw(2, 3)], "ij->ji")
    yield call([draw(2, 1), draw(1, 4), draw()], "ij,ij,->j")
    yield call([draw(2, 3), draw(3, 4), draw(4)], "ij,jk,k->i")
    yield call([draw(3, 30, 1, 20), draw(1, 40, 2, 20)], "bixk,bjxk->jbi")
    yield call([draw(2, 0), draw(0, 3)], "ij,jk->ik")


def _definite(draw: Draw, *shape: int) -> Array:
    """Matrices whose eigenvalues are positive and far apart. The upper triangle does not mirror the lower."""
    return draw.of(draw.between(-0.5, 0.5, *shape) * (1 - np.eye(shape[-1])) + np.diag(3 * np.arange(shape[-1]) + 2))


@examples("inv det slogdet cholesky eigh qr svd")
def _square(draw: Draw) -> Calls:
    yield call(_definite(draw, 2, 3, 3))
    yield call(_definite(draw, 1, 1))
    yield call(_definite(draw, 0, 2, 2))


@examples("det slogdet")
def _determinant(draw: Draw) -> Calls:
    yield call(draw.of([[[1, 2], [3, 4]], [[1, 2], [2, 4]]]))


@refused("inv cholesky")
def _singular(draw: Draw) -> Calls:
    yield call(draw.of([[1, 2], [2, 4]]))


@examples("qr svd")
def _oblong(draw: Draw) -> Calls:
    yield call(draw(4, 2))
    yield call(draw(2, 2, 4))


@examples("svd")
def _reduced(draw: Draw) -> Calls:
    yield call(draw(4, 2), full_matrices=False)


@examples("solve")
def _solve(draw: Draw) -> Calls:
    yield call(_definite(draw, 2, 3, 3), draw(2, 3, 4))
    yield call(_definite(draw, 3, 3, 3), draw(3, 3))


@examples("fft rfft irfft")
def _fourier(draw: Draw) -> Calls:
    for n, axis in ((6, -1), (4, 1), (7, 0), (1, -1)):
        yield call(draw(3, 6), n, axis)


@examples("fft")
def _inverse_fourier(draw: Draw) -> Calls:
    yield call(draw(3, 6), 5, inverse=True)


@examples("conv")
def _conv(draw: Draw) -> Calls:
    yield call(draw(2, 3, 5, 6), draw(4, 3, 3, 2), draw(4), padding=1)
    yield call(draw(2, 4, 9), draw(6, 2, 3), None, 2, 2, 2, groups=2)
    yield call(draw(1, 2, 4, 5, 6), draw(2, 2, 2, 1, 3), draw(2), (1, 2, 3), (1, 0, 2))
    yield call(draw(2, 3, 5, 5), draw(4, 3, 1, 1), draw(4), stride=2)
    yield call(draw(2, 3, 5, 6), draw(3, 1, 3, 3), draw(3), padding=1, groups=3)
    yield call(draw(2, 3, 7, 8), draw(6, 1, 3, 2), None, (2, 1), (1, 3), (1, 2), groups=3)
    yield call(draw(0, 3, 5), draw(4, 3, 2))


@refused("conv")
def _bad_conv(draw: Draw) -> Calls:
    yield call(draw(1, 1, 5), draw(4, 3, 2))
    yield call(draw(1, 3, 2), draw(4, 3, 3))


@examples("conv_transpose")
def _conv_transpose(draw: Draw) -> Calls:
    yield call(draw(2, 3, 3, 4), draw(3, 2, 3, 2), draw(2), stride=2, padding=1, output_padding=(1, 0))
    yield call(draw(2, 4, 5), draw(4, 3, 3), None, 3, 0, 2, 2, groups=2)
    yield call(draw(1, 2, 2, 3, 2), draw(2, 1, 2, 1, 3), draw(2), (1, 2, 3), (1, 0, 2), groups=2)
    yield call(draw(0, 3, 5), draw(3, 4, 2))


@examples("max_pool argmax_pool avg_pool")
def _pool(draw: Draw) -> Calls:
    yield call(draw(2, 2, 6, 7), 3, 2, 1)
    yield call(draw(1, 2, 7), 2)
    yield call(draw(1, 2, 4, 5, 6), (2, 3, 1), (1, 2, 3), (1, 0, 0), ceil_mode=True)
    yield call(draw(1, 2, 5, 6), (2, 3), 2, 1, ceil_mode=True)
    yield call(draw(1, 2, 5, 6), (5, 6))
    yield call(draw.spoilt(2, 2, 6, 6), 2)
    yield call(draw(0, 2, 4), 2)


@examples("max_pool argmax_pool")
def _dilated_pool(draw: Draw) -> Calls:
    yield call(draw(1, 2, 8, 7), 3, (1, 2), 1, dilation=2, ceil_mode=True)


@examples("avg_pool")
def _divisors(draw: Draw) -> Calls:
    yield call(draw(1, 2, 6, 7), 3, 2, 1, ceil_mode=True, count_include_pad=False)
    yield call(draw(1, 2, 6, 7), 3, 2, 1, ceil_mode=True, divisor=5)


@refused("max_pool argmax_pool avg_pool")
def _small_image(draw: Draw) -> Calls:
    yield call(draw(1, 1, 2, 2), 3)


@examples("adaptive_avg_pool adaptive_max_pool adaptive_argmax_pool resize")
def _adaptive(draw: Draw) -> Calls:
    yield call(draw(2, 2, 5, 7), (3, 4))
    yield call(draw(2, 2, 5, 7), 1)
    yield call(draw(1, 2, 3), 7)
    yield call(draw(1, 2, 4, 6, 3), (2, 2, 3))
    yield call(draw.spoilt(2, 2, 5, 6), (4, 3))
    yield call(draw(0, 2, 4), 2)


@examples("resize")
def _resize(draw: Draw) -> Calls:
    for mode in ("nearest", "nearest_exact", "linear", "cubic"):
        yield call(draw(1, 2, 4, 7), (9, 3), mode)
        yield call(draw(1, 2, 4, 7), (6, 4), mode, scales=(1.7, 0.6))
    for mode in ("linear", "cubic"):
        yield call(draw(1, 2, 4, 7), (9, 1), mode, align_corners=True)
        yield call(draw(1, 2, 4, 11), (7, 3), mode, antialias=True)
    yield call(draw(1, 2, 4), 7, "linear")
    yield call(draw(1, 1, 2, 3, 4), (3, 3, 2), "linear")
    yield call(draw(1, 1, 2), 41, "nearest_exact")  # the middle sample is a tie
    yield call(draw(1, 1, 2, 2), (41, 2), "nearest_exact")
    yield call(draw(1, 1, 4), 4, scales=1.2)
    yield call(draw(1, 1, 4, 4), (4, 8), scales=(1.2, 2.2))


@examples("grid_sample")
def _grid_sample(draw: Draw) -> Calls:
    for options in itertools.product(("linear", "nearest", "cubic"), ("zeros", "border", "reflection"), (False, True)):
        yield call(draw(2, 2, 4, 5), draw(2, 3, 4, 2), *options)
    yield call(draw(1, 2, 3, 1, 4), draw(1, 2, 3, 2, 3), padding_mode="reflection", align_corners=True)
    yield call(draw(1, 2, 3, 2, 4), draw.between(-1, 1, 1, 2, 3, 2, 3), "nearest")


@examples("batch_norm")
def _batch_norm(draw: Draw) -> Calls:
    yield call(draw(2, 3, 4, 2), draw(3), draw.between(0.5, 2, 3), draw(3), draw(3))
    yield call(draw(2, 3), draw(3), draw.between(0.5, 2, 3), eps=0.1)
    yield call(draw(0, 3, 2), draw(3), draw.between(0.5, 2, 3), None, draw(3))


@refused("batch_norm")
def _one_channel(draw: Draw) -> Calls:
    yield call(draw(2, 1, 4), draw(3), draw.between(0.5, 2, 3))


@examples("group_norm")
def _group_norm(draw: Draw) -> Calls:
    yield call(draw(2, 6, 3, 2), draw(6), draw(6), groups=3)
    yield call(draw(2, 6), eps=0.1)
    yield call(draw(2, 4, 5) + 30, None, draw(4), groups=4)
    yield call(draw(0, 4, 2), draw(4), groups=2)


@examples("layer_norm rms_norm")
def _row_norm(draw: Draw) -> Calls:
    yield call(draw(2, 3, 8), draw(8))
    yield call(draw(2, 3, 4), draw(3, 4), axis=1, eps=0.1)
    yield call(draw(8) + 30)
    yield call(draw.of([[0, 0, 0], [1, np.nan, 2]]))
    yield call(draw(0, 4))


@examples("layer_norm")
def _shifted_norm(draw: Draw) -> Calls:
    yield call(draw(2, 8), draw(8), draw(8))
    yield call(draw(2, 8), None, draw(8))


@refused("layer_norm rms_norm group_norm")
def _narrow_weight(draw: Draw) -> Calls:
    yield call(draw(2, 4), draw(1))


@examples("attention")
def _attention(draw: Draw) -> Calls:
    def heads(queries: int = 2, keys: int = 2) -> tuple[Array, Array, Array]:
        return draw(2, queries, 3, 4), draw(2, keys, 5, 4), draw(2, keys, 5, 6)

    yield call(*heads())
    yield call(*heads(), causal=True)
    yield call(*heads(), scale=40)
    yield call(*heads(), draw.mask(2, 1, 3, 5) & np.array([[True], [False], [True]]))
    yield call(*heads(), draw.of([[0, -np.inf, 1, 2, -np.inf], [-np.inf] * 5, [-200] * 5]))
    yield call(*heads(), draw.mask(5), causal=True)
    yield call(*heads(6, 2), draw(6, 1, 5), causal=True)
    yield call(*heads(3, 1))
    yield call(draw(1, 2, 3, 4), draw(1, 2, 5, 4), draw(2, 2, 5, 6), draw(2, 1, 1, 5))
    yield call(draw(5, 4), draw(3, 4), draw(3, 2), causal=True)
    yield call(draw(2, 0, 4), draw(2, 5, 4), draw(2, 5, 6))
    yield call(draw(2, 3, 4), draw(2, 0, 4), draw(2, 0, 6))


def _recurrent(draw: Draw, gates: int) -> Calls:
    def weights(width: int = 3) -> list[Array]:
        return [draw.between(-0.6, 0.6, 3 * gates, *rest) for rest in ((4,), (width,), (), ())]

    states = [draw(2, 3) for _ in range(2 if gates == 4 else 1)]
    yield call(draw(5, 2, 4), *states, *weights())
    yield call(draw(5, 2, 4), *states, *weights()[:2], reverse=True)
    yield call(draw(1, 2, 4), *states, *weights()[:3])
    if gates == 1:
        yield call(draw(5, 2, 4), *states, *weights(), activation="relu")
    if gates == 4:
        yield call(draw(5, 2, 4), draw(2, 2), draw(2, 3), *weights(2), draw(2, 3), reverse=True)


examples("rnn")(lambda draw: _recurrent(draw, 1))
examples("gru")(lambda draw: _recurrent(draw, 3))
examples("lstm")(lambda draw: _recurrent(draw, 4))


@refused("rnn")
def _shared_state(draw: Draw) -> Calls:
    yield call(draw(5, 2, 4), draw(1, 3), draw(3, 4), draw(3, 3))
