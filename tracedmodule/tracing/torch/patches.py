"""The functions of torch that no mode sees, and what a trace does in their place."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

import torch

from tracedmodule.ops import shaping, sizes
from tracedmodule.tracing.numpy import calls
from tracedmodule.tracing.patcher import Handler, unpatched
from tracedmodule.tracing.proxy import Proxy
from tracedmodule.tracing.reachable_state import Name, package_of
from tracedmodule.tracing.torch import higher_order, module_calls, private, threads
from tracedmodule.tracing.torch.scripted import call_scripted
from tracedmodule.tracing.torch.tensors import with_real_values
from tracedmodule.tracing.torch.tracer import TorchTracer
from tracedmodule.tracing.torch.transformers_cache import cache_patches
from tracedmodule.tracing.torch.transformers_masks import mask_patches


def _call_module(tracer: TorchTracer, call: Any, module: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Any:
    return module_calls.call_module(tracer, module, args, kwargs)


def _from_numpy(tracer: TorchTracer, function: Any, array: Any) -> Any:
    return tracer.from_numpy(array) if isinstance(array, Proxy) else function(array)


def _is_exporting(tracer: TorchTracer, function: Any) -> bool:
    """torch itself is told the truth, since it would look for its own tracers."""
    is_torch = package_of(sys._getframe(2).f_globals.get("__name__")) == "torch"
    return bool(function()) or (not is_torch and tracer.departures.take())


def _is_causal_mask(tracer: TorchTracer, function: Any, mask: Any, is_causal: Any = None, size: Any = None) -> bool:
    """Attention with the mask itself gives the same answer as with the hint, so this branch needs no guard."""
    return is_causal is True


def _broadcast_shapes(tracer: TorchTracer, function: Any, *shapes: Any) -> Any:
    """torch's own code would take a proxy for one of its symbolic sizes."""
    example = function(*with_real_values(shapes))
    given = [tuple(shape) if isinstance(shape, list | tuple) else (shape,) for shape in shapes]
    with tracer.recording():
        result = shaping.broadcast_shapes(*given)
        for shape in given:
            for size, whole in zip(reversed(shape), reversed(result), strict=False):
                fits = sizes.compute("or", sizes.compute("eq", size, 1), sizes.compute("eq", size, whole))
                sizes.assume(fits, "the shapes given to broadcast_shapes() must broadcast")
        tracer.compute_steps()
    return torch.Size(result) if any(isinstance(size, Proxy) for size in result) else example


def _patches() -> list[tuple[Name, Handler]]:
    flags = [name for name in ("is_compiling", "is_exporting") if hasattr(torch.compiler, name)]
    return [
        (Name(torch.nn.Module, "__call__"), _call_module),
        (Name(torch.jit.ScriptFunction, "__call__"), call_scripted),
        (Name(torch.ScriptMethod, "__call__"), call_scripted),
        (Name(vars(torch), "from_numpy"), _from_numpy),
        (Name(vars(torch), "broadcast_shapes"), _broadcast_shapes),
        (private.causal_mask_test(), _is_causal_mask),
        *((Name(vars(torch.compiler), name), _is_exporting) for name in flags),
        *threads.PATCHES,
        *cache_patches(),
        *mask_patches(),
    ]


def names() -> list[Name]:
    """The names that are patched for all code."""
    return [*calls.DRAWS, *(name for name, _ in _patches()), *substituted_names()]


def handlers() -> dict[int, Handler]:
    return calls.HANDLERS | {id(unpatched(name.get())): handler for name, handler in _patches()}


def _switched_off(switch: Callable[[Any], Any], callback: Any) -> Any:
    return switch(None)


def _substitutes() -> list[tuple[Name, Callable[..., Any]]]:
    """Nothing runs through torch's compiler. The fast path of its transformer layers uses nested tensors."""
    control_flow = [(name, higher_order.FUNCTIONS[function]) for function, name in private.control_flow_functions()]
    compiler = [(name, functools.partial(_switched_off, unpatched(name.get()))) for name in private.compiler_switches()]
    return [*control_flow, *compiler, (Name(vars(torch.backends.mha), "get_fastpath_enabled"), lambda: False)]


def substituted_names() -> list[Name]:
    return [name for name, _ in _substitutes()]


def substitutes() -> dict[int, Callable[..., Any]]:
    """What runs in place of some functions, in a trace and in a real run alike."""
    return {id(unpatched(name.get())): function for name, function in _substitutes()}
