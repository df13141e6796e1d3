"""TorchScript's calls on tensors: those that only TorchScript has, and the way from its values to `aten.call`."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tracedmodule.aten import calling, creation, views
from tracedmodule.aten.attention import PADDING_MASK
from tracedmodule.aten.dtypes import can_cast, cast, promote_types, result_type
from tracedmodule.aten.errors import NoAdapter, Unsupported
from tracedmodule.aten.script.numbers import Operation, all_of, any_of, as_number
from tracedmodule.aten.script.values import (
    DTYPE_NUMBERS,
    NUMBER_DTYPES,
    Device,
    List,
    NestedTensor,
    NumberTensor,
    Raised,
    ScriptValue,
    as_row,
    concrete,
    dtype_numbered,
    items_of,
    number_kind,
)
from tracedmodule.aten.tensor import Tensor
from tracedmodule.ops import catalog as F
from tracedmodule.ops import dtypes, shaping
from tracedmodule.ops.rules import axis_index
from tracedmodule.ops.sizes import assume, compute, dim, product, shape_of
from tracedmodule.ops.types import Symbolic


def call_aten(name: str, args: Sequence[ScriptValue], kwargs: Mapping[str, ScriptValue] | None = None) -> ScriptValue:
    """An ATen op on TorchScript's values. If it needs to know a number or a size, those become guards."""
    places = _dtype_places(name)
    given = [_argument(value, place in places) for place, value in enumerate(args)]
    named = {key: _argument(value, key in places) for key, value in (kwargs or {}).items()}
    remedies = (
        [_with_fixed_numbers] if name.endswith("_") or "out" in named else [_with_fixed_numbers, _with_fixed_sizes]
    )
    while True:
        try:
            return _result(calling.call(name, given, named))
        except (Unsupported, TypeError) as error:
            if isinstance(error, NoAdapter) or not remedies:
                raise
            remedy = remedies.pop(0)
            given, named = remedy(given), {key: remedy(value) for key, value in named.items()}


@functools.lru_cache(maxsize=4096)
def _dtype_places(name: str) -> frozenset[int | str]:
    """The positions and keywords at which an int stands for a dtype."""
    places: set[int | str] = set()
    taken: set[int | str] = set()
    for signature in calling.overloads(name):
        for position, parameter in enumerate(signature.parameters):
            found: set[int | str] = {parameter.name} if parameter.keyword_only else {parameter.name, position}
            if parameter.kind == "dtype":
                places |= found
            elif parameter.kind in ("int", "Scalar") and not parameter.is_list:
                taken |= found
    return frozenset(places - taken)


def _argument(value: ScriptValue, is_dtype: bool = False) -> Any:
    if is_dtype and number_kind(value) is int:
        return dtype_numbered(value)
    if isinstance(value, List | tuple):
        return [_argument(item) for item in (value.items() if isinstance(value, List) else value)]
    return value


def _with_fixed_numbers(value: Any) -> Any:
    return list(map(_with_fixed_numbers, value)) if type(value) is list else concrete(value)


def _with_fixed_sizes(value: Any) -> Any:
    if isinstance(value, Tensor) and None in value.type.shape:
        return views.view(value, list(map(concrete, shape_of(value.value))))
    return list(map(_with_fixed_sizes, value)) if type(value) is list else value


def _result(value: Any) -> ScriptValue:
    if type(value) is list:
        return List(map(_result, value))
    return tuple(map(_result, value)) if type(value) is tuple else value


def tensor_of_number(number: ScriptValue) -> NumberTensor:
    dtype = NUMBER_DTYPES[number_kind(number) or type(number)]
    return NumberTensor(F.full((), number, dtype) if isinstance(number, Symbolic) else np.array(number, dtype), number)


def size_arithmetic(function: str, a: ScriptValue, b: ScriptValue) -> NumberTensor | None:
    """An op on two tensors that hold sizes, done on the sizes themselves. None if either is something else."""
    operands = [_size_in(a), _size_in(b)]
    if any(operand is None for operand in operands):
        return None
    if function == "truncate":
        return tensor_of_number(compute("trunc", compute("truediv", *operands)))
    return tensor_of_number(compute(function, *operands))


