"""InternalGraph: one traced method of a module, for one call signature."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, cast
from weakref import ref

from tracedmodule.errors import FormatError, GraphError
from tracedmodule.graph import graph_state, inference, printer, pytree, search, serde
from tracedmodule.graph.calls import CallFunction, CallMethod
from tracedmodule.graph.evaluator import Evaluator
from tracedmodule.graph.expr import Constant, Expr, Input
from tracedmodule.graph.expr_list import ExprList
from tracedmodule.graph.module_base import Owner, as_traced, join
from tracedmodule.graph.nodes import Node, Use, new_node
from tracedmodule.graph.pickled import Pickled
from tracedmodule.graph.search import Filter
from tracedmodule.graph.signature import Signature
from tracedmodule.ops import dispatch
from tracedmodule.ops.types import ModuleType, Type


class Ids:
    """The next free ids. The graphs of one model share these, so that an id is unique in all of it."""

    __slots__ = ("expr", "node")

    def __init__(self) -> None:
        self.expr = self.node = 0


class InternalGraph(Pickled):
    """Exprs in run order, between inputs (the module itself first) and outputs.

    Searches go into the graphs of called modules unless `recursive=False`. An edit that would break the graph
    raises `GraphError` and changes nothing.
    """

    __all__ = (
        "add_input_node", "add_output_node", "compile", "eval", "exprs", "get_dep_exprs", "get_expr_by_id",
        "get_function_by_type", "get_method_by_type", "get_module_by_type", "get_node_by_id", "get_node_by_name",
        "inputs", "insert_exprs", "interpret", "name", "nodes", "outputs", "qualname", "replace_node", "reset_inputs",
        "reset_outputs",
    )  # fmt: skip

    def __init__(self, owner: Owner, method: str = "forward", qualname: str | None = None) -> None:
        """An empty graph, which becomes the last of `owner`'s."""
        self._reset(method, owner._type_name() if qualname is None else qualname, Signature())
        self.owner = owner
        self.new_input("self", ModuleType(owner))
        self.attach(owner)

    def _reset(self, method: str, qualname: str, signature: Signature) -> None:
        self.method, self._qualname, self.signature = method, qualname, signature
        self.bypassed = False  # its results share memory with its arguments, by which values get round a call of it
        self.added_ports: set[Node] = set()  # captured inputs, and captured outputs of calls, that an edit added
        self._inputs: list[Node] = []
        self.return_expr = Expr()  # takes the graph's outputs as its inputs, so that they count as uses
        self.return_expr.parent = self
        self.body = ExprList(self.return_expr)
        self._constant_exprs: dict[Constant, None] = {}
        self.names: dict[str, Node] = {}
        self._suffixes: dict[str, int] = {}
        self.ids = Ids()
        self._callers: set[ref[Expr]] = set()  # the Exprs seen to call it; some may no longer do so

    @property
    def name(self) -> str:
        """The name of the original's class or function."""
        return self.owner._type_name()

    @property
    def qualname(self) -> str:
        """The top module's name, then the path to this graph's module, as they were when it was traced."""
        return self._qualname

    @property
    def inputs(self) -> list[Node]:
        """The input Nodes, as a new list. The first is the module itself."""
        return list(self._inputs)

    @property
    def outputs(self) -> list[Node]:
        """The output Nodes, as a new list."""
        return list(self.return_expr._inputs)

    def __repr__(self) -> str:
        return printer.format_graph(self)

    def interpret(self, *inputs: object) -> list[Any]:
        """The values of `outputs`, from a value for each of `inputs`. This goes Expr by Expr, with no plan."""
        if len(inputs) != len(self._inputs):
            raise GraphError(f"{self.qualname} takes {len(self._inputs)} inputs, the module first, not {len(inputs)}")
        for node, value in zip(self._inputs[1:], inputs[1:], strict=True):
            inference.admit(node.name, node.type, value)
        return Evaluator[Any]().run_graph(self, inputs)

    def eval(self, *inputs: object) -> list[Any]:
        """`interpret` on the graph's own module."""
        with dispatch.interpreting(dispatch.EAGER):
            as_traced(self.owner)._prepare()
            return self.interpret(self.owner, *inputs)

    # Searches

    def exprs(self, recursive: bool = True) -> Filter[Expr]:
        """The Inputs, then the other Exprs in run order."""
        return search.exprs(self, recursive)

    def nodes(self, recursive: bool = True) -> Filter[Node]:
        """The Nodes in the order in which they are computed; with `recursive`, those of called graphs too."""
        return search.nodes(self, recursive)

    def get_function_by_type(self, func: object = None, recursive: bool = True) -> Filter[CallFunction]:
        """The calls of a `tm.functional` op or a wrapped function; of any by default."""
        return search.get_function_by_type(self, func, recursive)

    def get_method_by_type(self, method: str | None = None, recursive: bool = True) -> Filter[CallMethod]:
        """The calls of a method, such as `"__add__"` or `"__call__"`; of any by default."""
        return search.get_method_by_type(self, method, recursive)

    def get_module_by_type(self, module_cls: type | tuple[type, ...], recursive: bool = True) -> Filter[Node]:
        """The ModuleNodes whose module is an instance of `module_cls`."""
        return search.get_module_by_type(self, module_cls, recursive)

    def get_expr_by_id(self, expr_id: int | Iterable[int], recursive: bool = True) -> Filter[Expr]:
        """The Exprs with this id, or with any of these ids. A printed graph shows an id as `%3`."""
        return search.get_expr_by_id(self, expr_id, recursive)

    def get_node_by_id(self, node_id: int | Iterable[int], recursive: bool = True) -> Filter[Node]:
        """The Nodes with this id, or with any of these ids."""
        return search.get_node_by_id(self, node_id, recursive)

    def get_node_by_name(self, name: str, ignorecase: bool = True, recursive: bool = True) -> Filter[Node]:
        """The Nodes whose name or qualname matches a glob."""
        return search.get_node_by_name(self, name, ignorecase, recursive)

    def get_dep_exprs(self, nodes: Node | Iterable[Node]) -> list[Expr]:
        """The Exprs of this graph that these Nodes depend on, in run order."""
        return search.get_dep_exprs(self, nodes)

    # Edits. `edit/` is built on this class, so each imports it only when called.

    def insert_exprs(self, expr: Expr | None = None) -> AbstractContextManager[None]:
        """A context in which Nodes act as tensors, and what is computed from them is added to the graph.

        The new Exprs go after `expr`, or by default as early as their inputs allow.
        """
        from tracedmodule.graph.edit import surgery

        return surgery.insert_exprs(self, expr)

    def replace_node(self, repl_dict: Mapping[Node, Node]) -> None:
        """Make the users of each old Node, apart from those that the new one is computed by, use the new one."""
        from tracedmodule.graph.edit import surgery

        surgery.replace_node(self, repl_dict)

    def reset_inputs(self, *args: object, **kwargs: object) -> list[Node]:
        """Give the top graph a new signature, from example arguments with a tensor for each input. Gives the inputs."""
        from tracedmodule.graph.edit import surgery

        return surgery.reset_inputs(self, args, kwargs)

    def add_input_node(self, shape: Sequence[int | None], dtype: object = "float32", name: str = "args") -> Node:
        """Add an argument to the top graph."""
        from tracedmodule.graph.edit import surgery

        return surgery.add_input_node(self, shape, dtype, name)

    def reset_outputs(self, outputs: object) -> None:
        """Make the top graph return `outputs`, a Node or any nesting of Nodes."""
        from tracedmodule.graph.edit import surgery

        surgery.reset_outputs(self, outputs)

    def add_output_node(self, node: Node) -> None:
        """Make the top graph return `(what it returned, node)`."""
        from tracedmodule.graph.edit import surgery

        surgery.add_output_node(self, node)

    def compile(self) -> None:
        """Drop the Exprs that no output and no guard needs, here and in the graphs of called modules."""
        from tracedmodule.graph.edit import surgery

        surgery.remove_dead_exprs(self)

    # The interface for other layers. It checks neither types nor order, and cannot be undone; `edit/` does both.

    def attach(self, owner: Owner) -> None:
        """Become the last of a module's graphs."""
        self.owner = owner
        self._inputs[0].type = ModuleType(owner)
        owner._graphs.append(self)

    def state_inputs(self) -> dict[str, Node]:
        """The input for each entry of the state that the graph reads, by its path."""
        paths = self.signature.state.reads if self.signature.state else ()
        return dict(zip(paths, self._inputs[len(self._inputs) - len(paths) :], strict=True))

    def state_outputs(self) -> dict[str, Node]:
        """The output for each entry of the state that the graph computes anew, by its path."""
        paths, outputs = self.signature.state.writes if self.signature.state else (), self.return_expr._inputs
        return dict(zip(paths, outputs[len(outputs) - len(paths) :], strict=True))

    def _add_caller(self, expr: Expr) -> None:
        self._callers.add(ref(expr))

    def callers(self) -> list[Expr]:
        """The Exprs that have this among their subgraphs. One is known once it has been built or verified."""
        seen = [caller() for caller in self._callers]
        placed = [expr for expr in seen if expr and expr.parent and expr.parent in expr.parent.owner._graphs]
        return sorted((expr for expr in placed if self in expr.subgraphs), key=lambda expr: expr.id)

    def take_place_of(self, old: InternalGraph) -> None:
        """Stand where another graph of the same module does: in the module's list, and for all its callers."""
        for call in old.callers():
            self._add_caller(call)
            if isinstance(call, CallMethod):
                call.set_graph(self)
        graphs = self.owner._graphs
        graphs.remove(self)
        graphs[graphs.index(old)] = self

    def clone(self, copies: Mapping[int, object] | None = None) -> InternalGraph:
        """A copy with the same names and ids, for `attach`. A Constant holds `copies[id(value)]` if that exists."""
        clone = InternalGraph.__new__(InternalGraph)
        clone._reset(self.method, self._qualname, self.signature)
        nodes: dict[Node, Node] = {}
        exprs = []
        for expr in self._all_exprs():
            copy = expr.clone([nodes[node] for node in expr._inputs])
            copy.id, copy.parent = expr.id, clone
            copy._link()
            for node in expr._outputs:
                nodes[node] = type(node)(copy, node.type, node._name, node.id, node._example)
                copy._outputs.append(nodes[node])
            if type(copy) is CallMethod:  # by number, since the called module may be a copy too
                copy._callee = cast(CallMethod, expr)._graph_number()
            if type(copy) is Constant and copies:
                copy.set_value(copies.get(id(copy.value), copy.value))
            exprs.append(copy)
        clone._fill(exprs, nodes.values(), [nodes[node] for node in self.return_expr._inputs])
        clone.bypassed = self.bypassed
        clone.added_ports = {nodes[port] for port in self.added_ports if port in nodes}
        clone.ids.expr, clone.ids.node = self.ids.expr, self.ids.node
        return clone

    def _all_exprs(self) -> list[Expr]:
        return [node.expr for node in self._inputs] + self.body.snapshot()

    def _fill(self, exprs: list[Expr], nodes: Iterable[Node], outputs: list[Node]) -> None:
        """Give an empty graph Exprs that are already connected, the Inputs first."""
        self.return_expr._inputs = outputs
        self.return_expr._link()
        self.names = {node._name: node for node in nodes}
        for expr in exprs:
            if type(expr) is not Input:
                break
            if expr._inputs or len(expr._outputs) != 1:
                raise FormatError("an Input must have one output, and no inputs")
            self._inputs += expr._outputs
        self.body.extend(exprs[len(self._inputs) :])
        self._constant_exprs = {expr: None for expr in exprs if type(expr) is Constant}

    def replace_all_uses(self, old: Node, new: Node, among: Iterable[Use] | None = None) -> None:
        """Make every use of `old`, or those `among` them, take `new`. The graph's outputs count as uses."""
        for user, slot in list(old._uses if among is None else among):
            user.set_input(slot, new)

    def mark_edited(self) -> None:
        self.owner._revision.advance()

    def constants(self) -> list[Constant]:
        return sorted(self._constant_exprs, key=lambda expr: expr.order)

    def fresh_name(self, wanted: str) -> str:
        name = stem = (
            wanted if wanted.isidentifier() else re.sub(r"^(?=\d|$)", "_", "_".join(re.findall(r"\w+", wanted)))
        )
        while name in self.names:
            self._suffixes[stem] = self._suffixes.get(stem, 0) + 1
            name = f"{stem}_{self._suffixes[stem]}"
        return name

    def insert_clone(self, expr: Expr, inputs: Sequence[Node], path: str = "") -> Expr:
        """Add a copy of another graph's Expr at the end, on these inputs. Its Nodes' names begin with `path`."""
        copy = expr.clone(inputs)
        self.insert(copy)
        for node in expr._outputs:
            output = self.new_output(copy, node.type, join(path, node._name))
            output._example = node._example
            if node in expr.top_graph.added_ports:
                self.added_ports.add(output)
        copy._note_as_caller()
        return copy

    def _rename(self, node: Node, name: str) -> None:
        if not isinstance(name, str) or not name or self.names.get(name, node) is not node:
            raise GraphError(f"cannot rename {node.name} to {name!r}: a name must be a string, unique in its graph")
        del self.names[node.name]
        node._name = str(name)  # a file holds no subclass
        self.names[node._name] = node
        self.mark_edited()

    def new_output(self, expr: Expr, type_: Type, name: str) -> Node:
        """Give an Expr of this graph one more output."""
        node = new_node(expr, type_, self.fresh_name(name), self.ids.node)
        self.ids.node += 1
        self.names[node._name] = node
        expr._outputs.append(node)
        return node

    def _adopt(self, expr: Expr) -> None:
        expr.parent, expr.id = self, self.ids.expr
        self.ids.expr += 1
        self.mark_edited()

    def new_input(self, name: str, type_: Type) -> Node:
        expr = Input()
        self._adopt(expr)
        self._inputs.append(self.new_output(expr, type_, name))
        return self._inputs[-1]

    def keep_inputs(self, inputs: Sequence[Node]) -> None:
        """Take just these inputs after the module, in this order. Nothing may use the others."""
        for node in set(self._inputs[1:]).difference(inputs):
            del self.names[node._name]
        self._inputs[1:] = inputs
        self.mark_edited()

    def insert(self, expr: Expr, before: Expr | None = None) -> None:
        """Add a new Expr, still without outputs; at the end by default."""
        self._adopt(expr)
        self._place(expr, before or self.return_expr)

    def _place(self, expr: Expr, before: Expr) -> None:
        self.body.insert(expr, before)
        expr._link()
        if type(expr) is Constant:
            self._constant_exprs[expr] = None

    def move(self, expr: Expr, before: Expr) -> None:
        if expr is not before:
            self.body.remove(expr)
            self.body.insert(expr, before)
            self.mark_edited()

    def erase(self, expr: Expr) -> None:
        """Take out an Expr whose outputs nothing uses."""
        if used := [node._name for node in expr._outputs if node._uses]:
            raise GraphError(f"cannot remove `{expr}`: {used[0]} is still used. Redirect its users first")
        self.body.remove(expr)
        expr._unlink()
        expr.parent = None
        for node in expr._outputs:
            del self.names[node._name]
        if type(expr) is Constant:
            del self._constant_exprs[expr]
        self.mark_edited()

    def pack_result(self, outputs: Sequence[object]) -> Any:
        """What a call returns, from the values of the outputs."""
        return pytree.fill(self.signature.result, outputs)

    # State

    def __getstate__(self) -> serde.GraphState:
        return graph_state.state_of(self)

    def __setstate__(self, state: serde.GraphState) -> None:
        """The graph has no module until one's `__setstate__` takes it."""
        graph_state.restore(self, state)
