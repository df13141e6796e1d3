"""Tracing a NumPy model: one run on proxies, then one on arrays to compare with."""

from __future__ import annotations

import inspect
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import attrs
import numpy as np

from tracedmodule.errors import OpError, TraceError
from tracedmodule.graph import finalize, module_base, pytree
from tracedmodule.graph.attribute_hook import member_reads
from tracedmodule.graph.internal_graph import InternalGraph
from tracedmodule.graph.module_base import graphs_of, type_name
from tracedmodule.graph.signature import Signature
from tracedmodule.nn.module import Module
from tracedmodule.ops import dispatch
from tracedmodule.ops.kinds import as_tensor
from tracedmodule.ops.types import type_of
from tracedmodule.ops.views import Family
from tracedmodule.runtime.traced_module import TracedModule, runtime_of
from tracedmodule.tracing.dynamic_shapes import dynamic_axes, relate_sizes
from tracedmodule.tracing.leaves import map_leaves
from tracedmodule.tracing.module_calls import ModelTracer
from tracedmodule.tracing.module_copy import Mirror
from tracedmodule.tracing.patcher import patched
from tracedmodule.tracing.proxy import FROM_VALUES, Proxy
from tracedmodule.tracing.proxy_cleanup import Leftovers
from tracedmodule.tracing.reachable_state import CONTAINERS, Found, Reach
from tracedmodule.tracing.replay import replay
from tracedmodule.tracing.state import SavedContainer, State, located, write_refusal
from tracedmodule.tracing.tracer import watching


class _WatchedDict(dict[Any, Any]):
    """An argument that notices if the model could see the order of its keys."""

    order_was_seen = False


def _noticing(name: str) -> Callable[[_WatchedDict], Any]:
    def method(self: _WatchedDict) -> Any:
        self.order_was_seen |= len(self) > 1 and watching() is not None
        return getattr(dict, name)(self)

    return method


for _name in ("__iter__", "__reversed__", "keys", "values", "items"):
    setattr(_WatchedDict, _name, _noticing(_name))


def _own_copy(example: Any) -> Any:
    """The model gets copies, one for each place, so that it cannot change an example or find that two are one."""
    if isinstance(example, Proxy):
        example = example._real("use outside its trace")
    try:
        return example if isinstance(example, np.generic) else np.array(as_tensor(example))
    except OpError as error:
        raise TraceError(f"an example cannot be traced: {error}") from None


@attrs.frozen
class Source:
    """What is traced: `function`, which becomes `method` of a model that is called `name` and mirrors `holder`."""

    holder: Any
    function: Callable[..., Any]
    method: str
    name: str

    @classmethod
    def of(cls, model: Any) -> Source:
        if inspect.ismethod(model):
            whole = cls.of(model.__self__)
            if model.__name__ == "__call__":
                return whole
            return cls(whole.holder, model, model.__name__, whole.name)
        if isinstance(model, Module):
            function = model.forward if type(model).__call__ is Module.__call__ else model
            return cls(model, function, "forward", type_name(model))
        name = getattr(getattr(model, "func", model), "__name__", type(model).__name__)
        return cls(model, model, "forward", name.strip("<>"))

    def signature(self, args: Any, kwargs: Any) -> tuple[Signature, list[Any]]:
        """As `Signature.of`. A model that is traced already keeps the names of its parameters."""
        if not isinstance(self.holder, TracedModule):
            return Signature.of(self.function, args, kwargs)
        known = runtime_of(self.holder).graph_for("forward", args, kwargs).signature
        signature, leaves = Signature.of(None, (), dict(zip(known.positional, args, strict=False)) | kwargs)
        return attrs.evolve(signature, positional=known.positional, defaults=known.defaults), leaves


