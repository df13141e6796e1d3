"""What the built-in layers share: first weights, settings for each spatial axis, and inputs without a batch axis."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, TypeAlias

import numpy as np

from tracedmodule import functional as F
from tracedmodule.nn.module import Layer
from tracedmodule.ops.dtypes import Array, as_dtype
from tracedmodule.ops.kinds import KINDS
from tracedmodule.ops.rules import per_axis, require
from tracedmodule.ops.types import type_of

PerAxis: TypeAlias = int | Sequence[int]


def uniform(shape: tuple[int, ...], fan_in: int, dtype: Any) -> Array:
    """A weight drawn as torch draws those of its linear, convolution and recurrent layers."""
    bound = 1 / math.sqrt(max(fan_in, 1))
    return np.random.uniform(-bound, bound, shape).astype(as_dtype(dtype))


def integers(value: PerAxis) -> tuple[int, ...]:
    """One integer or several, as a tuple."""
    normal: tuple[int, ...] = KINDS["Ints"].normalise(value)
    return normal


class _Spatial(Layer):
    """A layer on (batch, channels, *spatial), where the batch axis may be left out."""

    _axes: ClassVar[int]

    def _per_axis(self, value: PerAxis) -> tuple[int, ...]:
        return per_axis(integers(value), self._axes)

    def _batched(self, function: Callable[[Any], Any], x: Any) -> Any:
        """`function` on `x` as a batch, giving a tensor or a tuple of them."""
        missing = self._axes + 2 - type_of(x).rank
        require(
            missing in (0, 1),
            f"{type(self).__name__} takes {self._axes + 1} or {self._axes + 2} axes, not {type_of(x)}",
        )
        if not missing:
            return function(x)
        result = function(F.expand_dims(x, 0))
        return tuple(F.squeeze(part, 0) for part in result) if type(result) is tuple else F.squeeze(result, 0)
