"""torch's stacks of recurrent layers, as one op for each layer and direction."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from tracedmodule.aten.errors import Random
from tracedmodule.aten.registry import adapter
from tracedmodule.aten.shapes import swap_axes
from tracedmodule.ops import catalog as F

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
    batch_first: bool,
) -> Any:
    if train and dropout > 0 and depth > 1:
        raise Random
    directions = (False, True) if bidirectional else (False,)
    per_pass = len(weights) // (depth * len(directions))
    x = swap_axes(x, 0, 1) if batch_first else x
    finals: list[Sequence[Any]] = []
    for _ in range(depth):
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


def _cell(layer: Callable[..., Any], x: Any, initial: Any, *weights: Any) -> Any:
    _, *final = layer(F.expand_dims(x, 0), *_states(initial), *weights)
    return tuple(final) if len(final) > 1 else final[0]


for _name, _layer in _LAYERS.items():
    adapter(f"{_name}.input")(functools.partial(_stack, _layer))
    adapter(f"{_name}_cell")(functools.partial(_cell, _layer))