class _Trace:
    """One trace, with its own copies of the examples, and all that it must leave as it was."""

    def __init__(self, source: Source, call: tuple[Any, Any], *, expr_check: bool, tolerance: float | None) -> None:
        self.source = source
        self.examples = map_leaves(call, _own_copy)
        self.signature, _ = source.signature(*self.examples)
        args, kwargs = self.examples
        reach = Reach(source.function, dict(zip(self.signature.positional, args, strict=False)) | kwargs)
        self.state, self.leftovers = State(reach), Leftovers(reach)
        self.tracer = ModelTracer(reach, Mirror(), expr_check=expr_check, tolerance=tolerance)
        self._containers: list[Any] = []  # the model's copies of those among the arguments

    @contextmanager
    def undone_on_error(self) -> Iterator[None]:
        """A failure leaves nothing behind, in the source or in a model that was being added to."""
        try:
            yield
        except BaseException:
            self.state.undo()
            self.leftovers.take_back()
            for graph in self.tracer.scopes:
                if graph in graphs_of(graph.owner):
                    graphs_of(graph.owner).remove(graph)
                graph.mark_edited()
            raise

    def run_source(self) -> Any:
        args, kwargs = self.examples
        return self.source.function(*args, **kwargs)

    def source_answer(self) -> Any:
        try:
            # The answer may be a weight or an input, which `undo` or a later run could change.
            return map_leaves(self.run_source(), _own_copy)
        finally:
            self.state.require_unchanged(self.run_source)

    def _container(self, copied: Any) -> Any:
        self._containers.append(_WatchedDict(copied) if type(copied) is dict else copied)
        return self._containers[-1]

    def _inputs(self, dynamic_shapes: Any) -> tuple[Any, Any]:
        """The arguments with a proxy for each tensor, which is an input of the graph."""
        tracer = self.tracer

        def stand_in(example: Any) -> Proxy:
            return tracer.proxy(None, _own_copy(example), type_=type_of(example))

        args = map_leaves(self.examples[0], stand_in, finish=self._container)
        kwargs = {name: map_leaves(value, stand_in, finish=self._container) for name, value in self.examples[1].items()}
        _, proxies = self.source.signature(args, kwargs)
        tracer.input_names = self.signature.input_names()
        markers = dynamic_axes(self.signature, [proxy.ndim for proxy in proxies], dynamic_shapes)
        for bit, (name, proxy, dynamic) in enumerate(zip(tracer.input_names, proxies, markers, strict=True), 1):
            shape = proxy._value.shape
            proxy._type = proxy._type.with_shape(None if axis in dynamic else n for axis, n in enumerate(shape))
            proxy._ref = tracer.scope.builder.input(name, proxy._type, shape)
            proxy._origin, proxy._text = 1 << bit | FROM_VALUES, name
            tracer.housed(proxy, Family(frozen=write_refusal(f"its input {name}")))
        relate_sizes(proxies, markers)
        return args, kwargs

    def _run_on_proxies(self, dynamic_shapes: Any) -> None:
        tracer = self.tracer
        try:
            with dispatch.interpreting(tracer):
                with tracer.recording():
                    args, kwargs = self._inputs(dynamic_shapes)
                mutable = [held for held in self._containers if isinstance(held, CONTAINERS)]
                tracer.copied_state += [SavedContainer(Found(held, "an argument", True)) for held in mutable]
                tracer.caller = sys._getframe()
                with patched(tracer), member_reads():
                    result = self.source.function(*args, **kwargs)
                with tracer.recording():
                    template, leaves = pytree.flatten_result(result)
                    result = pytree.fill(template, [tracer.node_for(leaf) for leaf in leaves], registered=False)
                    tracer.scope.builder.finish(attrs.evolve(self.signature, ordered=self._order_matters()), result)
        finally:
            tracer.running, tracer.caller = False, None
            self.leftovers.release()

    def record(self, traced: TracedModule, dynamic_shapes: Any) -> InternalGraph:
        """A new graph of `traced`, from a run on proxies."""
        tracer = self.tracer
        graph = tracer.enter(traced, self.source.method).graph
        try:
            self._run_on_proxies(dynamic_shapes)
        except Exception as error:
            self._explain(error)
        self.state.require_unchanged(self.run_source)
        if refusal := tracer.refusal or tracer.swallowed:
            raise refusal
        for saved in tracer.copied_state:
            if saved.changed():
                self.source_answer()  # refuses the write at its line
                raise located(saved.refusal(), tracer.reach.line())
        for scope in tracer.scopes.values():
            scope.drop_unused()
        return graph

    def _order_matters(self) -> bool:
        """Whether the model could see the order of a dict's keys, or of its keyword arguments."""
        if any(getattr(held, "order_was_seen", False) for held in self._containers):
            return True
        return len(self.signature.unnamed) > 1 and _takes_any_keyword(self.source.function)

    def _explain(self, error: Exception) -> NoReturn:
        """Raise the reason that the run on proxies failed: a refusal, the model's own error, or a proxy's limits."""
        if self.tracer.refusal:
            raise self.tracer.refusal from self.tracer.refusal.__cause__
        self.state.undo()
        self.leftovers.take_back()
        try:
            self.run_source()
        except Exception:
            raise error from error.__cause__
        line = self.tracer.reach.line(reversed(list(traceback.walk_tb(error.__traceback__))))
        message = f"this works on arrays, but not on traced values ({error!r}). Move it into a tm.wrap function"
        raise located(message, line) from error


def _takes_any_keyword(function: Any) -> bool:
    try:
        return any(p.kind is p.VAR_KEYWORD for p in inspect.signature(function).parameters.values())
    except ValueError:  # a C function that does not describe itself
        return False


def trace_numpy(
    model: Any,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    *,
    dynamic_shapes: Any,
    check: bool,
    tolerance: float | None,
    expr_check: bool,
    into: TracedModule | None,
) -> TracedModule:
    """Trace a function, a callable or a `tm.nn.Module`, into a new model or as one more graph of `into`."""
    source = Source.of(model)
    trace = _Trace(source, (args, kwargs), expr_check=expr_check, tolerance=tolerance)
    mirror = trace.tracer.mirror
    if into is None:
        traced = mirror.root(source.holder, source.name)
    else:
        traced = into
        mirror.adopt(source.holder, into, type_name(into))
    with trace.undone_on_error():
        graph = trace.record(traced, dynamic_shapes)
        if check:
            args, kwargs = trace.examples
            replay(graph, args, kwargs, trace.source_answer(), tolerance)
        finalize.finish_model(traced)
    runtime_of(traced).mark_verified(module_base.all_modules(traced))
    return traced
