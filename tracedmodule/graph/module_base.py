"""What a graph needs of a module: its members, and a way to notice that anything below it was edited."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from tracedmodule.errors import GraphError
from tracedmodule.graph.pytree import MAX_NESTING
from tracedmodule.ops.dtypes import Array
from tracedmodule.ops.kinds import SubgraphType

if TYPE_CHECKING:
    from tracedmodule.graph.internal_graph import InternalGraph

MAX_EXPRS = 5_000_000  # once calls are expanded; also the limit of paths in the module tree
_FEW_MEMBERS = 32  # a search through this many costs less than an index of all below them

# "traced" has graphs; "layer" is one of ours, whose `forward` can be run on types; "user" is registered with
# `tm.register_as_builtin` and only ever runs on arrays; "plain" is any other, which a tracer looks into.
Category = Literal["traced", "layer", "user", "plain"]

_ticks = itertools.count(1)
_latest = {"edit": 0, "member": 0}


class Revision:
    """When a module, or one of its graphs, last changed."""

    __slots__ = ("indexed", "tick")

    def __init__(self) -> None:
        self.tick, self.indexed = 0, False

    def advance(self) -> None:
        self.tick = _latest["edit"] = next(_ticks)

    def advance_members(self) -> None:
        self.advance()
        if self.indexed:
            _latest["member"] = self.tick


class Owner:
    """The base of `Module`. Its members live in `__dict__`, and all bookkeeping in slots."""

    __slots__ = ("__dict__", "__weakref__", "_graphs", "_places", "_revision")
    _graphs: list[InternalGraph]
    _places: tuple[int, dict[int, tuple[Owner, str]]] | None
    _revision: Revision

    if TYPE_CHECKING:  # `Module` defines these

        def forward(self, *args: Any, **kwargs: Any) -> Any: ...
        def __call__(self, /, *args: Any, **kwargs: Any) -> Any: ...

    def _category(self) -> Category:
        raise NotImplementedError

    def _type_name(self) -> str:
        return type(self).__name__

    def _subgraph_type(self) -> SubgraphType | None:
        if not self._graphs:
            return None
        graph = self._graphs[0]
        return SubgraphType(tuple(node.type for node in graph.inputs[1:]), tuple(node.type for node in graph.outputs))


class TracedOwner(Owner):
    """What the IR asks of a module that has graphs. `TracedModule`, in a higher layer, gives the answers."""

    __slots__ = ()

    def _new_mirror(self, plain: Owner) -> Owner:
        """A traced module with no members or graphs yet, which has a plain one's name and its weights' roles."""
        raise NotImplementedError

    def _prepare(self) -> None:
        """Bring the types of the graphs up to date with the weights and children."""
        raise NotImplementedError

    def _generates(self) -> bool:
        """Whether its other methods are the steps of a generation, which repeat the work of `forward`."""
        raise NotImplementedError

    def _graph_for(self, method: str, args: Sequence[object], kwargs: Mapping[str, object]) -> InternalGraph:
        """The first graph of a method that can take these arguments, going by their types."""
        raise NotImplementedError


# A module's attributes are its user's, so other layers reach its bookkeeping through functions.


def as_traced(module: Owner) -> TracedOwner:
    assert isinstance(module, TracedOwner)
    return module


def category_of(module: Owner) -> Category:
    return module._category()


def type_name(module: Owner) -> str:
    """The name of the module's class, or for a traced module that of the original."""
    return module._type_name()


def graphs_of(module: Owner) -> list[InternalGraph]:
    """The module's own list of graphs, not a copy."""
    return module._graphs


def revision_of(module: Owner) -> Revision:
    return module._revision


def share_graphs(view: Owner, module: Owner) -> None:
    """Make `view` another face of `module`: the same members and graphs, edited together."""
    view.__dict__ = vars(module)
    object.__setattr__(view, "_graphs", module._graphs)
    object.__setattr__(view, "_revision", module._revision)


MEMBER_TYPES, _CONTAINERS = (np.ndarray, Owner), (list, tuple, dict)
_NEVER_MEMBERS = frozenset({int, float, bool, str, type(None)})


