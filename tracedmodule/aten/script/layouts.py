"""Whether `reshape` or `contiguous` copies, for code that goes on to write to one of the two tensors.

It depends on the sizes. So the graph works out where each element lies in memory, and the answer becomes a guard.
"""

from __future__ import annotations

from typing import Any

from tracedmodule.aten import views
from tracedmodule.aten.script.numbers import all_of
from tracedmodule.aten.tensor import Tensor
from tracedmodule.ops import catalog as F
from tracedmodule.ops import shaping
from tracedmodule.ops.sizes import product, shape_of
from tracedmodule.ops.views import lineage

OPS = frozenset({"contiguous", "reshape", "reshape_as", "flatten"})


def decided(name: str, x: Tensor, result: Tensor) -> Tensor:
    """An op's result as surely a view of `x`, or surely a copy. The whole of `x`'s memory must be in C order."""
    whole = shape_of(x.memory.read(None))
    addresses = F.reshape(shaping.iota(product(whole)), whole)
    for view in lineage(x.view):
        addresses = view.get(addresses)
    shape = shape_of(result.value)
    if name == "contiguous":
        is_view = F.item(F.all(F.equal(_steps(shaping.flatten(addresses), 0), 1)))
    else:
        addresses = shaping.reshape(addresses, shape)
        strides = [shaping.flatten(_steps(addresses, axis)) for axis in range(len(shape))]
        is_view = all_of(F.item(F.all(F.equal(_steps(along_axis, 0), 0))) for along_axis in strides)
    return views.view(x, shape) if is_view else Tensor(result.value, contiguous=True)


def _steps(x: Any, axis: int) -> Any:
    return F.subtract(F.slice(x, axis, 1), F.slice(x, axis, None, -1))
