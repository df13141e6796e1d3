"""What the suite's example files share: seeded tensors, and the list of each op's examples."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tracedmodule.ops import dtypes
from tracedmodule.ops.dtypes import Array, DType

Call = tuple[tuple[Any, ...], dict[str, Any]]
Calls = Iterator[Call]


def call(*args: Any, **kwargs: Any) -> Call:
    return args, kwargs


class Draw:
    """Seeded tensors of one dtype. Calling it with a shape gives small, ordinary values."""

    def __init__(self, dtype: DType, seed: str) -> None:
        self.dtype, self.kind = dtype, dtypes.kind(dtype)
        self._random = np.random.RandomState(zlib.crc32(seed.encode()))  # unlike Generator's, its streams are frozen

    def __call__(self, *shape: int) -> Array:
        low, high = {"b": (0, 2), "i": (-6, 7), "u": (0, 7)}.get(self.kind, (-2, 2))
        return self.between(low, high, *shape)

    def between(self, low: float, high: float, *shape: int) -> Array:
        """Values from `low` up to `high`, which integers do not reach."""
        real, imag = self._random.uniform(low, high, (2, *shape))
        return self.of(real + 1j * imag if self.kind == "c" else real if self.kind == "f" else np.floor(real))

    def of(self, values: Any) -> Array:
        return np.array(values).astype(self.dtype)

    def edges(self) -> Array:
        """A vector of the values at which kernels tend to differ."""
        if self.kind in "iu":
            limits = np.iinfo(self.dtype)
            return np.array([limits.min, limits.max, 0, 1, 2, -1 if limits.min else 3], self.dtype)
        return self.of([np.nan, np.inf, -np.inf, 0.0, -0.0, 1, -1, 0.5, -2.5] if self.kind == "f" else [0, 1, -1])

    def spoilt(self, *shape: int) -> Array:
        """Ordinary values with many ties, among which a tenth of floats are NaN or infinite."""
        values = self._random.randint(0, 4, shape).astype(float)
        if self.kind == "f":
            values = np.where(
                self._random.rand(*shape) < 0.1, self._random.choice([np.nan, np.inf, -np.inf], shape), values
            )
        return self.of(values)

    def indices(self, low: int, high: int, *shape: int, dtype: str = "int64") -> Array:
        return np.array(self._random.randint(low, high, shape), dtype)

    def mask(self, *shape: int) -> Array:
        return np.array(self._random.random_sample(shape) < 0.6)


Examples = Callable[[Draw], Calls]
EXAMPLES: dict[str, list[Examples]] = {}
REFUSED: dict[str, list[Examples]] = {}
LONG_SUMS: dict[str, list[Examples]] = {}
EXPANDING: dict[str, list[Examples]] = {}


def _registering(table: dict[str, list[Examples]], names: str) -> Callable[[Examples], Examples]:
    def register(function: Examples) -> Examples:
        for name in names.split():
            table.setdefault(name, []).append(function)
        return function

    return register


def examples(names: str) -> Callable[[Examples], Examples]:
    """Register calls for these ops. An op's first call is tried in every dtype, and the rest in the usual ones."""
    return _registering(EXAMPLES, names)


def refused(names: str) -> Callable[[Examples], Examples]:
    """Register calls that these ops must refuse, even where dynamic sizes hid the fault from their rules."""
    return _registering(REFUSED, names)


def long_sums(names: str) -> Callable[[Examples], Examples]:
    """Register calls in which these ops add up so many terms that float32 could drift."""
    return _registering(LONG_SUMS, names)


def expanding(names: str) -> Callable[[Examples], Examples]:
    """Register calls for which a plain kernel would need far more memory than its inputs and results take."""
    return _registering(EXPANDING, names)
