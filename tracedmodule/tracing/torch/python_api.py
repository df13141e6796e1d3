"""The calls of torch's Python API that are not plain ATen ops, in terms of those that are.

Each adapter here gets torch's own result first, and then the call's arguments with ATen's handles for tensors.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from tracedmodule import aten
from tracedmodule.backends.torch.tensors import to_numpy, to_numpy_dtype
from tracedmodule.ops import catalog as F
from tracedmodule.ops import sizes
from tracedmodule.ops.numpy_api import values
from tracedmodule.ops.types import Symbolic
from tracedmodule.tracing.proxy import FROM_VALUES, real

Adapter = Callable[..., Any]
ADAPTERS: dict[str, Adapter] = {}

_OPERATORS = ("eq", "ne", "lt", "le", "gt", "ge", "add", "sub", "mul", "matmul", "neg", "abs")
_OTHER_NAMES = {
    **{f"__{name}__": name for name in _OPERATORS},
    **{f"__r{name}__": f"__{name}__" for name in ("and", "or", "xor")},
    **{f"__i{name}__": f"{name}_" for name in ("add", "sub", "mul", "div", "pow")},
    "__invert__": "bitwise_not",
    "__ifloordiv__": "floor_divide_",
    "__itruediv__": "div_",
    "__imod__": "remainder_",
    "T": "numpy_T",
    "H": "matrix_H",
}
_PYTHON_DTYPES = {bool: np.dtype("bool"), int: np.dtype("int64"), float: np.dtype("float64"), complex: np.dtype("c16")}
_IGNORED_KEYWORDS = ("requires_grad", "names")


def adapter(names: str) -> Callable[[Adapter], Adapter]:
    def register(function: Adapter) -> Adapter:
        ADAPTERS.update(dict.fromkeys(names.split(), function))
        return function

    return register


def find(name: str, *, is_method: bool) -> Adapter:
    """The adapter of a function, a method or a property, by its name."""
    if is_method and name in _SELF_SECOND:
        return lambda result, x, *args, **kwargs: _call_aten(name, result, *args[:1], x, *args[1:], **kwargs)
    return ADAPTERS.get(name) or functools.partial(_call_aten, _OTHER_NAMES.get(name, name))


def for_op(name: str) -> Adapter:
    """The adapter of an op that is called as such, by `torch.ops` or by compiled code."""
    short = name.partition(".")[0]
    return ADAPTERS[short] if short in _ALSO_OPS else lambda result, *args, **kwargs: aten.call(name, args, kwargs)


_BATCH_NORMS = ("native_batch_norm", "_native_batch_norm_legit")
_ALSO_OPS = (*_BATCH_NORMS, "item", "_local_scalar_dense", "sym_size", "sym_numel")
_SELF_SECOND = ("where", "polygamma", "polygamma_")


@functools.lru_cache(maxsize=4096)
def _start_of_sizes(name: str) -> int | None:
    """For an op such as `view`, whose last list of ints may be written as several arguments: its position."""
    for signature in aten.overloads(name):
        positional = [parameter for parameter in signature.parameters if not parameter.keyword_only]
        lists = positional[1:] if positional and positional[0].name == "self" else positional
        if len(lists) == 1 and lists[0].is_list and lists[0].kind == "int":
            return len(positional) - 1
    return None


def _call_aten(name: str, result: Any, /, *args: Any, **kwargs: Any) -> Any:
    kwargs = {key: value for key, value in kwargs.items() if key not in _IGNORED_KEYWORDS}
    if isinstance(kwargs.get("dtype"), type):
        kwargs["dtype"] = _PYTHON_DTYPES[kwargs["dtype"]]
    start = _start_of_sizes(name)
    if start is not None and len(args) > start + 1:
        try:
            return aten.call(name, (*args[:start], args[start:]), kwargs)
        except aten.NoAdapter:  # as for `sum(x, 0, True)`
            pass
    return aten.call(name, args, kwargs)


# The method is written in Python, and calls the compiled one under its own name, so it cannot be entered.
adapter("unflatten")(functools.partial(_call_aten, "unflatten"))


# Indexing


@adapter("__getitem__")
def _getitem(result: Any, x: Any, key: Any) -> Any:
    if not getattr(x.value, "_origin", 0) & FROM_VALUES:
        _guard_table_bounds(x, key if isinstance(key, tuple) else (key,))
    return aten.getitem(x, key)


def _guard_table_bounds(table: aten.Tensor, key: Sequence[Any]) -> None:
    """`positions[:length]` is meant to give `length` rows. A guard says so more clearly than a later op's error."""
    parts = [part for part in key if part is not None]
    if not all(type(part) in (slice, int) or part is ... for part in parts):
        return
    for place, part in enumerate(parts):
        after_ellipsis = any(earlier is ... for earlier in parts[:place])
        limit = table.type.shape[place - len(parts) if after_ellipsis else place] if type(part) is slice else None
        if limit is not None and isinstance(part.stop, Symbolic) and 0 <= real(part.stop) <= limit:
            bool(sizes.compute("le", part.stop, limit))


