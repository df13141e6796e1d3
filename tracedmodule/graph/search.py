"""Searches of a graph, and the predicates that tell Exprs apart."""

from __future__ import annotations

import fnmatch
import operator
import re
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from tracedmodule.errors import GraphError
from tracedmodule.graph.calls import Apply, CallFunction, CallMethod
from tracedmodule.graph.expr import Constant, Expr, GetAttr, Input
from tracedmodule.graph.nodes import ModuleNode, Node
from tracedmodule.ops.table import OpDef
from tracedmodule.ops.user_code import UserFunction

if TYPE_CHECKING:
    from tracedmodule.graph.internal_graph import InternalGraph

T = TypeVar("T", bound=Expr | Node, covariant=True)
_SHOWN = 5


class Filter(Generic[T]):
    """The result of a search, which each loop or `as_` method runs afresh.

    A loop sees what was there when it began, less whatever has been removed since, so its body may edit freely.
    """

    def __init__(self, find: Callable[[], Iterable[T]]) -> None:
        self._find = find

    def __iter__(self) -> Iterator[T]:
        found = list(self._find())
        return (item for item in found if _maker(item).parent is not None)

    def _where(self, test: Callable[[Any], bool]) -> Filter[Any]:
        return Filter(lambda: filter(test, self._find()))

    def as_list(self) -> list[T]:
        """The matches, in order."""
        return list(self._find())

    def as_dict(self) -> dict[int, T]:
        """The matches by their ids."""
        return {item.id: item for item in self._find()}

    def as_count(self) -> int:
        """The number of matches."""
        return len(self.as_list())

    def as_unique(self) -> T:
        """The one match. Raises `GraphError` if there are none or several."""
        found = self.as_list()
        if len(found) != 1:
            listed = "".join(f"\n  {item!r}" for item in found[:_SHOWN])
            raise GraphError(f"the search has {len(found)} matches, not one{listed}")
        return found[0]


def _maker(item: Expr | Node) -> Expr:
    return item.expr if isinstance(item, Node) else item


def _walk(graph: InternalGraph, recursive: bool) -> list[Expr]:
    """A called graph's Exprs come after its first call."""
    found: list[Expr] = []
    seen = {graph}

    def visit(current: InternalGraph) -> None:
        found.extend(node.expr for node in current._inputs)
        for expr in current.body.snapshot():
            found.append(expr)
            for called in expr.subgraphs if recursive else ():
                if called not in seen:
                    seen.add(called)
                    visit(called)

    visit(graph)
    return found


def exprs(graph: InternalGraph, recursive: bool) -> Filter[Expr]:
    return Filter(lambda: _walk(graph, recursive))


def nodes(graph: InternalGraph, recursive: bool) -> Filter[Node]:
    return Filter(lambda: (node for expr in _walk(graph, recursive) for node in expr._outputs))


def get_function_by_type(graph: InternalGraph, func: object, recursive: bool) -> Filter[CallFunction]:
    return exprs(graph, recursive)._where(lambda expr: is_call_function(expr, func))


def get_method_by_type(graph: InternalGraph, method: str | None, recursive: bool) -> Filter[CallMethod]:
    return exprs(graph, recursive)._where(lambda expr: isinstance(expr, CallMethod) and method in (None, expr.method))


def get_module_by_type(graph: InternalGraph, module_cls: type | tuple[type, ...], recursive: bool) -> Filter[Node]:
    return nodes(graph, recursive)._where(lambda n: isinstance(n, ModuleNode) and isinstance(n.owner, module_cls))


def _with_id(found: Filter[T], ids: int | Iterable[int]) -> Filter[T]:
    wanted = set(ids) if isinstance(ids, Iterable) else {ids}
    return found._where(lambda item: item.id in wanted)


def get_expr_by_id(graph: InternalGraph, expr_id: int | Iterable[int], recursive: bool) -> Filter[Expr]:
    return _with_id(exprs(graph, recursive), expr_id)


