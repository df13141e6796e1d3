"""Arrays to tensors and back, sharing memory where both libraries can describe it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from tracedmodule.errors import OpError
from tracedmodule.ops import dtypes
from tracedmodule.ops.accumulation import SHORT_SUM
from tracedmodule.ops.dtypes import Array, DType

_NAME_OF = {getattr(torch, name): name for name in dtypes.NAMES}


def to_torch_dtype(dtype: DType) -> torch.dtype:
    return getattr(torch, dtypes.name_of(dtype))


def to_numpy_dtype(dtype: torch.dtype) -> DType:
    """Raises `OpError` for a dtype that the op table lacks, such as a float8 or a quantized one."""
    if dtype not in _NAME_OF:
        raise OpError(f"{dtype} is not supported; the dtypes are {', '.join(dtypes.NAMES)}")
    return dtypes.from_name(_NAME_OF[dtype])


def to_numpy(tensor: torch.Tensor) -> Array:
    """The tensor's values. A plain CPU tensor shares its memory, so copy the array to keep it apart."""
    dtype = to_numpy_dtype(tensor.dtype)
    if tensor.dtype == torch.bfloat16:
        tensor = tensor.detach().resolve_neg().view(torch.int16)
    array: Array = tensor.numpy(force=True).view(dtype)
    return array


def to_tensor(array: Array | np.generic) -> torch.Tensor:
    """A CPU tensor on the array's memory, or on a copy if that is read-only, reversed, unaligned or byte-swapped."""
    array = np.asarray(array)
    dtype = dtypes.as_dtype(array.dtype)
    whole_steps = all(stride >= 0 and stride % dtype.itemsize == 0 for stride in array.strides)
    if not (array.flags.writeable and array.flags.aligned and whole_steps and array.dtype == dtype):
        array = array.astype(dtype, order="C")
    if dtypes.name_of(dtype) == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def mapped(function: Callable[[Any], Any], value: Any) -> Any:
    """A kernel's arguments or results, with `function` applied to each tensor in them."""
    if isinstance(value, tuple):
        return tuple([mapped(function, item) for item in value])
    return None if value is None else function(value)


def has_values(tensor: torch.Tensor) -> bool:
    """Whether there are elements to check, which a tensor on the "meta" device never has."""
    return bool(tensor.numel()) and not tensor.is_meta


def for_adding(x: torch.Tensor, terms: int) -> torch.Tensor:
    """`x`, in float64 if a kernel that adds this many terms in turn would drift. A GPU's kernels add in a tree."""
    return x.double() if terms > SHORT_SUM and x.is_cpu else x