@adapter("__setitem__")
def _setitem(result: None, x: Any, key: Any, value: Any) -> None:
    aten.setitem(x, key, value)


@adapter("nonzero")
def _nonzero(result: Any, input: Any, *, as_tuple: bool = False, **kwargs: Any) -> Any:
    return aten.call("nonzero_numpy" if as_tuple else "nonzero", (input,), kwargs)


@adapter("as_strided")
def _as_strided(result: Any, input: Any, size: Any, stride: Any, storage_offset: Any = None) -> Any:
    """A tensor that fills its memory in another order than C's, as after `x.t() + 1`, keeps that order at any size."""
    example = real(input.value)
    order = sorted(range(example.ndim), key=lambda axis: -example.strides[axis])
    if not input.contiguous and input.view is None and example.transpose(order).flags.c_contiguous:
        for axis in range(example.ndim):  # the example does not show where such an axis lies in memory
            if example.shape[axis] == 1:
                bool(sizes.dim(input.value, axis) == 1)
        input = aten.call("permute", (input, order))
        input.contiguous = True
        if storage_offset is not None:
            input, storage_offset = aten.getitem(aten.call("view", (input, [-1])), slice(storage_offset, None)), None
            input.contiguous = True
    return aten.call("as_strided", (input, size, stride, storage_offset))


# Layers


def _batch_norm(name: str, result: Any, *args: Any, **kwargs: Any) -> Any:
    """In eval mode the CPU gives empty tensors for the statistics, and other devices give their own."""
    normed, *statistics = aten.call(name, args, kwargs)
    empties = (aten.Tensor(to_numpy(part).copy()) for part in result[1:])
    return normed, *(empties if statistics[0].missing and not result[1].numel() else statistics)


for _name in _BATCH_NORMS:
    adapter(_name)(functools.partial(_batch_norm, _name))


def _attention_of_old(result: Any, *args: Any, **kwargs: Any) -> Any:
    """Before 2.5, torch gives NaN for a query whose mask hides every key."""
    attended = _call_aten("scaled_dot_product_attention", result, *args, **kwargs)
    mask = args[3] if len(args) > 3 else kwargs.get("attn_mask")
    if mask is None:
        return attended
    is_seen = mask.value if mask.type.dtype == bool else F.not_equal(mask.value, -math.inf)
    return aten.Tensor(F.where(F.any(is_seen, -1, keepdims=True), attended.value, math.nan))


if torch.__version__ < "2.5":
    adapter("scaled_dot_product_attention")(_attention_of_old)


# Conversion and creation


@adapter("to type cpu cuda pin_memory bool byte char short int long half bfloat16 float double cfloat cdouble chalf")
def _converted(result: Any, x: Any, *args: Any, copy: bool = False, memory_format: Any = None, **kwargs: Any) -> Any:
    flags = [arg for arg in args if type(arg) is bool]  # non_blocking and copy
    arguments = x, to_numpy_dtype(result.dtype), False, copy or flags[1:] == [True]
    return aten.call("to.dtype", arguments, {"memory_format": memory_format})


