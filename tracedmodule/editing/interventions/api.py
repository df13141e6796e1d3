"""`intervene` and `edit`: reading and changing what goes into and out of a model's modules."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from tracedmodule.editing import bypass, sizing
from tracedmodule.editing.interventions.application import Port, Script, graft
from tracedmodule.editing.interventions.containers import savable
from tracedmodule.editing.interventions.proxies import Deferred, DeferredTensor
from tracedmodule.editing.interventions.recording import BlockRecorder
from tracedmodule.editing.sites import Key, Side, Site, Sites, entry_graphs, ports, require_traced, result_spec
from tracedmodule.errors import GraphError, GuardError, OpError
from tracedmodule.graph import pytree, search
from tracedmodule.graph.calls import CallFunction
from tracedmodule.graph.edit import variants
from tracedmodule.graph.edit.transaction import apart, transaction
from tracedmodule.graph.internal_graph import InternalGraph
from tracedmodule.graph.module_base import graphs_of
from tracedmodule.graph.nodes import Node, TensorNode
from tracedmodule.nn.weights import from_torch
from tracedmodule.ops import catalog as F
from tracedmodule.ops import dispatch, dtypes, sizes, types
from tracedmodule.ops.dimensions import Number
from tracedmodule.ops.numpy_api import values
from tracedmodule.ops.table import is_scalar
from tracedmodule.ops.types import Value
from tracedmodule.runtime.flatten import Chain
from tracedmodule.runtime.traced_module import TracedModule, runtime_of


class _Side:
    """The inputs or the result of one call: `value` is what the user has made of them so far."""

    def __init__(self, recording: BlockRecorder, graph: InternalGraph, site: Site, chain: Chain, side: Side) -> None:
        self._recording, self.chain, self.side = recording, chain, side
        found = ports(graph, chain, side)
        self.ports = {
            recording.builder.input(side, node.type, node.example): Port(site, side, number)
            for number, node in enumerate(found)
        }
        self._name = f"the {side} of {site}"
        self._spec = result_spec(graph, chain) if side == "output" else list(map(pytree.Slot, range(len(found))))
        self._fill([recording.proxy(node) for node in self.ports])

    def _fill(self, proxies: Sequence[Deferred]) -> None:
        own = [self._recording.held_by(port, proxy) for proxy, port in zip(proxies, self.ports.values(), strict=True)]
        self.value = savable(pytree.fill(self._spec, own))

    def assign(self, value: object) -> None:
        self._fill(self._checked(value))

    def _checked(self, value: object) -> list[Deferred]:
        """A proxy for each port, from a value that must be nested as the old one is."""
        leaves: dict[int, Any] = {}
        try:
            pytree.match(self._spec, value, self._name, leaves)
        except GuardError as error:
            raise GraphError(str(error).replace(", but the trace assumed", " now, but it must stay")) from None
        return [self._fitted(leaves[port.number], node, port) for node, port in self.ports.items()]

    def _fitted(self, value: object, old: Node, port: Port) -> Deferred:
        recording = self._recording
        if isinstance(value, Deferred) and recording.node(value) is old:
            return value
        if not isinstance(old, TensorNode):
            raise GraphError(f"{port} is a size, which must go on matching the tensors that it was read from")
        if reason := bypass.bypass(self.chain, self.side, port.number):
            raise GraphError(f"{port} cannot be edited, since a value bypasses it: {reason}. Edit another site")
        try:
            new: Deferred = self._as_tensor(value, recording.proxy(old))
        except (OpError, TypeError) as error:
            raise GraphError(f"{port} is {old.type}, and cannot become {pytree.describe(value)}: {error}") from None
        if not types.compatible(old.type, new.type) and not self.is_final(port):
            raise GraphError(
                f"{port} is {old.type}, and the rest of the model was traced for that, so it cannot become "
                f"{new.type}. To broadcast or cast a value, assign it to `[...]` of the old one"
            )
        return new

    def _as_tensor(self, value: object, old: DeferredTensor) -> Any:
        """A number fills the old tensor, and a float or an integer of another width is cast."""
        recording = self._recording
        if is_scalar(value):
            old[...] = value
            return old
        new = values.tensor(from_torch(value))
        kinds = {dtypes.kind(new.dtype), dtypes.kind(old.dtype)}
        if new.dtype != old.dtype and (len(kinds) == 1 or kinds == set("iu")):
            new = F.astype(new, old.dtype)
        return new if isinstance(new, Deferred) else recording.proxy(recording.node(new))

    def is_final(self, port: Port) -> bool:
        """Whether nothing is computed from a port, so that it may take a value of any type."""
        return self.side == "output" and bypass.only_returned(self.chain, port.number)

    def writes(self) -> Iterator[tuple[Node, Port, Node]]:
        """The old value, the port and the new value of each one that has changed."""
        for (old, port), proxy in zip(self.ports.items(), self._checked(self.value), strict=True):
            if (new := self._recording.node(proxy)) is not old:
                yield old, port, new


class Call:
    """One call of a module, with what a torch hook would see of it. All three attributes can be assigned."""

    __slots__ = ("_chain", "_graph", "_recording", "_sides", "_site")

    def __init__(
        self, recording: BlockRecorder, graph: InternalGraph, site: Site, chain: Chain, sides: dict[Side, _Side]
    ) -> None:
        self._recording, self._graph, self._site, self._chain, self._sides = recording, graph, site, chain, sides

    def _side(self, side: Side) -> _Side:
        self._recording.require_open()
        if side not in self._sides:
            self._sides[side] = _Side(self._recording, self._graph, self._site, self._chain, side)
        return self._sides[side]

    @property
    def output(self) -> Any:
        """The result, nested as the module returns it."""
        return self._side("output").value

    @output.setter
    def output(self, value: object) -> None:
        self._side("output").assign(value)

    @property
    def inputs(self) -> Any:
        """A list of the tensors and sizes among the arguments, in the order of the parameters; then captured inputs."""
        return self._side("input").value

    @inputs.setter
    def inputs(self, value: Sequence[object]) -> None:
        self._side("input").assign(value)

    def _first_tensor(self) -> int:
        for node, port in self._side("input").ports.items():
            if isinstance(node, TensorNode):
                return port.number
        raise GraphError(f"{self._site} takes no tensor")

    @property
    def input(self) -> Any:
        """The first tensor among the inputs."""
        return self.inputs[self._first_tensor()]

    @input.setter
    def input(self, value: object) -> None:
        first = self._first_tensor()
        self.inputs = [value if number == first else old for number, old in enumerate(self.inputs)]

    def __repr__(self) -> str:
        return f"<site {self._site}>"


class _Session:
    """What one `with` block has touched, and in the end its outcome."""

    def __init__(self, traced: TracedModule, graphs: Sequence[InternalGraph], inputs: Sequence[Value] | None) -> None:
        """`inputs` are those of the one run that an intervention makes, and None for an edit."""
        self.recording, self.sites = BlockRecorder(traced, keeps_values=inputs is not None), [Sites(g) for g in graphs]
        self.outcome: list[object] = []
        self._calls: dict[Chain, Call] = {}
        self._touched: dict[Chain, dict[Side, _Side]] = {}
        if inputs is not None:
            self._inputs, self.recording.sized = inputs, self._sized

    def call_at(self, site: Site) -> Call:
        sites = next((sites for sites in self.sites if sites.get(site) is not None), self.sites[0])
        chain = sites.find(site)
        sides = self._touched.setdefault(chain, {})
        return self._calls.setdefault(chain, Call(self.recording, sites.graph, site, chain, sides))

    @contextmanager
    def open(self) -> Iterator[list[Script]]:
        """Record the user's block. Once it has ended well, the list holds the script."""
        scripts: list[Script] = []
        try:
            with dispatch.interpreting(self.recording):
                yield scripts
                scripts.append(self._script())
        finally:
            self.recording.open = False

    def _sides(self) -> list[_Side]:
        return [side for sides in self._touched.values() for side in sides.values()]

    def _script(self) -> Script:
        recording = self.recording
        script = Script({}, {}, list(recording.saved or ()), [])
        for side in self._sides():
            script.reads.update(side.ports)
            for old, port, new in side.writes():
                script.writes[port] = new
                if not side.is_final(port) or self._is_read_later(side):
                    _require_same_shape(port, recording.proxy(old), recording.proxy(new))
        for expr in recording.builder.added:
            if isinstance(expr, CallFunction) and (expr.op is None or expr.op.kept):
                script.checks.append(expr)
        return script

    def _is_read_later(self, side: _Side) -> bool:
        """Whether the block computes with the result of a module round this site, whose type it took for granted."""
        outer = [self._touched.get(side.chain[:depth], {}) for depth in range(len(side.chain))]
        results = [sides["output"] for sides in outer if "output" in sides]
        return any(node.uses for result in results for node in result.ports)

    def _sized(self, size: Node) -> Number | None:
        """The value of a size in this run, or None if it depends on more than the inputs' shapes."""
        needed, found = search.ancestors([size.expr]), dict[Node, object]()
        for side in self._sides():
            if any(node.expr in needed for node in side.ports):
                described = sizing.describe_ports(self.sites[0].graph, self._inputs, side.chain, side.side)
                found.update(zip(side.ports, described, strict=True))
        return sizing.value_of(size, found)

    def finished(self, what: str) -> Any:
        if not self.outcome:
            raise GraphError(f"{what} is there only after the `with` block has ended without an error")
        return self.outcome[0]


