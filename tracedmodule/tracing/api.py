"""The functions that trace, and the choice between the two front ends."""

from __future__ import annotations

import functools
import re
import sys
from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import Any

import attrs

from tracedmodule.graph import pytree
from tracedmodule.graph.module_base import graphs_of
from tracedmodule.nn.module import Module
from tracedmodule.ops import dispatch
from tracedmodule.ops.types import ScalarType
from tracedmodule.runtime.inputs import Entry
from tracedmodule.runtime.traced_module import TracedModule, runtime_of
from tracedmodule.tracing import draws
from tracedmodule.tracing.replay import SWITCHES
from tracedmodule.tracing.session import Options
from tracedmodule.utils.call_stack import with_room


def is_torch(model: Any, example: Any) -> bool:
    """Whether this is a torch model, or a function of torch tensors. It can be only if torch is imported already."""
    function = model.func if isinstance(model, functools.partial) else model
    holder, torch = getattr(function, "__self__", function), sys.modules.get("torch")
    if torch is None or isinstance(holder, Module):
        return False
    if isinstance(
        holder, torch.nn.Module | torch.export.ExportedProgram | torch.jit.ScriptFunction | torch.ScriptMethod
    ):
        return True
    return callable(model) and bool(pytree.flatten(example, torch.is_tensor, opaque=True)[1])


def _trace(model: Any, args: Any, kwargs: Any, options: Options, into: TracedModule | None = None) -> TracedModule:
    if is_torch(model, (args, kwargs)):
        front_end = import_module("tracedmodule.tracing.torch.front_end").trace_torch
    elif callable(model):
        front_end = import_module("tracedmodule.tracing.numpy.front_end").trace_numpy
    else:
        raise TypeError(f"a model is a function, a tm.nn.Module or a torch.nn.Module, not a {type(model).__name__}")
    if not isinstance(args, tuple | list):
        raise TypeError(f"args must be a tuple of the example's arguments, not a {type(args).__name__}; write (x,)")
    options = attrs.evolve(options, check=options.check and SWITCHES["replay"], expr_check=SWITCHES["exprs"])
    with dispatch.interpreting(dispatch.EAGER), draws.allowed(options.random):
        traced: TracedModule = with_room(front_end, model, (tuple(args), dict(kwargs or {})), options, into)
    runtime_of(traced).may_draw |= options.random
    return traced


def _dynamic_scalars(traced: TracedModule) -> frozenset[str]:
    """The arguments in which an earlier trace takes a Python number as an input."""
    entries = map(Entry, graphs_of(traced))
    inputs = (pair for entry in entries for pair in zip(entry.names, entry.types, strict=False))
    return frozenset(re.split(r"[.\[]", name)[0] for name, type_ in inputs if isinstance(type_, ScalarType))


def trace(
    model: Any,
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    dynamic_shapes: Any = None,
    check: bool = True,
    tolerance: float | None = None,
    dynamic_scalars: Sequence[str] = (),
    random: bool = False,
) -> TracedModule:
    """Run a model on an example, and give a TracedModule that repeats it. The model is left as it was.

    Raises `TraceError` for whatever a graph could not repeat.

    Args:
        model: A NumPy function, a `tm.nn.Module`, a `torch.nn.Module`, a method of either, or an `ExportedProgram`.
        args: The example's positional arguments.
        kwargs: The example's keyword arguments.
        dynamic_shapes: The sizes that may change, written as for `torch.export`. By default, all that can.
        check: Whether to run the graph on the example, and compare its output with the model's.
        tolerance: The largest difference that the check allows, relative to the output's largest value.
        dynamic_scalars: The names of arguments whose Python numbers become inputs. Any other number is fixed.
        random: Whether the model may draw random numbers. They then come from the module's own generator; see `seed`.

    >>> import numpy as np, tracedmodule as tm
    >>> traced = tm.trace(lambda x: x.sum(0), (np.ones((2, 3)),), dynamic_shapes={"x": {0: "batch"}})
    >>> traced.graph.inputs[1].shape
    (None, 3)
    """
    names = (dynamic_scalars,) if isinstance(dynamic_scalars, str) else tuple(dynamic_scalars)
    return _trace(model, args, kwargs, Options(dynamic_shapes, names, check, tolerance, random=random))


def trace_module(model: Any, /, *args: Any, **kwargs: Any) -> TracedModule:
    """`trace`, with the example's arguments written as in a call of the model.

    >>> import numpy as np, tracedmodule as tm
    >>> mean = tm.trace_module(lambda x: x.sum() / len(x), np.ones(2))
    >>> float(mean(np.arange(5.0)))
    2.0
    """
    return trace(model, args, kwargs)


def add_trace(traced: TracedModule, model: Any, /, *args: Any, **kwargs: Any) -> TracedModule:
    """Add another method of the original, or another way to call one, to `traced` itself, on the weights that it has.

    A call then runs the first trace whose signature and guards fit. After an error, `traced` is as it was.
    The earlier traces' `dynamic_scalars` and `random` hold for this one too.
    """
    if not isinstance(traced, TracedModule):
        raise TypeError(f"add_trace takes a TracedModule first, not a {type(traced).__name__}")
    random = runtime_of(traced).may_draw or draws.has_draws(traced)  # of a loaded module, only its ops tell
    _trace(model, args, kwargs, Options(usual_scalars=_dynamic_scalars(traced), random=random), traced)
    return traced
