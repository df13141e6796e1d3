"""What all NumPy kernels share: registration, half precision, and the checks that dynamic sizes put off."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracedmodule.backends import in_place
from tracedmodule.backends.executor import Executor, Instrument
from tracedmodule.backends.numpy.chains import Chain, is_link
from tracedmodule.backends.numpy.half_products import with_half_products_in_blocks
from tracedmodule.backends.numpy.parts import as_one_call
from tracedmodule.backends.numpy.repeated_heads import without_repeated_heads
from tracedmodule.backends.numpy.weight_layout import lay_out_weights
from tracedmodule.backends.numpy.widening import widening_kernel, without_widening
from tracedmodule.backends.passes.fusion import fuse
from tracedmodule.backends.program import Program, Step
from tracedmodule.backends.registry import Backend, K, Kernel, add_backend
from tracedmodule.errors import OpError
from tracedmodule.ops import dtypes
from tracedmodule.ops.dtypes import FLOAT32, DType
from tracedmodule.ops.table import Op
from tracedmodule.ops.types import TensorType


class _Executor(Executor):
    def __call__(self, inputs: Sequence[Any], instrument: Instrument | None = None) -> list[Any]:
        return as_one_call(super().__call__, inputs, instrument)


class NumpyBackend(Backend):
    """Wraps a kernel only where a step's types call for it, so that most steps are one bare NumPy call."""

    def __init__(self) -> None:
        super().__init__("numpy")
        self.rechecked: set[str] = set()

    def _bind(self, step: Step) -> Kernel:
        assert isinstance(step.op, Op)
        function = widening_kernel(step) or self._for_dtype(step.op, step.args)
        if step.reuses:
            function = in_place.reusing(step, function)
        if step.op.name in self.rechecked and not _is_static(step):
            return _rechecking(step.op, function)
        return function

    def _compile(self, program: Program) -> Executor:
        passes = [without_widening, without_repeated_heads, with_half_products_in_blocks, lay_out_weights]
        return _Executor(program, self, passes, [self._fuse])

    def _fuse(self, program: Program) -> Program:
        return fuse(program, is_link, lambda steps: Chain(steps, self._bind, self._for_dtype).as_step())

    def _promises_fresh_memory(self, step: Step) -> bool:
        return True

    def compute(self, op: Op, args: tuple[Any, ...]) -> Any:
        """Run an op at once, on bound arguments that its rule has accepted."""
        if op.decompose and not self._has_kernel(op):
            return op.decompose(*args)
        args = op.with_tensor_operands(args)
        attributes = dict(zip(op.names[op.positional :], args[op.positional :], strict=True))
        with np.errstate(all="ignore"):
            result = self._for_dtype(op, args)(*args[: op.positional], **attributes)
        return op.pack([np.asarray(tensor) for tensor in op.unpack(result)])

    def _for_dtype(self, op: Op, args: tuple[Any, ...]) -> Kernel:
        function = self._kernels[op.name, op.version]
        dtype = None if op.only_moves(args) else op.shared_dtype(args)
        return _in_float32(function, dtype) if dtype is not None and dtypes.is_half(dtype) else function


BACKEND = NumpyBackend()
add_backend(BACKEND)


def kernel(name: str, *, recheck: bool = False) -> Callable[[K], K]:
    """A decorator that registers an op's kernel.

    `recheck` is for a kernel that could broadcast or misread sizes that the op forbids. A step whose sizes were
    dynamic when its rule ran is then put to the rule again with the real ones.
    """
    if recheck:
        BACKEND.rechecked.add(name)
    return BACKEND.kernel(name)


def _is_static(step: Step) -> bool:
    return all(isinstance(var.type, TensorType) and None not in var.type.shape for var in step.inputs())


def _rechecking(op: Op, function: Kernel) -> Kernel:
    accepted = None

    def checked(*tensors: Any, **attributes: Any) -> Any:
        nonlocal accepted
        sizes = [tensor.shape for tensor in tensors if tensor is not None], attributes
        if sizes != accepted:
            try:
                op.infer((*tensors, *(attributes[name] for name in op.names[op.positional :])))
            except OpError as error:
                raise ValueError(str(error)) from None  # the input is at fault, not the graph
            accepted = sizes
        return function(*tensors, **attributes)

    return checked


def _in_float32(function: Kernel, half: DType) -> Kernel:
    def widened(*tensors: Any, **attributes: Any) -> Any:
        return _recast(function(*_recast(tensors, half, FLOAT32), **attributes), FLOAT32, half)

    return widened


def _recast(value: Any, old: DType, new: DType) -> Any:
    if isinstance(value, tuple | list):
        return tuple(_recast(item, old, new) for item in value)
    return value.astype(new) if value is not None and value.dtype == old else value