def get_node_by_id(graph: InternalGraph, node_id: int | Iterable[int], recursive: bool) -> Filter[Node]:
    return _with_id(nodes(graph, recursive), node_id)


def get_node_by_name(graph: InternalGraph, name: str, ignorecase: bool, recursive: bool) -> Filter[Node]:
    pattern = re.compile(fnmatch.translate(name), re.IGNORECASE if ignorecase else 0)

    def matches(node: Node) -> bool:
        qualname = node.qualname
        names = node.name, qualname, qualname.partition(".")[2]
        return name in names or any(map(pattern.match, names))

    return nodes(graph, recursive)._where(matches)


def require_node(graph: InternalGraph, node: object) -> None:
    if not isinstance(node, Node):
        raise GraphError(f"expected a Node, not a {type(node).__name__}; make one inside `with graph.insert_exprs():`")
    if node.expr.parent is not graph:
        home = "is no longer in a graph" if node.expr.parent is None else f"belongs to {node.top_graph.qualname}"
        raise GraphError(f"{node!r} is not a Node of this graph of {graph.qualname}: it {home}")


def ancestors(last: Iterable[Expr], since: int = 0) -> set[Expr]:
    """These Exprs and all that they depend on, leaving out those whose order is below `since`."""
    found: set[Expr] = set()
    pending = list(last)
    while pending:
        expr = pending.pop()
        if expr.order >= since and expr not in found:
            found.add(expr)
            pending += [node.expr for node in expr._inputs]
    return found


def in_order(found: Iterable[Expr]) -> list[Expr]:
    """Exprs of one graph, in run order."""
    return sorted(found, key=lambda expr: (expr.order, expr.id))


def get_dep_exprs(graph: InternalGraph, wanted: Node | Iterable[Node]) -> list[Expr]:
    listed = [wanted] if isinstance(wanted, Node) else list(wanted)
    for node in listed:
        require_node(graph, node)
    return in_order(ancestors(node.expr for node in listed))


def is_input(expr: Expr) -> bool:
    """Whether this is an `Input`."""
    return isinstance(expr, Input)


def is_constant(expr: Expr) -> bool:
    """Whether this is a `Constant`."""
    return isinstance(expr, Constant)


def is_getattr(expr: Expr) -> bool:
    """Whether this is a `GetAttr`."""
    return isinstance(expr, GetAttr)


def is_call_module(expr: Expr, module_cls: type | tuple[type, ...] | None = None) -> bool:
    """Whether this calls a module; with `module_cls`, an instance of that."""
    return isinstance(expr, CallMethod) and expr.calls_module and isinstance(expr.called_module, module_cls or object)


def _is_among(value: object, choices: object, same: Callable[[Any, Any], bool]) -> bool:
    listed = choices if isinstance(choices, tuple | list | set | frozenset) else [choices]
    return choices is None or any(same(value, choice) for choice in listed)


def is_call_tensor_method(expr: Expr, method: str | Iterable[str] | None = None) -> bool:
    """Whether this calls a method or operator of a tensor; with `method`, one of that name or those names."""
    return isinstance(expr, CallMethod) and expr.target is not None and _is_among(expr.method, method, operator.eq)


def _same_function(called: object, wanted: object) -> bool:
    if isinstance(called, UserFunction) and isinstance(wanted, UserFunction):
        return called.name == wanted.name  # a file may have been loaded before the function was registered
    return called is wanted or getattr(called, "function", None) is wanted


def is_call_function(expr: Expr, func: object = None) -> bool:
    """Whether this calls a `tm.functional` op or a wrapped function; with `func`, that one or one of those."""
    return isinstance(expr, CallFunction) and _is_among(expr.func, func, _same_function)


def _same_opdef(applied: OpDef, wanted: object) -> bool:
    return applied == wanted or wanted in (applied.op, applied.op.name, OpDef)


def is_apply_def(expr: Expr, opdef: object = None) -> bool:
    """Whether this applies an `OpDef`; with `opdef`, an equal one, or any for that op or op name."""
    return isinstance(expr, Apply) and _is_among(expr.opdef, opdef, _same_opdef)
