"""How the page lists a module's weights. A quantised one is an integer array `KEY` that has a `KEY_scale` beside it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from tracedmodule.ops import dtypes
from tracedmodule.ops.dtypes import Array
from tracedmodule.ops.types import type_of

_COMPANIONS = {"_scale": "scales", "_zero": "zero points"}


def _quantised(weights: Mapping[str, Array]) -> list[str]:
    return [name for name, array in weights.items() if array.dtype.kind in "iu" and f"{name}_scale" in weights]


def quantised_dtypes(weights: Mapping[str, Array]) -> list[str]:
    """The dtypes in which the quantised ones among these are stored."""
    return sorted({dtypes.name_of(weights[name].dtype) for name in _quantised(weights)})


def weight_rows(weights: Mapping[str, Array]) -> Iterator[list[str]]:
    """Each weight's name and type. The row of a quantised one also has its scales, which get no row of their own."""
    quantised = set(_quantised(weights))
    companions = {name + suffix for name in quantised for suffix in _COMPANIONS}
    for name, array in weights.items():
        if name in quantised:
            found = [(noun, weights[name + end]) for end, noun in _COMPANIONS.items() if name + end in weights]
            listed = " and ".join(f"{noun} {type_of(companion)}" for noun, companion in found)
            yield [name, str(type_of(array)), f"quantised, with {listed}"]
        elif name not in companions:
            yield [name, str(type_of(array))]
