"""The Exprs of a graph in run order: a doubly linked list whose order keys answer "which comes first?"."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Generic, Protocol, Self, TypeVar

_GAP = 2**32


class Link(Protocol):
    """What the list needs of an Expr. One that has been removed has no `parent`."""

    next: Self
    previous: Self
    order: int

    @property
    def parent(self) -> object: ...


E = TypeVar("E", bound=Link)


class ExprList(Generic[E]):
    """Inserting and removing take amortised constant time. `end` closes the ring and comes after every Expr.

    A loop sees the Exprs that were there when it began, less those removed since.
    """

    __slots__ = ("_length", "_listed", "end")

    def __init__(self, end: E) -> None:
        self.end, self._length = end, 0
        self._listed: list[E] | None = []  # the Exprs in order, kept until the next change
        end.next = end.previous = end
        end.order = 2**256

    def __len__(self) -> int:
        return self._length

    def snapshot(self) -> list[E]:
        if self._listed is None:
            exprs, expr = [], self.end.next
            while expr is not self.end:
                exprs.append(expr)
                expr = expr.next
            self._listed = exprs
        return self._listed.copy()

    def __iter__(self) -> Iterator[E]:
        return (expr for expr in self.snapshot() if expr.parent is not None)

    def __reversed__(self) -> Iterator[E]:
        return (expr for expr in reversed(self.snapshot()) if expr.parent is not None)

    def extend(self, exprs: list[E]) -> None:
        """Add these at the end."""
        last = self.end.previous
        order = 0 if last is self.end else last.order
        for expr in exprs:
            order += _GAP
            last.next, expr.previous, expr.order = expr, last, order
            last = expr
        last.next, self.end.previous = self.end, last
        self._listed = None if self._length else exprs.copy()
        self._length += len(exprs)

    def insert(self, expr: E, before: E) -> None:
        previous = before.previous
        expr.previous, expr.next = previous, before
        previous.next = before.previous = expr
        self._length, self._listed = self._length + 1, None
        low = 0 if previous is self.end else previous.order  # an Input has order 0
        if before is self.end:
            expr.order = low + _GAP
            return
        # Take in later Exprs until their keys leave room, then spread them evenly over it.
        crowded, limit = [expr], before
        while limit is not self.end and limit.order - low <= (len(crowded) + 1) ** 2:
            crowded.append(limit)
            limit = limit.next
        step = _GAP if limit is self.end else (limit.order - low) // (len(crowded) + 1)
        for place, moved in enumerate(crowded, 1):
            moved.order = low + place * step

    def remove(self, expr: E) -> None:
        expr.previous.next, expr.next.previous = expr.next, expr.previous
        del expr.previous, expr.next
        self._length, self._listed = self._length - 1, None
