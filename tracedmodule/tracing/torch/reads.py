"""The calls by which a model takes Python values out of a tensor: its shape, its elements, its layout and its text."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any, cast

import torch

from tracedmodule.ops import catalog as F
from tracedmodule.ops import sizes
from tracedmodule.ops.types import Symbolic
from tracedmodule.tracing.proxy import AS_COUNT, AS_LENGTH, real
from tracedmodule.tracing.source_code import is_making_a_message
from tracedmodule.tracing.torch.tracer import TorchTracer

Read = Callable[..., Any]  # takes the tracer, torch's own function, and the call's arguments
READS: dict[str, Read] = {}

# What gives the same for every input, or has no bearing on any answer.
_STATIC = """
    dim ndimension element_size get_device data_ptr const_data_ptr storage_type dim_order has_names is_contiguous
    is_floating_point is_complex is_signed is_conj is_neg is_inference is_pinned is_shared is_distributed is_set_to
    _is_view _is_zerotensor result_type can_cast promote_types requires_grad_ retain_grad register_hook share_memory_
    record_stream __hash__ __dir__ device _parse_to _set_grad_enabled _has_compatible_shallow_copy_type
    _assert_tensor_metadata sym_constrain_range sym_constrain_range_for_size cudnn_is_acceptable _use_cudnn_ctc_loss
"""
STATIC = frozenset(_STATIC.split())


def read(names: str) -> Callable[[Read], Read]:
    def register(function: Read) -> Read:
        READS.update(dict.fromkeys(names.split(), function))
        return function

    return register


def _sizes(tracer: TorchTracer, x: torch.Tensor, axes: Any) -> list[Any]:
    proxy = tracer.proxy_of(x)
    shape = proxy._type.shape
    if all(shape[axis] is not None for axis in axes):
        return [shape[axis] for axis in axes]
    with tracer.recording():
        current, found = tracer.current(proxy), []
        for axis in axes:
            size = sizes.dim(current, axis)
            if isinstance(size, Symbolic):
                size._value = size._ref.example = proxy._value.shape[axis]  # type: ignore[attr-defined]
            found.append(size)
        return found


@read("shape size")
def _size(tracer: TorchTracer, function: Any, x: torch.Tensor, dim: Any = None) -> Any:
    if dim is None:
        return torch.Size(_sizes(tracer, x, range(x.dim())))
    function(x, dim := operator.index(dim))
    return _sizes(tracer, x, [dim])[0]


@read("__len__")
def _length(tracer: TorchTracer, function: Any, x: torch.Tensor) -> Any:
    function(x)
    length = _sizes(tracer, x, [0])[0]
    return length._real(AS_LENGTH) if isinstance(length, Symbolic) else length  # type: ignore[attr-defined]


def fix_sizes(tracer: TorchTracer, x: torch.Tensor, use: str, first_axis: int = 0) -> None:
    """Guard each size of a tensor at its value in the example."""
    for size in _sizes(tracer, x, range(first_axis, x.dim())):
        if isinstance(size, Symbolic):
            tracer.concretize(size, use)


@read("stride sym_stride")
def _stride(tracer: TorchTracer, function: Any, x: torch.Tensor, dim: int | None = None) -> Any:
    """The strides of a contiguous tensor follow its sizes. Those of any other hold only for the example's sizes."""
    if not tracer.is_decomposing:
        with tracer.recording():
            is_contiguous = tracer.handle(x).contiguous
        if is_contiguous and x.numel():
            shape = _sizes(tracer, x, range(x.dim()))
            strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(x.dim()))
            return strides if dim is None else strides[dim]
        fix_sizes(tracer, x, "stride()")
    return x.stride() if dim is None else x.stride(dim)


@read("storage_offset sym_storage_offset")
def _storage_offset(tracer: TorchTracer, function: Any, x: torch.Tensor) -> Any:
    _require_static_if_view(tracer, x, "storage_offset()")
    return x.storage_offset()


def _require_static_if_view(tracer: TorchTracer, x: torch.Tensor, what: str) -> None:
    proxy = tracer.proxy_of(x)
    if proxy._view is not None and not tracer.is_decomposing:
        with tracer.recording():
            whole = tracer.current(proxy._memory.read(None))
        if None in (*whole._type.shape, *proxy._type.shape):
            tracer.refuse(f"{what} of a view depends on sizes in a way that a graph cannot follow. Use a clone")


@read("untyped_storage storage _typed_storage")
def _storage(tracer: TorchTracer, function: Any, x: torch.Tensor) -> Any:
    """Models compare addresses to see if two tensors share memory. Any other use may read the storage's size."""
    if "data_ptr" not in _model_frame().f_code.co_names:
        fix_sizes(tracer, x, "the use of a storage")
        _require_static_if_view(tracer, x, "the storage")
    return tracer.run_for_real(function, (x,), {})


def _model_frame() -> FrameType:
    frame: Any = sys._getframe(1)
    while str(frame.f_globals.get("__name__")).startswith(("tracedmodule.", "torch.")):
        frame = frame.f_back
    return cast(FrameType, frame)


def _as_python(use: str) -> Read:
    def convert(tracer: TorchTracer, function: Any, x: torch.Tensor) -> Any:
        value = tracer.run_for_real(function, (x,), {})
        proxy = tracer.proxy_of(x)
        with tracer.recording():
            if tracer.current(proxy)._origin:
                number = F.item(tracer.current(proxy))
                number._value = x.item()
                if type(value) is bool and type(number._value) is not bool:
                    number = number != 0
                elif use == "int()" and type(number._value) is float:
                    number = sizes.compute("trunc", number)
                tracer.concretize(number, use)
        return value

    return convert


read("__bool__ __nonzero__ is_nonzero")(_as_python("a branch"))
read("__int__")(_as_python("int()"))
read("__float__ __complex__")(_as_python("float()"))


@read("__index__")
def _index(tracer: TorchTracer, function: Any, x: torch.Tensor) -> Any:
    function(x)  # torch's own parser tries this on any tensor, and goes on after a TypeError
    return _as_python(AS_COUNT)(tracer, function, x)


@read("tolist")
def _tolist(tracer: TorchTracer, function: Any, x: torch.Tensor) -> Any:
    """The lengths of the lists are guarded, and their numbers stay dynamic."""
    with tracer.recording():
        is_constant = not tracer.current(x)._origin
    if is_constant:
        return function(x)
    fix_sizes(tracer, x, AS_LENGTH)
    with tracer.watching_torch():
        return [row.tolist() for row in x.unbind()] if x.dim() else x.item()


@read("numpy")
def _numpy(tracer: TorchTracer, function: Any, x: torch.Tensor, **kwargs: Any) -> Any:
    """A proxy of the NumPy front end, on the same memory."""
    tracer.run_for_real(function, (x.detach(),), kwargs)
    with tracer.recording():
        proxy = tracer.current(x)
        array = tracer.step(proxy)._lives_in(proxy._memory, proxy._view)
        return array


@read("__array__")
def _array(tracer: TorchTracer, function: Any, x: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    tracer.concretize(tracer.proxy_of(x), "conversion to a real array")
    return tracer.run_for_real(function, (x, *args), kwargs)


@read("__format__ __repr__")
def _text(tracer: TorchTracer, function: Any, x: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    if not is_making_a_message(_model_frame()):
        tracer.concretize(tracer.proxy_of(x), "making it into text")
    return tracer.run_for_real(function, (x, *map(real, args)), kwargs)
