"""The check that ends a trace, and the switches for it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from typing import Any

import numpy as np

from tracedmodule.backends.registry import get_backend
from tracedmodule.errors import GuardError, TracedModuleError, TraceError
from tracedmodule.graph.internal_graph import InternalGraph
from tracedmodule.ops.generator import feeding, known_draws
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
    """Make traces compare each Expr with the model, to find the first that differs: from now on, or for one block."""
    return _switch("exprs", True)


def run_graph(
    graph: InternalGraph,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    state: dict[str, Any] | None = None,
    drawn: Sequence[Any] | None = None,
) -> Any:
    """Call one graph on NumPy, before the model is finished. It updates `state`, and its draws give `drawn`."""
    state = {} if state is None else state
    inputs = Entry(graph).values(args, kwargs, state=state.get)
    with np.errstate(all="ignore"), known_draws() if drawn is None else feeding(drawn):
        outputs = Runner(lower(graph), get_backend("numpy"))(inputs)
    if ports := graph.signature.state:
        state.update(zip(ports.writes, outputs[len(outputs) - len(ports.writes) :], strict=True), **ports.sets)
    return graph.pack_result(outputs)


class ReplayDiffers(TraceError):
    """A new graph does not give the original model's answer for the example."""


class Replay:
    """Calls of a trace's new top graphs, from the state that the first of them was recorded in."""

    def __init__(self, graphs: Sequence[InternalGraph], state: dict[str, Any], tolerance: float | None) -> None:
        self._graphs, self._state, self._tolerance = graphs, state, tolerance

    def check(self, args: Sequence[Any], kwargs: Mapping[str, Any], want: Any, drawn: Sequence[Any]) -> None:
        """Raise `TraceError` unless the first graph gives `want`, and so does whichever graph a call would choose."""
        graph, first_state = self._graphs[0], dict(self._state)
        try:
            got = run_graph(graph, args, kwargs, self._state, drawn)
        except TracedModuleError as error:
            raise ReplayDiffers(f"the traced {graph.name} fails on its own example: {error}") from error
        self._require_same(got, want, "the example")
        runtime = runtime_of(graph.owner)
        if len(runtime.graphs_of(graph.method)) > len(self._graphs):
            chosen = runtime.first_that_fits(
                graph.method, lambda each: run_graph(each, args, kwargs, dict(first_state), drawn)
            )
            if sentence := difference(chosen, want, self._tolerance):
                raise TraceError(
                    f"an earlier trace of {graph.name} takes this example, and gives a different answer: {sentence}"
                )

    def check_later_call(self, args: Sequence[Any], kwargs: Mapping[str, Any], want: Any, drawn: Sequence[Any]) -> bool:
        """As `check`, for the next call. Gives whether any graph takes it; a call that none takes gets an error."""
        for graph in self._graphs:
            try:
                got = run_graph(graph, args, kwargs, self._state, drawn)
            except GuardError:
                continue
            self._require_same(got, want, "a later call with the example")
            return True
        return False

    def _require_same(self, got: Any, want: Any, what: str) -> None:
        if sentence := difference(got, want, self._tolerance):
            raise ReplayDiffers(
                f"the traced {self._graphs[0].name} does not give the original model's answer for {what}: {sentence}. "
                "The model may be random, keep state outside its attributes, or use what no tracer can see, such as "
                "`type(x)`. tm.enable_expr_checker() finds the first step that differs, and tolerance= allows for "
                "more rounding"
            )
