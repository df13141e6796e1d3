"""How the page lists a module's weights. A quantised one is an integer array `KEY` that has a `KEY_scale` beside it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np

from tracedmodule.editing.quantization.rounding import GROUP
from tracedmodule.ops import dtypes
from tracedmodule.ops.dtypes import Array
from tracedmodule.ops.types import type_of

_COMPANIONS = {"_scale": "scales", "_zero": "zero points"}


def _quantised(weights: Mapping[str, Array]) -> list[str]:
    return [name for name, array in weights.items() if array.dtype.kind in "iu" and f"{name}_scale" in weights]


def _form(weights: Mapping[str, Array], name: str) -> str:
    """Its dtype, or "int4" if it is packed as `tm.quantize` does that: two values in a byte, and a scale per group."""
    values, scale = weights[name], weights[f"{name}_scale"]
    packed = values.dtype == np.uint8 and f"{name}_zero" in weights and 2 * values.size == GROUP * scale.size
    return "int4" if packed else dtypes.name_of(values.dtype)


def quantised_forms(weights: Mapping[str, Array]) -> list[str]:
    """The forms in which the quantised ones among these are stored."""
    return sorted({_form(weights, name) for name in _quantised(weights)})


def weight_rows(weights: Mapping[str, Array]) -> Iterator[list[str]]:
    """Each weight's name and type. The row of a quantised one also has its scales, which get no row of their own."""
    quantised = set(_quantised(weights))
    companions = {name + suffix for name in quantised for suffix in _COMPANIONS}
    for name, array in weights.items():
        if name in quantised:
            found = [(noun, weights[name + end]) for end, noun in _COMPANIONS.items() if name + end in weights]
            listed = " and ".join(f"{noun} {type_of(companion)}" for noun, companion in found)
            yield [name, str(type_of(array)), f"quantised to {_form(weights, name)}, with {listed}"]
        elif name not in companions:
            yield [name, str(type_of(array))]
