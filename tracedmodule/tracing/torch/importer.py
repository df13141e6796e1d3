"""From a torch model to a checked TracedModule."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import attrs
import numpy as np
import torch

from tracedmodule.backends.torch.tensors import to_numpy
from tracedmodule.errors import TraceError
from tracedmodule.graph.finalize import finish_model
from tracedmodule.graph.internal_graph import InternalGraph
from tracedmodule.graph.module_base import all_modules, graphs_of
from tracedmodule.runtime.comparison import difference
from tracedmodule.runtime.traced_module import TracedModule, runtime_of
from tracedmodule.tracing.replay import replay
from tracedmodule.tracing.torch import axes, op_check
from tracedmodule.tracing.torch.capture import Capture, capture
from tracedmodule.tracing.torch.exported import ExportedProgram
from tracedmodule.tracing.torch.exporting import released
from tracedmodule.tracing.torch.guards import Assumption
from tracedmodule.tracing.torch.liberties import Liberties
from tracedmodule.tracing.torch.probing import Probing
from tracedmodule.tracing.torch.recording import Axis, TooIntricate
from tracedmodule.tracing.torch.source import Source
from tracedmodule.tracing.torch.translation import Translation
from tracedmodule.tracing.torch.tree import Mirror, Weights

TESTED_TORCH = ("2.13", "2.14")


def trace_torch(
    model: Any,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    *,
    dynamic_shapes: Any = None,
    check: bool = True,
    tolerance: float | None = None,
    expr_check: bool = False,
    into: TracedModule | None = None,
) -> TracedModule:
    """Trace a torch module, a method of one, a function on torch tensors or an `ExportedProgram`.

    With `into`, the graphs are added to that earlier trace of the same model, which an error leaves as it was.
    """
    if ".".join(torch.__version__.split(".")[:2]) not in TESTED_TORCH:
        tested = " and ".join(TESTED_TORCH)
        warnings.warn(f"torch {torch.__version__} is untested; tracing is tested with {tested}", stacklevel=5)
    source = _source(model, args, kwargs)
    job = _Import(source, dynamic_shapes, check=check, expr_check=expr_check, tolerance=tolerance)
    if into is not None:
        Mirror(job.weights, (), ()).match(source.root, into)
    with released():
        draft = job.best_draft()
        return draft.module if into is None else job.add(draft, into)


def source_answer(model: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """The model's own result for these inputs, in the form that its trace gives it: arrays, and no key-value cache."""
    source = _source(model, args, kwargs)
    return source.answer(source.tensors)


