"""Kernels that make tensors or rearrange their elements."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from tracedmodule.backends.torch.backend import DEVICE, kernel
from tracedmodule.backends.torch.tensors import to_tensor, to_torch_dtype
from tracedmodule.ops.dtypes import DType
from tracedmodule.ops.kinds import Ints
from tracedmodule.ops.rules import axis_indices, known_shape
from tracedmodule.ops.table import scalar_array

kernel("reshape")(torch.reshape)
kernel("concatenate")(lambda tensors, axis: torch.cat(tensors, axis))
kernel("stack")(lambda tensors, axis: torch.stack(tensors, axis))
kernel("broadcast_to")(lambda x, shape: x.expand(known_shape(shape)))
kernel("flip")(lambda x, axis: x.flip(axis_indices(axis, x.ndim)))
kernel("roll")(lambda x, shift, axis: x.roll(shift, axis))
kernel("tile")(lambda x, reps: x.tile(reps))
kernel("repeat")(lambda x, repeats, axis: x.repeat_interleave(repeats, axis))
kernel("tril")(lambda x, k: x.tril(k))
kernel("triu")(lambda x, k: x.triu(k))


@kernel("full")
def full(shape: Ints, value: Any, dtype: DType) -> Tensor:
    return to_tensor(scalar_array(value, dtype)).to(DEVICE.get()).expand(known_shape(shape)).clone()


@kernel("arange")
def arange(start: float, stop: float, step: float, dtype: DType) -> Tensor:
    if step == 0:
        raise ValueError("the step is zero")
    whole = float not in (type(start), type(stop), type(step))
    count = -((start - stop) // step) if whole else math.ceil((stop - start) / step)
    steps = torch.arange(max(count, 0), dtype=torch.int64 if whole else torch.float64, device=DEVICE.get())
    return (start + steps * step).to(to_torch_dtype(dtype))


@kernel("transpose")
def transpose(x: Tensor, axes: Ints | None) -> Tensor:
    return x.permute(tuple(reversed(range(x.ndim))) if axes is None else axes)


@kernel("squeeze")
def squeeze(x: Tensor, axis: Ints) -> Tensor:
    if any(x.shape[i] != 1 for i in axis):
        raise ValueError(f"only an axis of size 1 can be removed from the shape {tuple(x.shape)}")
    return x.squeeze(axis)


@kernel("expand_dims")
def expand_dims(x: Tensor, axis: Ints) -> Tensor:
    for place in sorted(axis_indices(axis, x.ndim + len(axis))):
        x = x.unsqueeze(place)
    return x


@kernel("pad")
def pad(x: Tensor, before: Ints, after: Ints, mode: Any, value: Any) -> Tensor:
    widths = list(zip(known_shape(before), known_shape(after), strict=True))
    if mode == "constant":
        flat = [width for pair in reversed(widths) for width in pair]
        if value == 0 and math.copysign(1, value.real) > 0:
            return functional.pad(x, flat)
        # torch's own fill value passes through a float64, which not every int64 survives.
        inside = functional.pad(torch.ones_like(x, dtype=torch.bool), flat)
        fill = to_tensor(np.asarray(value)).to(x.device, x.dtype)
        return torch.where(inside, functional.pad(x, flat), fill)
    for axis, pair in enumerate(widths):
        if any(pair):
            sources = np.pad(np.arange(x.shape[axis]), pair, mode)  # type: ignore[arg-type]
            x = x.index_select(axis, to_tensor(sources).to(x.device))
    return x
