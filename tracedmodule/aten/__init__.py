"""Adapters from ATen to our ops, a file per family, and torch's own decompositions for the rest."""

from tracedmodule.aten import (  # noqa: F401 (each registers its adapters)
    activation,
    creation,
    elementwise,
    fourier,
    indexing,
    layout,
    linalg,
    neural,
    recurrent,
    reduction,
    scatter,
    sorting,
    spatial,
    special,
)
from tracedmodule.aten.decomposing import decompositions
from tracedmodule.aten.registry import Random, Unsupported, call, supports

__all__ = ["Random", "Unsupported", "call", "decompositions", "supports"]
