"""Finding out whether the graph is right for sizes of 1, by running it and the source on a cut example.

Export records many guards that exclude size 1 for no reason of the model's, and misses some that do matter.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import sympy
import torch
from torch.utils._sympy.functions import Max

from tracedmodule.errors import GuardError
from tracedmodule.tracing.torch import guards
from tracedmodule.tracing.torch.capture import Capture
from tracedmodule.tracing.torch.guards import Assumption
from tracedmodule.tracing.torch.lines import at
from tracedmodule.tracing.torch.recording import Axis

Run = Callable[[Sequence[Any]], Any]


class Probing:
    """The guards for one capture: `assumptions` starts without those that probing may drop, and `settle` decides."""

    def __init__(self, captured: Capture, tensors: Sequence[torch.Tensor], names: Sequence[str]) -> None:
        self.notes: list[str] = []
        self._tensors, self._sizes = tensors, captured.sizes()
        self._axes: dict[Any, Axis] = {}
        for axis, size in self._sizes.items():
            if size.is_Symbol:
                self._axes.setdefault(size, axis)
        self._example = {symbol: sympy.Integer(tensors[i].shape[axis]) for symbol, (i, axis) in self._axes.items()}
        self._names = {symbol: f"{names[i]}.shape[{axis}]" for symbol, (i, axis) in self._axes.items()}
        kept, size_one = guards.reduce(captured.assumptions, captured.ranges)
        self._doubts: dict[Any, Assumption] = {}  # for each symbol, the first guard that objects to its being 1
        self.assumptions = [self._relaxed(assumption) for assumption in kept]
        for assumption in size_one:
            symbols = assumption.condition.free_symbols
            if not symbols <= self._axes.keys():
                self.assumptions.append(assumption)
            for symbol in (symbol for symbol in self._axes if symbol in symbols):
                self._doubts.setdefault(symbol, assumption)

    def _holds(self, condition: Any, symbol: Any, size: int) -> bool:
        return not guards.fails(condition, self._example | {symbol: sympy.Integer(size)})

    def _relaxed(self, assumption: Assumption) -> Assumption:
        """A guard that says more than "not 1" keeps the rest, and treats a size of 1 as it does one of 2."""
        condition = assumption.condition
        for symbol in (symbol for symbol in self._axes if symbol in assumption.condition.free_symbols):
            if [self._holds(condition, symbol, size) for size in (1, 2, 3)] == [False, True, True]:
                self._doubts.setdefault(symbol, assumption)
                condition = condition.xreplace({symbol: Max(symbol, 2)})
        return assumption._replace(condition=condition)

    def _groups(self) -> Iterator[tuple[Any, ...]]:
        """The sizes to cut together: each alone, those that look alike, and the doubted with each and all others."""
        yield from ((symbol,) for symbol in self._axes)
        yield from map(self._twins, self._axes)
        yield from (pair for pair in itertools.combinations(self._axes, 2) if self._doubts.keys() & pair)
        if self._doubts:
            yield tuple(symbol for symbol in self._axes if symbol in self._doubts)
            yield tuple(self._axes)

    def _twins(self, symbol: Any) -> tuple[Any, ...]:
        """Sizes that export may have left unrelated, as the batch sizes of token ids and their mask."""
        marks = {other: (axis, self._example[other]) for other, (_, axis) in self._axes.items()}
        return tuple(other for other, mark in marks.items() if mark == marks[symbol])

    def _cut(self, symbols: Sequence[Any]) -> list[torch.Tensor]:
        values = self._example | dict.fromkeys(symbols, sympy.Integer(1))
        tensors = list(self._tensors)
        for (number, axis), size in self._sizes.items():
            if size.free_symbols.intersection(symbols):
                length = min(max(int(size.xreplace(values)), 1), tensors[number].shape[axis])
                tensors[number] = tensors[number].narrow(axis, 0, length).contiguous()
        return tensors

    def settle(self, source: Run, traced: Run, agree: Callable[[Any, Any], bool]) -> bool:
        """Probe a graph that has only `assumptions` as guards. Returns whether it needs more, which are added."""

        def outcome(group: tuple[Any, ...]) -> bool | None:
            """Whether both give the same answer; None if the graph refuses the input or the source fails on it."""
            tensors = self._cut(group)
            try:
                got = traced(tensors)
            except GuardError:
                return None
            except Exception:  # a kernel that fails here is refused more clearly by a guard
                return False
            try:
                return agree(got, source(tensors))
            except Exception:
                return None

        added: list[Assumption] = []
        differing: list[set[Any]] = []
        confirmed: set[Any] = set()
        for group in dict.fromkeys(self._groups()):
            if not any(smaller <= set(group) for smaller in differing):
                if (same := outcome(group)) is False:
                    differing.append(set(group))
                    line = next((self._doubts[symbol].line for symbol in group if symbol in self._doubts), None)
                    added.append(Assumption(sympy.Or(*(sympy.Ge(symbol, 2) for symbol in group)), line))
                elif same:
                    confirmed.update(group)
        for symbol in self._axes:
            if symbol in self._doubts and {symbol} not in differing:
                if symbol in confirmed:
                    self.notes.append(self._note(symbol))
                else:
                    added.append(Assumption(sympy.Ge(symbol, 2), self._doubts[symbol].line))
        self.assumptions += added
        return bool(added)

    def _note(self, symbol: Any) -> str:
        return (
            f"torch's guard that {self._names[symbol]} is not 1{at(self._doubts[symbol].line)} was dropped: "
            "the source and the graph agree on the example cut to that size, which is evidence and not proof"
        )
