"""Recurrent kernels. One matrix product serves the inputs of all steps, and only the state's is in the loop."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tracedmodule.backends.numpy.backend import kernel
from tracedmodule.backends.numpy.elementwise import relu, sigmoid
from tracedmodule.backends.numpy.products import linear
from tracedmodule.ops.dtypes import Array


def _scan(step: Callable[[Array, Array], Array], inputs: Array, h: Array, reverse: bool) -> tuple[Array, Array]:
    """Every state that `step(input, h)` leads to, and the final one."""
    if len(inputs) == 1:  # a cell
        h = step(inputs[0], h)
        return h[None].copy(), h
    states = np.empty((len(inputs), *h.shape), h.dtype)
    for time in reversed(range(len(inputs))) if reverse else range(len(inputs)):
        states[time] = h = step(inputs[time], h)
    return states, h.copy()


def _both(b_ih: Array | None, b_hh: Array | None) -> Array | None:
    return b_hh if b_ih is None else b_ih if b_hh is None else b_ih + b_hh


@kernel("rnn", recheck=True)
def rnn(
    x: Array, h: Array, w_ih: Array, w_hh: Array, b_ih: Array | None, b_hh: Array | None, reverse: bool, activation: str
) -> tuple[Array, Array]:
    activate: Callable[[Array], Array] = np.tanh if activation == "tanh" else relu
    return _scan(lambda given, h: activate(linear(h, w_hh, given)), linear(x, w_ih, _both(b_ih, b_hh)), h, reverse)


@kernel("gru", recheck=True)
def gru(
    x: Array, h: Array, w_ih: Array, w_hh: Array, b_ih: Array | None, b_hh: Array | None, reverse: bool
) -> tuple[Array, Array]:
    size = h.shape[1]

    def step(given: Array, h: Array) -> Array:
        hidden = linear(h, w_hh, b_hh)
        gates = sigmoid(given + hidden)  # a third of this is unused, but whole arrays are faster than slices
        new = gates[:, :size] * hidden[:, 2 * size :]
        new += given[:, 2 * size :]
        np.tanh(new, out=new)
        state: Array = h - new
        state *= gates[:, size : 2 * size]
        state += new
        return state

    return _scan(step, linear(x, w_ih, b_ih), h, reverse)


@kernel("lstm", recheck=True)
def lstm(
    x: Array,
    h: Array,
    c: Array,
    w_ih: Array,
    w_hh: Array,
    b_ih: Array | None,
    b_hh: Array | None,
    w_hr: Array | None,
    reverse: bool,
) -> tuple[Array, Array, Array]:
    size, cell = c.shape[1], c.copy()
    enter, forget, new, leave = (np.s_[:, gate * size : (gate + 1) * size] for gate in range(4))

    def step(given: Array, h: Array) -> Array:
        nonlocal cell
        summed = linear(h, w_hh, given)
        gates = sigmoid(summed)  # one call for all four costs less than three calls
        cell *= gates[forget]
        cell += gates[enter] * np.tanh(summed[new])
        state: Array = gates[leave] * np.tanh(cell)
        return state if w_hr is None else linear(state, w_hr, None)

    return *_scan(step, linear(x, w_ih, _both(b_ih, b_hh)), h, reverse), cell