class _Block:
    """`block[path]` is a module's first call, and `block[path, 1]` its second. The model's own path is `""`."""

    __slots__ = ("_session",)

    def __init__(self, session: _Session) -> None:
        self._session = session

    def __getitem__(self, key: Key) -> Call:
        return self._session.call_at(Site.of(key))


def _require_same_shape(port: Port, old: DeferredTensor, new: DeferredTensor) -> None:
    """The graph may read a size from any tensor that shared it in the trace, so a new shape would not get through."""
    if not types.compatible(old.type, new.type):
        raise GraphError(f"{port} cannot become {new.type}, since the block also uses it as {old.type}")
    for axis in range(old.ndim):
        same = sizes.compute("eq", sizes.dim(new, axis), sizes.dim(old, axis))
        sizes.assume(same, f"the new value for {port} must keep the old one's shape, but differs on axis {axis}")


class Intervention(_Block):
    __slots__ = ()

    @property
    def result(self) -> Any:
        """What the model returned."""
        return self._session.finished(".result")


class Edit(_Block):
    __slots__ = ()

    @property
    def module(self) -> TracedModule:
        """The edited model, which shares the original's arrays."""
        module: TracedModule = self._session.finished(".module")
        return module


def _graph_that_runs(
    traced: TracedModule, args: Sequence[object], kwargs: dict[str, object]
) -> tuple[InternalGraph, list[Value]]:
    """The graph that a call runs, and its inputs. Only a run can tell which of several has guards that hold."""
    prepared, several = runtime_of(traced).prepare(), len(entry_graphs(traced)) > 1

    def attempt(graph: InternalGraph) -> tuple[InternalGraph, list[Value]]:
        inputs = prepared.entries[graph].values(args, kwargs, state=runtime_of(traced).read_state)
        if several:
            runtime_of(traced).runner(prepared, graph)(inputs)
        return graph, inputs

    return runtime_of(traced).first_that_fits(traced.graph.method, attempt)


