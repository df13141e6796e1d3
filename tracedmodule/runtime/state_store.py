"""Where the values of a model's state are kept, and how a call reads and replaces them.

An entry belongs to the deepest traced module on its path. If the rest of the path is a plain name, its present value
is that attribute of the module, so that reading it, assigning to it and `state_dict` need no special case. The library
never writes into an array of the state: it puts another in its place.
"""

from __future__ import annotations

import collections
import operator
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np

from tracedmodule.errors import FormatError, GraphError
from tracedmodule.graph import serde
from tracedmodule.graph.expr import GetAttr
from tracedmodule.graph.internal_graph import InternalGraph
from tracedmodule.graph.module_base import Owner, TracedOwner, all_modules, graphs_of, join, named_modules, type_name
from tracedmodule.graph.nodes import ModuleNode, Node
from tracedmodule.graph.printer import printable
from tracedmodule.graph.state_ports import CONSTANT_TYPES, StateConstant
from tracedmodule.nn.weights import from_torch
from tracedmodule.ops.dtypes import Array
from tracedmodule.ops.kinds import as_tensor
from tracedmodule.utils.threads import fork_safe_lock

StateValue: TypeAlias = Array | StateConstant


def is_attribute(name: str) -> bool:
    """Whether an entry of this name, within its module, shows as an attribute."""
    return name.isidentifier() or name.isdecimal()


def as_value(path: str, value: object) -> StateValue:
    """What an entry holds for a given value. A tensor is copied."""
    if type(value) in CONSTANT_TYPES:
        return cast(StateConstant, value)
    array = from_torch(value)
    if not isinstance(array, np.ndarray | np.generic):
        kind = type(value).__name__
        raise GraphError(printable(f"the state {path} can be a tensor, a number, a string or None, but not a {kind}"))
    return np.array(as_tensor(array), order="C")


def own_copy(value: StateValue) -> StateValue:
    return np.array(value, order="C") if isinstance(value, np.ndarray) else value


class StateStore:
    """The entries of one module, by their names in it. Views of the module on other backends share this."""

    __slots__ = ("_locks", "first", "inner")

    def __init__(self) -> None:
        self.first: dict[str, StateValue] = {}  # never handed to a user, so copies of the model share the arrays
        self.inner: dict[str, StateValue] = {}  # the present values of the entries that are not attributes
        self._locks: list[threading.RLock] = []

    @property
    def turn(self) -> threading.RLock:
        """Held by whatever uses the state through this module. Most modules never need one."""
        if not self._locks:
            self._locks.append(fork_safe_lock())  # if two threads get here, both take the first
        return self._locks[0]

    def encoded(self, refs: list[Any]) -> dict[str, Any]:
        return {"first": serde.encode_named(self.first, refs), "inner": serde.encode_named(self.inner, refs)}

    def restore(self, plain: object, refs: Sequence[Any]) -> None:
        match plain:
            case {"first": dict(first), "inner": dict(inner), **rest} if not rest and {*map(type, first)} == {str}:
                self.first, self.inner = serde.decode_named(first, refs), serde.decode_named(inner, refs)
                values = [*self.first.values(), *self.inner.values()]
                are_values = all(type(value) in (np.ndarray, *CONSTANT_TYPES) for value in values)
                if are_values and inner.keys() == {name for name in first if not is_attribute(name)}:
                    return
        raise FormatError("a module's state is malformed")


def store_of(module: Owner) -> StateStore | None:
    """None for a module that is not traced, and so cannot hold state."""
    return module._runtime.state if isinstance(module, TracedOwner) else None  # type: ignore[attr-defined]


class Cell(NamedTuple):
    """The place of one entry."""

    module: Owner
    store: StateStore
    name: str

    @property
    def table(self) -> dict[str, Any]:
        return vars(self.module) if is_attribute(self.name) else self.store.inner

    @property
    def present(self) -> StateValue:
        value: StateValue = self.table[self.name]
        return value

    @property
    def first(self) -> StateValue:
        return self.store.first[self.name]


def cell_at(root: Owner, path: str) -> Cell:
    """Where the entry with this path is, or would be."""
    module, name = root, path
    while True:
        head, dot, rest = name.partition(".")
        child = vars(module).get(head)
        if not dot or not isinstance(child, Owner):
            break
        module, name = child, rest
    store = store_of(module)
    if store is None:
        raise GraphError(printable(f"the state {path} lies inside a {type_name(module)}, which is not traced"))
    return Cell(module, store, name)


