"""The methods and operators of `megengine.Tensor`."""

from __future__ import annotations

from typing import Any

from tracedmodule.compat.megengine.adapters import indexing, layout, quantised, reduction  # noqa: F401  (they register)
from tracedmodule.compat.megengine.adapters.elemwise import compare, elemwise
from tracedmodule.compat.megengine.adapters.registry import FUNCTIONS, METHODS, Adapter, registered
from tracedmodule.compat.megengine.tensor import Tensor
from tracedmodule.ops import catalog as F

_UNARY = {"neg": "negate", "invert": "not", "abs": "abs", "round": "round", "floor": "floor", "ceil": "ceil"}
_BINARY = {"truediv": "true_div", "floordiv": "floor_div", "lshift": "shl", "rshift": "shr"}
_BINARY |= {name: name for name in ["add", "sub", "mul", "mod", "pow", "and", "or", "xor"]}
_COMPARISONS = {"eq": "eq", "ne": "neq", "lt": "lt", "le": "leq", "gt": "gt", "ge": "geq"}


def _with_mode(compute: Adapter, mode: str) -> Adapter:
    return lambda *operands: compute(mode, *operands)


def _binary(name: str, compute: Adapter) -> None:
    METHODS[f"__{name}__"] = compute
    METHODS[f"__r{name}__"] = lambda self, value: compute(value, self)
    METHODS[f"__i{name}__"] = lambda self, value: self.reset(compute(self, value))


METHODS.update({f"__{name}__": _with_mode(elemwise, mode) for name, mode in _UNARY.items()})
METHODS.update({f"__{name}__": _with_mode(compare, mode) for name, mode in _COMPARISONS.items()})
METHODS.update({name: FUNCTIONS[name] for name in ("sum", "prod", "min", "max", "mean", "flatten")})
for _name, _mode in _BINARY.items():
    _binary(_name, _with_mode(elemwise, _mode))
_binary("matmul", reduction.matmul)


def _spread(args: tuple[Any, ...]) -> Any:
    """A shape or a pattern, which may be given whole or item by item."""
    return args[0] if len(args) == 1 and (args[0] is None or isinstance(args[0], list | tuple)) else args


@registered(METHODS, "__pos__")
def _itself(self: Tensor) -> Any:
    return self


@registered(METHODS, "__new__")
def _new(cls: Any, data: Tensor, dtype: Any = None, *others: Any, **options: Any) -> Any:
    return (data if dtype is None else quantised.astype(data, dtype)).copy()


@registered(METHODS, "detach")
def _detach(self: Tensor) -> Any:
    return self.copy() if self.dtype.kind != "f" else F.detach(self.value)


@registered(METHODS, "reshape")
def _reshape(self: Tensor, *args: Any) -> Any:
    return layout.reshape(self, args)


@registered(METHODS, "transpose")
def _transpose(self: Tensor, *args: Any) -> Any:
    return layout.transpose(self, _spread(args))


@registered(METHODS, "_broadcast")
def _broadcast(self: Tensor, *args: Any) -> Any:
    return layout.broadcast_to(self, _spread(args))
