"""Losses and metrics."""

from __future__ import annotations

import inspect
from typing import Any

from tracedmodule.compat.megengine.adapters import reduction as reductions
from tracedmodule.compat.megengine.adapters.elemwise import elemwise
from tracedmodule.compat.megengine.adapters.indexing import indexing_one_hot
from tracedmodule.compat.megengine.adapters.registry import FUNCTIONS, Adapter, Ints, Mode, adapter, function
from tracedmodule.compat.megengine.errors import supported
from tracedmodule.compat.megengine.tensor import Tensor, cast
from tracedmodule.ops import catalog as F
from tracedmodule.ops.dtypes import FLOAT32

_REDUCTIONS: dict[str, Adapter] = {"none": lambda loss: loss, "mean": reductions.mean, "sum": reductions.sum_}


def _loss(each: Adapter) -> None:
    """Register a loss from the function that gives it for each element."""
    count, elements = len(inspect.signature(each).parameters), adapter(each)

    def reduced(*args: Any, reduction: Mode = "mean", **kwargs: Any) -> Any:
        # From 1.7 on, tracing passes `reduction` by position, where MegEngine then overlooks it.
        agreed = all(type(passed) is str and passed == "mean" for passed in args[count:])
        supported(agreed, "MegEngine's traced module takes the mean here, where the source model asked for another")
        return _REDUCTIONS[reduction](elements(*args[:count], **kwargs))

    FUNCTIONS[each.__name__] = adapter(reduced)


@_loss
def l1_loss(pred: Tensor, label: Any) -> Any:
    return elemwise("abs", elemwise("sub", pred, label))


@_loss
def square_loss(pred: Tensor, label: Any) -> Any:
    return elemwise("pow", elemwise("sub", pred, label), 2)


@_loss
def cross_entropy(
    pred: Tensor, label: Tensor, axis: int = 1, with_logits: bool = True, label_smooth: float | None = 0
) -> Any:
    logs = F.log_softmax(pred.value, axis) if with_logits else F.log(pred.value)
    chosen = indexing_one_hot(logs, label, axis).value
    if label_smooth:
        spread = reductions.mean(logs, axis).value
        chosen = F.add(F.multiply(chosen, 1 - label_smooth), F.multiply(spread, label_smooth))
    return F.negative(chosen)


@_loss
def binary_cross_entropy(pred: Tensor, label: Any, with_logits: bool = True) -> Any:
    if with_logits:
        yes, no = elemwise("logsigmoid", pred), elemwise("logsigmoid", elemwise("negate", pred))
    else:
        yes, no = elemwise("log", pred), elemwise("log", elemwise("sub", 1, pred))
    return elemwise("negate", elemwise("fuse_mul_add4", label, yes, elemwise("sub", 1, label), no))


@_loss
def hinge_loss(pred: Tensor, label: Any, norm: Mode = "l1") -> Any:
    margins = elemwise("relu", elemwise("sub", 1.0, elemwise("mul", pred, label)))
    return reductions.sum_(margins if norm == "l1" else elemwise("square", margins), 1)


@function
def topk_accuracy(logits: Tensor, target: Tensor, topk: Ints = (1,)) -> Any:
    _, best = reductions.topk(logits, max(topk))
    hits = cast(F.equal(best.value, F.expand_dims(target.value, 1)), FLOAT32)
    accuracies = [F.mean(F.sum(F.slice(hits, 1, 0, k), 1)) for k in topk]
    return accuracies[0] if len(accuracies) == 1 else accuracies
