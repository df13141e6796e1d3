"""Calling an ATen op by name. The forms that write, `add_` and `add(out=...)`, all derive from the plain op here."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from tracedmodule.aten import binding, signatures
from tracedmodule.aten.dtypes import can_cast, cast, dtype_of, is_tensor
from tracedmodule.aten.errors import NOT_DRAWN, NoAdapter, Random, Unsupported
from tracedmodule.aten.signatures import Signature
from tracedmodule.aten.tensor import Tensor
from tracedmodule.errors import OpError
from tracedmodule.ops.shaping import static
from tracedmodule.ops.sizes import assume, compute, dim
from tracedmodule.ops.types import compatible, type_of

_OTHER_DISTRIBUTIONS = (
    "binomial cauchy geometric log_normal poisson _sample_dirichlet _standard_gamma _fused_dropout "
    "prims::normal prims::uniform"
)
_NOT_DRAWN = frozenset(signatures.split_name(name)[0] for name in _OTHER_DISTRIBUTIONS.split())
_IN_PLACE_OPERATORS = {f"aten::__i{name}__": f"aten::__{name}__" for name in ("and", "or", "xor", "lshift", "rshift")}
_KEEP_SHAPE = ("aten::copy", "aten::fill", "aten::index", "aten::scatter", "aten::put", "aten::_index")


@functools.lru_cache(maxsize=4096)
def _resolve(name: str) -> tuple[str, str, bool]:
    """The plain op behind a name, the overload or "", and whether the name is that of its in-place form."""
    op, overload = signatures.split_name(name)
    if op in _IN_PLACE_OPERATORS:
        return _IN_PLACE_OPERATORS[op], "", True
    if op.endswith("_") and not op.endswith("__") and not signatures.is_listed(op):
        return op[:-1], "", True  # its overloads have other names than the plain op's
    return op, "" if "out" in overload.lower().split("_") else overload, False


def overloads(name: str) -> tuple[Signature, ...]:
    """The signatures that `call` takes for a name. An in-place op has those of its plain form, and none lists `out`."""
    op, overload, _ = _resolve(name)
    return tuple(signature for signature in signatures.of(op) if overload in ("", signature.overload))


def supports(name: str) -> bool:
    """Whether the op has an adapter, which may still refuse some arguments."""
    return bool(overloads(name))


def call(name: str, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None) -> Any:
    """Do what an ATen op does, through the current interpreter, or raise `Unsupported`.

    `name` is such as "add", "add_", "add.Tensor" or "prims::add". Without an overload, the values choose one.
    An op with several results gives a tuple, and one with a list of them gives a list.
    """
    op, overload, in_place = _resolve(name)
    if op in _NOT_DRAWN:
        raise Random(NOT_DRAWN)
    kwargs, out = kwargs or {}, None
    if "out" in kwargs:
        out, kwargs = kwargs["out"], {key: value for key, value in kwargs.items() if key != "out"}
    try:
        plan = binding.plan_for(op, overload, args, kwargs)
        positional, named = plan.bind(args, kwargs)
        if in_place:
            return _in_place(plan, positional, named)
        if out is None:
            return _run(plan, positional, named, "memory_format" not in kwargs)
        if named.get("dtype", False) is None and isinstance(out, Tensor) and "norm" not in op:
            named["dtype"] = out.type.dtype
        return _into(out, _run(plan, positional, named))
    except OpError as error:
        raise Unsupported(str(error)) from None


def _run(plan: binding.Plan, positional: list[Any], named: dict[str, Any], usual_format: bool = True) -> Any:
    function, takes_handles, keeps_order, sets_order = plan.adapter
    if takes_handles:
        return function(*positional, **named)
    handles: list[Tensor] = []
    values = [_unwrapped(argument, handles) for argument in positional]
    result = function(*values, **{key: _unwrapped(argument, handles) for key, argument in named.items()})
    is_kept = keeps_order and usual_format and all(handle.contiguous for handle in handles)
    return _wrapped(result, sets_order or is_kept)


def _unwrapped(argument: Any, handles: list[Tensor]) -> Any:
    if type(argument) is list:
        return [_unwrapped(item, handles) for item in argument]
    if not isinstance(argument, Tensor):
        return argument
    handles.append(argument)
    return argument.value


def _wrapped(result: Any, contiguous: bool) -> Any:
    if type(result) is tuple or type(result) is list:
        return type(result)(_wrapped(part, contiguous) for part in result)
    return Tensor(result, contiguous=contiguous) if is_tensor(result) or type(result) is Unsupported else result


def _in_place(plan: binding.Plan, positional: list[Any], named: dict[str, Any]) -> Tensor:
    target = positional[0] if positional else None
    if not isinstance(target, Tensor):
        raise NoAdapter("an op that works in place needs a tensor first")
    others = [] if plan.signature.name.startswith(_KEEP_SHAPE) else positional[1:]
    # The sizes are read first, so that the old value is dead after the op, and a run can reuse its memory.
    lengths = {axis: dim(target.value, axis) for axis in _axes_that_may_grow(target, others)}
    result = _run(plan, positional, named)
    if not isinstance(result, Tensor):
        raise Unsupported("it has no form that works in place")
    if result.memory is target.memory:
        target.become(result)
        return target
    new = _converted(result, target)
    if not compatible(type_of(new), target.type):
        raise Unsupported(f"its result, {result.type}, does not fit the {target.type} that it is written to")
    for axis, length in lengths.items():
        assume(compute("eq", dim(new, axis), length), "an op that works in place cannot broadcast its first tensor")
    target.write(new)
    return target


def _axes_that_may_grow(target: Tensor, others: Sequence[Any]) -> list[int]:
    """The axes, counted from the end, on which another tensor could make the result larger than `target`."""
    shapes = [static(other.value) for other in others if isinstance(other, Tensor) and other is not target]
    open_axes = [axis for axis in range(-target.rank, 0) if target.type.shape[axis] in (1, None)]
    return [axis for axis in open_axes if any(len(shape) >= -axis and shape[axis] != 1 for shape in shapes)]


def _converted(result: Tensor, target: Tensor) -> Any:
    if not can_cast(dtype_of(result.value), target.type.dtype):
        raise Unsupported(f"its result, {result.type}, cannot be written to {target.type}")
    return cast(result.value, target.type.dtype)


def _into(out: Any, result: Any) -> Any:
    """Write results to `out`. torch resizes a tensor of another shape, which we follow only for an empty one."""
    if isinstance(out, list | tuple):
        return tuple(_into(target, part) for target, part in zip(out, result, strict=True))
    target = binding.as_handle(out)
    new = _converted(result, target)
    if 0 in target.type.shape and not target.memory.family.frozen:
        target.become(Tensor(new))
        return target
    message = "a tensor that is given as out= must be empty, or have the shape of the result"
    assume(result.rank == target.rank, message)
    for axis in range(target.rank):
        assume(compute("eq", dim(new, axis), dim(target.value, axis)), message)
    target.write(new)
    return target
