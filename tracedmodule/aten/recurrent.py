"""torch's stacks of recurrent layers, as one op for each layer and direction."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracedmodule.aten import packing
from tracedmodule.aten.dtypes import cast, dtype_of
from tracedmodule.aten.random import dropped
from tracedmodule.aten.registry import adapter
from tracedmodule.ops import catalog as F
from tracedmodule.ops.shaping import iota, positions, swap_axes
from tracedmodule.ops.sizes import dim

_SATURATING = 3e4  # a gate with this input is exactly 0 or 1, and it fits every float dtype
_LAYERS: dict[str, Callable[..., Any]] = {
    "lstm": F.lstm,
    "gru": F.gru,
    "rnn_tanh": functools.partial(F.rnn, activation="tanh"),
    "rnn_relu": functools.partial(F.rnn, activation="relu"),
}


def _states(given: Any) -> Sequence[Any]:
    """An LSTM has a list of two states, and the others have one."""
    return given if isinstance(given, list | tuple) else [given]


def _stack(
    layer: Callable[..., Any],
    x: Any,
    initial: Any,
    weights: Sequence[Any],
    has_biases: bool,
    depth: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool = False,
) -> Any:
    directions = (False, True) if bidirectional else (False,)
    per_pass = len(weights) // (depth * len(directions))
    x = swap_axes(x, 0, 1) if batch_first else x
    finals: list[Sequence[Any]] = []
    for level in range(depth):
        x = dropped(x, dropout) if train and level else x
        outputs = []
        for reverse in directions:
            done = len(finals)
            own = list(weights[done * per_pass : (done + 1) * per_pass])
            if not has_biases:
                own[2:2] = [None, None]
            output, *final = layer(x, *(F.select(state, 0, done) for state in _states(initial)), *own, reverse=reverse)
            outputs.append(output)
            finals.append(final)
        x = F.concatenate(outputs, 2) if bidirectional else outputs[0]
    return swap_axes(x, 0, 1) if batch_first else x, *map(F.stack, zip(*finals, strict=True))


def _packed_stack(layer: Callable[..., Any], data: Any, batch_sizes: Any, initial: Any, *options: Any) -> Any:
    occupied = packing.occupancy(batch_sizes, dim(_states(initial)[0], 1))
    uneven = functools.partial(_up_to_lengths, layer, occupied)
    output, *finals = _stack(uneven, packing.unpacked(data, occupied), initial, *options)
    return packing.packed(output, occupied), *finals


def _up_to_lengths(layer: Callable[..., Any], occupied: Any, x: Any, *arguments: Any, reverse: bool) -> Any:
    """One layer and direction, on sequences that end where `occupied` does."""
    last, columns = F.subtract(packing.lengths_of(occupied), 1), iota(dim(x, 1))
    steps = positions(occupied, 0)
    backwards = [F.where(occupied, F.subtract(last, steps), steps), columns] if reverse else None
    x = F.index(x, backwards) if backwards else x
    if layer is F.lstm:
        h, c, w_ih, *rest = arguments
        x, w_ih = _holding_cell(x, w_ih, occupied)
        arguments = (h, c, w_ih, *rest)
    output, _, *cell = layer(x, *arguments)
    return F.index(output, backwards) if backwards else output, F.index(output, [last, columns]), *cell


def _holding_cell(x: Any, w_ih: Any, occupied: Any) -> tuple[Any, Any]:
    """Add a feature that is 1 past a sequence's end, and there shuts the input gate and opens the forget gate."""
    dtype = dtype_of(x)
    pulls = F.repeat(np.array([[-_SATURATING], [_SATURATING], [0], [0]], dtype), dim(w_ih, 0) // 4, 0)
    is_past = F.expand_dims(F.invert(occupied), 2)
    return F.concatenate([F.where(is_past, 0, x), cast(is_past, dtype)], 2), F.concatenate([w_ih, pulls], 1)


def _cell(layer: Callable[..., Any], x: Any, initial: Any, *weights: Any) -> Any:
    _, *final = layer(F.expand_dims(x, 0), *_states(initial), *weights)
    return tuple(final) if len(final) > 1 else final[0]


for _name, _layer in _LAYERS.items():
    adapter(f"{_name}.input")(functools.partial(_stack, _layer))
    adapter(f"{_name}.data")(functools.partial(_packed_stack, _layer))
    adapter(f"{_name}_cell")(functools.partial(_cell, _layer))
