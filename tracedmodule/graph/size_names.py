"""The names by which `inspect`, the viewer and ONNX show which dynamic sizes are equal.

Axis 1 of the input `mask` is `mask_1`. A size that is known to be equal to an earlier one has that one's name.
"""

from __future__ import annotations

import re
from typing import TypeAlias

from tracedmodule.graph.dimension_analysis import Description, DimensionAnalysis
from tracedmodule.ops import dimensions
from tracedmodule.ops.dimensions import Expression, Symbol, atom_of
from tracedmodule.ops.types import TensorType

NamedSize: TypeAlias = int | str | None
NamedShape: TypeAlias = list[NamedSize]
_LONGEST_NAME = 80


def dotted(path: str) -> str:
    """A place such as `batch['ids'][0]`, as `batch.ids.0`."""
    return re.sub(r"""\[(['"]?)(.*?)\1\]""", r".\2", path).removeprefix(".")


def _symbol_name(symbol: Symbol) -> str:
    name, axis = symbol.place or (symbol.name, None)
    return dotted(name) if axis is None else f"{dotted(name)}_{axis}"


def size_name(analysis: DimensionAnalysis, size: Description) -> NamedSize:
    """A size's one value, or else its name or short formula, such as `x_2 // 2`. None if the inputs do not tell it."""
    for candidate in (analysis.value(size), size):
        if not isinstance(candidate, Expression):
            return int(candidate)
        name = dimensions.text(candidate, _symbol_name)
        if len(name) <= _LONGEST_NAME and all(symbol.place for symbol in candidate.symbols):
            return name
    return None


def output_shape(analysis: DimensionAnalysis, output: Description) -> NamedShape | None:
    """None for a scalar."""
    return [size_name(analysis, size) for size in output.shape] if isinstance(output, TensorType) else None


def input_shape(analysis: DimensionAnalysis, given: Description) -> NamedShape | None:
    """As `output_shape`, but a size that only a weight fixes keeps its name, since weights can be replaced."""

    def name(size: Description) -> NamedSize:
        symbol = atom_of(size)
        is_weights = isinstance(symbol, Symbol) and symbol.place in analysis.fixed_by_ops
        return dimensions.text(size, _symbol_name) if is_weights else size_name(analysis, size)

    return list(map(name, given.shape)) if isinstance(given, TensorType) else None
