"""TracedModule: a module tree whose methods are graphs."""

from __future__ import annotations

import functools
import inspect
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

from tracedmodule.backends.registry import get_backend
from tracedmodule.errors import FormatError, GraphError, GuardError
from tracedmodule.graph import pytree, states, verifier
from tracedmodule.graph.internal_graph import InternalGraph
from tracedmodule.graph.module_base import Category, Owner, Stamp, holdings
from tracedmodule.graph.nodes import Node
from tracedmodule.graph.pickled import Pickled
from tracedmodule.nn import weights
from tracedmodule.nn.module import Module
from tracedmodule.ops import dispatch, types
from tracedmodule.runtime.attachments import Attachments
from tracedmodule.runtime.inputs import Entry
from tracedmodule.runtime.lowering import lower
from tracedmodule.runtime.runner import Runner
from tracedmodule.runtime.watching import Watch
from tracedmodule.utils.garbage_collection import collector_paused

_planning = threading.RLock()


class _Prepared(NamedTuple):
    """All that calls reuse, until an edit: the checked model's files, and each graph's entry and plan."""

    stamp: Stamp
    files: list[weights.MappedFile]
    entries: dict[InternalGraph, Entry]
    runners: dict[InternalGraph, Runner]


class TracedModule(Pickled, Module):
    """A traced model. It has the source's weights and children under their own names, and is called as it was.

    A member whose name is that of one of our methods is reached by `get_submodule` or `state_dict`.
    Calls are thread-safe, and never write to their inputs or to the weights.
    """

    __slots__ = ("_attachments", "_backend", "_name", "_prepared", "_watch")
    _attachments: Attachments
    _backend: str
    _name: str
    _prepared: _Prepared | None
    _watch: Watch

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        module = super().__new__(cls)
        start = Attachments({}, {}), "numpy", cls.__name__, None, Watch()
        for name, value in zip(TracedModule.__slots__, start, strict=True):
            object.__setattr__(module, name, value)
        return module

    def __init__(self, name: str = "TracedModule") -> None:
        """An empty module with no graph, named after its source's class. Tracing and loading make the real ones."""
        self._name = name

    def _category(self) -> Category:
        return "traced"

    def _type_name(self) -> str:
        return self._name

    def __getattr__(self, name: str) -> Any:
        if any(graph._method == name for graph in self._graphs):
            return functools.partial(self._call, name)
        raise AttributeError(f"the traced {self._name} has no weight, child or traced method called {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _BOOKKEEPING:
            object.__setattr__(self, name, value)
        else:
            super().__setattr__(name, value)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *(graph._method for graph in self._graphs)})

    def _name_at(self, key: int | str) -> str:
        name = list(vars(self))[key] if isinstance(key, int) and str(key) not in vars(self) else str(key)
        if name not in vars(self):
            raise KeyError(key)
        return name

    def __getitem__(self, key: int | str | slice) -> Any:
        """A member of what was a Sequential, a list or a dict. A slice gives a list of them."""
        return list(self)[key] if isinstance(key, slice) else vars(self)[self._name_at(key)]

    def __setitem__(self, key: int | str, member: Any) -> None:
        """Replace a member, whatever its name."""
        name = self._name_at(key)
        dispatch.current().write_member(self, name)
        self._set_member(name, member)

    def __iter__(self) -> Iterator[Any]:
        return iter(list(vars(self).values()))

    def __len__(self) -> int:
        return len(vars(self))

    def __bool__(self) -> bool:
        return True

    @property
    def graph(self) -> InternalGraph:
        """The graph of `forward`; the first, if the module was called in several ways."""
        for graph in self._graphs_of("forward") or self._graphs:
            return graph
        raise GraphError(f"{self._name} has no graph, because it was never called while the model was traced")

    def _graphs_of(self, method: str) -> list[InternalGraph]:
        """The graphs of a method. If only one method was traced, it also answers to `forward`."""
        if method == "forward" and len({graph._method for graph in self._graphs}) == 1:
            return self._graphs
        return [graph for graph in self._graphs if graph._method == method]

    def _graph_for(self, method: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> InternalGraph:
        """The first graph of a method that can take these arguments, going by their types."""

        def fit(name: str, value: Any, declared: Any) -> None:
            if not types.is_value(value) or not types.compatible(declared, types.type_of(value)):
                raise GuardError(f"{name} is {getattr(value, 'type', pytree.describe(value))}, not {declared}")

        def attempt(graph: InternalGraph) -> InternalGraph:
            Entry(graph).values(args, kwargs, fit)
            return graph

        found: InternalGraph = self._first_that_fits(method, attempt)
        return found

    def _first_that_fits(self, method: str, attempt: Any) -> Any:
        """`attempt(graph)` for the first graph of a method on which it raises no `GuardError`."""
        graphs, errors = self._graphs_of(method), []
        if not graphs:
            raise GraphError(f"{self._name}.{method} has no graph, because it was never called during tracing")
        if len(graphs) == 1:
            return attempt(graphs[0])
        for graph in graphs:
            try:
                return attempt(graph)
            except GuardError as error:
                errors.append(f"\n  {error}")
        raise GuardError(f"none of the traces of {self._name}.{method} fits these inputs:{''.join(errors)}")

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._call("forward", *args, **kwargs)

    def _call(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        if dispatch.current() is not dispatch.EAGER:
            graph = self._graph_for(method, args, kwargs)
            return graph._result(graph.interpret(self, *graph._signature.bind(args, kwargs)))
        prepared = self._prepare()

        def run(graph: InternalGraph) -> Any:
            values = prepared.entries[graph].values(args, kwargs)
            return self._watch.result(graph, self._runner(prepared, graph)(values))

        return self._first_that_fits(method, run)

    def _prepare(self) -> _Prepared:
        """Make sure that the types fit the weights and children as they now are, and that no mapped file changed."""
        prepared = self._prepared
        if prepared is None or not prepared.stamp.holds():
            with _planning, collector_paused():
                prepared = self._mark_verified(verifier.verify(self, repair=True))
        for file in prepared.files:
            file.check()
        return prepared

    def _mark_verified(self, modules: list[Owner], arrays: Sequence[Any] = ()) -> _Prepared:
        """A caller that knows the modules' arrays can spare the search for them."""
        files = weights.mapped_files(arrays or [held for module in modules for held in holdings(module)])
        self._prepared = _Prepared(Stamp(modules), files, {graph: Entry(graph) for graph in self._graphs}, {})
        return self._prepared

    def _runner(self, prepared: _Prepared, graph: InternalGraph) -> Runner:
        if graph not in prepared.runners:
            with _planning, collector_paused():
                if graph not in prepared.runners:
                    program = self._watch.trim(graph, lower(graph, self._watch.nodes(graph)))
                    prepared.runners[graph] = Runner(program, get_backend(self._backend))
        return prepared.runners[graph]

    def with_backend(self, backend: str) -> TracedModule:
        """This model, with the same weights and graphs, running on another backend. Results are NumPy arrays."""
        get_backend(backend)
        view = TracedModule(self._name)
        view.__dict__, view._graphs, view._roles, view._revision = vars(self), self._graphs, self._roles, self._revision
        view._attachments, view._backend = self._attachments, backend
        return view

    def flatten(self) -> TracedModule:
        """A new module in which each graph calls only leaves. It shares the weights' arrays, and keeps their paths."""
        from tracedmodule.runtime.flatten import flatten

        return flatten(self)

    @property
    def watch_node_value(self) -> dict[Node, Any]:
        """The value that each watch point had in the latest call."""
        return self._watch.values

    def set_watch_points(self, nodes: Node | Iterable[Node]) -> None:
        """Make calls keep the values of these Nodes, of any graph below, in `watch_node_value`. This is not saved."""
        self._watch, self._prepared = self._watch.with_points(self, nodes), None

    def clear_watch_points(self) -> None:
        self.set_watch_points(())

    def set_end_points(self, nodes: Node | Iterable[Node]) -> None:
        """Make calls stop at these Nodes and return the list of their values. This is not saved."""
        self._watch, self._prepared = self._watch.with_ends(self, nodes), None

    def clear_end_points(self) -> None:
        self.set_end_points(())

    def _repr_html_(self) -> str:
        from tracedmodule import viewer

        return viewer.notebook_html(self)

    def _restore(self, state: states.ModuleState) -> None:
        self._name, refs = state["name"], state["refs"]
        for index in state["graphs"]:
            graph = refs[index] if 0 <= index < len(refs) else None
            if not isinstance(graph, InternalGraph):
                raise FormatError("a module lists something that is not a graph among its graphs")
            if hasattr(graph, "_owner"):  # the state came straight from another module, which keeps its own
                graph, taken = InternalGraph.__new__(InternalGraph), graph
                graph.__setstate__(taken.__getstate__())
            graph._owner = self
            graph._inputs[0].type = types.ModuleType(self)
            self._graphs.append(graph)
        super()._restore(state)


_BOOKKEEPING = frozenset({*Owner.__slots__, *Module.__slots__, *TracedModule.__slots__})


class _Unhidable:
    """A method that a member of the same name does not hide, since Python prefers a descriptor with `__set__`."""

    def __init__(self, method: Any) -> None:
        self._method = method

    def __get__(self, module: Any, cls: type | None = None) -> Any:
        return self._method.__get__(module, cls)

    def __set__(self, module: Any, value: Any) -> None:
        vars(module)[self._method.__name__] = value

    def __delete__(self, module: Any) -> None:
        del vars(module)[self._method.__name__]


for _name, _method in inspect.getmembers(TracedModule, inspect.isfunction):
    if not _name.startswith("__") or _name in ("__getstate__", "__setstate__", "__reduce_ex__"):
        setattr(TracedModule, _name, _Unhidable(_method))
