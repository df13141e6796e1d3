"""Recurrent layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

from tracedmodule import functional as F
from tracedmodule.nn.common import uniform
from tracedmodule.nn.module import Layer
from tracedmodule.ops import sizes
from tracedmodule.ops.rules import one_of, require
from tracedmodule.ops.types import type_of


class _Recurrent(Layer):
    """Its weights are named as `weight_ih_l0` and `bias_hh_l1_reverse` are, by layer and direction."""

    _gates: ClassVar[int]
    input_size: int
    hidden_size: int
    num_layers: int
    bias: bool
    batch_first: bool
    dropout: float
    bidirectional: bool
    proj_size: int

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        *,
        dtype: Any = "float32",
    ) -> None:
        require(not proj_size or isinstance(self, LSTM), "only an LSTM takes proj_size")
        self.input_size, self.hidden_size, self.num_layers, self.bias = input_size, hidden_size, num_layers, bias
        self.batch_first, self.dropout = batch_first, float(dropout)
        self.bidirectional, self.proj_size = bidirectional, proj_size
        rows, width = self._gates * hidden_size, proj_size or hidden_size
        for layer in range(num_layers):
            features = width * len(self._directions()) if layer else input_size
            shapes: dict[str, tuple[int, ...]] = {"weight_ih": (rows, features), "weight_hh": (rows, width)}
            if bias:
                shapes |= {"bias_ih": (rows,), "bias_hh": (rows,)}
            if proj_size:
                shapes["weight_hr"] = (proj_size, hidden_size)
            for direction in self._directions():
                for name, shape in shapes.items():
                    setattr(self, f"{name}_l{layer}{direction}", uniform(shape, hidden_size, dtype))

    def _directions(self) -> tuple[str, ...]:
        return ("", "_reverse") if self.bidirectional else ("",)

    def _scan(self, x: Any, states: list[Any], weights: list[Any], reverse: bool) -> Any:
        """One layer in one direction: every step's output, then each final state."""
        raise NotImplementedError

    def _weights(self, suffix: str) -> list[Any]:
        names = ["weight_ih", "weight_hh", "bias_ih", "bias_hh", *(["weight_hr"] if self.proj_size else [])]
        return [getattr(self, name + suffix, None) for name in names]

    def _run(self, x: Any, given: Sequence[Any] | None, widths: Sequence[int]) -> tuple[Any, list[Any]]:
        """The output and the final states, from the given states or from zeros of these widths."""
        batched, directions = type_of(x).rank != 2, self._directions()
        if not batched:
            x, given = F.expand_dims(x, 1), given and [F.expand_dims(state, 1) for state in given]
        elif self.batch_first:
            x = F.transpose(x, (1, 0, 2))
        if given is None:
            states = [F.full((sizes.dim(x, 1), width), 0, type_of(x).dtype) for width in widths]
        for state in given or ():
            fits = sizes.compute("eq", sizes.dim(state, 0), len(directions) * int(self.num_layers))
            sizes.assume(fits, "the initial state needs an entry for each layer and direction")
        finals: list[list[Any]] = []
        for layer in range(self.num_layers):
            outputs = []
            for direction in directions:
                if given is not None:
                    states = [F.select(state, 0, len(finals)) for state in given]
                output, *final = self._scan(x, states, self._weights(f"_l{layer}{direction}"), bool(direction))
                outputs.append(output)
                finals.append(final)
            x = F.concatenate(outputs, 2) if self.bidirectional else outputs[0]
        require(len(finals) > 0, "num_layers must be positive")
        stacked = [F.stack(each) for each in zip(*finals, strict=True)]
        if not batched:
            return F.squeeze(x, 1), [F.squeeze(state, 1) for state in stacked]
        return F.transpose(x, (1, 0, 2)) if self.batch_first else x, stacked

    def forward(self, input: Any, hx: Any = None) -> tuple[Any, Any]:
        output, (h,) = self._run(input, None if hx is None else [hx], [self.hidden_size])
        return output, h


class RNN(_Recurrent):
    """Elman's recurrent network. A call gives `(output, h)`."""

    _gates = 1
    nonlinearity: str

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        *args: Any,
        **kwargs: Any,
    ) -> None:
        one_of("nonlinearity", nonlinearity, "tanh", "relu")
        super().__init__(input_size, hidden_size, num_layers, *args, **kwargs)
        self.nonlinearity = nonlinearity

    def _scan(self, x: Any, states: list[Any], weights: list[Any], reverse: bool) -> Any:
        return F.rnn(x, *states, *weights, reverse=reverse, activation=self.nonlinearity)


class GRU(_Recurrent):
    """Gated recurrent units. A call gives `(output, h)`."""

    _gates = 3

    def _scan(self, x: Any, states: list[Any], weights: list[Any], reverse: bool) -> Any:
        return F.gru(x, *states, *weights, reverse=reverse)


class LSTM(_Recurrent):
    """Long short-term memory. A call gives `(output, (h, c))`, and `hx` is such a pair too."""

    _gates = 4

    def _scan(self, x: Any, states: list[Any], weights: list[Any], reverse: bool) -> Any:
        return F.lstm(x, *states, *weights, reverse=reverse)

    def forward(self, input: Any, hx: Any = None) -> tuple[Any, Any]:
        require(hx is None or (isinstance(hx, tuple | list) and len(hx) == 2), "hx must be a pair (h, c)")
        output, (h, c) = self._run(input, hx, [self.proj_size or self.hidden_size, self.hidden_size])
        return output, (h, c)
