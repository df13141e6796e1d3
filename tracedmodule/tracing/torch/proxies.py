"""The proxies of a torch trace. The model gets real tensors, and these for sizes, other numbers and NumPy arrays.

torch's argument parser takes a `SymInt` wherever an int may stand, and shows the call to the mode before it reads the
value. A subclass of `int` would be read with no guard.
"""

from __future__ import annotations

import sys
from typing import Any

import torch

from tracedmodule import aten
from tracedmodule.ops.types import BOOL
from tracedmodule.tracing.proxy import ScalarProxy, TensorProxy
from tracedmodule.tracing.reachable_state import package_of
from tracedmodule.tracing.torch.tensors import is_tensor


class TorchTensorProxy(TensorProxy):
    """What the tracer knows of a real tensor, and what `tensor.numpy()` gives. ATen works on its `_handle`."""

    __slots__ = ("_handle",)

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._handle: aten.Tensor | None = None

    def _operate(self, method: str, *others: Any) -> Any:
        if others and is_tensor(others[0]):
            if not method.startswith("__r") or method == "__rshift__":
                return NotImplemented
            # torch has declined the array. For a real one, NumPy would compute, and torch wrap the result.
            return torch.as_tensor(super()._operate(method, others[0].numpy()))
        return super()._operate(method, *others)


class _Number:
    """What keeps torch's own Python code for symbolic numbers away from ours."""

    node = None


class NumpyInt(_Number, TorchTensorProxy, torch.SymInt):  # type: ignore[misc]
    """A NumPy integer, such as an element of `np.array(x.shape)`."""


class NumpyFloat(_Number, TorchTensorProxy, torch.SymFloat):  # type: ignore[misc]
    """A NumPy float, such as `np.sqrt(size)`."""


class TorchScalarProxy(_Number, ScalarProxy):
    def _operate(self, method: str, *others: Any) -> Any:
        if others and is_tensor(others[0]):
            return NotImplemented  # the tensor's own operator takes the proxy
        result = super()._operate(method, *others)
        if isinstance(result, ScalarProxy) and result._type == BOOL and self._tracer.is_watching():
            return self._tracer.decided(result)  # type: ignore[attr-defined]
        return result

    def __hash__(self) -> int:
        if package_of(sys._getframe(1).f_globals.get("__name__")) == "einops":
            raise TypeError("a dynamic size is not hashable")  # on which einops does without its cache
        return super().__hash__()


class Int(TorchScalarProxy, torch.SymInt):  # type: ignore[misc]
    pass


class Float(TorchScalarProxy, torch.SymFloat):  # type: ignore[misc]
    pass


class Bool(TorchScalarProxy, torch.SymBool):  # type: ignore[misc]
    pass


SCALAR_CLASSES = {int: Int, float: Float, bool: Bool}
NUMPY_SCALAR_CLASSES = {"i": NumpyInt, "u": NumpyInt, "f": NumpyFloat}


def _as_of_a_number(name: str) -> property:
    return property(lambda proxy: getattr(proxy._real(f".{name}"), name))


# The methods that torch's classes add to a number's would look for their `node`.
for _cls in (Int, Float, NumpyInt, NumpyFloat):
    for _name in ("as_integer_ratio", "bit_length", "conjugate", "is_integer", "hex"):
        setattr(_cls, _name, _as_of_a_number(_name))
