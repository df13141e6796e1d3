"""The check that ends a trace, and the switches for it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from typing import Any

import numpy as np

from tracedmodule.backends.registry import get_backend
from tracedmodule.errors import TracedModuleError, TraceError
from tracedmodule.graph.internal_graph import InternalGraph
from tracedmodule.runtime.comparison import difference
from tracedmodule.runtime.inputs import Entry
from tracedmodule.runtime.lowering import lower
from tracedmodule.runtime.runner import Runner
from tracedmodule.runtime.traced_module import runtime_of

SWITCHES = {"replay": True, "exprs": False}


def _switch(name: str, on: bool) -> AbstractContextManager[Any]:
    undo = ExitStack()
    undo.callback(SWITCHES.__setitem__, name, SWITCHES[name])
    SWITCHES[name] = on
    return undo


def disable_default_checker() -> AbstractContextManager[Any]:
    """Stop traces from ending with a replay of the example: from now on, or for one `with` block."""
    return _switch("replay", False)


def enable_expr_checker() -> AbstractContextManager[Any]:
    """Make traces compare each Expr with the source, to find the first that differs: from now on, or for one block."""
    return _switch("exprs", True)


def replay(graph: InternalGraph, args: Sequence[Any], kwargs: Mapping[str, Any], want: Any, tolerance: Any) -> None:
    """Run a new graph on the example. Raises `TraceError` unless it gives `want`, the source's answer."""

    def run(each: InternalGraph) -> Any:
        inputs = Entry(each).values(args, kwargs)
        with np.errstate(all="ignore"):
            return each.pack_result(Runner(lower(each), get_backend("numpy"))(inputs))

    try:
        got = run(graph)
    except TracedModuleError as error:
        raise TraceError(f"the traced {graph.name} fails on its own example: {error}") from error
    if sentence := difference(got, want, tolerance):
        raise TraceError(
            f"the traced {graph.name} does not give the source's answer for the example: {sentence}. The model may be "
            "random, keep state, or use what no tracer can see, such as `type(x)`. tm.enable_expr_checker() finds "
            "the first step that differs, and tolerance= allows for more rounding"
        )
    traced: Any = graph.owner
    has_earlier = len(runtime_of(traced).graphs_of(graph.method)) > 1
    if has_earlier and (sentence := difference(runtime_of(traced).first_that_fits(graph.method, run), want, tolerance)):
        raise TraceError(f"an earlier trace of {graph.name} takes this example, and gives another answer: {sentence}")