@contextmanager
def intervene(traced: TracedModule, /, *args: object, **kwargs: object) -> Iterator[Intervention]:
    """Run a model once on these arguments, reading and changing its modules' inputs and outputs on the way.

    The block is only recorded, with proxies that act as arrays, and the model runs when it ends. So sites can be
    touched in any order that the data allows. A new value must have the old one's shape, unless it is only returned.
    The run starts at a model's present state, and does not change it.

    >>> import numpy as np, tracedmodule as tm
    >>> x = np.array([-1.0, 2.0])
    >>> model = tm.trace_module(tm.nn.Sequential(tm.nn.Identity(), tm.nn.ReLU()), x)
    >>> with tm.intervene(model, x) as run:
    ...     before = run["0"].output.save()
    ...     run["0"].output[0] = 5
    >>> before.value, run.result
    (array([-1.,  2.]), array([5., 2.]))
    """
    require_traced(traced)
    with apart():
        graph, inputs = _graph_that_runs(traced, args, kwargs)
        session = _Session(traced, [graph], inputs)
        with session.open() as scripts:
            yield Intervention(session)
        (script,) = scripts
        model = graft(traced, {graph: script})
        graphs_of(model)[:] = [graphs_of(model)[graphs_of(traced).index(graph)]]
        runtime_of(model).generator = runtime_of(traced).generator
        result = runtime_of(model).call(graph.method, *args, **kwargs)
    if script.saves:
        result, saved = result
        session.recording.saved = {node: copy.copy(value) for node, value in zip(script.saves, saved, strict=True)}
    session.recording.ran = True
    session.outcome.append(result)


def _part_for(script: Script, sites: Sites, *, is_entry: bool) -> Script:
    """The writes to the sites that a graph has, as a hook acts only where its module is called."""

    def has(port: Port) -> bool:
        return sites.get(port.site) is not None and (is_entry or bool(port.site.path))

    writes = {port: node for port, node in script.writes.items() if has(port)}
    for port in writes:
        if reason := bypass.bypass(sites.find(port.site), port.side, port.number):
            raise GraphError(f"{port} cannot be edited in {sites.graph.method}, since a value bypasses it: {reason}")
    checks = [check for check in script.checks if all(map(has, script.ports_behind([check])))]
    return script._replace(writes=writes, checks=checks)


@contextmanager
def edit(traced: TracedModule) -> Iterator[Edit]:
    """Make a new model, in which the changes that the block records happen on every call. See `intervene`.

    Each traced method and signature gets the changes to the modules that it calls.

    >>> import numpy as np, tracedmodule as tm
    >>> x = np.array([-1.0, 2.0])
    >>> with tm.edit(tm.trace_module(tm.nn.Sequential(tm.nn.ReLU()), x)) as edit:
    ...     edit["0"].input *= -1
    >>> edit.module(x)
    array([1., 0.])
    """
    require_traced(traced)
    with apart():
        runtime_of(traced).prepare()
        entries = entry_graphs(traced)
        session = _Session(traced, [*entries, *(g for g in graphs_of(traced) if g not in entries)], None)
        with session.open() as scripts:
            yield Edit(session)
        parts = {s.graph: _part_for(scripts[0], s, is_entry=s.graph in entries) for s in session.sites}
        model = graft(traced, parts)
        if any(not port.site.path for port in scripts[0].writes):
            with transaction() as changes:
                variants.note_method_edit(changes, model.graph, "the model's own input or output was changed")
        session.outcome.append(model)