def join(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def _collect(
    items: Iterable[tuple[object, Any]], prefix: str, holders: tuple[int, ...], found: list[tuple[str, Array | Owner]]
) -> None:
    for key, value in items:
        cls = type(value)
        if cls in _NEVER_MEMBERS or ((cls is tuple or cls is list) and _NEVER_MEMBERS.issuperset(map(type, value))):
            continue
        if isinstance(value, MEMBER_TYPES):
            found.append((f"{prefix}{key}", value))
        elif isinstance(value, _CONTAINERS) and id(value) not in holders:
            if len(holders) > MAX_NESTING:
                raise GraphError(f"an attribute is nested deeper than the limit of {MAX_NESTING}")
            inner = value.items() if isinstance(value, dict) else enumerate(value)
            _collect(inner, f"{prefix}{key}.", (*holders, id(value)), found)


def members(module: Owner) -> list[tuple[str, Array | Owner]]:
    """The module's own arrays and children. Those in lists, tuples and dicts have names such as `layers.0`."""
    found: list[tuple[str, Array | Owner]] = []
    _collect(list(vars(module).items()), "", (), found)
    return found


def named_modules(root: Owner, *, repeats: bool = False) -> Iterator[tuple[str, Owner]]:
    """The module tree, parents first. A shared module comes under its first path only, or with `repeats` under all."""
    seen: set[int] = set()
    pending: list[tuple[str, Owner, tuple[int, ...]]] = [("", root, ())]
    while pending:
        path, module, parents = pending.pop()
        if id(module) not in (parents if repeats else seen):
            seen.add(id(module))
            yield path, module
            children = [(join(path, name), child) for name, child in members(module) if isinstance(child, Owner)]
            pending += [(name, child, (*parents, id(module))) for name, child in reversed(children)]


def named_arrays(root: Owner) -> Iterator[tuple[str, Array]]:
    """The arrays of every module in the tree. A tied one comes once for each attribute that holds it."""
    for path, module in named_modules(root):
        yield from ((join(path, name), value) for name, value in members(module) if isinstance(value, np.ndarray))


def holdings(module: Owner) -> list[Any]:
    """The module's members, and the arrays and modules in its graphs' Constants."""
    held = [value for _, value in members(module)]
    for graph in module._graphs:
        if graph._constant_exprs:
            held += [expr._value for expr in graph.constants()]
    return held


def all_modules(root: Owner) -> list[Owner]:
    """Every module that `root` holds, in its tree or in Constants, each after all that it holds.

    Raises `GraphError` for a tree that is too deep or has more paths than `state_dict` could list, even by sharing.
    """
    ordered: list[Owner] = []
    measures: dict[int, tuple[int, int] | None] = {}  # the paths and the levels below each; None while it is entered

    def visit(module: Owner, depth: int) -> tuple[int, int]:
        if id(module) not in measures and depth <= MAX_NESTING:
            measures[id(module)] = None
            paths, levels = 1, 0
            for held in holdings(module):
                if isinstance(held, Owner):
                    below = visit(held, depth + 1)
                    paths, levels = paths + below[0], max(levels, below[1] + 1)
                else:
                    paths += 1
            measures[id(module)] = paths, levels
            ordered.append(module)
        found = measures.get(id(module), (0, 0))
        if found is None:
            raise GraphError(f"the module {module._type_name()} holds itself")
        if depth + found[1] > MAX_NESTING:
            raise GraphError(f"modules are nested deeper than the limit of {MAX_NESTING}")
        if found[0] > MAX_EXPRS:
            raise GraphError(f"the module tree has more than the limit of {MAX_EXPRS:,} paths")
        return found

    visit(root, 0)
    return ordered


def _places(root: Owner) -> dict[int, tuple[Owner, str]]:
    if root._places is None or root._places[0] != _latest["member"]:
        places: dict[int, tuple[Owner, str]] = {}
        queue = [root]
        for module in queue:
            module._revision.indexed = True
            for name, member in vars(module).items():
                if isinstance(member, np.ndarray | Owner) and id(member) not in places and member is not root:
                    places[id(member)] = module, name
                    if isinstance(member, Owner):
                        queue.append(member)
        _remember_places(root, places)
        return places
    return root._places[1]


def _remember_places(root: Owner, places: dict[int, tuple[Owner, str]]) -> None:
    object.__setattr__(root, "_places", (_latest["member"], places))


def place_of(root: Owner, value: object) -> tuple[Owner, str] | None:
    """The module nearest to `root` that has `value` itself as an attribute, and that attribute's name."""
    if root._places is None and len(members := vars(root)) <= _FEW_MEMBERS:
        for name, member in members.items():
            if member is value is not root and isinstance(member, MEMBER_TYPES):
                return root, name
    place = _places(root).get(id(value))
    # A call replaces the state's arrays without an edit, so the id may be that of one which is gone.
    return place if place and vars(place[0]).get(place[1]) is value else None


def add_child(parent: Owner, name: str, child: Owner, above: Iterable[Owner]) -> None:
    """Give `parent` a child under a new name. Its index and those of the modules `above` are extended, not rebuilt."""
    indexes = [(root, _places(root)) for root in (parent, *above)]
    vars(parent)[name] = child
    parent._revision.advance_members()
    added = {id(child): (parent, name), **_places(child)}
    for root, places in indexes:
        for key, place in added.items():
            places.setdefault(key, place)
        _remember_places(root, places)


class Stamp:
    """Tells whether a module, anything that it holds, or any of their graphs has been edited since now."""

    __slots__ = ("_checked", "_revisions", "_tick")

    def __init__(self, modules: list[Owner]) -> None:
        self._tick = self._checked = _latest["edit"]
        self._revisions = [module._revision for module in modules]

    def holds(self) -> bool:
        latest = _latest["edit"]
        if latest != self._checked:  # something was edited, but perhaps in another model
            if any(revision.tick > self._tick for revision in self._revisions):
                return False
            self._checked = latest
        return True