def _size_in(value: ScriptValue) -> ScriptValue:
    if isinstance(value, NumberTensor) and not value.memory.family.writes and value.type.dtype == dtypes.INT64:
        value = value if value.rank else value.number
    is_small = isinstance(value, Symbolic) or (type(value) is int and abs(value) < 2**31)
    return value if is_small and number_kind(value) is int else None


def to_list(x: Tensor) -> ScriptValue:
    if dtypes.kind(x.type.dtype) == "c":
        raise Unsupported("a graph has no complex Python numbers; keep it as a tensor")
    if x.rank == 0:
        return as_number(x)
    if x.rank > 1:
        return List(to_list(calling.call("select", (x, 0, index))) for index in range(int(dim(x.value, 0))))
    kind = {"b": bool, "f": float}.get(dtypes.kind(x.type.dtype), int)
    return List.of_rows(cast(x.value, NUMBER_DTYPES[kind]), kind)


def unbind_lazily(x: Tensor, axis: ScriptValue = 0) -> ScriptValue:
    """`unbind` that leaves the number of the parts open."""
    axis = axis_index(concrete(axis), x.rank)
    if x.type.shape[axis] is not None:
        return call_aten("unbind", (x, axis))
    return List.of_rows(shaping.move_axes(as_row(x), [axis], [0]), Tensor)


def _stack(rows: List, axis: ScriptValue = 0) -> Tensor:
    assume(compute("gt", rows.length(), 0), "the list of tensors to join is empty")
    return Tensor(shaping.move_axes(rows.stacked, [0], [concrete(axis)]), contiguous=True)


def _concatenate(rows: List, axis: ScriptValue = 0) -> Tensor:
    axis = axis_index(concrete(axis), shaping.rank(rows.stacked) - 1)
    joined: Tensor = calling.call("flatten", (_stack(rows, axis), axis, axis + 1))
    return joined


def _from_rows(rows: List, *, dtype: ScriptValue = None, **placement: ScriptValue) -> Tensor:
    own = dtypes.FLOAT32 if rows.kind is float else rows.stacked.dtype
    return Tensor(cast(rows.stacked, own if dtype is None else dtype_numbered(dtype)), contiguous=True)


def empty_tensor(items: List, dtype: ScriptValue) -> Tensor:
    kind = items.kind_of_numbers() if dtype is None else float
    return _from_rows(List.of_rows(np.zeros(0, NUMBER_DTYPES[kind]), kind), dtype=dtype)


# These take a list whose length depends on the input.
STACK_OPS: dict[str, Operation] = {
    "stack": _stack,
    **dict.fromkeys(("cat", "concat", "concatenate"), _concatenate),
    "tensor": _from_rows,
    "as_tensor": _from_rows,
}


def promoted_type(a: ScriptValue, b: ScriptValue) -> int:
    return DTYPE_NUMBERS[dtypes.name_of(promote_types(dtype_numbered(a), dtype_numbered(b)))]


def result_dtype(*operands: ScriptValue) -> int:
    return DTYPE_NUMBERS[dtypes.name_of(result_type(*(x.value if isinstance(x, Tensor) else x for x in operands)))]


def is_castable(source: ScriptValue, target: ScriptValue) -> bool:
    return can_cast(dtype_numbered(source), dtype_numbered(target))


def broadcast_shapes(a: ScriptValue, b: ScriptValue) -> List:
    first, second = tuple(items_of(a)), tuple(items_of(b))
    for one, other in zip(first[::-1], second[::-1], strict=False):
        fits = any_of([compute("eq", one, other), compute("eq", one, 1), compute("eq", other, 1)])
        assume(fits, "the shapes cannot be broadcast together")
    return List(shaping.broadcast_shapes(first, second))


def _size(x: Tensor, axis: ScriptValue = None) -> ScriptValue:
    return List(shape_of(x.value)) if axis is None else dim(x.value, concrete(axis))


def _length(x: Tensor) -> ScriptValue:
    if not x.rank:
        raise Raised("len() of a tensor of rank 0")
    return dim(x.value, 0)


