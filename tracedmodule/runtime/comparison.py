"""What "the same answer" means, for replay, `verify`, `diff` and golden files alike."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from tracedmodule.errors import GuardError
from tracedmodule.graph import pytree
from tracedmodule.nn.weights import from_torch
from tracedmodule.ops import dtypes
from tracedmodule.ops.types import is_value

_TOLERANCES = {"float16": 1e-2, "bfloat16": 5e-2, "float32": 1e-4, "float64": 1e-7}


def is_tensor(value: object) -> bool:
    """Whether this is an array, a NumPy scalar or a torch tensor."""
    return is_value(value) or isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def array_difference(got: object, want: object, tolerance: float | None = None) -> str | None:
    """How two tensors or numbers disagree, as a phrase such as "is off by 0.5 ...", or None if they do not."""
    a, b = (np.asarray(from_torch(value)) for value in (got, want))
    if a.shape != b.shape or a.dtype.name != b.dtype.name:
        return f"is {a.dtype.name}{list(a.shape)}, not {b.dtype.name}{list(b.shape)}"
    if dtypes.kind(b.dtype) not in dtypes.INEXACT:
        unequal = np.count_nonzero(a != b)
        return f"differs in {unequal} of {b.size} elements" if unequal else None
    if tolerance is None:
        tolerance = _TOLERANCES[dtypes.real_part(b.dtype).name]
    if dtypes.is_half(b.dtype):
        a, b = a.astype(np.float32), b.astype(np.float32)
    finite = np.isfinite(b)
    if not finite.all() or not np.isfinite(a).all():
        if not np.array_equal(np.isfinite(a), finite) or not np.array_equal(a[~finite], b[~finite], equal_nan=True):
            return "is NaN or infinite in different places"
        a, b = a[finite], b[finite]
    with np.errstate(over="ignore"):
        error, allowed = float(np.abs(a - b).max(initial=0)), tolerance * float(np.abs(b).max(initial=1))
    return None if error <= allowed else f"is off by {error:.3g}, where {allowed:.3g} is allowed"


def difference(got: object, want: object, tolerance: float | None = None, name: str = "output") -> str | None:
    """The first way in which two nested results are not the same answer, as a sentence, or None.

    They must agree in nesting, shapes, dtypes, integers and non-finite values, and otherwise have
    `max|got - want| <= tolerance * max(1, max|want|)`. The tolerance defaults to one for the dtype.
    """

    def is_leaf(value: object) -> bool:
        return is_tensor(value) or type(value) in (float, complex)

    spec, wanted = pytree.flatten(want, is_leaf, opaque=True)
    found: dict[int, Any] = {}
    try:
        pytree.match(spec, got, name, found)
    except GuardError as error:
        return str(error).replace(", but the trace assumed", ", not")
    for number, place in pytree.slot_paths(spec, name).items():
        if not is_leaf(found[number]):
            return f"{place} is {pytree.describe(found[number])}, not {pytree.describe(wanted[number])}"
        if phrase := array_difference(found[number], wanted[number], tolerance):
            return f"{place} {phrase}"
    return None
