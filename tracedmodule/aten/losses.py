"""Losses. ATen numbers its reductions: 0 is none, 1 the mean and 2 the sum."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from tracedmodule.aten.axes import assume_fits, assume_shape
from tracedmodule.aten.dtypes import as_tensor, cast, dtype_of, kind_of, rounds_once, wide
from tracedmodule.aten.formulas import xlogy
from tracedmodule.aten.indexing import from_front
from tracedmodule.aten.norms import pairwise_distance
from tracedmodule.aten.registry import adapter
from tracedmodule.ops import accumulation
from tracedmodule.ops import catalog as F
from tracedmodule.ops.composites import log_sigmoid
from tracedmodule.ops.dtypes import INT64
from tracedmodule.ops.rules import require
from tracedmodule.ops.shaping import along, positions, rank, with_rank
from tracedmodule.ops.sizes import assume, assume_all, compute, dim, shape_of

Function = Callable[..., Any]
_NONE, _MEAN, _SUM = 0, 1, 2
_SAME_SHAPE = "the target of this loss must have the shape of its input"
_ONE_WEIGHT_EACH = "a loss needs one weight for each class"


def _reduced(losses: Any, reduction: int) -> Any:
    return losses if reduction == _NONE else (accumulation.mean if reduction == _MEAN else accumulation.sum)(losses)


def _loss(names: str) -> Callable[[Function], Function]:
    return lambda function: adapter(names)(rounds_once(function))


def _weighted(losses: Any, weight: Any) -> Any:
    return losses if weight is None else F.multiply(losses, weight)


# Distances from a target


@_loss("mse_loss")
def squared_error(x: Any, target: Any, reduction: int) -> Any:
    error = F.subtract(x, target)
    return _reduced(F.multiply(error, error), reduction)


@_loss("l1_loss")
def absolute_error(x: Any, target: Any, reduction: int) -> Any:
    return _reduced(F.abs(F.subtract(x, target)), reduction)


@_loss("smooth_l1_loss")
def smooth_absolute_error(x: Any, target: Any, reduction: int, beta: float) -> Any:
    error = F.abs(F.subtract(x, target))
    near = F.divide(F.multiply(error, error), 2 * beta)
    return _reduced(F.where(F.less(error, beta), near, F.subtract(error, beta / 2)), reduction)


@_loss("huber_loss")
def huber(x: Any, target: Any, reduction: int, delta: float) -> Any:
    return F.multiply(smooth_absolute_error(x, target, reduction, delta), delta)


# Probabilities


@_loss("kl_div")
def divergence(x: Any, target: Any, reduction: int, *, log_target: bool) -> Any:
    if log_target:
        return _reduced(F.multiply(F.exp(target), F.subtract(target, x)), reduction)
    return _reduced(F.subtract(xlogy(target, target), F.multiply(target, x)), reduction)


@_loss("binary_cross_entropy")
def binary_cross_entropy(x: Any, target: Any, weight: Any, reduction: int) -> Any:
    assume_shape(target, shape_of(x), _SAME_SHAPE)
    for tensor in (x, target):
        inside = F.bitwise_and(F.greater_equal(tensor, 0), F.less_equal(tensor, 1))
        assume_all(inside, "binary_cross_entropy() needs an input and a target from 0 to 1")
    log_yes, log_no = F.maximum(F.log(x), -100), F.maximum(F.log1p(F.negative(x)), -100)
    losses = F.subtract(F.multiply(F.subtract(target, 1), log_no), F.multiply(target, log_yes))
    return _reduced(_weighted(losses, weight), reduction)


@_loss("binary_cross_entropy_with_logits")
def binary_cross_entropy_with_logits(x: Any, target: Any, weight: Any, positive_weight: Any, reduction: int) -> Any:
    log_yes = log_sigmoid(x)
    if positive_weight is not None:
        log_yes = F.multiply(log_yes, F.add(F.multiply(F.subtract(positive_weight, 1), target), 1))
    return _reduced(_weighted(F.subtract(F.multiply(F.subtract(1, target), x), log_yes), weight), reduction)


@_loss("poisson_nll_loss")
def poisson(x: Any, target: Any, is_log: bool, full: bool, eps: float, reduction: int) -> Any:
    rate, log_rate = (F.exp(x), x) if is_log else (x, F.log(F.add(x, eps)))
    losses = F.subtract(rate, F.multiply(target, log_rate))
    if full:
        spread = F.multiply(F.log(F.multiply(target, 2 * math.pi)), 0.5)
        stirling = F.add(F.subtract(F.multiply(target, F.log(target)), target), spread)
        losses = F.add(losses, F.where(F.less_equal(target, 1), 0, stirling))
    return _reduced(losses, reduction)


# Classes


def _class_axis(x: Any) -> int:
    return min(rank(x) - 1, 1)


def _labels(x: Any, target: Any, weight: Any, ignored: Any) -> tuple[Any, Any, Any]:
    """Which samples count, their labels with 0 for the others, and their weights."""
    axis, target = _class_axis(x), cast(target, INT64)
    target = with_rank(target, 0) if rank(x) == 1 else target
    require(rank(target) == rank(x) - 1, "the target must have one label for each sample")
    counts = F.not_equal(target, ignored)
    labels = from_front(F.where(counts, target, 0), "the labels of a loss")
    if weight is None:
        return counts, labels, cast(counts, dtype_of(x))
    assume_shape(weight, [dim(x, axis)], _ONE_WEIGHT_EACH)
    return counts, labels, F.where(counts, F.take(weight, labels), 0)


def _at_labels(x: Any, labels: Any) -> Any:
    axis = _class_axis(x)
    return F.squeeze(F.take_along_axis(x, F.expand_dims(labels, axis), axis), axis)


def _by_weights(losses: Any, weights: Any, reduction: int) -> Any:
    if reduction == _MEAN:
        return F.divide(accumulation.sum(losses), accumulation.sum(weights))
    return _reduced(losses, reduction)


def _in_wide_dtype(function: Function) -> Function:
    """As `rounds_once`, for a loss whose second tensor holds labels."""

    @functools.wraps(function)
    def adapted(x: Any, target: Any, weight: Any, *options: Any) -> Any:
        inner = wide(dtype_of(x))
        return cast(function(cast(x, inner), target, cast(weight, inner), *options), dtype_of(x))

    return adapted


@adapter("nll_loss nll_loss2d nll_loss_nd")
@_in_wide_dtype
def likelihood(x: Any, target: Any, weight: Any, reduction: int, ignored: Any) -> Any:
    counts, labels, weights = _labels(x, target, weight, ignored)
    losses = F.where(counts, F.multiply(F.negative(_at_labels(x, labels)), weights), 0)
    return _by_weights(losses, weights, reduction)


@adapter("nll_loss_forward nll_loss2d_forward")
def likelihood_and_weight(x: Any, target: Any, weight: Any, reduction: int, ignored: Any) -> Any:
    is_summed = reduction != _NONE or rank(x) == 1
    total = accumulation.sum(_labels(x, target, weight, ignored)[2]) if is_summed else as_tensor(0, dtype_of(x))
    return likelihood(x, target, weight, reduction, ignored), total


@adapter("cross_entropy_loss")
@_in_wide_dtype
def cross_entropy(x: Any, target: Any, weight: Any, reduction: int, ignored: Any, smoothing: float) -> Any:
    axis = _class_axis(x)
    logs, classes = F.log_softmax(x, axis), dim(x, axis)
    if weight is not None:
        assume_shape(weight, [classes], _ONE_WEIGHT_EACH)
    per_class = None if weight is None else along(weight, axis, rank(x))
    if kind_of(target) == "f":
        assume_shape(target, shape_of(x), _SAME_SHAPE)
        assume(compute("gt", classes, 0), "cross_entropy() needs at least one class")
        target = cast(target, dtype_of(x))
        if smoothing:
            target = F.add(F.multiply(target, 1 - smoothing), compute("truediv", smoothing, classes))
        losses = F.negative(accumulation.sum(_weighted(F.multiply(logs, target), per_class), axis))
        return _reduced(losses, reduction)
    loss = likelihood(logs, target, weight, reduction, ignored)
    if not smoothing:
        return loss
    counts, _, weights = _labels(x, target, weight, ignored)
    uniform = F.where(counts, F.negative(accumulation.sum(_weighted(logs, per_class), axis)), 0)
    share = compute("truediv", smoothing, classes)
    return F.add(F.multiply(loss, 1 - smoothing), F.multiply(_by_weights(uniform, weights, reduction), share))


# Margins


@adapter("multi_margin_loss")
def multi_margin(x: Any, target: Any, order: Any, margin: Any, weight: Any, reduction: int) -> Any:
    scores, labels = with_rank(x, 2), from_front(with_rank(target, 1), "the labels of a loss")
    assume(compute("gt", dim(scores, 0), 0), "multi_margin_loss() needs at least one sample")
    misses = F.relu(F.add(F.subtract(margin, F.expand_dims(_at_labels(scores, labels), 1)), scores))
    misses = misses if order == 1 else F.multiply(misses, misses)
    misses = F.where(F.equal(positions(scores, 1), F.expand_dims(labels, 1)), 0, misses)
    losses = _weighted(accumulation.mean(misses, 1), None if weight is None else F.take(weight, labels))
    return _reduced(with_rank(losses, min(rank(target), 1)), reduction)


@adapter("multilabel_margin_loss")
def multilabel_margin(x: Any, target: Any, reduction: int) -> Any:
    """Each row of the target lists its classes, up to its first negative number."""
    assume_shape(with_rank(target, 2), shape_of(with_rank(x, 2)), _SAME_SHAPE)
    scores, labels = with_rank(x, 2), with_rank(target, 2)
    assume_all(F.bitwise_and(F.greater_equal(labels, -1), F.less(labels, dim(scores, 1))), "a label is out of range")
    is_listed = F.greater_equal(F.cummin(labels, 1), 0)
    labels = F.where(is_listed, labels, 0)
    is_class = F.equal(F.expand_dims(labels, 2), positions(scores, 1))
    is_other = F.invert(F.any(F.bitwise_and(is_class, F.expand_dims(is_listed, 2)), 1, keepdims=True))
    misses = F.add(F.subtract(1, F.expand_dims(F.take_along_axis(scores, labels, 1), 2)), F.expand_dims(scores, 1))
    counts = F.bitwise_and(F.bitwise_and(F.expand_dims(is_listed, 2), is_other), F.greater(misses, 0))
    assume(compute("gt", dim(scores, 0), 0), "multilabel_margin_loss() needs at least one sample")
    losses = F.divide(accumulation.sum(F.where(counts, misses, 0), (1, 2)), dim(scores, 1))
    return _reduced(with_rank(losses, int(rank(x) == 2)), reduction)


@_loss("soft_margin_loss")
def soft_margin(x: Any, target: Any, reduction: int) -> Any:
    assume_fits(target, x, _SAME_SHAPE)
    return _reduced(F.log1p(F.exp(F.negative(F.multiply(x, target)))), reduction)


@_loss("margin_ranking_loss")
def margin_ranking(x: Any, y: Any, target: Any, margin: float, reduction: int) -> Any:
    return _reduced(F.maximum(F.subtract(margin, F.multiply(target, F.subtract(x, y))), 0), reduction)


@_loss("hinge_embedding_loss")
def hinge_embedding(x: Any, target: Any, margin: float, reduction: int) -> Any:
    apart = F.where(F.not_equal(target, 1), F.maximum(F.subtract(margin, x), 0), 0)
    return _reduced(F.add(apart, F.where(F.not_equal(target, -1), x, 0)), reduction)


@_loss("cosine_embedding_loss")
def cosine_embedding(x: Any, y: Any, target: Any, margin: float, reduction: int) -> Any:
    dot, first, second = (accumulation.sum(F.multiply(*pair), -1) for pair in ((x, y), (x, x), (y, y)))
    cosine = F.divide(dot, F.sqrt(F.multiply(F.add(first, 1e-12), F.add(second, 1e-12))))
    apart = F.where(F.equal(target, -1), F.maximum(F.subtract(cosine, margin), 0), 0)
    return _reduced(F.where(F.equal(target, 1), F.subtract(1, cosine), apart), reduction)


@_loss("triplet_margin_loss")
def triplet_margin(
    anchor: Any, positive: Any, negative: Any, margin: float, order: float, eps: float, swap: bool, reduction: int
) -> Any:
    near, far = (pairwise_distance(anchor, other, order, eps) for other in (positive, negative))
    if swap:
        far = F.minimum(far, pairwise_distance(positive, negative, order, eps))
    return _reduced(F.maximum(F.subtract(F.add(near, margin), far), 0), reduction)
