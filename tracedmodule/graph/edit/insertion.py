"""The builder behind `insert_exprs`, which also brings a user's arrays and modules into the model."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tracedmodule.errors import GraphError
from tracedmodule.graph import search, verifier
from tracedmodule.graph.attribute_hook import member_reads
from tracedmodule.graph.builder import Builder
from tracedmodule.graph.edit.transaction import Transaction
from tracedmodule.graph.expr import Expr, Input
from tracedmodule.graph.internal_graph import InternalGraph
from tracedmodule.graph.module_base import Owner, add_child, all_modules, as_traced, join, members, place_of
from tracedmodule.graph.nodes import ModuleNode, Node
from tracedmodule.graph.signature import Signature
from tracedmodule.ops import dispatch
from tracedmodule.ops.types import Type, type_of

_ABSENT = object()


def _enclosing(graph: InternalGraph) -> Iterator[Owner]:
    """The modules of this graph and of those that lead to it."""
    graphs, seen = [graph], {graph}
    for current in graphs:
        yield current.owner
        outer = {caller.top_graph for caller in current.callers()} - seen
        seen |= outer
        graphs += outer


def free_name(module: Owner, stem: str) -> str:
    """A name for a new member, which neither hides an attribute nor is hidden by one."""
    numbered = (f"{stem}_{number}" for number in itertools.count(len(vars(module))))
    return next(name for name in itertools.chain([stem], numbered) if not hasattr(module, name))


def _set_member(module: Owner, name: str, value: object) -> None:
    if value is _ABSENT:
        vars(module).pop(name, None)
    else:
        vars(module)[name] = value
    module._revision.advance_members()


class Inserter(Builder):
    """Records at the end of a graph, until `place` moves the new Exprs to where they belong.

    An array that is not one of the model's weights is copied. A module that is not in the model becomes a child of
    the graph's module: as itself, or for a plain one as a traced module with the same weights.
    """

    runs_user_code = True

    def __init__(self, graph: InternalGraph, changes: Transaction, outer: Inserter | None = None) -> None:
        super().__init__(graph)
        self._changes = changes
        self._edited: InternalGraph = outer._edited if outer else graph
        self._mirrors: dict[int, tuple[Owner, Owner]] = outer._mirrors if outer else {}  # by the plain module's id

    def place(self, after: Expr | None = None) -> None:
        """Move the new Exprs up, to just behind `after` and their inputs."""
        added = {expr for expr in self.added if expr.parent is not None}
        earlier = [node.expr for expr in added for node in expr._inputs if node.expr not in added]
        last = max([after or self.graph._inputs[0].expr, *earlier], key=lambda expr: expr.order)
        for expr in search.in_order(added):
            if expr.order > last.order:
                self._changes.move(expr, (self.graph.return_expr if type(last) is Input else last).next)
                last = expr

    def _add(self, expr: Expr, results: Sequence[Type], name: str) -> list[Node]:
        for node in expr._inputs:  # a `compile` within the block may have removed one that was remembered
            search.require_node(self.graph, node)
        self._changes.touch(self.graph.owner)
        outputs = super()._add(expr, results, name)
        self._changes.on_undo(self.graph.erase, expr)
        return outputs

    def call_graph(
        self, module: Owner | Node, graph: InternalGraph, *args: Any, **kwargs: Any
    ) -> tuple[Any, list[Node]]:
        self._refuse_recursion(graph.owner)
        return super().call_graph(module, graph, *args, **kwargs)

    def _refuse_recursion(self, module: Owner) -> None:
        if any(held is self.graph.owner for held in all_modules(module)):
            raise GraphError(f"{self.graph.qualname} cannot use {module._type_name()}, which is or holds that module")

    def _in_model(self, value: object) -> bool:
        owners = itertools.chain([self.graph.owner], _enclosing(self._edited))
        return any(place_of(owner, value) for owner in owners)

    def node_for(self, value: object) -> Node:
        if isinstance(value, Node):
            search.require_node(self.graph, value)
        elif isinstance(value, Owner):
            value = self._adopted(value)
        elif isinstance(value, np.ndarray) and not self._in_model(value):
            return self.constant(np.array(value, order="C"))
        return super().node_for(value)

    def _adopted(self, module: Owner) -> Owner:
        """The module of the model that stands for this one."""
        owner = self.graph.owner
        if module is owner or id(module) in self._known:
            return module
        if module._category() == "plain":
            module = self._mirror(module)
        if not place_of(owner, module):
            self._refuse_recursion(module)
            if not self._in_model(module):
                self._attach(module)
        self._number(module)
        return module

    def _attach(self, child: Owner) -> None:
        owner = self.graph.owner
        name = free_name(owner, child._type_name().lower())
        self.write_member(owner, name)
        add_child(owner, name, child, _enclosing(self._edited))

    def write_member(self, module: Owner, name: str) -> None:
        """Setting an attribute of the model is undone with the rest of the block."""
        if module is self.graph.owner or (module._revision.indexed and self._in_model(module)):
            self._changes.touch(module)
            self._changes.on_undo(_set_member, module, name, vars(module).get(name, _ABSENT))

    def _number(self, module: Owner) -> None:
        """Give the Exprs and Nodes of a module from another model ids that are free in this one."""
        ids = self._edited.ids
        if all(graph.ids is ids for graph in module._graphs):
            return
        for graph in (graph for held in all_modules(module) for graph in held._graphs if graph.ids is not ids):
            ids.expr, ids.node = max(ids.expr, graph.ids.expr), max(ids.node, graph.ids.node)
            self._changes.set(graph, "ids", ids)
            for expr in search.exprs(graph, recursive=False):
                self._changes.set(expr, "id", ids.expr)
                ids.expr += 1
                for node in expr._outputs:
                    self._changes.set(node, "id", ids.node)
                    ids.node += 1

    # Plain modules

    def _mirror(self, plain: Owner) -> Owner:
        """A traced module, so far without graphs, that has a plain one's members and takes its place in the model."""
        if id(plain) not in self._mirrors:
            mirror = as_traced(self.graph.owner)._new_mirror(plain)
            self._mirrors[id(plain)] = plain, mirror
            for name, member in members(plain):
                if isinstance(member, Owner) and member._category() == "plain":
                    member = self._mirror(member)
                vars(mirror)[name] = member
            if place := place_of(self.graph.owner, plain):
                self._changes.touch(place[0])
                self._changes.on_undo(_set_member, *place, plain)
                _set_member(*place, mirror)
        return self._mirrors[id(plain)][1]

    def read_member(self, module: Owner, name: str, value: Any) -> object:
        """A plain module gets Nodes for its weights, so that what it computes from them follows `load_state_dict`."""
        if id(module) not in self._mirrors:
            return value
        if type(value) in (list, tuple):
            return type(value)(self.read_member(module, name, item) for item in value)
        if type(value) is dict:
            return {key: self.read_member(module, name, item) for key, item in value.items()}
        return self.node_for(value) if isinstance(value, np.ndarray) else value

    def call_module(self, module: Owner | ModuleNode, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        called = module.owner if isinstance(module, ModuleNode) else module
        plain = next((source for source, mirror in self._mirrors.values() if mirror is called), called)
        if plain._category() != "plain":
            return super().call_module(module, args, kwargs)
        node = self.node_for(plain)
        signature, leaves = Signature.of(plain.forward, args, kwargs)
        graph = InternalGraph(self._mirror(plain), qualname=join(self.graph.qualname, node.expr.path_of(node)))
        inner = Inserter(graph, self._changes, self)
        inputs = [inner.input(name, type_of(leaf)) for name, leaf in zip(signature.input_names(), leaves, strict=True)]
        given, named = signature.call(inputs, len(args))
        with dispatch.interpreting(inner), member_reads():
            inner.finish(signature, plain.forward(*given, **named))
        self._changes.on_undo(graph.return_expr.set_inputs, [])  # so that its Exprs can be erased
        verifier.verify_graph(graph)
        self._number(graph.owner)
        return self.call_graph(node, graph, args, kwargs)[0]
