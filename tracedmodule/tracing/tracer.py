"""The interpreter under which a model runs.

Each call is made twice: its adapter records ops, and NumPy or torch computes the example's value. So the model sees
its own library's results, and an adapter that gets a dtype or a shape wrong is caught on the spot.
"""

from __future__ import annotations

import sys
import threading
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from types import FrameType, MappingProxyType
from typing import Any, NamedTuple, NoReturn

import numpy as np

from tracedmodule.errors import TracedModuleError, TraceError
from tracedmodule.graph.expr import Expr
from tracedmodule.graph.module_base import Owner
from tracedmodule.graph.nodes import Node
from tracedmodule.ops import catalog as F
from tracedmodule.ops import dispatch, scalars, types
from tracedmodule.ops.generator import are_draws_allowed
from tracedmodule.ops.numpy_api import values
from tracedmodule.ops.table import Op, OpDef
from tracedmodule.ops.types import TensorType, type_of
from tracedmodule.ops.user_code import DEFINITIONS, UserFunction
from tracedmodule.ops.views import Family, Memory
from tracedmodule.tracing import guards, views
from tracedmodule.tracing.guards import Assumption
from tracedmodule.tracing.module_copy import Mirror
from tracedmodule.tracing.numpy.results import NumpyCall, outcome
from tracedmodule.tracing.proxy import (
    FROM_VALUES,
    SIZED_BY_VALUES,
    Proxy,
    ScalarProxy,
    TensorProxy,
    arrays_in,
    mapped,
    real,
)
from tracedmodule.tracing.reachable_state import Reach, Spot, package_of
from tracedmodule.tracing.scope import Scope
from tracedmodule.tracing.snapshot import located, randomness_refusal
from tracedmodule.tracing.source_code import is_making_a_message
from tracedmodule.tracing.views import BARE_ARRAY, ArrayMemory


class Body(NamedTuple):
    """A function of `cond` or of a loop, while it is recorded. Any Family with a lower `serial` is from outside."""

    serial: int
    outside: Scope
    is_taken: bool  # the example really gets there
    captured: set[Family]  # of the tensors from outside that it has used


DRAW = "a random draw"  # the name of a call that is recorded even if all its arguments are constants


