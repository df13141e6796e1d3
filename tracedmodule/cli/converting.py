"""The steps from a loaded model to the one that a command writes or compares."""

from __future__ import annotations

from pathlib import Path

import tracedmodule as tm
from tracedmodule.cli import calling, weight_files
from tracedmodule.cli.arrays import Arguments
from tracedmodule.cli.console import CommandError
from tracedmodule.graph.module_base import all_modules, graphs_of
from tracedmodule.runtime.examples import embed_examples
from tracedmodule.runtime.traced_module import TracedModule
from tracedmodule.serialization import requirements


def converted(
    model: TracedModule, given: Arguments, weights: Path | None, *, optimize: bool, tolerance: float | None
) -> tuple[TracedModule, list[Arguments] | None]:
    """The model to write, and the calls to embed as its examples, or None to keep those that it has."""
    requirements.require_supported(all_modules(model))
    calls = [calling.arguments(model, "forward", given)] if any(given) else None
    if weights:
        calls = calls or calling.embedded_calls(model)
        weight_files.load_into(model, weights)
    if calls or not graphs_of(model):
        model = _with_examples(model, calls)
    if not optimize:
        return model, None
    optimized = tm.optimize(model)
    return optimized, calling.replayed_examples(model, optimized, tolerance)


def with_graphs(model: TracedModule, given: Arguments) -> TracedModule:
    """The model itself, or for a TorchScript archive one that has the graphs for this call."""
    return model if graphs_of(model) else _with_examples(model, [given] if any(given) else None)


def _with_examples(model: TracedModule, calls: list[Arguments] | None) -> TracedModule:
    """This also builds the graphs of a TorchScript archive, and leaves its state as it is."""
    if not calls:
        raise CommandError(
            "a TorchScript archive does not record its inputs' dtypes and ranks. Give an example with --input"
        )
    return tm.loads(tm.dumps(model, examples=calls), strict=False)


def quantized(model: TracedModule, form: str, calls: list[Arguments] | None) -> TracedModule:
    """The quantised model, with these calls as its examples, or with the model's own."""
    if calls is not None:
        embed_examples(model, calls)
    return tm.quantize(model, form)
