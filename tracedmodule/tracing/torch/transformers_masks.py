"""The attention masks that transformers makes with `torch.vmap`, which would fix the sizes.

Such a mask is a function of four indices. If it treats each element alone, broadcasting gives the same mask.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch

from tracedmodule.tracing.patcher import Handler
from tracedmodule.tracing.reachable_state import Name
from tracedmodule.tracing.torch.tensors import tensors_of

_ARITHMETIC = "add sub mul div truediv floordiv floor_divide mod remainder neg abs minimum maximum clamp"
_LOGIC = "eq ne lt le gt ge and or xor invert logical_and logical_or logical_not where to bool long int float"
_ELEMENTWISE = frozenset(f"{_ARITHMETIC} {_LOGIC}".split())
_OF_THE_KIND = frozenset({"device", "dtype", "new_ones", "new_zeros"})  # these read neither elements nor sizes


class _NotElementwise(Exception):
    pass


def _name_of(function: Any) -> str:
    name: str = (function.__self__ if function.__name__ == "__get__" else function).__name__
    return name.removeprefix("__r").strip("_") if name.startswith("__") else name


class _Elementwise(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Stops at a call that might tell a tensor of all indices from one index."""

    def __init__(self, grids: Sequence[torch.Tensor]) -> None:
        super().__init__()
        self._grids = {id(grid): grid for grid in grids}

    def is_element(self, value: object) -> bool:
        """Whether `torch.vmap` would show this as a scalar."""
        return id(value) in self._grids or isinstance(value, int) or (torch.is_tensor(value) and value.dim() == 0)  # type: ignore[attr-defined]

    def _is_lookup(self, table: torch.Tensor, key: Any) -> bool:
        indices = key if isinstance(key, tuple) else (key,)
        are_integers = all(self.is_element(index) and getattr(index, "dtype", None) != torch.bool for index in indices)
        return id(table) not in self._grids and len(indices) == table.dim() and are_integers

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        tensors, name = list(tensors_of((args, kwargs or {}))), _name_of(function)
        if name in _OF_THE_KIND or not any(id(tensor) in self._grids for tensor in tensors):
            return function(*args, **kwargs or {})
        is_elementwise = name in _ELEMENTWISE and function.__name__ not in ("__bool__", "__int__", "__float__")
        if not (self._is_lookup(*args) if name == "getitem" else is_elementwise and all(map(self.is_element, tensors))):
            raise _NotElementwise
        result = function(*args, **kwargs or {})
        if not torch.is_tensor(result):
            raise _NotElementwise
        self._grids[id(result)] = result
        return result


def _expansion(tracer: Any, with_vmap: Any, mask_function: Any) -> Callable[..., torch.Tensor]:
    def mask(*indices: torch.Tensor) -> torch.Tensor:
        grids = [
            index[tuple(slice(None) if axis == own else None for axis in range(len(indices)))]
            for own, index in enumerate(indices)
        ]
        mode = _Elementwise(grids)
        try:
            with mode:
                result = mask_function(*grids)
            if torch.is_tensor(result) and mode.is_element(result):
                return result.expand([index.shape[0] for index in indices]).clone()
        except _NotElementwise:
            pass
        return with_vmap(mask_function)(*indices)

    return mask


def mask_patches() -> list[tuple[Name, Handler]]:
    """None unless that part of transformers is imported."""
    name = Name(getattr(sys.modules.get("transformers.masking_utils"), "__dict__", {}), "_vmap_expansion_sdpa")
    return [(name, _expansion)] if name.get() else []