def _from_data(result: torch.Tensor, data: Any) -> aten.Tensor:
    """A new tensor from a number, a tensor, or nested lists of them."""
    dtype = to_numpy_dtype(result.dtype)
    if isinstance(data, aten.Tensor):
        converted: aten.Tensor = aten.call("to.dtype", (data, dtype, False, True))
        return converted

    def plain(item: Any) -> Any:
        if isinstance(item, list | tuple):
            return list(map(plain, item))
        if not isinstance(item, aten.Tensor):
            return item
        return F.reshape(item.value, ()) if _is_one(item) else item.value

    items = plain(data)
    if not values.has_symbolic(items):
        return aten.Tensor(np.array(to_numpy(result)), contiguous=True)
    return aten.Tensor(F.reshape(values.tensor(items, dtype), tuple(result.shape)), contiguous=True)


def _is_one(item: aten.Tensor) -> bool:
    """Whether torch reads this part of a list as a number. Guards fix all its sizes, as the result's are fixed."""
    return set(map(operator.index, sizes.shape_of(item.value))) <= {1}


@adapter("tensor")
def _tensor(result: Any, data: Any, **kwargs: Any) -> Any:
    return _from_data(result, data)


@adapter("new_tensor")
def _new_tensor(result: Any, x: Any, data: Any, **kwargs: Any) -> Any:
    return _from_data(result, data)


@adapter("as_tensor asarray")
def _as_tensor(result: Any, *args: Any, copy: bool | None = None, **kwargs: Any) -> Any:
    data = args[0] if args else kwargs.get("data", kwargs.get("obj"))
    return _converted(result, data, copy=bool(copy)) if isinstance(data, aten.Tensor) else _from_data(result, data)


@adapter("new")
def _new(result: Any, x: Any, *args: Any, **kwargs: Any) -> Any:
    """`x.new(2, 3)` and `x.new(x.shape)` give an empty tensor, and `x.new([2, 3])` one with those values.

    `x.new(y)` shares the memory of `y`.
    """
    if len(args) == 1 and isinstance(args[0], aten.Tensor):
        return _converted(result, args[0])  # an array of another dtype is copied
    if len(args) == 1 and isinstance(args[0], list | tuple):
        if tuple(map(real, args[0])) != tuple(result.shape):
            return _from_data(result, args[0])
        if tuple(result.shape) == (1,):
            raise aten.Unsupported("a sequence of one 1 could be a shape or a value; use new_empty or new_tensor")
        args = tuple(args[0])
    return aten.call("new_zeros", (x, args or (0,)))


@adapter("__deepcopy__")
def _deepcopy(result: Any, x: Any, memo: Any) -> Any:
    return aten.call("clone", (x,))


# Numbers


@adapter("item _local_scalar_dense")
def _item(result: Any, x: Any) -> Any:
    if isinstance(result, complex):
        raise aten.Unsupported("a graph has no complex Python numbers; keep it as a tensor")
    return F.item(x.value)


@adapter("sym_size")
def _sym_size(result: Any, x: Any, dim: int | None = None) -> Any:
    return sizes.shape_of(x.value) if dim is None else sizes.dim(x.value, dim)


@adapter("numel nelement sym_numel")
def _numel(result: Any, input: Any) -> Any:
    return sizes.product(sizes.shape_of(input.value))


@adapter("is_same_size")
def _is_same_size(result: Any, input: Any, other: Any) -> Any:
    return input.rank == other.rank and sizes.shape_of(input.value) == sizes.shape_of(other.value)


@adapter("nbytes")
def _nbytes(result: Any, x: Any) -> Any:
    return sizes.compute("mul", _numel(result, x), x.type.dtype.itemsize)


def _register_size_function(name: str, function: str) -> None:
    adapter(name)(lambda result, *numbers: sizes.compute(function, *numbers))


for _name, _function in {"int": "trunc", "float": "float", "max": "max", "min": "min", "not": "not"}.items():
    _register_size_function(f"sym_{_name}", _function)
_register_size_function("sym_ite", "where")
_register_size_function("_sym_sqrt", "sqrt")
adapter("sym_sum")(lambda result, *numbers: sum(numbers[0] if isinstance(numbers[0], list | tuple) else numbers))