def own_cells(module: Owner) -> list[Cell]:
    store = store_of(module)
    return [Cell(module, store, name) for name in store.first] if store else []


def has_entries(root: Owner) -> bool:
    return any(map(own_cells, all_modules(root)))


def cells(root: Owner) -> dict[str, Cell]:
    """Every entry of a model, by its path."""
    return {join(path, cell.name): cell for path, module in named_modules(root) for cell in own_cells(module)}


def commit(values: Iterable[tuple[Cell, StateValue]]) -> None:
    """Set all of these entries, or none: no bytecode runs between the writes, so Ctrl-C cannot come between them."""
    writes = [(cell.table, cell.name, value) for cell, value in values]
    replaced = [table.get(name) for table, name, _ in writes]  # freeing one could run a callback
    if writes:
        collections.deque(map(operator.setitem, *zip(*writes, strict=True)), maxlen=0)
    del replaced


def new_state(graph: InternalGraph, outputs: Sequence[Any]) -> dict[str, Any]:
    """The entries that a run of a graph sets, from the values of its outputs."""
    ports, end = graph.signature.state, len(graph.return_expr.inputs)
    if ports is None:
        return {}
    return dict(zip(ports.writes, outputs[end - len(ports.writes) : end], strict=True)) | ports.sets


def uses_state(module: Owner) -> bool:
    return any(graph.signature.state for graph in graphs_of(module))


@contextmanager
def held_still(modules: Sequence[Owner]) -> Iterator[None]:
    """Keep calls from changing the state of these modules, as `all_modules` orders them."""
    with ExitStack() as turns:
        for module in reversed(modules):
            if uses_state(module) and (store := store_of(module)):
                turns.enter_context(store.turn)
        yield


def hidden_arrays(modules: Sequence[Owner]) -> list[Array]:
    """The arrays of the state that are not attributes."""
    stores = filter(None, map(store_of, modules))
    values = (value for store in stores for value in (*store.first.values(), *store.inner.values()))
    return [value for value in values if isinstance(value, np.ndarray)]


def take_as_first(module: Owner, arrays: Mapping[int, Array]) -> None:
    """Where one of these new arrays has become an entry's present value, make it the first value too."""
    loaded = set(map(id, arrays.values()))
    for cell in own_cells(module):
        if id(cell.table.get(cell.name)) in loaded:
            cell.store.first[cell.name] = own_copy(cell.present)


def check(modules: Sequence[Owner]) -> None:
    """Raise `GraphError` unless every use of the state is one that a call keeps up to date."""
    entries = [cell for module in modules for cell in own_cells(module)]
    graphs = [graph for module in modules for graph in graphs_of(module)]
    for cell in entries:
        if cell.name not in cell.table or isinstance(cell.present, Owner):
            raise GraphError(
                printable(f"{type_name(cell.module)} has lost its state {cell.name}. Assign a value to it")
            )
    for graph in graphs:
        if graph.signature.state:
            _check_ports(graph, graph.signature.state.paths())
        if entries:
            _check_reads(graph)


def _check_ports(graph: InternalGraph, paths: list[str]) -> None:
    if callers := graph.callers():
        raise GraphError(not_nestable(graph, callers[0].top_graph.qualname))
    for path in paths:
        cell = cell_at(graph.owner, path)
        if cell.name not in cell.store.first:
            raise GraphError(printable(f"{graph.qualname} uses the state {path}, which the model does not have"))


def not_nestable(graph: InternalGraph, outer: str) -> str:
    return printable(
        f"{graph.qualname} keeps state between calls, so it cannot be part of {outer}. "
        "Make it a child of a new tm.nn.Module and trace that, or call it from plain Python"
    )


def member_reads(graph: InternalGraph) -> list[GetAttr]:
    """The Exprs that read an entry as if it were a weight."""

    def is_entry(holder: Node, name: str) -> bool:
        store = store_of(holder.owner) if isinstance(holder, ModuleNode) else None
        return store is not None and name in store.first

    return [expr for expr in graph.body if isinstance(expr, GetAttr) and is_entry(expr.inputs[0], expr.name)]


def _check_reads(graph: InternalGraph) -> None:
    if reads := member_reads(graph):
        raise GraphError(
            printable(
                f"{graph.qualname}.{graph.method} reads {reads[0].name} as a weight, but that is state, which calls "
                "change. In an edit, use the graph's input for it. When tracing, start with a method that writes it"
            )
        )
