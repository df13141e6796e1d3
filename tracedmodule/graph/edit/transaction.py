"""Changes that can be taken back, so that an edit happens whole or not at all."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from tracedmodule.graph.expr import Expr
from tracedmodule.graph.internal_graph import InternalGraph
from tracedmodule.graph.module_base import Owner
from tracedmodule.graph.nodes import Node, Use
from tracedmodule.ops import dispatch


class Transaction:
    """Makes changes without checking them, and remembers how to undo each."""

    def __init__(self) -> None:
        self._undo: list[tuple[Any, ...]] = []  # each a function and its arguments

    def on_undo(self, function: Callable[..., object], *args: object) -> None:
        self._undo.append((function, *args))

    def touch(self, module: Owner) -> None:
        """Call before changing a module or its graphs. Undoing then keeps its plans and embedded examples valid."""
        self.set(module._revision, "tick", module._revision.tick)
        module._revision.advance()

    def set(self, target: object, name: str, value: object) -> None:
        self.on_undo(setattr, target, name, getattr(target, name))
        setattr(target, name, value)

    def replace_all_uses(self, old: Node, new: Node, among: Sequence[Use]) -> None:
        graph = old.top_graph
        self.touch(graph.owner)
        self.on_undo(graph.replace_all_uses, new, old, among)
        graph.replace_all_uses(old, new, among)

    def set_inputs(self, expr: Expr, nodes: Sequence[Node]) -> None:
        self.touch(expr.top_graph.owner)
        self.on_undo(expr.set_inputs, expr.inputs)
        expr.set_inputs(nodes)

    def move(self, expr: Expr, before: Expr) -> None:
        graph = expr.top_graph
        self.touch(graph.owner)
        self.on_undo(graph.move, expr, expr.next)
        graph.move(expr, before)

    def erase(self, expr: Expr) -> None:
        graph = expr.top_graph
        self.touch(graph.owner)
        following = expr.next
        graph.erase(expr)
        self.on_undo(_put_back, graph, expr, following)

    def _undo_since(self, count: int) -> None:
        while len(self._undo) > count:
            function, *args = self._undo.pop()
            function(*args)


def _put_back(graph: InternalGraph, expr: Expr, before: Expr) -> None:
    expr.parent = graph
    graph._place(expr, before)
    graph.names.update({node._name: node for node in expr._outputs})


_open: ContextVar[Transaction | None] = ContextVar("transaction", default=None)


@contextmanager
def transaction() -> Iterator[Transaction]:
    """Undo the block's changes if it raises. Those of an inner block are also undone if an outer one raises.

    Within it, Nodes compare by identity even if an `insert_exprs` is open.
    """
    changes = _open.get() or Transaction()
    count, token = len(changes._undo), _open.set(changes)
    try:
        with dispatch.interpreting(dispatch.EAGER):
            yield changes
    except BaseException:
        changes._undo_since(count)
        raise
    finally:
        _open.reset(token)


@contextmanager
def apart() -> Iterator[None]:
    """For work on a copy of a model, which no open edit must record, or undo."""
    token = _open.set(None)
    try:
        with dispatch.interpreting(dispatch.EAGER):
            yield
    finally:
        _open.reset(token)
