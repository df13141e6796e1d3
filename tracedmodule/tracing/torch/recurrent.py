"""Stand-ins for torch's recurrent ops, whose own shape functions loop over the steps and so fix their number."""

from __future__ import annotations

from typing import Any

import torch

_LIBRARY = torch.library.Library("tracedmodule", "FRAGMENT")
_REST = (
    "Tensor[] params, bool has_biases, int num_layers, float dropout, bool train, bool bidirectional, bool batch_first"
)

STAND_INS: dict[Any, Any] = {}  # by the function that torch's layers call
ORIGINALS: dict[Any, Any] = {}  # the ATen op for each stand-in


def _shapes(x: torch.Tensor, state: Any, *rest: Any) -> tuple[torch.Tensor, ...]:
    *_, bidirectional, _ = rest
    states = state if isinstance(state, list) else [state]
    steps = x.new_empty((*x.shape[:2], states[0].shape[2] * (2 if bidirectional else 1)))
    return steps, *(x.new_empty(part.shape) for part in states)


def _define(name: str, state: str, results: int) -> None:
    _LIBRARY.define(f"{name}(Tensor input, {state} hx, {_REST}) -> ({', '.join(['Tensor'] * results)})")
    stand_in = getattr(torch.ops.tracedmodule, name).default
    torch.library.register_fake(stand_in, _shapes, lib=_LIBRARY)
    STAND_INS[getattr(torch, name)] = stand_in
    ORIGINALS[stand_in] = getattr(torch.ops.aten, name).input


_define("lstm", "Tensor[]", 3)
for _name in ("gru", "rnn_tanh", "rnn_relu"):
    _define(_name, "Tensor", 2)


def swapped(function: Any, args: tuple[Any, ...]) -> Any:
    """The stand-in for a recurrent op on a padded batch; any other function itself."""
    padded = len(args) == 9 and isinstance(args[3], bool)
    return STAND_INS.get(function, function) if padded else function
