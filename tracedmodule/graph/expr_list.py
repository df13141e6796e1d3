"""The Exprs of a graph in run order: a doubly linked list whose order keys answer "which comes first?"."""

from __future__ import annotations

from collections.abc import Iterator

from tracedmodule.graph.expr import Expr

_GAP = 2**32


class ExprList:
    """Inserting and removing take amortised constant time. `end` closes the ring and comes after every Expr.

    A loop sees the Exprs that were there when it began, less those removed since.
    """

    __slots__ = ("_length", "end")

    def __init__(self, end: Expr) -> None:
        self.end, self._length = end, 0
        end._next = end._previous = end
        end._order = 2**256

    def __len__(self) -> int:
        return self._length

    def snapshot(self) -> list[Expr]:
        exprs, expr = [], self.end._next
        while expr is not self.end:
            exprs.append(expr)
            expr = expr._next
        return exprs

    def __iter__(self) -> Iterator[Expr]:
        return (expr for expr in self.snapshot() if expr._graph is not None)

    def __reversed__(self) -> Iterator[Expr]:
        return (expr for expr in reversed(self.snapshot()) if expr._graph is not None)

    def extend(self, exprs: list[Expr]) -> None:
        """Add these at the end."""
        last = self.end._previous
        order = 0 if last is self.end else last._order
        for expr in exprs:
            order += _GAP
            last._next, expr._previous, expr._order = expr, last, order
            last = expr
        last._next, self.end._previous = self.end, last
        self._length += len(exprs)

    def insert(self, expr: Expr, before: Expr) -> None:
        previous = before._previous
        expr._previous, expr._next = previous, before
        previous._next = before._previous = expr
        self._length += 1
        low = 0 if previous is self.end else previous._order  # an Input has order 0
        # Take in later Exprs until their keys leave room, then spread them evenly over it.
        crowded, limit = [expr], before
        while limit is not self.end and limit._order - low <= (len(crowded) + 1) ** 2:
            crowded.append(limit)
            limit = limit._next
        step = _GAP if limit is self.end else (limit._order - low) // (len(crowded) + 1)
        for place, moved in enumerate(crowded, 1):
            moved._order = low + place * step

    def remove(self, expr: Expr) -> None:
        expr._previous._next, expr._next._previous = expr._next, expr._previous
        del expr._previous, expr._next
        self._length -= 1
