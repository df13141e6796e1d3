"""A model from an archive, which builds a graph for each call that none of its graphs can serve."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from tracedmodule.aten.script.old_meanings import Writer
from tracedmodule.aten.script.source import Code, Function
from tracedmodule.compat.torch.script import set_state, stored
from tracedmodule.compat.torch.script.arguments import Parameters
from tracedmodule.compat.torch.script.attributes import Key, NewState, shared_write
from tracedmodule.compat.torch.script.building import Archive, GraphBuilder
from tracedmodule.compat.torch.script.stored import Description
from tracedmodule.errors import FormatError, GraphError, GuardError, TracedModuleError, TraceError
from tracedmodule.graph import finalize, pytree
from tracedmodule.graph.edit import variants
from tracedmodule.graph.internal_graph import InternalGraph
from tracedmodule.graph.module_base import Owner, all_modules, graphs_of, named_modules, revision_of, type_name
from tracedmodule.graph.printer import printable
from tracedmodule.graph.signature import Signature
from tracedmodule.runtime import state_store
from tracedmodule.runtime.calling import Runtime, planning
from tracedmodule.runtime.graph_source import GraphSource
from tracedmodule.runtime.state_store import StateValue
from tracedmodule.runtime.traced_module import TracedModule, runtime_of
from tracedmodule.utils.call_stack import with_room
from tracedmodule.utils.garbage_collection import collector_paused

MAX_GRAPHS = 32  # of one method; one more replaces the oldest
_MAX_FOLLOWED = 3  # further calls that are tried at once, for the graphs that later states need
_MAX_KEPT = 16 * 2**20  # bytes of an example that is kept, in case its graph has to be built again
_NO_FORWARD = "forward had no graph when the archive was saved. Call it before you save"


class Example(NamedTuple):
    module: TracedModule
    method: str
    arguments: dict[str, Any]
    state: dict[str, StateValue]


class Built(NamedTuple):
    graph: InternalGraph
    keys_read: set[Key]
    example: Example | None


class ScriptModel:
    """What all the modules of one archive share."""

    def __init__(self, archive: Archive, modules: Sequence[TracedModule]) -> None:
        self.archive, self.modules = archive, modules
        self.built: list[Built] = []  # replaced and never changed, since calls read it without a lock
        self.shared: set[Key] = set()  # the attributes that some call leaves sharing memory
        self.written_in_place: set[Key] = set()
        self._outdated: list[Example] = []
        self._structure: list[object] | None = []  # None once a graph has been edited
        for module in modules:
            runtime_of(module).source = ScriptSource(self, module)

    def graphs(self, module: Owner, method: str) -> list[InternalGraph]:
        """Those that calls of a method try, the newest first."""
        return [one.graph for one in reversed(self.built) if one.graph.owner is module and one.graph.method == method]

    # Edits

    def _present_structure(self) -> list[object]:
        graphs = _reachable([graph for module in self.modules for graph in graphs_of(module)])
        exprs = [expr for graph in graphs for expr in (*graph.body, graph.return_expr)]
        calls = [
            (expr, expr.inputs, getattr(expr, "target", None), id(getattr(expr, "args_spec", None))) for expr in exprs
        ]
        return [*(graph.signature for graph in graphs), *calls]

    def is_edited(self) -> bool:
        if self._structure != self._present_structure():
            self._structure = None
        return self._structure is None

    def accept_graphs(self, is_edited: bool = False) -> None:
        """Take the graphs as they are now for our own work."""
        self._structure = None if is_edited else self._present_structure()

    def outdate(self, keys: set[Key]) -> None:
        """Drop the graphs that have read these attributes. The next build builds them again."""
        is_edited, outdated = self.is_edited(), [one for one in self.built if one.keys_read & keys]
        self._outdated += [one.example for one in outdated if one.example]
        self._keep([one for one in self.built if not one.keys_read & keys])
        self.accept_graphs(is_edited)

    def _keep(self, built: list[Built]) -> None:
        self.built = built
        used = _reachable([one.graph for one in built])
        for module in self.modules:
            if any(graph not in used for graph in graphs_of(module)):
                graphs_of(module)[:] = [graph for graph in graphs_of(module) if graph in used]
                revision_of(module).advance()

    # Building

    def call_anew(self, runtime: Runtime, example: Example) -> Any:
        """Build a graph for a call, and run it. It stays only if that succeeds."""
        attempts: list[GraphBuilder] = []
        try:
            return self._build_and_run(runtime, example, attempts)
        except (GuardError, TraceError):
            if not attempts or not attempts[-1].has_guessed:
                raise
        return self._build_and_run(runtime, example, attempts)

    def _build_and_run(self, runtime: Runtime, example: Example, attempts: list[GraphBuilder]) -> Any:
        has_leftovers = True  # graphs that nothing calls
        try:
            with planning, collector_paused():
                built = self._build(example, attempts)
                self._keep([*self.built, built])
                if attempts[-1].has_guessed:
                    finalize.finish_model(example.module, merges=False)
                else:  # the rest would cost the first call of straight code more than it saves later ones
                    finalize.renumber(example.module)
                runtime.mark_verified(all_modules(example.module))
            try:
                result = runtime.run(example.method, (), example.arguments, [built.graph])
            except BaseException:
                self.built = self.built[:-1]
                raise
            retired = self.graphs(example.module, example.method)[MAX_GRAPHS:]
            self.built = [one for one in self.built if one.graph not in retired]
            has_leftovers = bool(retired) or attempts[-1].has_guessed
        finally:
            with planning:
                if has_leftovers:
                    self._keep(self.built)
                variants.join(self.graphs(example.module, example.method)[::-1])
                self.accept_graphs()
        return result

    def _build(self, example: Example, attempts: list[GraphBuilder]) -> Built:
        def read_state(path: str) -> StateValue:
            return example.state[path] if path in example.state else state_store.cell_at(example.module, path).first

        set_state.run_pending(self.archive, self.modules)
        failed = attempts[-1] if attempts else None
        while True:
            builder = GraphBuilder(self.archive, read_state, failed)
            attempts[:] = [builder]
            try:
                graph = with_room(builder.build, example.module, example.method, example.arguments)
            except NewState as found:
                self._keep(self.built)
                self.accept_graphs()
                self.outdate(found.keys)
            else:
                self._require_separate_state(*builder.attributes.memory_use())
                return Built(graph, builder.attributes.keys_read(), _kept(example))

    def _require_separate_state(self, shared: set[Key], in_place: set[Key]) -> None:
        if clash := (self.shared | shared) & (self.written_in_place | in_place):
            raise TraceError(printable(shared_write(clash)))
        self.shared |= shared
        self.written_in_place |= in_place

    def build_ahead(self, runtime: Runtime, example: Example) -> None:
        """Build the outdated graphs again, and those for repeating a call from the state that it has left."""
        while self._outdated:
            self._rehearse(runtime.backend, self._outdated.pop(0))
        ports = [graph.signature.state for graph in self.graphs(example.module, example.method)[:1]]
        if ports and ports[0] and (ports[0].writes or ports[0].sets):
            state = {path: runtime.read_state(path) for path in state_store.cells(example.module)}
            for _ in range(_MAX_FOLLOWED):
                if not self._rehearse(runtime.backend, example._replace(state=state)):
                    break

    def _rehearse(self, backend: str, example: Example) -> bool:
        """Make a call that advances only `example.state`. Gives whether it needed a new graph, and got one."""
        runtime = runtime_of(example.module.with_backend(backend))
        runtime.private_state, runtime.generator = example.state, type(runtime.generator)()
        with suppress(GuardError):
            runtime.run(example.method, (), example.arguments, self.graphs(example.module, example.method))
            return False
        with suppress(TracedModuleError):
            self.call_anew(runtime, example._replace(state=dict(example.state)))
            return True
        return False


def _reachable(graphs: list[InternalGraph]) -> dict[InternalGraph, None]:
    found = dict.fromkeys(graphs)
    for graph in graphs:
        called = [inner for expr in graph.body for inner in expr.subgraphs if inner not in found]
        found |= dict.fromkeys(called)
        graphs += called
    return found


def _kept(example: Example) -> Example | None:
    spec, arrays = pytree.flatten(example.arguments)
    if sum(array.nbytes for array in arrays) > _MAX_KEPT:
        return None
    return example._replace(arguments=pytree.fill(spec, [array.copy() for array in arrays]), state=dict(example.state))


class ScriptSource(GraphSource):
    """One module's share of a `ScriptModel`."""

    def __init__(self, model: ScriptModel, module: TracedModule) -> None:
        self.model, self._module = model, module
        self._parameters: dict[str, Parameters] = {}

    @property
    def _description(self) -> Description:
        return self.model.archive.descriptions[id(self._module)]

    def _methods(self) -> dict[str, Function]:
        return self.model.archive.code.class_named(self._description.class_name).methods

    def methods(self) -> dict[str, list[str]]:
        public = {name: method for name, method in self._methods().items() if not name.startswith("__")}
        return {name: [parameter.arg for parameter in method.parameters[1:]] for name, method in public.items()}

    def attributes(self) -> dict[str, Any]:
        state, saved = runtime_of(self._module).state.first, self._description.attributes
        current = [name for name in saved if f"{name}{{}}" not in state]
        return {name: stored.for_user(saved[name], vars(self._module)) for name in current}

    def before_setting(self, name: str, value: object) -> None:
        old = vars(self._module).get(name)
        if f"{name}{{}}" in runtime_of(self._module).state.first:
            raise GraphError(printable(f"{name} is state that holds containers. Only tm.reset_state can set it"))
        if not any(isinstance(old, kind) and isinstance(value, kind) for kind in (np.ndarray, Owner)):
            with planning:
                self.model.outdate({(id(self._module), name)})

    def leave_training_mode(self) -> None:
        descriptions = self.model.archive.descriptions
        below = [id(module) for _, module in named_modules(self._module) if id(module) in descriptions]
        set_state.run_pending(self.model.archive, self.model.modules)
        training = [key for key in below if descriptions[key].attributes.get("training")]
        with planning:
            for key in training:
                old = descriptions[key]
                descriptions[key] = old._replace(attributes=old.attributes | {"training": False})
            self.model.outdate({(key, "training") for key in training})

    def call(self, runtime: Runtime, method: str, args: Sequence[object], kwargs: Mapping[str, object]) -> Any:
        model, module = self.model, self._module
        method = self._overload(method, args, kwargs)
        try:
            arguments = self._parameters_of(method).bind(args, kwargs)
        except GuardError:
            with planning:
                if not model.is_edited():
                    raise
            return runtime.run(method, args, kwargs)  # the edit may have changed the signature
        tried = model.built
        with suppress(GuardError):
            return runtime.run(method, (), arguments, model.graphs(module, method))
        with runtime.state.turn, planning:
            if model.is_edited():
                return self._call_edited(runtime, method, arguments)
            if model.built is not tried:  # by another thread
                with suppress(GuardError):
                    return runtime.run(method, (), arguments, model.graphs(module, method))
            state = {path: runtime.read_state(path) for path in state_store.cells(module)}
            example = Example(module, method, arguments, state)
            result = model.call_anew(runtime, example)
            model.build_ahead(runtime, example)
            return result

    def _call_edited(self, runtime: Runtime, method: str, arguments: dict[str, Any]) -> Any:
        try:
            return runtime.run(method, (), arguments, [g for g in graphs_of(self._module) if g.method == method])
        except GuardError as error:
            advice = "A new graph would lack the edits of this model. Make such a call before you edit it"
            raise GuardError(f"{error}\n{advice}") from None

    def _overload(self, method: str, args: Sequence[object], kwargs: Mapping[str, object]) -> str:
        """The method itself, or the first of its overloads that takes these arguments."""
        if method in self._parameters or method in self._methods():
            return method
        for name in itertools.takewhile(self._methods().__contains__, (f"{method}__{n}" for n in itertools.count())):
            with suppress(GuardError):
                self._parameters_of(name).bind(args, kwargs)
                return name
        name = type_name(self._module)
        raise GraphError(
            printable(f"{name} has no {method} for these arguments. Its methods are {list(self.methods())}")
        )

    def _parameters_of(self, method: str) -> Parameters:
        if method not in self._parameters:
            title = printable(f"{type_name(self._module)}.{method}")
            self._parameters[method] = Parameters(self.model.archive.code, self._methods()[method], title)
        return self._parameters[method]

    def before_saving(self) -> None:
        graphs = graphs_of(self._module)
        if not graphs:
            raise FormatError(
                "a TorchScript archive gets its graphs from calls, so saving it needs an example. "
                "Call it first, or pass examples=[((x,), {})]"
            )
        if "forward" in self._methods() and all(graph.method != "forward" for graph in graphs):
            with planning:  # the only method of a file would also answer to `forward`
                is_edited = self.model.is_edited()
                InternalGraph(self._module).signature = Signature(refusal=_NO_FORWARD)
                self.model.accept_graphs(is_edited)

    def as_plain(self) -> dict[str, Any]:
        model, archive = self.model, self.model.archive
        modules = [module for _, module in named_modules(self._module)]
        numbers = {id(module): number for number, module in enumerate(modules)}

        def numbered(keys: set[Key]) -> list[tuple[int, str]]:
            return [(numbers[key], name) for key, name in keys if key in numbers]

        with planning:
            built = [one for one in model.built if one.graph in graphs_of(one.graph.owner)]
            return {
                "files": dict(archive.code.files),
                "writer": tuple(archive.writer),
                "constants": (archive.constants, archive.arrays),
                "descriptions": {
                    n: tuple(archive.descriptions[key]) for key, n in numbers.items() if key in archive.descriptions
                },
                "built": [
                    (numbers[id(one.graph.owner)], graphs_of(one.graph.owner).index(one.graph), numbered(one.keys_read))
                    for one in built
                    if id(one.graph.owner) in numbers
                ],
                "memory": (numbered(model.shared), numbered(model.written_in_place)),
                "is_edited": model.is_edited(),
            }

    def give_to(self, copy: Owner) -> None:
        restore(copy, self.as_plain())


def restore(root: Owner, plain: Mapping[str, Any]) -> None:
    """Let an exact copy of a module go on building graphs. `plain` is from the original's `as_plain`."""
    modules: list[Any] = [module for _, module in named_modules(root)]

    def keys(numbered: list[tuple[int, str]]) -> Iterator[Key]:
        return ((id(modules[number]), name) for number, name in numbered)

    descriptions = {id(modules[number]): Description(*row) for number, row in plain["descriptions"].items()}
    archive = Archive(Code(plain["files"]), Writer(*plain["writer"]), *plain["constants"], descriptions)  # type: ignore[call-arg]
    model = ScriptModel(archive, [modules[number] for number in plain["descriptions"]])
    model.built = [Built(graphs_of(modules[n])[index], set(keys(read)), None) for n, index, read in plain["built"]]
    model.shared, model.written_in_place = (set(keys(numbered)) for numbered in plain["memory"])
    model.accept_graphs(plain["is_edited"])
