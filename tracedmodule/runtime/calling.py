"""What a traced module keeps for its calls: which graph fits, and the plans that last until an edit."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from tracedmodule.backends.registry import get_backend
from tracedmodule.errors import GraphError, GuardError, StateNestingError
from tracedmodule.graph import pytree, verifier
from tracedmodule.graph.internal_graph import InternalGraph
from tracedmodule.graph.module_base import Owner, Stamp, all_modules, category_of, graphs_of, holdings, type_name
from tracedmodule.nn import weights
from tracedmodule.ops import dispatch, types
from tracedmodule.ops.dtypes import Array
from tracedmodule.ops.generator import Generator, Source
from tracedmodule.runtime import state_store
from tracedmodule.runtime.attachments import Attachments
from tracedmodule.runtime.graph_source import GraphSource
from tracedmodule.runtime.inputs import Entry
from tracedmodule.runtime.lowering import lower
from tracedmodule.runtime.runner import Runner
from tracedmodule.runtime.state_store import StateStore, StateValue, new_state
from tracedmodule.runtime.watching import Watch
from tracedmodule.utils.garbage_collection import collector_paused
from tracedmodule.utils.mapped_file import MappedFile
from tracedmodule.utils.threads import fork_safe_lock

T = TypeVar("T")
planning = fork_safe_lock()  # held while graphs are checked, lowered or built for a call


class Prepared(NamedTuple):
    """All that calls reuse, until an edit: the checked model's files, and each graph's entry and plan."""

    stamp: Stamp
    files: list[MappedFile]
    entries: dict[InternalGraph, Entry]
    runners: dict[tuple[InternalGraph, bool], Runner]  # with whether the caller carries the results on
    inherited: dict[tuple[int, bool], Runner] | None  # by the graph's number, for forks; None if none may be shared
    uses_state: bool


class Runtime:
    """The internals of one traced module, which other layers get from `runtime_of(module)`."""

    __slots__ = (
        "attachments",
        "backend",
        "generator",
        "may_draw",
        "module",
        "prepared",
        "private_state",
        "source",
        "state",
        "watch",
    )

    def __init__(self, module: Owner) -> None:
        self.module, self.backend = module, "numpy"
        self.attachments, self.watch = Attachments({}, {}), Watch()
        self.prepared: Prepared | None = None
        self.state, self.generator = StateStore(), Generator()
        self.source: GraphSource | None = None
        self.may_draw = False  # it was traced with `random=True`, and so is each trace that is added
        # If set, calls write here and not to the module, and an entry that is not here has its first value.
        self.private_state: dict[str, StateValue] | None = None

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

        self.require_stateless(method)
        return self.first_that_fits(method, attempt)

    def require_stateless(self, method: str) -> None:
        """A call in another graph has no way to commit the state, unless a tracer makes that the outer model's."""
        for graph in [] if dispatch.current().follows_state else self.graphs_of(method):
            if graph.signature.state:
                raise StateNestingError(state_store.not_nestable(graph, "an edit, or be traced again as a whole"))

    def first_that_fits(
        self, method: str, attempt: Callable[[InternalGraph], T], among: list[InternalGraph] | None = None
    ) -> T:
        """`attempt(graph)` for the first graph of a method on which it raises no `GuardError`."""
        graphs, errors = self.graphs_of(method) if among is None else among, []
        if len(graphs) == 1:
            return attempt(graphs[0])
        name = f"{type_name(self.module)}.{method}"
        if not graphs and among is None:
            raise GraphError(f"{name} has no graph, because it was never called during tracing")
        for graph in graphs:
            try:
                return attempt(graph)
            except GuardError as error:
                errors.append(f"\n  {error}")
        raise GuardError(f"none of the traces of {name} fits these inputs:{''.join(dict.fromkeys(errors))}")

    def call(self, method: str, /, *args: object, **kwargs: object) -> Any:
        interpreter = dispatch.current()
        if interpreter.follows_state and state_store.uses_state(self.module):
            return interpreter.call_with_state(self.module, method, args, kwargs)
        if interpreter is not dispatch.EAGER:
            graph = self.graph_for(method, args, kwargs)
            return graph.pack_result(graph.interpret(self.module, *graph.signature.bind(args, kwargs)))
        return self.source.call(self, method, args, kwargs) if self.source else self.run(method, args, kwargs)

    def call_carrying(self, method: str, /, *args: object, **kwargs: object) -> Any:
        """`call` for one pass of a caller's loop, which hands results on to the next pass and never writes to them.

        Results may then share memory with the arguments, so one that extends an argument need not copy it.
        """
        return self.run(method, args, kwargs, carries=True)

    def run(
        self,
        method: str,
        args: Sequence[object],
        kwargs: Mapping[str, object],
        among: list[InternalGraph] | None = None,
        *,
        carries: bool = False,
    ) -> Any:
        """Run the first graph of a method that fits, or the first `among` some of them."""
        prepared = self.prepare()
        among = among and [graph for graph in among if graph in prepared.entries]  # another thread may be building
        source: Source | None = None

        def run(graph: InternalGraph) -> object:
            nonlocal source
            values = prepared.entries[graph].values(args, kwargs, state=self.read_state)
            runner = self.runner(prepared, graph, carries)
            if runner.draws:
                source = source or self.generator.source()
                outputs = source.attempt(runner, values)
            else:
                outputs = runner(values)
            result = self.watch.result(graph, outputs)
            if graph.signature.state and not self.watch.ends:
                self._write_state(new_state(graph, outputs))
            return result

        if not prepared.uses_state:
            return self.first_that_fits(method, run, among)
        with self.state.turn:
            return self.first_that_fits(method, run, among)

    def read_state(self, path: str) -> StateValue:
        cell = state_store.cell_at(self.module, path)
        return cell.present if self.private_state is None else self.private_state.get(path, cell.first)

    def _write_state(self, values: dict[str, StateValue]) -> None:
        if self.private_state is None:
            state_store.commit((state_store.cell_at(self.module, path), value) for path, value in values.items())
        else:
            self.private_state.update(values)

    def inherit(self, original: Runtime) -> None:
        """Let an exact copy of a model use the original's plans, and keep its embedded examples."""
        if original.source:
            original.source.give_to(self.module)
        prepared = self.mark_verified(all_modules(self.module))
        self.prepared = prepared._replace(inherited=original.prepare().inherited)
        self.attachments = self.attachments._replace(
            examples=original.attachments.valid_examples(), stamp=prepared.stamp
        )

    def prepare(self) -> Prepared:
        """Make sure that the types fit the weights and children as they now are, and that no mapped file changed."""
        prepared = self.prepared
        if prepared is None or not prepared.stamp.holds():
            with planning, collector_paused():
                prepared = self.mark_verified(verifier.verify(self.module, repair=True))
        for file in prepared.files:
            file.check()
        return prepared

    def mark_verified(self, modules: list[Owner], arrays: Sequence[Array] = ()) -> Prepared:
        """A caller that knows the modules' arrays can spare the search for them."""
        state_store.check(modules)
        held = arrays or [
            *(held for module in modules for held in holdings(module)),
            *state_store.hidden_arrays(modules),
        ]
        files = weights.mapped_files(held)
        entries = {graph: Entry(graph) for graph in graphs_of(self.module)}
        # A plan calls the very objects that are a user's leaves, and a copy of the model has others.
        inherited: dict[tuple[int, bool], Runner] | None = None if "user" in map(category_of, modules) else {}
        self.prepared = Prepared(Stamp(modules), files, entries, {}, inherited, state_store.uses_state(self.module))
        return self.prepared

    def runner(self, prepared: Prepared, graph: InternalGraph, carries: bool = False) -> Runner:
        if (graph, carries) not in prepared.runners:
            with planning, collector_paused():
                if (graph, carries) not in prepared.runners:
                    prepared.runners[graph, carries] = self._shared_runner(prepared, graph, carries)
        return prepared.runners[graph, carries]

    def _shared_runner(self, prepared: Prepared, graph: InternalGraph, carries: bool) -> Runner:
        is_watched = self.watch.points or self.watch.ends
        shared = {} if prepared.inherited is None or is_watched else prepared.inherited
        key = graphs_of(self.module).index(graph), carries
        if key not in shared:
            program = self.watch.trim(graph, lower(graph, self.watch.nodes(graph)))
            program.carries = carries
            shared[key] = Runner(program, get_backend(self.backend))
        return shared[key]