class Tracer(dispatch.Interpreter):
    """Records the ops of one trace into `scope`. `ModelTracer` adds the calls of modules and wrapped functions."""

    scope: Scope
    escape_advice: str  # what to do about code that needs all the elements of a traced tensor
    handlers: Mapping[int, Callable[..., Any]]  # for the patcher, by the id of the function that each handles
    constructors: Mapping[int, Callable[..., Any]] = MappingProxyType({})  # the same for classes, where they are called

    def __init__(self, reach: Reach, mirror: Mirror, *, expr_check: bool, tolerance: float | None) -> None:
        self.reach, self.mirror = reach, mirror
        self.input_names: list[str] = []
        self.refusal: TraceError | None = None  # the first one, kept because the model may catch it
        self.swallowed: TraceError | None = None  # counts only if the model returns all the same
        self.running = True
        self.suspended = False  # the model's code is running on the example's values, which proxies then stand for
        self.in_adapter = False  # proxies do not pass `isinstance` as their values
        self.assumptions: dict[Expr, Assumption] = {}  # for each guard that the model's own code caused
        self.unguarded: Collection[Spot] = ()
        self.bodies: list[Body] = []
        self.keeps_tests = False  # a comparison stays a proxy in every front end, as the test of a loop
        self.caller: FrameType | None = None  # the frame of ours that calls the model
        self.expr_check, self.tolerance = expr_check, tolerance
        self._thread, self._raising = threading.get_ident(), _what_raises()
        self._recording = False  # our own code is running, and its steps need no real values
        self._uncomputed: list[tuple[Op, tuple[Any, ...], list[Proxy]]] = []
        self._constants: list[Proxy] = []  # those whose real arrays the running adapter was given
        self._wrapped = {id(found.value.function): found.value for found in list(DEFINITIONS["function"].values())}

    @cached_property
    def wrapped_packages(self) -> set[str]:
        return {package_of(getattr(wrapped.function, "__module__", None)) for wrapped in self._wrapped.values()}

    # Whose turn it is

    def _is_current(self) -> bool:
        return self.running and dispatch.current() is self and threading.get_ident() == self._thread

    def is_watching(self) -> bool:
        """Whether the model's own code is running, under this trace."""
        return not self._recording and self._is_current()

    def is_wrapped(self, function: Any) -> bool:
        return id(function) in self._wrapped

    def wrapped(self, function: Any) -> UserFunction | None:
        """The `tm.wrap` registration of a function that the model calls by its old name."""
        return self._wrapped.get(id(function)) if self.is_watching() else None

    def refuse(self, message: str, cause: BaseException | None = None) -> NoReturn:
        error = located(message, self.reach.line())
        if self.running:
            self.refusal = self.refusal or error
        raise error from cause

    def require_usable(self, proxy: Proxy) -> None:
        """Outside its trace, a proxy may stand only for what no input's elements decide, as in a cache of masks."""
        if self._is_current() or proxy._is_constant or (self.suspended and threading.get_ident() == self._thread):
            return
        if self.running:
            self.refuse(
                "a traced value is used outside its trace: in another thread or trace, or by a wrapped function "
                "that did not get it as an argument. Do that work in the model's own thread"
            )
        if proxy._origin & FROM_VALUES:
            self.refuse("a traced value is used after its trace has ended. Return it from the model instead")

    @contextmanager
    def recording(self) -> Iterator[None]:
        """A context for our own steps. An error in one ends the trace, since the model might carry on after it."""
        if self._recording:
            yield
            return
        line = self.reach.line()
        self.scope.builder.source, self._recording = (line.file, line.number), True
        try:
            yield
        except Exception as error:
            if error is self.refusal:
                raise
            self.refuse(str(error) if isinstance(error, TracedModuleError) else repr(error), error)
        finally:
            self._recording, self._uncomputed = False, []

    def run_for_real(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """Call `function` on the example's values. A graph could not repeat a model's recovery from an error here."""
        try:
            with dispatch.interpreting(dispatch.EAGER):
                return function(*args, **kwargs)
        except Exception as error:
            message = f"the model goes on after {error!r}, which other inputs may not raise. Test for the case instead"
            self.swallowed = located(message, self.reach.line())
            raise

    # Proxies and their Nodes

    def is_leaf(self, value: Any) -> bool:
        """Whether this is one of the model's values that a graph's edges carry."""
        return types.is_value(value)

    def proxy_of(self, value: Any) -> Any:
        """The proxy that the tracer keeps for one of the model's values; the value itself if it has none."""
        return value

    def exposed(self, proxy: Proxy, like: Any) -> Any:
        """What the model gets for a new proxy, whose real value is that of `like`."""
        return proxy

    def as_arrays(self, arguments: Any) -> Any:
        """The arguments of a NumPy function, with any tensors of another library as arrays."""
        return arguments

    def length(self, value: Any) -> Any:
        """`len(value)`, which stays dynamic."""
        return value._length() if isinstance(value, TensorProxy) else len(value)

    def proxy_class(self, type_: Any, value: Any) -> type[Proxy]:
        return TensorProxy if type(type_) is TensorType else ScalarProxy

    def proxy(self, ref: Any, value: Any, origin: int = 0, type_: Any = None) -> Proxy:
        type_ = type_ or type_of(ref)
        if isinstance(ref, Node) and value is not None and ref.example is None:
            ref.example = value.shape if isinstance(type_, TensorType) else value
        return self.proxy_class(type_, value)(self, type_, ref, value, origin)

    def housed(self, proxy: Proxy, family: Family, *, c_order: bool = False) -> Proxy:
        """Give a new array a Memory of its own."""
        if not isinstance(proxy._value, np.ndarray):
            return proxy
        whole = None if proxy._ref is None else self.proxy(proxy._ref, None, proxy._origin, proxy._type)
        return proxy._lives_in(ArrayMemory(family, proxy._value, whole, c_order=c_order))

    def settle(self, home: Memory) -> None:
        """Make sure that the graph can say what a Memory holds. A constant one stops being so."""
        is_from_outside = self.bodies and home.family.serial < self.bodies[-1].serial  # a guard here may not run
        if home.writes != home.family.writes and (is_from_outside or not home.catch_up()):
            self.refuse(
                f"an array may share memory with one that was written to at {home.family.written_at}: the inputs "
                "decide whether a reshape, or a result of cond or of a loop, is a view. Copy it before the write, or "
                "use only the written array"
            )
        home.family.constant = False
        if home.whole is None and isinstance(home, ArrayMemory):
            home.whole = self.proxy(self.mirror.constant(home.value), None)

    def current(self, value: Any) -> Any:
        """`value` as a proxy whose `_ref` is right after all the writes so far. Call this while recording."""
        value = self.proxy_of(value)
        if isinstance(value, Proxy) and value._tracer is not self:
            value = value._real("use in another trace")
        if not isinstance(value, Proxy):
            return self.proxy(self.mirror.constant(value), value)
        home = value._memory
        for body in self.bodies:
            if home is not None and home.family.serial < body.serial:
                body.captured.add(home.family)
        if value._is_constant:
            return self.current(value._value)
        if home is None or (value._writes == home.family.writes and value._ref is not None):
            return value
        while home.crossed:  # a write on one side of such a call may be being read on the other
            home.crossed.pop()()
        self.settle(home)
        inner = self.scope  # what is kept for later must not be a Node of a subgraph
        self.scope = next((body.outside for body in self.bodies if body.serial > home.family.serial), inner)
        try:
            fresh = self.current(home.read(value._view))
        finally:
            self.scope = inner
        value._ref, value._origin, value._writes = fresh._ref, fresh._origin, home.writes
        return value

    def node_for(self, value: Any) -> Node:
        if isinstance(value, Owner):
            return self.scope.node_for(self.mirror.module(value))
        return self.scope.node_for(self.current(value)._ref)

    def origin_of(self, operands: Sequence[Any]) -> int:
        origin = 0
        for operand in map(self.proxy_of, operands):
            if isinstance(operand, Proxy) and operand._tracer is self:
                origin |= operand._origin
        return origin

    # Ops

    def apply(self, op: Op, args: tuple[Any, ...]) -> Any:
        return self._apply(op, args, lambda nodes: self.scope.builder.apply(op, nodes))

    def apply_def(self, opdef: OpDef, args: tuple[Any, ...]) -> Any:
        return self._apply(opdef.op, args, lambda nodes: self.scope.builder.apply_def(opdef, nodes))

    def _apply(self, op: Op, args: tuple[Any, ...], add: Callable[[tuple[Any, ...]], Any]) -> Any:
        if self._recording and self._is_current():
            return self._record(op, args, add)
        return self.call(
            views.VIEW_OP if op.view else DRAW if op.random else "op",
            lambda *args: dispatch.EAGER.apply(op, args),
            lambda *args: self._record(op, args, add),
            args,
        )

    def _record(self, op: Op, args: tuple[Any, ...], add: Callable[[tuple[Any, ...]], Any]) -> Any:
        if op.random and not are_draws_allowed():
            self.refuse(randomness_refusal(op.name))
        nodes = op.unpack(add(op.map_values(args, self.node_for)))
        origin = self._origin_of_result(op, arrays_in(args))
        proxies = [self.proxy(node, None, origin) for node in nodes]
        self._uncomputed.append((op, args, proxies))
        if op.host and proxies:
            proxies[0]._text = guards.scalar_text(op, args, self.input_names)
        return op.pack(proxies)

    def _origin_of_result(self, op: Op, operands: list[Any]) -> int:
        origin = self.origin_of(operands)
        if op is scalars.size:
            return origin if origin & SIZED_BY_VALUES else origin & ~FROM_VALUES
        if op.random:
            origin |= FROM_VALUES
        numbers = [operand for operand in operands if isinstance(operand, ScalarProxy)]
        if origin & FROM_VALUES and (op is F.nonzero or (numbers and self.origin_of(numbers) & FROM_VALUES)):
            origin |= SIZED_BY_VALUES
        return origin

    def compute_steps(self) -> None:
        """Give the running adapter's steps their values, with our kernels. Only guards and checks need them."""
        steps, self._uncomputed = self._uncomputed, []
        with dispatch.interpreting(dispatch.EAGER), np.errstate(all="ignore"):
            for op, args, proxies in steps:
                if proxies and not op.random and all(real(operand) is not None for operand in arrays_in(args)):
                    results = op.unpack(dispatch.EAGER.apply(op, op.map_values(args, real)))
                    for proxy, value in zip(proxies, results, strict=True):
                        proxy._value = value

    def assign(self, target: Any, new: Any) -> None:
        if not isinstance(target, Proxy):
            target = next((proxy for proxy in self._constants if proxy._value is target), None)
        if target is None or target._memory is None or target._tracer is not self:
            self.refuse(BARE_ARRAY)
        home, new = target._memory, self.current(new)
        if home.family.frozen:
            self.refuse(home.family.frozen)
        self.settle(home)
        self.note_write(home.family)
        home.write(target._view, self.proxy(new._ref, None, new._origin, target._type))
        target._ref, target._origin, target._writes, target._text = new._ref, new._origin, home.writes, None

    def note_write(self, family: Family) -> None:
        if self.bodies and family.serial < self.bodies[-1].serial:
            self.refuse(
                "a function of cond or of a loop writes to a tensor from outside it. Pass that tensor in as an operand "
                "or a carried value, and return it"
            )
        for each in (family, *family.followers):
            each.written_at = str(self.reach.line())

    # Real values

    def concretize(self, value: Any, use: str) -> Any:
        if not isinstance(value, Proxy):
            return super().concretize(value, use)
        if value._tracer is not self:
            return value._real(use)
        self.require_usable(value)
        if value._is_constant and value._memory:
            value._memory.family.frozen = value._memory.family.frozen or BARE_ARRAY
        elif self.running and not self.suspended:
            with self.recording():
                self._pin(self.current(value), use)
        return value._value

    def shows_values(self) -> bool:
        """Whether the text of a proxy is that of its value."""
        return self.is_watching() or self.suspended

    def shown(self, proxy: Proxy, use: str) -> Any:
        """The value of a proxy for a piece of text. One that is only a log's or an error's message needs no guard."""
        return proxy._value if is_making_a_message(sys._getframe(2)) else self.concretize(proxy, use)

    def _pin(self, proxy: Proxy, use: str) -> None:
        self.compute_steps()
        if proxy._value is None or np.ndim(proxy._value) or np.iscomplexobj(proxy._value):
            self.refuse(
                f"{use} needs the elements of {guards.describe(proxy, self.input_names)}, which a graph cannot follow "
                f"from there. {self.escape_advice}"
            )
        if proxy._memory is not None:  # the real array is about to be out of our sight
            proxy._memory.family.frozen = proxy._memory.family.frozen or BARE_ARRAY
        condition, claim = guards.pinned(proxy, self.input_names)
        line = self.reach.line()
        assumption = Assumption(guards.with_source(claim, line), use, line, proxy._origin, self.reach.spot())
        if use == "a branch" and assumption.spot in self.unguarded and guards.tests_equality(self.node_for(condition)):
            return
        count = len(self.scope.builder.added)
        scalars.guard(condition, self.guard_message(assumption))
        if len(self.scope.builder.added) > count:
            self.assumptions[self.scope.builder.added[-1]] = assumption

    def guard_message(self, assumption: Assumption) -> str:
        """What a guard says when it fails."""
        raise NotImplementedError

    def truth(self, proxy: Proxy) -> bool:
        """`bool(proxy)`, which assumes less than its value does."""
        self.require_usable(proxy)
        if self.running and not self.suspended and not proxy._is_constant:
            if isinstance(proxy, TensorProxy) and not self._recording:
                self.run_for_real(bool, [proxy._value], {})
            with self.recording():
                scalar = values.number(proxy)
                self._pin(scalar if scalar.type == types.BOOL else scalar != 0, "a branch")
        return bool(proxy._value)

    # Calls

    def call(
        self,
        name: str,
        function: Callable[..., Any],
        spell: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        """One call that the model makes. `function` computes it, and the adapter `spell` records it."""
        kwargs = kwargs or {}
        if self._recording and self._is_current():
            return spell(*args, **kwargs)
        call = NumpyCall(name, spell, args, kwargs, arrays_in((args, kwargs)))
        proxies = [array for array in call.arrays if isinstance(array, Proxy)]
        if not self._is_current() or any(proxy._tracer is not self for proxy in proxies):
            return _call_across_traces(call, function)
        self._constants = [proxy for proxy in proxies if proxy._is_constant]
        if len(self._constants) == len(proxies) and name != DRAW:
            with dispatch.interpreting(dispatch.EAGER):
                return outcome(self, call, function(*mapped(args, real), **mapped(kwargs, real)), None)
        start = len(self.scope.builder.added)
        with self.recording():
            if not _what_raises() <= self._raising:
                self.refuse(
                    'np.errstate(...="raise") and warnings that are errors have no meaning in a graph. '
                    "Test with np.isfinite instead"
                )
            given = mapped((args, kwargs), _real_if_constant) if self._constants else (args, kwargs)
            spelled = spell(*given[0], **given[1])
            if self.expr_check:
                self.compute_steps()
            self.note_if_tried(start)
        result = self.run_for_real(function, mapped(args, real), mapped(kwargs, real))
        with self.recording():
            return outcome(self, call, result, spelled)

    def note_if_tried(self, start: int) -> None:
        """Keep the Exprs from number `start` on, if the model might be running them only to see if they raise."""
        if self.reach.may_catch(self.caller):
            self.scope.tried.update(self.scope.builder.added[start:])


def idle_tracer(reach: Reach) -> Tracer:
    """One that is never current, so that of the functions that are patched for it only the substitutes act."""
    tracer = Tracer(reach, Mirror(), expr_check=False, tolerance=None)
    tracer.handlers = {}
    return tracer


def _what_raises() -> set[Any]:
    """The settings that turn a floating-point error into an exception."""
    filters = (entry for entry in warnings.filters if entry[0] == "error" and issubclass(RuntimeWarning, entry[2]))
    return {kind for kind, handling in np.geterr().items() if handling == "raise"}.union(filters)


def _real_if_constant(value: Any) -> Any:
    return value._value if isinstance(value, Proxy) and value._is_constant else value


def watching() -> Any:
    """The tracer under which a model's own code is running in this thread, or None."""
    tracer = dispatch.current()
    return tracer if isinstance(tracer, Tracer) and tracer.is_watching() else None


def _call_across_traces(call: NumpyCall, function: Callable[..., Any]) -> Any:
    """A call on proxies from outside the running trace, if there is one. Each becomes its value, or is refused."""
    tracer = watching()

    def local(value: Any) -> Any:
        return value._real("use elsewhere") if isinstance(value, Proxy) and value._tracer is not tracer else value

    args, kwargs = mapped((call.args, call.kwargs), local)
    return tracer.call(call.name, function, call.spell, args, kwargs) if tracer else function(*args, **kwargs)
