"""The session of a NumPy model: a function, a callable or a `tm.nn.Module`."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from tracedmodule.errors import OpError, TraceError
from tracedmodule.graph.attribute_hook import member_reads
from tracedmodule.graph.module_base import type_name
from tracedmodule.graph.signature import Signature
from tracedmodule.nn.module import Module
from tracedmodule.ops.kinds import as_tensor
from tracedmodule.ops.types import is_value
from tracedmodule.runtime.traced_module import TracedModule, runtime_of
from tracedmodule.tracing import guards, pipeline
from tracedmodule.tracing.guards import Assumption
from tracedmodule.tracing.module_calls import ModelTracer
from tracedmodule.tracing.module_copy import Mirror
from tracedmodule.tracing.numpy.calls import DRAWS, HANDLERS
from tracedmodule.tracing.patcher import patched
from tracedmodule.tracing.proxy import FROM_VALUES, Proxy
from tracedmodule.tracing.session import Arguments, Options, Original, Session


def _original(model: Any) -> Original:
    if inspect.ismethod(model):
        whole = _original(model.__self__)
        return (
            whole if model.__name__ == "__call__" else Original(whole.holder, model, model, model.__name__, whole.name)
        )
    if isinstance(model, Module):
        function = model.forward if type(model).__call__ is Module.__call__ else model
        return Original(model, function, function, "forward", type_name(model))
    name = getattr(getattr(model, "func", model), "__name__", type(model).__name__)
    return Original(model, model, model, "forward", name.strip("<>"))


class NumpyTracer(ModelTracer):
    handlers = HANDLERS
    escape_advice = (
        "On a bare array, write np.take(table, ids, axis=0) for `table[ids]` and np.dot(w, x) for `w.dot(x)`, or make "
        "it an attribute of a tm.nn.Module. Write x.astype(np.float32) for `np.float32(x)`, and np.stack a list before "
        "a ufunc gets it. Move any other such code into a tm.wrap function"
    )

    def guard_message(self, assumption: Assumption) -> str:
        if assumption.origin & FROM_VALUES:
            advice = "keep the value in NumPy calls (np.where or tm.cond for a branch), or use a tm.wrap function"
        else:
            advice = "pass the size itself to NumPy calls, which keeps it dynamic"
        if guards.is_loop_length(assumption):
            advice += f"; {guards.LOOP_ADVICE}"
        return (
            f"the trace assumed {assumption.claim}, because of {assumption.use} at {assumption.line}. "
            f"Trace again with an example like this input (tm.add_trace keeps both), or {advice}"
        )


class NumpySession(Session):
    def is_tensor(self, value: Any) -> bool:
        return is_value(value)

    def own_copy(self, example: Any) -> Any:
        if isinstance(example, Proxy):
            example = example._real("use outside its trace")
        try:
            return example if isinstance(example, np.generic) else np.array(as_tensor(example))
        except OpError as error:
            raise TraceError(f"an example cannot be traced: {error}") from None

    def signature(self, args: Any, kwargs: Any) -> tuple[Signature, list[Any]]:
        """A model that is traced already keeps the names of its parameters."""
        if not isinstance(self.original.holder, TracedModule):
            return super().signature(args, kwargs)
        known = runtime_of(self.original.holder).graph_for("forward", args, kwargs).signature
        signature, leaves = Signature.of(None, (), dict(zip(known.positional, args, strict=False)) | kwargs)
        return signature.replace(positional=known.positional, defaults=known.defaults), leaves

    def start(self, into: TracedModule | None) -> None:
        self._mirror = Mirror()
        if into is None:
            self.traced = self._mirror.root(self.original.holder, self.original.name)
        else:
            self.traced = into
            self._mirror.adopt(self.original.holder, into, type_name(into))

    def new_tracer(self) -> ModelTracer:
        options = self.options
        return NumpyTracer(self.reach, self._mirror, expr_check=options.expr_check, tolerance=options.tolerance)

    @contextmanager
    def intercepting(self, tracer: ModelTracer) -> Iterator[None]:
        with patched(tracer, DRAWS), member_reads():
            yield


def trace_numpy(model: Any, call: Arguments, options: Options, into: TracedModule | None) -> TracedModule:
    """Trace into a new model, or as more graphs of `into`."""
    return pipeline.trace(NumpySession(_original(model), call, options), into)
