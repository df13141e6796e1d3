"""The checks that a model or an exported program makes while it runs. Each becomes a guard."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tracedmodule.aten.dtypes import cast, dtype_of
from tracedmodule.aten.registry import adapter
from tracedmodule.ops import catalog as F
from tracedmodule.ops.dtypes import BOOL, DType
from tracedmodule.ops.shaping import rank
from tracedmodule.ops.sizes import assume, compute, dim

adapter("_is_all_true")(lambda x: F.all(x))
adapter("_is_any_true")(lambda x: F.any(x))


@adapter("_assert_scalar")
def assert_scalar(condition: Any, message: str) -> None:
    assume(condition, f"the input fails a check of the model: {message}")


@adapter("_assert_async")
def assert_tensor(condition: Any, message: str = "an assertion") -> None:
    assert_scalar(F.item(cast(condition, BOOL)), message)


@adapter("sym_constrain_range")
def assert_range(size: Any, *, min: int | None, max: int | None) -> None:
    if min is not None:
        assert_scalar(compute("ge", size, min), f"a size must be at least {min}")
    if max is not None:
        assert_scalar(compute("le", size, max), f"a size must be at most {max}")


adapter("sym_constrain_range_for_size")(lambda size, *, min, max: assert_range(size, min=min or 0, max=max))


@adapter("_assert_tensor_metadata")
def assert_type(x: Any, shape: Sequence[Any] | None, strides: Any, dtype: DType | None) -> None:
    assert_scalar(dtype is None or dtype == dtype_of(x), f"a tensor must be {dtype}")
    assert_scalar(shape is None or len(shape) == rank(x), "a tensor has another rank")
    for axis, size in enumerate(shape or ()):
        assert_scalar(compute("eq", dim(x, axis), size), f"a tensor has another size on axis {axis}")