def _to(x: Tensor, *args: ScriptValue, **kwargs: ScriptValue) -> ScriptValue:
    """There is one device, so a move changes nothing."""
    if args and isinstance(args[0], Tensor):
        return call_aten("to", (x, *args), kwargs)
    has_device = bool(args) and (isinstance(args[0], Device | str) or (args[0] is None and len(args) != 3))
    named = dict(zip(("dtype", "non_blocking", "copy", "memory_format"), args[has_device:], strict=False)) | kwargs
    dtype = x.type.dtype if named.get("dtype") is None else dtype_numbered(named["dtype"])
    return calling.call("to.dtype", (x, dtype, False, concrete(named.get("copy", False)), named.get("memory_format")))


def _is_contiguous(x: Tensor, **memory_format: ScriptValue) -> bool:
    if not x.contiguous or any(memory_format.values()):
        raise Unsupported("it reads a layout in memory, which a graph does not know")
    return True


def _stride(x: Tensor, axis: ScriptValue = None) -> ScriptValue:
    _is_contiguous(x)
    sizes = [compute("max", size, 1) for size in shape_of(x.value)]
    strides = [product(sizes[place + 1 :]) for place in range(x.rank)]
    return List(strides) if axis is None else strides[axis_index(concrete(axis), x.rank)]


def _is_left_aligned(x: Tensor, mask: Tensor) -> ScriptValue:
    steps = cast(mask.value, dtypes.INT64)
    return F.item(F.all(F.greater_equal(F.slice(steps, 1, None, -1), F.slice(steps, 1, 1))))


def _same_size(a: Tensor, b: Tensor) -> ScriptValue:
    return a.rank == b.rank and all_of(map(functools.partial(compute, "eq"), shape_of(a.value), shape_of(b.value)))


_NEVER = "requires_grad is_cuda is_xpu is_mps is_meta is_nested is_sparse is_sparse_csr is_quantized is_mkldnn is_xla"
_NEVER += " is_ipu is_maia is_mtia is_vulkan is_pinned retains_grad"

OPS: dict[str, Operation] = {
    **dict.fromkeys(_NEVER.split(), lambda x: False),
    **dict.fromkeys(("data", "cpu", "cuda", "detach_"), lambda x: x),
    **dict.fromkeys(("size", "sym_size", "shape"), _size),
    **dict.fromkeys(("item", "ScalarImplicit"), as_number),
    "len": _length,
    "dim": lambda x: x.rank,
    "dtype": lambda x: DTYPE_NUMBERS[dtypes.name_of(x.type.dtype)],
    "device": lambda x: Device(),
    "get_device": lambda x: -1,
    "layout": lambda x: 0,
    "is_cpu": lambda x: True,
    "grad": lambda x: None,
    **dict.fromkeys(("element_size", "itemsize"), lambda x: x.type.dtype.itemsize),
    "nbytes": lambda x: product([*shape_of(x.value), x.type.dtype.itemsize]),
    "is_signed": lambda x: dtypes.kind(x.type.dtype) not in "bu",
    "stride": _stride,
    "is_contiguous": _is_contiguous,
    "is_same_size": _same_size,
    "requires_grad_": lambda x, wanted=True: x,
    "to": _to,
    "_nested_tensor_from_mask": lambda x, mask, check=True: NestedTensor(x, mask),
    "_nested_tensor_from_mask_left_aligned": _is_left_aligned,
}


def _nested_encoder_layer(x: NestedTensor, *args: ScriptValue) -> NestedTensor:
    hidden = call_aten("logical_not", (x.mask,))
    padded = call_aten("_transformer_encoder_layer_fwd", (x.padded, *args[:17], hidden, PADDING_MASK))
    return NestedTensor(_padded(NestedTensor(padded, x.mask), 0.0, shape_of(padded.value)), x.mask)


def _padded(x: NestedTensor, filler: ScriptValue, shape: ScriptValue) -> Tensor:
    """The encoder always asks for the shape that the batch had."""
    filling = creation.filled(x.padded.value, filler)
    return Tensor(F.where(F.expand_dims(x.mask.value, -1), x.padded.value, filling))


def _of_padded(name: str) -> Operation:
    return lambda x: OPS[name](x.padded)


NESTED_OPS: dict[str, Operation] = {
    **{name: _of_padded(name) for name in ("dim", "dtype", "device", "requires_grad", "is_cuda")},
    "is_nested": lambda x: True,
    "_transformer_encoder_layer_fwd": _nested_encoder_layer,
    "to_padded_tensor": _padded,
}
