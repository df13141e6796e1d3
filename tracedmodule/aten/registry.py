"""The table of adapters.

An adapter takes an op's arguments as its signature has them, but for those that only place a tensor in memory. It gets
one of these only by naming it as a keyword-only parameter. A dtype is NumPy's, or None where the call left it open.
An adapter with several results returns an `Unsupported` in place of any that it cannot give.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from tracedmodule.aten.signatures import split_name
from tracedmodule.aten.tensor import Tensor

Function = TypeVar("Function", bound=Callable[..., Any])


class Adapter(NamedTuple):
    function: Callable[..., Any]
    takes_handles: bool = False  # it takes and gives `Tensor`s, and not their values
    keeps_order: bool = False  # its results are contiguous if its arguments are
    sets_order: bool = False  # its results are contiguous, whatever its arguments are


ADAPTERS: dict[tuple[str, str], Adapter] = {}  # by op and overload, where "" stands for every overload


def adapter(names: str, **traits: bool) -> Callable[[Function], Function]:
    """Register a function from values to new tensors, for ops such as `max.dim`, `add` or `prims::add`."""

    def register(function: Function) -> Function:
        for name in names.split():
            assert split_name(name) not in ADAPTERS, f"{name} has two adapters"
            ADAPTERS[split_name(name)] = Adapter(function, **traits)
        return function

    return register


def ordered(names: str) -> Callable[[Function], Function]:
    """As `adapter`, for ops that torch lays out in C order whenever their arguments are."""
    return adapter(names, keeps_order=True)


def aliasing(names: str) -> Callable[[Function], Function]:
    """As `adapter`, for a function of handles: one whose result may share memory, or that writes to an argument."""
    return adapter(names, takes_handles=True)


def find(op: str, overload: str) -> Adapter | None:
    """The adapter of an overload. An op such as `permute_copy` has that of its view."""
    found = ADAPTERS.get((op, overload)) or ADAPTERS.get((op, ""))
    if found or not op.endswith("_copy"):
        return found
    view = find(op.removesuffix("_copy"), overload)
    return view._replace(function=functools.partial(_copied, view.function)) if view and view.takes_handles else None


def _copied(view: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    result = view(*args, **kwargs)
    return Tensor(result.value) if isinstance(result, Tensor) else [Tensor(part.value) for part in result]
