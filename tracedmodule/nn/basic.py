"""Linear, Embedding, and the layers that leave values as they are."""

from __future__ import annotations

from typing import Any

import numpy as np

from tracedmodule import functional as F
from tracedmodule.nn.common import uniform
from tracedmodule.nn.module import Layer
from tracedmodule.ops import sizes
from tracedmodule.ops.dtypes import Array, as_dtype
from tracedmodule.ops.rules import axis_index, require


class Linear(Layer):
    """`input @ weight.T + bias`.

    >>> import numpy as np, tracedmodule as tm
    >>> tm.nn.Linear(3, 2)(np.ones((5, 3), "float32")).shape
    (5, 2)
    """

    in_features: int
    out_features: int
    weight: Array
    bias: Array | None

    def __init__(self, in_features: int, out_features: int, bias: bool = True, *, dtype: Any = "float32") -> None:
        self.in_features, self.out_features = in_features, out_features
        self.weight = uniform((out_features, in_features), in_features, dtype)
        self.bias = uniform((out_features,), in_features, dtype) if bias else None

    def forward(self, input: Any) -> Any:
        return F.linear(input, self.weight, self.bias)


class Embedding(Layer):
    """The rows of `weight` at integer indices. The row at `padding_idx` starts as zeros, and gets no gradient."""

    num_embeddings: int
    embedding_dim: int
    padding_idx: int | None
    max_norm: float | None
    weight: Array

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        *,
        dtype: Any = "float32",
    ) -> None:
        self.num_embeddings, self.embedding_dim, self.max_norm = num_embeddings, embedding_dim, max_norm
        self.padding_idx = None if padding_idx is None else range(num_embeddings)[padding_idx]
        self.weight = np.random.standard_normal((num_embeddings, embedding_dim)).astype(as_dtype(dtype))
        if padding_idx is not None:
            self.weight[padding_idx] = 0

    def forward(self, input: Any) -> Any:
        require(self.max_norm is None, "an Embedding with max_norm writes to its weight; rescale the rows beforehand")
        rows = F.embedding(input, self.weight)
        if self.padding_idx is None:
            return rows
        padding = F.equal(F.astype(F.expand_dims(input, -1), "int64"), self.padding_idx)
        return F.where(padding, F.detach(rows), rows)


class Identity(Layer):
    """The input itself. It takes any arguments, so that it can stand in for another layer."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def forward(self, input: Any) -> Any:
        return input


class Dropout(Layer):
    """The input itself, since there is no training mode."""

    p: float
    inplace: bool

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        self.p, self.inplace = p, inplace

    def forward(self, input: Any) -> Any:
        return input


class Flatten(Layer):
    """Merge the axes from `start_dim` to `end_dim` into one."""

    start_dim: int
    end_dim: int

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        self.start_dim, self.end_dim = start_dim, end_dim

    def forward(self, input: Any) -> Any:
        shape = sizes.shape_of(input) or (1,)
        start, stop = axis_index(self.start_dim, len(shape)), axis_index(self.end_dim, len(shape)) + 1
        require(start < stop, "start_dim cannot come after end_dim")
        return F.reshape(input, (*shape[:start], sizes.product(shape[start:stop]), *shape[stop:]))
