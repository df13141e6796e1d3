"""Which code does an op. TorchScript does not write overloads, so the values of a call choose."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tracedmodule.aten import calling
from tracedmodule.aten.errors import NoAdapter
from tracedmodule.aten.script import containers, numbers, old_meanings, quantized, strings, tensor_ops
from tracedmodule.aten.script.numbers import Operation
from tracedmodule.aten.script.values import (
    DTYPE_NUMBERS,
    Device,
    Dict,
    EnumMember,
    Instance,
    List,
    NestedTensor,
    PendingText,
    Raised,
    ScalarConstant,
    ScriptValue,
    children,
    concrete,
    number_kind,
)
from tracedmodule.aten.tensor import Tensor
from tracedmodule.errors import InputValueError, TracedModuleError


def _raise(message: ScriptValue = "", class_name: str | None = None) -> None:
    kind = (class_name or "").rpartition(".")[2]
    raise Raised(": ".join(filter(None, [kind, strings.message_of(message)])) or "an exception")


def _unwrap(value: ScriptValue) -> ScriptValue:
    if value is None:
        raise Raised("an optional value is None")
    return value


def _is(a: ScriptValue, b: ScriptValue) -> ScriptValue:
    return containers.equal(a, b) if number_kind(a) is number_kind(b) is bool else a is b


def _nothing(*args: ScriptValue, **kwargs: ScriptValue) -> None:
    """Printing, warning, profiling and gradients are no part of a model's answer."""


def _child_at(container: Instance, key: ScriptValue) -> ScriptValue:
    """An item of a ModuleList or a ModuleDict."""
    try:
        return container.get(str(concrete(key)))
    except KeyError:
        raise Raised(f"there is no module at {concrete(key)!r}") from None


_PROFILING = [f"profiler::_record_function_{step}" for step in ("enter", "enter_new", "exit")]
_SILENT = "warn Print print set_grad_enabled"
_OFF = "is_grad_enabled is_autocast_enabled is_autocast_cpu_enabled _is_tracing has_torch_function"

# These do not depend on the kind of their first argument, and take a `PendingText` as it is.
_GENERAL: dict[str, Operation] = {
    **dict.fromkeys([*_SILENT.split(), *_PROFILING], _nothing),
    **dict.fromkeys(_OFF.split(), lambda *args: False),
    **dict.fromkeys(("wait", "awaitable_wait", "unchecked_unwrap_optional"), lambda value: value),
    **dict.fromkeys(("Int", "IntImplicit"), numbers.to_int),
    **dict.fromkeys(("Float", "FloatImplicit"), numbers.to_float),
    "Bool": numbers.to_bool,
    "Str": strings.text_of,
    "tolist": tensor_ops.to_list,
    "RaiseException": _raise,
    "NumToTensor": tensor_ops.tensor_of_number,
    "ModuleContainerIndex": _child_at,
    "promote_types": tensor_ops.promoted_type,
    "result_type": tensor_ops.result_dtype,
    "can_cast": tensor_ops.is_castable,
    "broadcast_shapes": tensor_ops.broadcast_shapes,
    "list_with_default": lambda given, defaults: given,  # TorchScript's list of ints has no None to replace
    "is_scripting": lambda: True,
    "get_default_dtype": lambda: DTYPE_NUMBERS["float32"],
    "_unwrap_optional": _unwrap,
    "__is__": _is,
    "__isnot__": lambda a, b: numbers.negated(_is(a, b)),
}
_BY_TYPE: list[tuple[type | tuple[type, ...], Mapping[str, Operation]]] = [
    (Tensor, tensor_ops.OPS),
    ((List, tuple), containers.SEQUENCE_OPS),
    (Dict, containers.DICT_OPS),
    (str, strings.OPS),
    (Instance, {"__getitem__": _child_at}),
    (NestedTensor, tensor_ops.NESTED_OPS),
    (Device, {"type": lambda device: device.name.partition(":")[0], "index": lambda device: None}),
    (EnumMember, {"EnumValue": lambda member: member.value}),
]


def is_known(name: str) -> bool:
    """Whether any values could make this op work."""
    tables = [_GENERAL, numbers.OPS, quantized.OPS, *(table for _, table in _BY_TYPE)]
    return any(name in table for table in tables) or calling.supports(name)


def call(
    name: str, args: Sequence[ScriptValue], kwargs: Mapping[str, ScriptValue], writer: old_meanings.Writer
) -> ScriptValue:
    """Do an op. Those of the namespaces `aten` and `prim` are named without it."""
    if name in _GENERAL:
        return _GENERAL[name](*args, **kwargs)
    if name in quantized.OPS:
        return quantized.OPS[name](*args, **kwargs)
    args = [strings.text_of(value) if isinstance(value, PendingText) else value for value in args]
    first = args[0] if args else None
    match name, args:  # torch's executor makes this a number again, so it does not widen the result's dtype
        case "add" | "sub" | "mul" | "div", [Tensor(), ScalarConstant() as other, *_] if "rounding_mode" not in kwargs:
            args = [first, other.number, *args[2:]]
    has_tensors = any(isinstance(value, Tensor) for value in args)
    if name == "dict" and not args:
        return Dict()
    if name in ("eq", "ne") and not has_tensors:
        same = containers.equal(*args)
        return same if name == "eq" else numbers.negated(same)
    if name in ("tensor", "as_tensor") and kwargs.get("dtype") is not None and _holds_floats(first):
        rounded = call(name, args, {**kwargs, "dtype": None}, writer)  # torch goes through float32
        return tensor_ops.OPS["to"](rounded, dtype=kwargs["dtype"])
    if number_kind(first):
        if name in numbers.OPS and all(map(number_kind, args)) and not kwargs:
            return _on_numbers(name, args)
        if name == "mul" and not has_tensors:
            return call(name, args[::-1], kwargs, writer)
    if isinstance(first, List) and first.known is None and name in tensor_ops.STACK_OPS:
        return tensor_ops.STACK_OPS[name](*args, **kwargs)
    if isinstance(first, List) and first.known == [] and name in ("tensor", "as_tensor"):
        return tensor_ops.empty_tensor(first, kwargs.get("dtype"))
    for kinds, table in _BY_TYPE:
        if isinstance(first, kinds) and name in table:
            return table[name](*args, **kwargs)
    if name in old_meanings.OPS:
        return old_meanings.OPS[name](writer, name, *args, **kwargs)
    is_arithmetic = name in ("add", "sub", "mul") and not kwargs and _has_no_factor(args)
    if is_arithmetic and (sizes := tensor_ops.size_arithmetic(name, *args[:2])):
        return sizes
    if not calling.supports(name):
        raise NoAdapter("it is not supported")
    return tensor_ops.call_aten(name, args, kwargs)


def _holds_floats(value: ScriptValue) -> bool:
    while isinstance(value, List | tuple):
        if isinstance(value, List) and value.known is None:
            return value.kind is float
        value = next(iter(children(value)), None)
    return number_kind(value) is float


def _on_numbers(name: str, args: Sequence[ScriptValue]) -> ScriptValue:
    try:
        return numbers.OPS[name](*args)
    except ValueError as error:  # Python's, for a result that torch gives as NaN
        raise error if isinstance(error, TracedModuleError) else InputValueError(f"{name}: {error}") from None


def _has_no_factor(args: Sequence[ScriptValue]) -> bool:
    return len(args) == 2 or (len(args) == 3 and type(args[2]) is int and args[2] == 1)
