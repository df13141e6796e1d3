"""The interpreter under which a NumPy model runs.

Each call is made twice: its adapter records ops, and NumPy itself computes the example's value. So the model sees
NumPy's own results, and an adapter that gets a dtype or a shape wrong is caught on the spot.
"""

from __future__ import annotations

import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from types import FrameType
from typing import Any, NoReturn

import numpy as np

from tracedmodule.errors import TracedModuleError, TraceError
from tracedmodule.graph.module_base import Owner
from tracedmodule.graph.nodes import Node
from tracedmodule.ops import dispatch, scalars, types
from tracedmodule.ops.numpy_api import values
from tracedmodule.ops.table import Op, OpDef
from tracedmodule.ops.types import TensorType, type_of
from tracedmodule.ops.user_code import DEFINITIONS, UserFunction
from tracedmodule.ops.views import Family
from tracedmodule.tracing import guards, views
from tracedmodule.tracing.module_copy import Mirror
from tracedmodule.tracing.numpy.results import NumpyCall, outcome
from tracedmodule.tracing.proxy import FROM_VALUES, Proxy, ScalarProxy, TensorProxy, arrays_in, mapped, real
from tracedmodule.tracing.reachable_state import Reach, package_of
from tracedmodule.tracing.scope import Scope
from tracedmodule.tracing.state import located
from tracedmodule.tracing.views import BARE_ARRAY, ArrayMemory


class Tracer(dispatch.Interpreter):
    """Records the ops of one trace into `scope`. `boundaries.py` adds the calls of modules and wrapped functions."""

    scope: Scope

    def __init__(self, reach: Reach, mirror: Mirror, *, expr_check: bool, tolerance: float | None) -> None:
        self.reach, self.mirror = reach, mirror
        self.input_names: list[str] = []
        self.refusal: TraceError | None = None  # the first one, kept because the model may catch it
        self.swallowed: TraceError | None = None  # counts only if the model returns all the same
        self.running = True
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
        if self._is_current() or proxy._is_constant:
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

    def proxy(self, ref: Any, value: Any, origin: int = 0, type_: Any = None) -> Proxy:
        type_ = type_ or type_of(ref)
        if isinstance(ref, Node) and value is not None and ref.example is None:
            ref.example = value.shape if isinstance(type_, TensorType) else value
        return (TensorProxy if isinstance(type_, TensorType) else ScalarProxy)(self, type_, ref, value, origin)

    def housed(self, proxy: Proxy, family: Family, *, c_order: bool = False) -> Proxy:
        """Give a new array a Memory of its own."""
        if not isinstance(proxy._value, np.ndarray):
            return proxy
        whole = None if proxy._ref is None else self.proxy(proxy._ref, None, proxy._origin, proxy._type)
        return proxy._lives_in(ArrayMemory(family, proxy._value, whole, c_order=c_order))

    def settle(self, home: ArrayMemory) -> None:
        """Make sure that the graph can say what a Memory holds. A constant one stops being so."""
        if home.writes != home.family.writes:
            self.refuse(
                f"an array may share memory with one that was written to at {home.family.written_at}: NumPy decides by "
                "sizes and layout whether a reshape is a view. Copy it before the write, or use only the written array"
            )
        home.family.constant = False
        if home.whole is None:
            home.whole = self.proxy(self.mirror.constant(home.value), None)

    def current(self, value: Any) -> Any:
        """`value` as a proxy whose `_ref` is right after all the writes so far. Call this while recording."""
        if isinstance(value, Proxy) and value._tracer is not self:
            value = value._real("use in another trace")
        if not isinstance(value, Proxy):
            return self.proxy(self.mirror.constant(value), value)
        home = value._memory
        if value._is_constant:
            return self.current(value._value)
        if home is None or (value._writes == home.family.writes and value._ref is not None):
            return value
        self.settle(home)
        while home.crossed:  # a write on one side of such a call may be being read on the other
            home.crossed.pop().mark_bypassed()
        fresh = home.read(value._view)
        value._ref, value._origin, value._writes = self.current(fresh)._ref, fresh._origin, home.writes
        return value

    def node_for(self, value: Any) -> Node:
        if isinstance(value, Owner):
            return self.scope.node_for(self.mirror.module(value))
        return self.scope.node_for(self.current(value)._ref)

    def origin_of(self, operands: Sequence[Any]) -> int:
        origin = 0
        for operand in operands:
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
            views.VIEW_OP if op.view else "op",
            lambda *args: dispatch.EAGER.apply(op, args),
            lambda *args: self._record(op, args, add),
            args,
        )

    def _record(self, op: Op, args: tuple[Any, ...], add: Callable[[tuple[Any, ...]], Any]) -> Any:
        nodes = op.unpack(add(op.map_values(args, self.node_for)))
        origin = self.origin_of(arrays_in(args)) & ~(FROM_VALUES if op is scalars.size else 0)
        proxies = [self.proxy(node, None, origin) for node in nodes]
        self._uncomputed.append((op, args, proxies))
        if op.host and proxies:
            proxies[0]._text = guards.scalar_text(op, args, self.input_names)
        return op.pack(proxies)

    def compute_steps(self) -> None:
        """Give the running adapter's steps their values, with our kernels. Only guards and checks need them."""
        steps, self._uncomputed = self._uncomputed, []
        with dispatch.interpreting(dispatch.EAGER), np.errstate(all="ignore"):
            for op, args, proxies in steps:
                if proxies and all(real(operand) is not None for operand in arrays_in(args)):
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
        home.family.written_at = str(self.reach.line())
        home.write(target._view, self.proxy(new._ref, None, new._origin, target._type))
        target._ref, target._origin, target._writes, target._text = new._ref, new._origin, home.writes, None

    # Real values

    def concretize(self, value: Any, use: str) -> Any:
        if not isinstance(value, Proxy):
            return super().concretize(value, use)
        if value._tracer is not self:
            return value._real(use)
        self.require_usable(value)
        if value._is_constant and value._memory:
            value._memory.family.frozen = value._memory.family.frozen or BARE_ARRAY
        elif self.running:
            with self.recording():
                self._pin(self.current(value), use)
        return value._value

    def _pin(self, proxy: Proxy, use: str) -> None:
        self.compute_steps()
        if proxy._value is None or np.ndim(proxy._value) or np.iscomplexobj(proxy._value):
            self.refuse(
                f"{use} needs the elements of {guards.describe(proxy, self.input_names)}, which a graph cannot follow "
                "from there. On a bare array, write np.take(table, ids, axis=0) for `table[ids]` and np.dot(w, x) for "
                "`w.dot(x)`, or make it an attribute of a tm.nn.Module. Write x.astype(np.float32) for "
                "`np.float32(x)`, and np.stack a list before a ufunc gets it. Move any other such code into a "
                "tm.wrap function"
            )
        if proxy._memory is not None:  # the real array is about to be out of our sight
            proxy._memory.family.frozen = proxy._memory.family.frozen or BARE_ARRAY
        guards.pin(proxy, use, self.reach.line(), self.input_names)

    def truth(self, proxy: Proxy) -> bool:
        """`bool(proxy)`, which assumes less than its value does."""
        self.require_usable(proxy)
        if self.running and not proxy._is_constant:
            if isinstance(proxy, TensorProxy):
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
        if len(self._constants) == len(proxies):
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
            if self.reach.may_catch(self.caller):
                self.scope.tried.update(self.scope.builder.added[start:])
        result = self.run_for_real(function, mapped(args, real), mapped(kwargs, real))
        with self.recording():
            return outcome(self, call, result, spelled)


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
