"""uint16, uint32 and uint64, for which torch has almost no arithmetic, computed in int64.

The first two fit. A uint64 wraps, which leaves sums, products and bits right; order and division need more care.
"""

from __future__ import annotations

from typing import Any

import torch

from tracedmodule.backends.registry import Kernel
from tracedmodule.backends.torch.tensors import mapped
from tracedmodule.ops import dtypes
from tracedmodule.ops.table import Op

_TOP_BIT = -(2**63)


def _at_least(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    return (x ^ _TOP_BIT) >= (y ^ _TOP_BIT)


def _right_shift(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    halved = (x >> 1) & ~_TOP_BIT
    return torch.where(y == 0, x, halved >> (y - 1))


def _floor_divide(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    """Half of `x` is a positive int64, and twice its quotient is short by at most one."""
    estimate = torch.where(y > 0, (((x >> 1) & ~_TOP_BIT) // y.clamp(min=1)) << 1, 0)
    return torch.where(y == 0, 0, estimate + _at_least(x - estimate * y, y))


def _remainder(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    return torch.where(y == 0, 0, x - _floor_divide(x, y) * y)


def _power(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    # Modulo 2**64, odd numbers repeat their powers every 2**62, and even ones reach zero long before.
    return x ** torch.where(y < 0, (y & ~_TOP_BIT) | 2**62, y)


_UINT64: dict[str, Kernel] = {
    "abs": torch.clone,
    "relu": torch.clone,
    "sign": lambda x: (x != 0).long(),
    "right_shift": _right_shift,
    "floor_divide": _floor_divide,
    "remainder": _remainder,
    "fmod": _remainder,
    "power": _power,
}


def in_int64(op: Op, kernel: Kernel, unsigned: torch.dtype, results: list[torch.dtype]) -> Kernel:
    """`kernel` for tensors of the dtype `unsigned`."""
    wraps = unsigned == torch.uint64
    kernel = _UINT64.get(op.name, kernel) if wraps else kernel
    compares = op.accepts in (dtypes.ORDERED, dtypes.REAL) and op.name not in _UINT64
    shared = [param.kind.shared for param in op.params]

    def widened(*tensors: Any, **attributes: Any) -> Any:
        # Flipping the top bit gives uint64 its order among the int64.
        flip = _TOP_BIT if wraps and (compares or attributes.get("reduce") in ("max", "min")) else 0
        if type(attributes.get("value")) is int and attributes["value"] >= 2**63:
            attributes["value"] -= 2**64
        wide = [mapped(lambda x: x.long() ^ flip, t) if own else t for t, own in zip(tensors, shared, strict=False)]
        found = zip(op.unpack(kernel(*wide, **attributes)), results, strict=True)
        return op.pack([(x ^ flip).to(unsigned) if dtype == unsigned else x for x, dtype in found])

    return widened
