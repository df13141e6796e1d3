"""Recording the functions of `tm.cond`, `tm.while_loop` and `tm.scan` as subgraphs.

Each function runs once, on copies of the example's values. A loop then runs for real, to give the model its results.
"""

from __future__ import annotations

import inspect
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

import attrs
import numpy as np

from tracedmodule.errors import GuardError, OpError, TraceError
from tracedmodule.graph import pytree
from tracedmodule.graph.nodes import Node
from tracedmodule.ops import catalog as F
from tracedmodule.ops import control_flow, dispatch, types
from tracedmodule.ops.numpy_api import values
from tracedmodule.ops.table import Op
from tracedmodule.ops.types import ScalarType, TensorType, Type, type_of
from tracedmodule.ops.views import Family
from tracedmodule.runtime import control_flow as public
from tracedmodule.runtime.traced_module import TracedModule
from tracedmodule.tracing.leaves import is_number, map_leaves
from tracedmodule.tracing.proxy import FROM_VALUES, SIZED_BY_VALUES, Proxy, real
from tracedmodule.tracing.reachable_state import CONTAINERS, Found, Name
from tracedmodule.tracing.scope import Scope, close_subgraphs, recorded_number
from tracedmodule.tracing.snapshot import SavedContainer, Snapshot
from tracedmodule.tracing.tracer import Body

if TYPE_CHECKING:
    from tracedmodule.tracing.module_calls import ModelTracer

Function = Callable[..., Any]
_ORIGIN = FROM_VALUES | SIZED_BY_VALUES
_SHARED = (
    "the model writes to a result of cond or of a loop, which for some inputs is another tensor that it holds. "
    "Write to a copy of it"
)


class _Operand(NamedTuple):
    """An input of a subgraph: its type, its array or number in the example, and a value of the model's class."""

    type: Type
    example: Any
    like: Any


class _Result(NamedTuple):
    """A leaf of what a function returned: a proxy for its value then, the leaf itself, and the memory it lies in."""

    proxy: Any
    like: Any
    family: Family | None

    @property
    def value(self) -> Any:
        """The proxy, or a Python number."""
        return self.like if self.proxy is None else self.proxy


@attrs.define
class _Subgraph:
    """A recorded function. `spec` and `leaves` are those of its `result`."""

    scope: Scope
    serial: int  # every Family that it made has a higher one
    inputs: list[Node]
    families: list[Family | None]  # of the copies that the function was given
    captured: set[Family]
    result: Any
    spec: Any
    leaves: list[_Result]


