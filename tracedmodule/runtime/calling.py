"""What a traced module keeps for its calls: which graph fits, and the plans that last until an edit."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from tracedmodule.backends.registry import get_backend
from tracedmodule.errors import GraphError, GuardError
from tracedmodule.graph import pytree, verifier
from tracedmodule.graph.internal_graph import InternalGraph
from tracedmodule.graph.module_base import Owner, Stamp, graphs_of, holdings, type_name
from tracedmodule.nn import weights
from tracedmodule.ops import dispatch, types
from tracedmodule.ops.dtypes import Array
from tracedmodule.runtime.attachments import Attachments
from tracedmodule.runtime.inputs import Entry
from tracedmodule.runtime.lowering import lower
from tracedmodule.runtime.runner import Runner
from tracedmodule.runtime.watching import Watch
from tracedmodule.utils.garbage_collection import collector_paused
from tracedmodule.utils.mapped_file import MappedFile
from tracedmodule.utils.threads import fork_safe_lock

T = TypeVar("T")
_planning = fork_safe_lock()


class Prepared(NamedTuple):
    """All that calls reuse, until an edit: the checked model's files, and each graph's entry and plan."""

    stamp: Stamp
    files: list[MappedFile]
    entries: dict[InternalGraph, Entry]
    runners: dict[InternalGraph, Runner]


class Runtime:
    """The internals of one traced module, which other layers get from `runtime_of(module)`."""

    __slots__ = ("attachments", "backend", "module", "prepared", "watch")

    def __init__(self, module: Owner) -> None:
        self.module, self.backend = module, "numpy"
        self.attachments, self.watch = Attachments({}, {}), Watch()
        self.prepared: Prepared | None = None

    def set_watch(self, watch: Watch) -> None:
        self.watch, self.prepared = watch, None

    def graphs_of(self, method: str) -> list[InternalGraph]:
        """The graphs of a method. If only one method was traced, it also answers to `forward`."""
        graphs = graphs_of(self.module)
        if method == "forward" and len({graph.method for graph in graphs}) == 1:
            return graphs
        return [graph for graph in graphs if graph.method == method]

    def graph_for(self, method: str, args: Sequence[object], kwargs: Mapping[str, object]) -> InternalGraph:
        """The first graph of a method that can take these arguments, going by their types."""

        def fit(name: str, value: object, declared: types.Type) -> None:
            if not types.is_value(value) or not types.compatible(declared, types.type_of(value)):
                raise GuardError(f"{name} is {getattr(value, 'type', pytree.describe(value))}, not {declared}")

        def attempt(graph: InternalGraph) -> InternalGraph:
            Entry(graph).values(args, kwargs, fit)
            return graph

        return self.first_that_fits(method, attempt)

    def first_that_fits(self, method: str, attempt: Callable[[InternalGraph], T]) -> T:
        """`attempt(graph)` for the first graph of a method on which it raises no `GuardError`."""
        graphs, errors = self.graphs_of(method), []
        if len(graphs) == 1:
            return attempt(graphs[0])
        name = f"{type_name(self.module)}.{method}"
        if not graphs:
            raise GraphError(f"{name} has no graph, because it was never called during tracing")
        for graph in graphs:
            try:
                return attempt(graph)
            except GuardError as error:
                errors.append(f"\n  {error}")
        raise GuardError(f"none of the traces of {name} fits these inputs:{''.join(errors)}")

    def call(self, method: str, /, *args: object, **kwargs: object) -> Any:
        if dispatch.current() is not dispatch.EAGER:
            graph = self.graph_for(method, args, kwargs)
            return graph.pack_result(graph.interpret(self.module, *graph.signature.bind(args, kwargs)))
        prepared = self.prepare()

        def run(graph: InternalGraph) -> object:
            values = prepared.entries[graph].values(args, kwargs)
            return self.watch.result(graph, self.runner(prepared, graph)(values))

        return self.first_that_fits(method, run)

    def prepare(self) -> Prepared:
        """Make sure that the types fit the weights and children as they now are, and that no mapped file changed."""
        prepared = self.prepared
        if prepared is None or not prepared.stamp.holds():
            with _planning, collector_paused():
                prepared = self.mark_verified(verifier.verify(self.module, repair=True))
        for file in prepared.files:
            file.check()
        return prepared

    def mark_verified(self, modules: list[Owner], arrays: Sequence[Array] = ()) -> Prepared:
        """A caller that knows the modules' arrays can spare the search for them."""
        files = weights.mapped_files(arrays or [held for module in modules for held in holdings(module)])
        entries = {graph: Entry(graph) for graph in graphs_of(self.module)}
        self.prepared = Prepared(Stamp(modules), files, entries, {})
        return self.prepared

    def runner(self, prepared: Prepared, graph: InternalGraph) -> Runner:
        if graph not in prepared.runners:
            with _planning, collector_paused():
                if graph not in prepared.runners:
                    program = self.watch.trim(graph, lower(graph, self.watch.nodes(graph)))
                    prepared.runners[graph] = Runner(program, get_backend(self.backend))
        return prepared.runners[graph]
