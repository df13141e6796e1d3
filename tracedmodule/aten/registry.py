"""Finding an ATen op's adapter, calling it, and holding its results to what torch expects.

An adapter takes the op's arguments as the schema has them, with two differences. Those that only place a tensor in
memory are left out, and a dtype is NumPy's: that of the result, where the call left it open. An adapter with a
parameter called `result` also gets torch's fake result.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import torch
from torch.fx.experimental.symbolic_shapes import is_concrete_int

from tracedmodule.backends.torch.tensors import to_numpy_dtype
from tracedmodule.errors import OpError, TraceError
from tracedmodule.ops.types import Shape, TensorType, compatible, type_of

Function = TypeVar("Function", bound=Callable[..., Any])

_PLACEMENT = frozenset({"layout", "device", "pin_memory", "memory_format", "non_blocking", "requires_grad"})


class Unsupported(TraceError):
    """An op, or an argument of one, that our ops cannot repeat faithfully.

    An adapter with several results returns one of these in place of any that it cannot give.
    """


class Random(Unsupported):
    """An op that draws random numbers."""

    def __init__(self, reason: str = "it draws random numbers; call model.eval(), or pass the noise in") -> None:
        super().__init__(reason)


class Adapter(NamedTuple):
    function: Callable[..., Any]
    wants_result: bool


ADAPTERS: dict[str, Adapter] = {}


def adapter(names: str) -> Callable[[Function], Function]:
    """Register a function for ops such as `max.dim`, `add` (every overload) or `prims::add`, separated by spaces."""

    def register(function: Function) -> Function:
        for name in names.split():
            qualified = name if "::" in name else f"aten::{name}"
            assert qualified not in ADAPTERS, f"{qualified} has two adapters"
            ADAPTERS[qualified] = Adapter(function, "result" in inspect.signature(function).parameters)
        return function

    return register


def find(op: Any) -> Adapter | None:
    """The adapter of an overload. One that writes to an argument has none, since functionalising removes those."""
    if not isinstance(op, torch._ops.OpOverload) or op._schema.is_mutable:
        return None
    return ADAPTERS.get(f"{op._schema.name}.{op._overloadname}") or ADAPTERS.get(op._schema.name)


def supports(op: Any) -> bool:
    """Whether the op has an adapter, which may still refuse some arguments."""
    return find(op) is not None


def is_random(op: Any) -> bool:
    return torch.Tag.nondeterministic_seeded in op.tags or op._schema.name in ("prims::normal", "prims::uniform")


def call(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any], result: Any) -> Any:
    """Do what an ATen overload does, through the current interpreter, or raise `Unsupported`.

    `args` and `kwargs` hold stand-ins or arrays, and `result` is what the op gave on torch's fake tensors.
    Several results come as a tuple, in which an `Unsupported` takes the place of any that cannot be given.
    """
    found = find(op)
    if found is None:
        raise Random() if is_random(op) else Unsupported("it has neither an adapter nor a decomposition")
    try:
        positional, named = _bind(op, args, kwargs, result)
        if found.wants_result:
            named["result"] = result
        return _checked(found.function(*positional, **named), result)
    except OpError as error:
        raise Unsupported(str(error)) from None


def _bind(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any], result: Any) -> tuple[list[Any], dict[str, Any]]:
    positional, named = [], {}
    for index, parameter in enumerate(op._schema.arguments):
        value = args[index] if index < len(args) else kwargs.get(parameter.name, parameter.default_value)
        if parameter.name in _PLACEMENT:
            continue
        if parameter.name == "dtype" and not isinstance(value, torch.dtype):
            value = (result[0] if isinstance(result, tuple | list) else result).dtype
        if isinstance(value, torch.dtype):
            value = to_numpy_dtype(value)
        if parameter.kwarg_only:
            named[parameter.name] = value
        else:
            positional.append(value)
    return positional, named


def static_shape(fake: Any) -> Shape:
    """A fake tensor's shape, with None for each size that torch keeps symbolic."""
    return tuple(int(size) if is_concrete_int(size) else None for size in fake.shape)


def _checked(value: Any, fake: Any) -> Any:
    if isinstance(fake, tuple | list):
        return tuple(_checked(one, its_fake) for one, its_fake in zip(value, fake, strict=True))
    if isinstance(fake, torch.Tensor) and not isinstance(value, Unsupported):
        if fake.layout != torch.strided:
            raise Unsupported(f"its result has the layout {fake.layout}, and only dense tensors are supported")
        expected = TensorType(to_numpy_dtype(fake.dtype), static_shape(fake))
        if not compatible(type_of(value), expected):
            raise Unsupported(f"torch gives {expected} for these arguments, and our ops would give {type_of(value)}")
    return value
