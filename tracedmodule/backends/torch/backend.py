"""Fits the torch kernels to a step's dtypes, for tensors and for the arrays that a plan passes."""

from __future__ import annotations

from contextvars import ContextVar
from typing import Any

import numpy as np
import torch

from tracedmodule.backends.program import Step
from tracedmodule.backends.registry import Backend, Kernel, add_backend, get_backend
from tracedmodule.backends.torch import unsigned
from tracedmodule.backends.torch.tensors import mapped, to_numpy, to_tensor, to_torch_dtype
from tracedmodule.errors import OpError
from tracedmodule.ops import dtypes
from tracedmodule.ops.table import Op
from tracedmodule.ops.types import TensorType

_BAD_ARGUMENTS = (OpError, RuntimeError, torch.linalg.LinAlgError)
# Where ops that read no tensor put their result.
DEVICE: ContextVar[Any] = ContextVar("device", default="cpu")


class TorchBackend(Backend):
    """Its registered kernels take torch tensors, and never see half precision or unsigned integers past 8 bits."""

    def tensor_kernel(self, step: Step) -> Kernel:
        """The step's kernel on torch tensors of any dtype. As in NumPy, what it cannot take is a `ValueError`."""
        kernel = self._for_dtype(step)

        def checked(*tensors: Any, **attributes: Any) -> Any:
            try:
                return kernel(*tensors, **attributes)
            except (OpError, RuntimeError) as error:
                if type(error) not in _BAD_ARGUMENTS:  # such as running out of memory
                    raise
                raise ValueError(str(error)) from error

        return checked

    def _for_dtype(self, step: Step) -> Kernel:
        op = step.op
        assert isinstance(op, Op)
        kernel, dtype = super()._bind(step), op.shared_dtype(step.args)
        if dtype is None or "dtype" in op.names:  # a cast
            return kernel
        results = [to_torch_dtype(var.type.dtype) for var in step.outputs if isinstance(var.type, TensorType)]
        if dtypes.is_half(dtype) and not op.moves:
            return _in_float32(op, kernel, to_torch_dtype(dtype), results)
        if dtype.kind == "u" and dtype.itemsize > 1:
            return unsigned.in_int64(op, kernel, to_torch_dtype(dtype), results)
        return kernel

    def _bind(self, step: Step) -> Kernel:
        op = step.op
        assert isinstance(op, Op)
        if step.reuses and not op.elementwise:  # the memory is an array's, so NumPy writes into it
            return get_backend("numpy")._bind(step)
        kernel = self.tensor_kernel(step)

        def on_arrays(*arrays: Any, **attributes: Any) -> Any:
            results = mapped(to_numpy, kernel(*mapped(_borrowed, arrays), **attributes))
            return results if op.view else mapped(lambda result: _fresh(result, arrays), results)

        return on_arrays

    def _promises_fresh_memory(self, step: Step) -> bool:
        return True


def _fresh(result: dtypes.Array, operands: tuple[Any, ...]) -> dtypes.Array:
    """Torch returns an operand itself where it has nothing to do, as in a sum over no axes."""
    for operand in operands:
        if type(operand) is tuple:
            result = _fresh(result, operand)
        elif operand is not None and np.may_share_memory(result, operand):
            return result.copy()
    return result


class _Unlocked:
    """Describes a read-only array's memory as writable, the only kind that torch shares."""

    def __init__(self, array: dtypes.Array) -> None:
        self.array = array
        self.__array_interface__ = {**array.__array_interface__, "data": (array.ctypes.data, False)}


def _borrowed(array: Any) -> torch.Tensor:
    """A tensor for a kernel to read. No kernel writes to its arguments, so a read-only weight needs no copy."""
    if isinstance(array, np.ndarray) and not array.flags.writeable:
        array = np.asarray(_Unlocked(array)).view(array.dtype)
    return to_tensor(array)


def _in_float32(op: Op, kernel: Kernel, half: torch.dtype, results: list[torch.dtype]) -> Kernel:
    def widened(*tensors: Any, **attributes: Any) -> Any:
        wide = kernel(*mapped(lambda x: x.float() if x.dtype == half else x, tensors), **attributes)
        return op.pack([x.to(dtype) for x, dtype in zip(op.unpack(wide), results, strict=True)])

    return widened


BACKEND = TorchBackend("torch")
add_backend(BACKEND)
kernel = BACKEND.kernel