class SubgraphRecorder:
    """One call of `cond` or of a loop."""

    def __init__(self, tracer: ModelTracer, name: str) -> None:
        self._tracer, self._name = tracer, name
        self._shared: dict[Family, Family] = {}  # for one that several results of a function lie in, theirs outside

    # The three functions

    def cond(self, test: Any, if_true: Function, if_false: Function, operands: tuple[Any, ...]) -> Any:
        tracer = self._tracer
        if not tracer.is_leaf(test) or not isinstance(tracer.proxy_of(test), Proxy):
            return NotImplemented
        with tracer.recording():
            taken = bool(real(tracer.proxy_of(test)))
            condition = self._truth(test)
            given = pytree.flatten(operands, tracer.is_leaf, opaque=True)[1]
            inputs = [self._operand(leaf) for leaf in given]
        sides = [
            self._record(function, operands, inputs, tracer.is_leaf, is_taken=is_taken)
            for function, is_taken in ((if_true, taken), (if_false, not taken))
        ]
        with tracer.recording():
            self._require_structure(sides[0].spec, sides[1].spec, "both functions must return the same structure")
            pairs = list(zip(*(side.leaves for side in sides), strict=True))
            varies = [not (a.proxy is None and pytree.same_constant(a.like, b.like)) for a, b in pairs]
            kept = [[leaf.value for leaf, chosen in zip(side.leaves, varies, strict=True) if chosen] for side in sides]
            modules, captured = self._close(sides, kept)
            nodes = self._add(control_flow.cond, condition, *modules, [*map(tracer.node_for, given), *captured])
            self._note_writes(given, sides)
            for side in sides:
                self._note_shared(side.leaves)
            families = [self._family(given, sides, pair) for pair, chosen in zip(pairs, varies, strict=True) if chosen]
            outputs = iter(zip(nodes, families, strict=True))
            chosen_ones = iter(varies)

            def traced(value: Any) -> Any:
                return self._exposed(value, *next(outputs)) if next(chosen_ones) else value

            return map_leaves(sides[not taken].result, traced, self._is_carried)

    def while_loop(self, test: Function, step: Function, carried: tuple[Any, ...]) -> Any:
        tracer = self._tracer
        spec, given, inputs = self._carried(carried)
        while True:
            with self._keeping_tests():
                tested = self._record(test, carried, inputs, self._is_carried, is_taken=True)
            if len(tested.leaves) != 1 or type(tested.spec) is not pytree.Slot:
                tracer.refuse(f"the test of tm.while_loop must return one bool, not {pytree.describe(tested.spec)}")
            enters = bool(real(tested.leaves[0].value))
            stepped = self._record(step, carried, inputs, self._is_carried, is_taken=enters)
            if not self._widen(given, inputs, spec, stepped.spec, stepped.leaves):
                break
            self._discard(tested, stepped)
        with tracer.recording():
            with self._inside(tested):
                truth = self._truth(tested.leaves[0].value)
            modules, captured = self._close([tested, stepped], [[truth], [leaf.value for leaf in stepped.leaves]])
            nodes = self._add(control_flow.while_loop, *modules, self._arguments(given), captured)
        # A loop on a side that the example does not take may never end for its values.
        first = self._real(carried, given)
        is_reached = all(body.is_taken for body in tracer.bodies)
        last = self._run(public.while_loop, test, step, first) if is_reached else first
        return self._results(last, nodes, given, stepped)

    def scan(self, step: Function, carry: Any, xs: Any) -> Any:
        tracer = self._tracer
        with tracer.recording():
            tensors = pytree.flatten(xs, lambda item: tracer.is_leaf(item) or types.is_value(item))[1]
            found = [tracer.current(tensor)._type for tensor in tensors]
            if not found or not all(isinstance(each, TensorType) and each.rank for each in found):
                return NotImplemented  # for its error
            rows = [self._first_row(tensor) for tensor in tensors]
        spec, given, inputs = self._carried(carry)
        has_rows = len(real(tracer.proxy_of(tensors[0]))) > 0
        while True:
            stepped = self._record(step, (carry, xs), [*inputs, *rows], self._is_carried, is_taken=has_rows)
            count = pytree.slot_count(stepped.spec[0])
            if not self._widen(given, inputs, spec, stepped.spec[0], stepped.leaves[:count]):
                break
            self._discard(stepped)
        with tracer.recording():
            with self._inside(stepped):
                stacked = [values.tensor(leaf.value) for leaf in stepped.leaves[count:]]
            modules, captured = self._close([stepped], [[*(leaf.value for leaf in stepped.leaves[:count]), *stacked]])
            sequences = list(map(tracer.node_for, tensors))
            nodes = self._add(control_flow.scan, *modules, self._arguments(given), sequences, captured)
        result = self._run(public.scan, step, self._real(carry, given), map_leaves(xs, real))
        return self._results(result, nodes, given, stepped, tensors)

    # Operands

    def _is_carried(self, value: Any) -> bool:
        return self._tracer.is_leaf(value) or types.is_value(value) or is_number(value)

    def _operand(self, leaf: Any) -> _Operand:
        if is_number(leaf):
            return _Operand(type_of(leaf), leaf, None)
        return _Operand(self._tracer.current(leaf)._type, real(self._tracer.proxy_of(leaf)), leaf)

    def _carried(self, carried: Any) -> tuple[Any, list[Any], list[_Operand]]:
        with self._tracer.recording():
            spec, leaves = pytree.flatten(carried, self._is_carried)
            return spec, leaves, list(map(self._operand, leaves))

    def _first_row(self, tensor: Any) -> _Operand:
        proxy = self._tracer.current(tensor)
        array = real(self._tracer.proxy_of(tensor))
        row = array[0] if len(array) else np.zeros(array.shape[1:], array.dtype)[()]
        return _Operand(proxy._type.with_shape(proxy._type.shape[1:]), row, tensor)

    def _arguments(self, leaves: Sequence[Any]) -> list[Any]:
        return [leaf if is_number(leaf) else self._tracer.node_for(leaf) for leaf in leaves]

    def _truth(self, test: Any) -> Any:
        """A Node or a Python bool for what `if test:` would ask."""
        scalar = test if is_number(test) else values.number(self._tracer.current(test))
        return bool(scalar) if is_number(scalar) else scalar if scalar._type == types.BOOL else scalar != 0

    def _real(self, carried: Any, leaves: Sequence[Any]) -> Any:
        """The carried values with the example's values of these leaves."""
        remaining = iter(leaves)
        return map_leaves(carried, lambda leaf: real(next(remaining)), self._is_carried)

    def _widen(self, given: list[Any], inputs: list[_Operand], spec: Any, new_spec: Any, leaves: list[_Result]) -> bool:
        """Make the carried `inputs` hold the values after a pass too. Gives whether that changed any."""
        with self._tracer.recording():
            self._require_structure(spec, new_spec, "a step must keep the structure of what it carries")
            before = [operand.type for operand in inputs]
            for number, later in enumerate(leaves):
                if (promoted := self._promoted(given[number], inputs[number].type, later)) is not None:
                    given[number], inputs[number] = promoted, self._operand(promoted)
            try:
                wider = control_flow.carried_types([x.type for x in inputs], [type_of(leaf.value) for leaf in leaves])
            except OpError as error:
                raise TraceError(f"tm.{self._name}: {error}") from None
            inputs[:] = [operand._replace(type=type_) for operand, type_ in zip(inputs, wider, strict=True)]
            return wider != before

    def _promoted(self, first: Any, first_type: Type, later: _Result) -> Any:
        """A loop may start from `0` where it goes on with floats, or with tensors of rank 0. Gives None otherwise."""
        tracer, later_type = self._tracer, type_of(later.value)
        if first_type == types.INT and later_type == types.FLOAT:
            if is_number(first):
                return float(first)
            return tracer.proxy(tracer.node_for(first * 1.0), float(real(first)), _ORIGIN)
        if isinstance(first_type, ScalarType) and isinstance(later_type, TensorType) and not later_type.rank:
            example = tracer.real_like(np.asarray(real(first), later_type.dtype)[()], later.like)
            return tracer.new_value(example, tracer.node_for(F.full((), first, later_type.dtype)), _ORIGIN, Family())
        return None

    # Recording a function

    def _record(
        self, function: Function, arguments: Any, inputs: list[_Operand], is_leaf: Function, *, is_taken: bool
    ) -> _Subgraph:
        tracer, parent = self._tracer, self._tracer.scope
        with tracer.recording():
            watched = _Surroundings(tracer, function)
            module = TracedModule("Branch" if self._name == "cond" else "LoopBody")
            scope = tracer.enter(module, "forward")
            body = Body(Family().serial, parent, is_taken, set())
            tracer.bodies.append(body)
            given = [self._input(operand, f"args_{number}") for number, operand in enumerate(inputs)]
            proxies, remaining = list(map(tracer.proxy_of, given)), iter(given)
            nodes, families = [proxy._ref for proxy in proxies], [p._memory and p._memory.family for p in proxies]
            args = map_leaves(arguments, lambda leaf: next(remaining), is_leaf)
        try:
            with self._explained(is_taken):
                result = function(*args)
            with tracer.recording():
                spec, leaves = pytree.flatten(result, self._is_carried)
                leaves = list(map(self._result, leaves))
                watched.require_unchanged(self._name)
        finally:
            tracer.scope = parent
            tracer.bodies.pop()
        return _Subgraph(scope, body.serial, nodes, families, body.captured, result, spec, leaves)

    def _input(self, operand: _Operand, name: str) -> Any:
        tracer = self._tracer
        value = tracer.unconnected(tracer.real_like(operand.example, operand.like))
        dynamic = [axis for axis, size in enumerate(getattr(operand.type, "shape", ())) if size is None]
        tracer.connect(tracer.proxy_of(value), name, dynamic, _ORIGIN, Family())
        return value

    def _result(self, leaf: Any) -> _Result:
        if is_number(leaf):
            return _Result(None, leaf, None)
        tracer = self._tracer
        now = tracer.current(leaf)
        proxy = tracer.proxy(tracer.node_for(now), real(tracer.proxy_of(leaf)), now._origin)
        return _Result(proxy, leaf, now._memory and now._memory.family)

    @contextmanager
    def _explained(self, is_taken: bool) -> Iterator[None]:
        if is_taken:
            yield
            return
        try:
            with np.errstate(all="ignore"):
                yield
        except TraceError:
            raise
        except Exception as error:
            self._tracer.refuse(
                f"a function of tm.{self._name} that the example does not reach is recorded on the example's values, "
                f"and it fails on them with {error!r}. Trace with an example on which it can run",
                error,
            )

    @contextmanager
    def _keeping_tests(self) -> Iterator[None]:
        before, self._tracer.keeps_tests = self._tracer.keeps_tests, True
        try:
            yield
        finally:
            self._tracer.keeps_tests = before

    @contextmanager
    def _inside(self, subgraph: _Subgraph) -> Iterator[None]:
        outer, self._tracer.scope = self._tracer.scope, subgraph.scope
        try:
            yield
        finally:
            self._tracer.scope = outer

    def _require_structure(self, spec: Any, other: Any, rule: str) -> None:
        leaves = [np.zeros(())] * pytree.slot_count(other)
        found: dict[int, Any] = {}
        try:
            pytree.match(spec, pytree.fill(other, leaves, registered=False), "the result", found, ordered=True)
            for number, path in pytree.slot_paths(spec, "the result").items():
                if not types.is_value(found[number]):
                    raise GuardError(f"{path} is {pytree.describe(found[number])}, but the trace assumed a tensor")
        except GuardError as error:
            difference = str(error).replace("but the trace assumed", "and the other is")
            raise TraceError(f"in tm.{self._name}, {rule}: {difference}") from None

    def _discard(self, *subgraphs: _Subgraph) -> None:
        for subgraph in subgraphs:
            self._tracer.discard(subgraph.scope)

    # Finishing

    def _close(self, subgraphs: list[_Subgraph], results: list[list[Any]]) -> tuple[list[Any], list[Node]]:
        """Finish the graphs, so that all take the same captured values. Gives their modules, and those values."""
        outputs = []
        for subgraph, leaves in zip(subgraphs, results, strict=True):
            with self._inside(subgraph):
                outputs.append(tuple(map(self._output, leaves)))
        scopes, inputs = [each.scope for each in subgraphs], [each.inputs for each in subgraphs]
        return close_subgraphs(scopes, inputs, outputs)

    def _output(self, leaf: Any) -> Node:
        return self._tracer.node_for(recorded_number(leaf) if is_number(leaf) else leaf)

    def _add(self, op: Op, *args: Any) -> list[Node]:
        tracer = self._tracer
        nodes = [tracer.node_for(arg) if isinstance(arg, Proxy) else arg for arg in args]
        try:
            return list(tracer.scope.builder.apply(op, op.bind(tuple(nodes), {})))
        except OpError as error:
            raise TraceError(f"tm.{error}") from None

    def _run(self, loop: Function, *args: Any) -> Any:
        """Run a loop on the example's values, which proxies in its functions' closures then stand for."""
        tracer = self._tracer
        tracer.suspended = True
        try:
            with dispatch.interpreting(dispatch.EAGER):
                return loop(*args)
        finally:
            tracer.suspended = False

    def _results(
        self, result: Any, nodes: list[Node], given: list[Any], stepped: _Subgraph, xs: Sequence[Any] = ()
    ) -> Any:
        with self._tracer.recording():
            self._note_writes([*given, *xs], [stepped])
            self._note_shared(stepped.leaves[: len(given)])
            own = [self._family_of(leaf) for leaf in given]  # after no pass, a result is the first value
            pairs = zip(own, stepped.leaves, strict=False)
            families = [self._family(given, [stepped], [leaf], first) for first, leaf in pairs]
            outputs = iter(zip(nodes, [*families, *(Family() for _ in nodes[len(families) :])], strict=True))
            return map_leaves(result, lambda value: self._exposed(value, *next(outputs)), self._is_carried)

    def _exposed(self, value: Any, node: Node, family: Family) -> Any:
        example = real(value)
        if isinstance(node.type, TensorType) and is_number(example):
            example = np.asarray(example, node.type.dtype)[()]
        return self._tracer.new_value(example, node, _ORIGIN, family)

    # Memory

    def _family_of(self, leaf: Any) -> Family | None:
        proxy = self._tracer.proxy_of(leaf)
        if not isinstance(proxy, Proxy) or proxy._memory is None:
            return None
        proxy._memory.family.constant = False
        return proxy._memory.family

    def _note_writes(self, given: list[Any], subgraphs: list[_Subgraph]) -> None:
        """A function that writes to its operand leaves the caller's tensor changed, and so unusable."""
        for number, leaf in enumerate(given):
            if any((inner := subgraph.families[number]) and inner.writes for subgraph in subgraphs):
                family = self._family_of(leaf)
                if family is None or family.frozen or family.serial == 0:
                    self._tracer.refuse(
                        f"a function of tm.{self._name} writes to an operand that is an input, a weight or the "
                        "model's state. Give it a copy, or compute a new value"
                    )
                others = [self._family_of(other) for other in (*given[:number], *given[number + 1 :])]
                if family in others or any(family in subgraph.captured for subgraph in subgraphs):
                    self._tracer.refuse(
                        f"a function of tm.{self._name} writes to an operand whose memory it also gets in another "
                        "way. Give it a copy, or compute a new value"
                    )
                self._tracer.note_write(family)
                family.count_write()

    def _note_shared(self, results: Sequence[_Result]) -> None:
        counts = Counter(result.family for result in results)
        self._shared |= {family: Family() for family, count in counts.items() if family and count > 1}

    def _family(
        self, given: list[Any], subgraphs: list[_Subgraph], leaves: Sequence[_Result], first: Family | None = None
    ) -> Family:
        """That of a result, which is each subgraph's leaf: of the outer tensor that it may be, or else a new one."""
        outer = [] if first is None else [first]
        for subgraph, leaf in zip(subgraphs, leaves, strict=True):
            family = leaf.family
            if family is not None and any(family is inner for inner in subgraph.families[: len(given)]):
                family = self._family_of(given[subgraph.families.index(family)])
            elif family is not None and family.serial > subgraph.serial:
                family = self._shared.get(family)
            if family is not None and not any(family is known for known in outer):
                outer.append(family)
        if len(outer) < 2:
            return outer[0] if outer else Family()
        either = Family(frozen=_SHARED)
        for family in outer:
            family.followers.append(either)
        return either


class _Surroundings:
    """The model's attributes and a function's closure, which the function must leave as they are."""

    def __init__(self, tracer: ModelTracer, function: Function) -> None:
        self._tracer = tracer
        tracer.write_back()
        self._snapshot = Snapshot(tracer.reach)
        plain = inspect.unwrap(function)
        names = getattr(getattr(plain, "__code__", None), "co_freevars", ())
        cells = [Name(cell, None) for cell in getattr(plain, "__closure__", None) or ()]
        self._variables = [(name, cell, cell.get()) for name, cell in zip(names, cells, strict=False)]
        held = [Found(value, name, True) for name, _, value in self._variables if isinstance(value, CONTAINERS)]
        self._containers = list(map(SavedContainer, held))

    def require_unchanged(self, name: str) -> None:
        self._tracer.write_back()
        changed = [
            *(place.path for place in self._snapshot.changed_places()),
            *(saved.path for saved in (*self._snapshot.arrays, *self._containers) if saved.changed()),
            *(variable for variable, cell, value in self._variables if cell.get() is not value),
        ]
        if changed:
            self._tracer.refuse(
                f"a function of tm.{name} writes to {changed[0]}, which a graph would do once and not each time. "
                f"Return the new value from the function, and assign it after tm.{name}"
            )