def _source(model: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Source:
    if isinstance(model, torch.export.ExportedProgram):
        if not (args or kwargs) and model.example_inputs:
            args, kwargs = model.example_inputs
        model = ExportedProgram(model, args, kwargs)
    return Source(model, args, kwargs)


@attrs.frozen
class _Draft:
    module: TracedModule
    captured: Capture
    probing: Probing


class _Import:
    """One trace. It may take several captures, which share one copy of the weights."""

    def __init__(
        self, source: Source, dynamic_shapes: Any, *, check: bool, expr_check: bool, tolerance: float | None
    ) -> None:
        self.weights = Weights()
        self._source, self._check, self._expr_check, self._tolerance = source, check, expr_check, tolerance
        self._dims, self._hurry = axes.requested(source, dynamic_shapes), dynamic_shapes is None
        self._expected = source.checked_answer()
        if source.depends_on_order(lambda answer: self._agree(answer, self._expected)):
            source.signature = attrs.evolve(source.signature, ordered=True)

    def _agree(self, got: Any, want: Any) -> bool:
        return difference(got, want, self._tolerance) is None

    def best_draft(self) -> _Draft:
        """The most general trace that gives the source's answer for the example."""
        for tensors, dynamic in axes.examples(self._source, set(self._dims)):
            if tensors is not self._source.tensors:
                with suppress(TraceError):  # a real fault comes again with the example itself
                    return self._draft(tensors, dynamic, check=True)
        return self._draft(tensors, dynamic, check=self._check)

    def _draft(self, tensors: Sequence[torch.Tensor], dynamic: set[Axis], *, check: bool) -> _Draft:
        liberties = Liberties(allowed=True)
        try:
            captured = self._capture(tensors, dynamic, liberties)
            return self._checked(captured, tensors, check=check or liberties.taken)
        except TraceError:
            if not liberties.taken:
                raise
        return self._checked(self._capture(tensors, dynamic, Liberties(allowed=False)), tensors, check=check)

    def _capture(self, tensors: Sequence[torch.Tensor], dynamic: set[Axis], liberties: Liberties) -> Capture:
        try:
            captured = capture(self._source, tensors, dynamic, liberties, hurry=self._hurry)
        except TooIntricate as costly:
            fixed = {axis for axis in costly.axes if axis[1] > 0} or costly.axes or dynamic
            names = ", ".join(f"{self._source.names[number]}.shape[{axis}]" for number, axis in sorted(fixed))
            self._source.notes[f"the trace fixed {names}, since the model's arithmetic there is too intricate"] = None
            return self._capture(tensors, dynamic - fixed, liberties)
        captured.assumptions += axes.promises(captured, self._dims, self._source.names)
        return captured

    def _checked(self, captured: Capture, tensors: Sequence[torch.Tensor], *, check: bool) -> _Draft:
        probing = Probing(captured, tensors, self._source.names)
        module = self._build(captured, probing.assumptions)
        if self._expr_check:
            op_check.compare_ops(captured, tensors, self._tolerance)
        if check:
            self._replay(module)
        if probing.settle(self._source.answer, functools.partial(self._run, module), self._agree):
            module = self._build(captured, probing.assumptions)
            if tensors is not self._source.tensors:  # the new guards may exclude the example's own size of 1
                self._replay(module)
        _add_notes(module.graph, [*probing.notes, *self._source.notes])
        return _Draft(module, captured, probing)

    def _build(self, captured: Capture, assumptions: Sequence[Assumption]) -> TracedModule:
        misfits: set[torch.nn.Module] = set()
        while True:
            mirror = Mirror(self.weights, captured.constants.values(), misfits)
            module = mirror.copy(self._source.root)
            assert isinstance(module, TracedModule)
            translation = Translation(captured, mirror, self.weights, assumptions)
            translation.run(module, self._source.method)
            if not translation.misfits:
                finish_model(module)
                return module
            misfits |= translation.misfits

    def _run(self, module: TracedModule, tensors: Sequence[torch.Tensor]) -> Any:
        with np.errstate(all="ignore"):
            return runtime_of(module).call(self._source.method, **self._arguments(tensors))

    def _arguments(self, tensors: Sequence[torch.Tensor]) -> dict[str, Any]:
        return self._source.signature.call([to_numpy(tensor) for tensor in tensors])[1]

    def _replay(self, module: TracedModule) -> None:
        replay(module.graph, (), self._arguments(self._source.tensors), self._expected, self._tolerance)

    def add(self, draft: _Draft, into: TracedModule) -> TracedModule:
        """Record the draft's capture again, in the modules of an earlier trace."""
        mirror = Mirror(self.weights, (), ())
        mirror.match(self._source.root, into)
        earlier = [(module, list(graphs_of(module))) for module in all_modules(into)]
        translation = Translation(draft.captured, mirror, self.weights, draft.probing.assumptions)
        try:
            _add_notes(translation.run(into, self._source.method), draft.module.graph.signature.notes)
            finish_model(into)
        except BaseException:
            for module, graphs in earlier:
                graphs_of(module)[:] = graphs
            raise
        return into


def _add_notes(graph: InternalGraph, notes: Sequence[str]) -> None:
    graph.signature = attrs.evolve(graph.signature, notes=tuple(notes))
