"""The steps of `convert`, from a loaded model to the one that is written."""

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
    if not graphs_of(model) and not calls:
        raise CommandError(
            "a TorchScript archive does not record its inputs' dtypes and ranks. Give an example with --input"
        )
    if calls:  # this also builds the graphs of a TorchScript archive
        model = tm.loads(tm.dumps(model, examples=calls), strict=False)
    if not optimize:
        return model, None
    optimized = tm.optimize(model)
    return optimized, calling.replayed_examples(model, optimized, tolerance)


def quantized(model: TracedModule, form: str, calls: list[Arguments] | None) -> TracedModule:
    """The quantised model, with these calls as its examples, or with the model's own."""
    if calls is not None:
        embed_examples(model, calls)
    return tm.quantize(model, form)
