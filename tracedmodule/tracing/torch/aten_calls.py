"""Calling `aten` for the ops of an exported graph, whose results are known as fake tensors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import is_concrete_int
from torch.utils._pytree import tree_map_only

from tracedmodule import aten
from tracedmodule.backends.torch.tensors import to_numpy_dtype
from tracedmodule.errors import OpError
from tracedmodule.ops import dispatch, sizes
from tracedmodule.ops.types import Shape, TensorType, compatible, type_of

_LEFT_TO_TORCH = ("as_strided", "chunk", "tensor_split", "instance_norm", "_assert", "sym_constrain")


def supports(op: Any) -> bool:
    if not isinstance(op, torch._ops.OpOverload) or op._schema.is_mutable or op._opname.startswith(_LEFT_TO_TORCH):
        return False
    return aten.supports(f"{op._schema.name}.{op._overloadname}")


def is_random(op: Any) -> bool:
    return torch.Tag.nondeterministic_seeded in op.tags or op._schema.name in ("prims::normal", "prims::uniform")


def static_shape(fake: Any) -> Shape:
    """A fake tensor's shape, with None for each size that torch keeps symbolic."""
    return tuple(int(size) if is_concrete_int(size) else None for size in fake.shape)


def call(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any], result: Any) -> Any:
    """Do an op. Among several results, an `Unsupported` takes the place of any that cannot be given."""
    name, interpreter = f"{op._schema.name}.{op._overloadname}", dispatch.current()

    def concretize(value: Any, use: str) -> Any:
        """A number of pieces, or whether an axis is squeezed."""
        if isinstance(result, tuple | list):
            seen = len(result)
        elif op._opname == "squeeze":
            seen = result.dim() < len(args[0].type.shape) - (len(args) == 1) * args[0].type.shape.count(1)
        else:
            raise aten.Unsupported("it needs a static size")
        sizes.assume(sizes.compute("eq", value, seen), f"{op._opname}() gave another shape in the trace")
        return seen

    if op._opname in ("view", "reshape", "_unsafe_view") and isinstance(args[1], list | tuple):
        pairs = zip(args[1], static_shape(result), strict=True)
        args = (args[0], [size if fixed is None else fixed for size, fixed in pairs])
    if interpreter is not dispatch.EAGER:
        vars(interpreter)["concretize"] = concretize
    try:
        args, kwargs = tree_map_only(torch.dtype, to_numpy_dtype, (args, kwargs))
        with aten.default_dtype(to_numpy_dtype(torch.get_default_dtype())):
            return _checked(aten.call(name, args, kwargs), result)
    except OpError as error:
        raise aten.Unsupported(str(error)) from None
    finally:
        vars(interpreter).pop("concretize", None)


def _checked(value: Any, fake: Any) -> Any:
    if isinstance(fake, tuple | list):
        return tuple(_checked(one, its_fake) for one, its_fake in zip(value, fake, strict=True))
    if not isinstance(value, aten.Tensor):
        return value
    if value.missing:
        return value.missing
    if fake.layout != torch.strided:
        raise aten.Unsupported(f"its result has the layout {fake.layout}, and only dense tensors are supported")
    expected = TensorType(to_numpy_dtype(fake.dtype), static_shape(fake))
    if not compatible(type_of(value.value), expected):
        raise aten.Unsupported(f"torch gives {expected} for these arguments, and our ops would give {value.type}")
    return value.value
