"""Ops whose result shares memory with their first tensor, always or for some layouts. These work on handles."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tracedmodule.aten import indexing, scatter
from tracedmodule.aten.axes import axes_of
from tracedmodule.aten.dtypes import cast, dtype_of
from tracedmodule.aten.errors import Unsupported
from tracedmodule.aten.registry import aliasing
from tracedmodule.aten.tensor import Tensor
from tracedmodule.ops import catalog as F
from tracedmodule.ops import dtypes, shaping
from tracedmodule.ops.dtypes import INT64, DType
from tracedmodule.ops.rules import axis_index, axis_indices, known, require
from tracedmodule.ops.shaping import along, broadcast_shapes, iota
from tracedmodule.ops.sizes import assume, compute, dim, product, shape_of

# torch's memory formats, by their numbers in saved programs.
_FORMATS = ("contiguous_format", "preserve_format", "channels_last", "channels_last_3d")


def _format_name(memory_format: Any, default: str) -> str:
    if memory_format is None:
        return default
    return _FORMATS[memory_format] if type(memory_format) is int else str(memory_format).rpartition(".")[2]


# The same elements


aliasing("alias lift lift_fresh resolve_conj resolve_neg positive prims::view_of")(Tensor.alias)


@aliasing("detach data")
def detach(x: Tensor) -> Tensor:
    return x.viewed(F.detach, lambda base, new: new, contiguous=x.contiguous)


@aliasing("clone prims::clone")
def clone(x: Tensor, *, memory_format: Any = None) -> Tensor:
    return _copy(x, x.value, memory_format)


def _copy(x: Tensor, value: Any, memory_format: Any) -> Tensor:
    name = _format_name(memory_format, "preserve_format")
    return Tensor(value, contiguous=name == "contiguous_format" or (name == "preserve_format" and x.contiguous))


@aliasing("contiguous")
def contiguous(x: Tensor, *, memory_format: Any = None) -> Tensor:
    if _format_name(memory_format, "contiguous_format") != "contiguous_format":
        return x.view_or_copy(x.value, rearranged=x.contiguous)
    return x if x.contiguous else x.view_or_copy(x.value, contiguous=True, rearranged=x.view is not None)


@aliasing("to.dtype to.device to.dtype_layout")
def to(
    x: Tensor, dtype: DType | None = None, copy: bool = False, *, device: Any = None, memory_format: Any = None
) -> Tensor:
    if copy or (dtype is not None and dtype != x.type.dtype):
        return converted(x, dtype=dtype, memory_format=memory_format)
    if _format_name(memory_format, "preserve_format") != "preserve_format":
        return x.view_or_copy(x.value)
    return x if device is None else x.view_or_copy(x.value, contiguous=x.contiguous)


aliasing("as_tensor.default")(lambda x, *, dtype, device: to(x, dtype, device=device))
aliasing("cpu cuda pin_memory")(lambda x: to(x, device="any"))
aliasing("requires_grad_")(lambda x: x)


@aliasing("_to_copy")
def converted(x: Tensor, *, dtype: DType | None, memory_format: Any = None) -> Tensor:
    return _copy(x, x.value if dtype is None else cast(x.value, dtype), memory_format)


@aliasing("to.other type_as")
def type_as(x: Tensor, other: Tensor, copy: bool = False, *, memory_format: Any = None) -> Tensor:
    return to(x, dtype_of(other.value), copy, memory_format=memory_format)


def _register_cast(name: str, dtype: str) -> None:
    aliasing(f"_cast_{name}")(lambda x: to(x, dtypes.from_name(dtype)))


_CASTS = {"Byte": "uint8", "Char": "int8", "Short": "int16", "Int": "int32", "Long": "int64"}
for _name, _dtype in (_CASTS | {"Half": "float16", "Float": "float32", "Double": "float64"}).items():
    _register_cast(_name, _dtype)


# Other shapes


def _reshaped(x: Tensor, get: Callable[[Any], Any]) -> Tensor:
    """A view that keeps the elements in their order."""
    return x.viewed(get, lambda base, new: shaping.reshape(new, shape_of(base)), contiguous=x.contiguous)


@aliasing("view.default _unsafe_view")
def view(x: Tensor, shape: Sequence[Any]) -> Tensor:
    return _reshaped(x, lambda base: shaping.reshape(base, shape))


@aliasing("reshape prims::reshape _reshape_alias")
def reshape(x: Tensor, shape: Sequence[Any], strides: Any = None) -> Tensor:
    if x.contiguous or x.rank <= 1 or shaping.has_shape(x.value, shape):
        return view(x, shape)
    return x.view_or_copy(F.reshape(x.value, shape), rearranged=x.view is not None)


aliasing("_reshape_copy")(lambda x, shape: Tensor(shaping.reshape(x.value, shape), contiguous=True))
aliasing("view_as")(lambda x, other: view(x, shape_of(other.value)))
aliasing("reshape_as")(lambda x, other: reshape(x, shape_of(other.value)))
aliasing("ravel")(lambda x: view(contiguous(x), [-1]))


@aliasing("flatten.using_ints prims::collapse_view")
def flatten(x: Tensor, first: int, last: int) -> Tensor:
    if x.rank == 0:
        return view(x, [1])
    first, last = axis_index(first, x.rank), axis_index(last, x.rank)
    require(first <= last, "the first axis to flatten comes after the last")
    if first == last:
        return x
    before, after = ([dim(x.value, axis) for axis in axes] for axes in (range(first), range(last + 1, x.rank)))
    # A -1 needs no arithmetic, but has no meaning beside a size of 0.
    is_safe = all(map(known, (*before, *after)))
    return reshape(x, [*before, -1 if is_safe else shaping.count(x.value, range(first, last + 1)), *after])


aliasing("prims::collapse")(lambda x, first, last: clone(flatten(x, first, last)))


@aliasing("unflatten.int")
def unflatten(x: Tensor, axis: int, sizes: Sequence[Any]) -> Tensor:
    axis, shape = axis_index(axis, x.rank), shape_of(x.value)
    rest = product(size for size in sizes if known(size) != -1)
    require(known(rest) != 0 or -1 not in map(known, sizes), "a size of -1 has no meaning beside one of 0")
    sizes = [compute("floordiv", shape[axis], rest) if known(size) == -1 else size for size in sizes]
    return view(x, [*shape[:axis], *sizes, *shape[axis + 1 :]])


aliasing("prims::split_dim")(lambda x, axis, outer: unflatten(x, axis, [outer, -1]))


@aliasing("unsqueeze")
def unsqueeze(x: Tensor, axis: Any) -> Tensor:
    return x.viewed(
        lambda base: F.expand_dims(base, axis), lambda _, new: F.squeeze(new, axis), contiguous=x.contiguous
    )


@aliasing("squeeze prims::squeeze")
def squeeze(x: Tensor, dims: int | Sequence[int] | None = None) -> Tensor:
    candidates = () if dims == [] else axes_of(x.value, dims)
    axes = [axis for axis in candidates if compute("eq", dim(x.value, axis), 1)]
    if not axes:
        return x.alias()
    return x.viewed(
        lambda base: F.squeeze(base, axes), lambda _, new: F.expand_dims(new, axes), contiguous=x.contiguous
    )


def at_least(x: Tensor, rank: int) -> Tensor:
    """`torch.atleast_1d` and its kin."""
    if x.rank >= rank:
        return x
    return unsqueeze(at_least(x, rank - 1), -1 if rank == 3 else 0)


def _register_at_least(rank: int) -> None:
    aliasing(f"atleast_{rank}d.default")(lambda x: at_least(x, rank))
    aliasing(f"atleast_{rank}d.Sequence")(lambda tensors: [at_least(x, rank) for x in tensors])


for _rank in (1, 2, 3):
    _register_at_least(_rank)


# Other orders of the axes


@aliasing("permute prims::transpose")
def permute(x: Tensor, order: Sequence[int]) -> Tensor:
    axes = axis_indices(order, x.rank)
    require(len(axes) == x.rank, f"{x.type} needs {x.rank} axes")
    inverse = [axes.index(axis) for axis in range(x.rank)]
    return x.viewed(lambda base: shaping.permute(base, axes), lambda _, new: shaping.permute(new, inverse))


@aliasing("transpose.int swapaxes swapdims")
def transpose(x: Tensor, first: int = -2, second: int = -1) -> Tensor:
    if x.rank == 0:
        return x.alias()
    order, first, second = list(range(x.rank)), axis_index(first, x.rank), axis_index(second, x.rank)
    order[first], order[second] = second, first
    return permute(x, order)


@aliasing("movedim moveaxis")
def movedim(x: Tensor, source: Any, destination: Any) -> Tensor:
    if x.rank == 0:
        return x.alias()
    source, destination = ([axes] if isinstance(axes, int) else axes for axes in (source, destination))
    return permute(x, shaping.order_after_moving(x.rank, source, destination))


aliasing("t")(lambda x: transpose(x, 0, -1))
aliasing("mT")(lambda x: transpose(x))
aliasing("numpy_T")(lambda x: permute(x, range(x.rank)[::-1]))
aliasing("mH adjoint matrix_H")(lambda x: conj(transpose(x)))


# Repeated elements


@aliasing("expand broadcast_to")
def expand(x: Tensor, shape: Sequence[Any], *, implicit: bool = False) -> Tensor:
    require(len(shape) >= x.rank, f"{x.type} cannot be expanded to {len(shape)} axes")
    if len(shape) == x.rank and all(known(size) == -1 for size in shape):
        return x.alias()
    sizes = [dim(x.value, axis) if known(size) == -1 else size for axis, size in enumerate(shape, -len(shape))]
    return x.viewed(lambda base: shaping.broadcast_to(base, sizes))


aliasing("expand_as")(lambda x, other: expand(x, shape_of(other.value)))


@aliasing("broadcast_tensors")
def broadcast_tensors(tensors: Sequence[Tensor]) -> list[Tensor]:
    shape = broadcast_shapes(*(shape_of(x.value) for x in tensors))
    return [expand(x, shape) for x in tensors]


@aliasing("prims::broadcast_in_dim")
def broadcast_in_dim(x: Tensor, shape: Sequence[Any], places: Sequence[int]) -> Tensor:
    new = [axis for axis in range(len(shape)) if axis not in places]
    return expand(unsqueeze(x, new) if new else x, shape)


@aliasing("meshgrid")
def meshgrid(tensors: Sequence[Tensor], *, indexing: str = "ij") -> list[Tensor]:
    require(indexing in ("ij", "xy"), 'indexing must be "ij" or "xy"')
    vectors, axes = [at_least(x, 1) for x in tensors], list(range(len(tensors)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    shape = [dim(vectors[axis].value, 0) for axis in axes]
    return [broadcast_in_dim(x, shape, [axis]) for x, axis in zip(vectors, axes, strict=True)]


# Some of the elements


@aliasing("slice.Tensor")
def slice_(x: Tensor, axis: int, start: Any = None, stop: Any = None, step: Any = 1) -> Tensor:
    assume(compute("gt", step, 0), "the step of a slice must be positive")
    return x.viewed(
        lambda base: indexing.slice_(base, axis, start, stop, step),
        lambda base, new: scatter.slice_scatter(base, new, axis, start, stop, step),
        contiguous=x.contiguous and axis_index(axis, x.rank) == 0 and known(step) == 1,
    )


@aliasing("select.int")
def select(x: Tensor, axis: int, index: Any) -> Tensor:
    return x.viewed(
        lambda base: F.select(base, axis, index),
        lambda base, new: scatter.select_scatter(base, new, axis, index),
        contiguous=x.contiguous and axis_index(axis, x.rank) == 0,
    )


@aliasing("narrow.default")
def narrow(x: Tensor, axis: int, start: Any, length: Any) -> Tensor:
    size = dim(x.value, axis)
    if known(start) is None:
        start = compute("where", compute("lt", start, 0), compute("add", start, size), start)
    elif start < 0:
        start = compute("add", start, size)
    stop = compute("add", start, length)
    message = f"the part that narrow() takes must lie within axis {axis}"
    assume(compute("ge", compute("min", start, length), 0), message)
    assume(compute("le", stop, size), message)
    part = slice_(x, axis, start, stop)
    if known(length) is None or part.type.shape[axis] is not None:
        return part
    return view(part, [length if other == axis % x.rank else size for other, size in enumerate(shape_of(x.value))])


aliasing("narrow.Tensor")(lambda x, axis, start, length: narrow(x, axis, F.item(start.value), length))


@aliasing("diagonal.default linalg_diagonal")
def diagonal(x: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    return x.viewed(
        lambda base: indexing.diagonal(base, offset, dim1, dim2),
        lambda base, new: scatter.diagonal_scatter(base, new, offset, dim1, dim2),
    )


aliasing("unfold")(lambda x, axis, size, step: x.viewed(lambda base: indexing.windows(base, axis, size, step)))


@aliasing("as_strided")
def as_strided(x: Tensor, shape: Sequence[Any], strides: Sequence[Any], offset: Any = None) -> Tensor:
    if not x.contiguous or (offset is not None and x.view is not None):
        raise Unsupported("it reads memory whose layout is not known; call it on a new, contiguous tensor")
    addresses = F.full((), 0 if offset is None else offset, INT64)
    for axis, (size, stride) in enumerate(zip(shape, strides, strict=True)):
        addresses = F.add(addresses, along(F.multiply(iota(size), stride), axis, len(shape)))
    return x.viewed(lambda base: F.take(shaping.flatten(base), addresses))


@aliasing("as_strided_scatter")
def as_strided_scatter(x: Tensor, values: Tensor, *layout: Any) -> Tensor:
    as_strided(x, *layout)  # refuses an unknown layout
    result = clone(x)
    as_strided(result, *layout).write(cast(values.value, x.type.dtype))
    return result


# Other dtypes


@aliasing("view.dtype prims::view_of_dtype")
def bitcast(x: Tensor, dtype: DType) -> Tensor:
    own = dtype_of(x.value)
    if dtype.itemsize != own.itemsize:
        raise Unsupported("a view as a dtype of another size depends on the machine's byte order")
    if dtype == own:
        return x.alias()
    return x.viewed(lambda base: F.bitcast(base, dtype), lambda _, new: F.bitcast(new, own), contiguous=x.contiguous)


def _is_complex(x: Tensor) -> bool:
    return dtypes.kind(dtype_of(x.value)) == "c"


@aliasing("conj _conj prims::conj")
def conj(x: Tensor) -> Tensor:
    return x.viewed(F.conj, lambda _, new: F.conj(new)) if _is_complex(x) else x


aliasing("_neg_view")(lambda x: x.viewed(F.negative, lambda _, new: F.negative(new)))


@aliasing("real prims::real")
def real(x: Tensor) -> Tensor:
    return x.viewed(F.real, lambda base, new: F.complex(new, F.imag(base))) if _is_complex(x) else x


aliasing("imag prims::imag")(lambda x: x.viewed(F.imag, lambda base, new: F.complex(F.real(base), new)))


def as_pairs(x: Any) -> Any:
    """Complex numbers as a last axis of two real ones."""
    return F.stack([F.real(x), F.imag(x)], -1)


def from_pairs(x: Any) -> Any:
    assume(compute("eq", dim(x, -1), 2), "complex numbers need a last axis of size 2")
    return F.complex(F.select(x, -1, 0), F.select(x, -1, 1))


aliasing("view_as_real")(lambda x: x.viewed(as_pairs, lambda _, new: from_pairs(new), contiguous=x.contiguous))
aliasing("view_as_complex")(lambda x: x.viewed(from_pairs, lambda _, new: as_pairs(new), contiguous=x.contiguous))
