"""TorchScript as the model of a trace, or inside one. It is saved to memory, and our evaluator runs its code."""

from __future__ import annotations

import io
import warnings
from collections.abc import Iterator
from typing import Any
from weakref import WeakKeyDictionary

import torch

from tracedmodule.backends.torch.tensors import to_numpy, to_tensor
from tracedmodule.errors import GuardError, TraceError
from tracedmodule.graph.module_base import Owner, join
from tracedmodule.runtime.comparison import difference
from tracedmodule.runtime.state import from_first_state
from tracedmodule.runtime.traced_module import TracedModule, runtime_of
from tracedmodule.tracing.draws import has_draws
from tracedmodule.tracing.leaves import map_leaves
from tracedmodule.tracing.session import Arguments, Options
from tracedmodule.tracing.torch import private
from tracedmodule.tracing.torch.tensors import is_tensor, require_dense, with_real_values
from tracedmodule.tracing.torch.tracer import TorchTracer

SCRIPTED = (torch.jit.ScriptModule, torch.jit.ScriptFunction, torch.ScriptMethod)
# For each trace, what it has opened, by the id of the function or method, which is kept too.
_opened: WeakKeyDictionary[TorchTracer, dict[int, tuple[Any, TracedModule | None]]] = WeakKeyDictionary()


def _saved(scripted: Any) -> bytes:
    """Raises `RuntimeError` for code that calls back into Python."""
    data: bytes = getattr(scripted, "owner", scripted).save_to_buffer()
    return data


def _method_name(scripted: Any) -> str:
    return str(scripted.name) if isinstance(scripted, torch.ScriptMethod) else "forward"


def _open(data: bytes) -> TracedModule:
    from tracedmodule.compat.torch.script import reader

    with warnings.catch_warnings(action="ignore"):  # about training mode, which a trace refuses
        return reader.read_bytes(data)


# As the model


def trace_scripted(model: Any, call: Arguments, options: Options) -> TracedModule:
    """The module that `tm.load` gives for the model's archive, with a graph for the example."""
    try:
        data, method = _saved(model), _method_name(model)
    except RuntimeError as error:
        raise TraceError(f"torch cannot save this TorchScript, so trace the original module: {error}") from None
    traced = _open(data)
    is_module = not isinstance(model, torch.jit.ScriptFunction)
    if is_module and getattr(getattr(model, "owner", model), "training", False):
        raise TraceError("the model is in training mode; call model.eval() before tracing")
    args, kwargs = map_leaves(call, lambda tensor: to_numpy(require_dense(tensor, "an example input")), is_tensor)
    try:
        result = runtime_of(from_first_state(traced)).call(method, *args, **kwargs)
    except GuardError as error:
        raise TraceError(f"the model fails on the example: {error}") from None
    draws = has_draws(traced)
    if draws and not options.random:
        raise TraceError("the model draws random numbers; trace with random=True, or pass the noise in")
    if options.check and not draws:
        want = _answer(data, method, map_leaves((args, kwargs), lambda array: to_tensor(array.copy())))
        if fault := difference(result, want, options.tolerance):
            raise TraceError(f"the graph does not give the model's answer for the example: {fault}")
    return traced


def _answer(data: bytes, method: str, call: Arguments) -> Any:
    """That of a copy, which leaves the model's own state alone."""
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        result = getattr(torch.jit.load(io.BytesIO(data), map_location="cpu"), method)(*call[0], **call[1])
    return map_leaves(result, to_numpy, is_tensor)


# Inside the model


def call_scripted(tracer: TorchTracer, call: Any, scripted: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Handle a call of a scripted function or method. As in the code round it, a branch or a loop is a guard."""
    from tracedmodule.compat.torch.script import inlining

    with private.no_function_modes(), private.no_dispatch_modes(), tracer.recording():
        opened = _opened_for(tracer, scripted)
        attributes = list(_attributes(opened, scripted.owner, "")) if opened and hasattr(scripted, "owner") else []
    if opened is None:
        return _call_unsaved(tracer, call, scripted, args, kwargs)
    weights = {path: value for path, _, _, value in attributes if is_tensor(value)}

    def run(args: Any, kwargs: Any, weights: Any) -> Any:
        return call(scripted, *args, **kwargs)

    def adapter(result: Any, args: Any, kwargs: Any, weights: Any) -> Any:
        try:
            return inlining.inline(opened, _method_name(scripted), args, kwargs, weights)
        except inlining.KeepsState:
            for _, owner, name, value in attributes:  # torch has run the call already
                owner.setattr(name, value)
            raise

    return tracer.record_call(scripted.name, adapter, run, (args, kwargs, weights))


def _opened_for(tracer: TorchTracer, scripted: Any) -> TracedModule | None:
    known = _opened.setdefault(tracer, {})
    if id(scripted) not in known:
        try:
            known[id(scripted)] = scripted, _open(_saved(scripted))
        except RuntimeError:
            known[id(scripted)] = scripted, None
    return known[id(scripted)][1]


def _attributes(ours: Owner, theirs: Any, path: str) -> Iterator[tuple[str, Any, str, Any]]:
    """The path, the module, the name and the value of each attribute below one of torch's compiled modules."""
    source = runtime_of(ours).source
    for name in filter(theirs.hasattr, [*vars(ours), *(source.attributes() if source else ())]):
        if isinstance(child := vars(ours).get(name), Owner):
            yield from _attributes(child, theirs.getattr(name), join(path, name))
        else:
            yield join(path, name), theirs, name, theirs.getattr(name)


def _call_unsaved(tracer: TorchTracer, call: Any, scripted: Any, args: Any, kwargs: Any) -> Any:
    if original := private.python_original(scripted):
        return original(*args, **kwargs)
    tracer.fix_arguments((args, kwargs), f"the TorchScript function {scripted.name}")
    return call(scripted, *with_real_values(args), **with_real_values(kwargs))
