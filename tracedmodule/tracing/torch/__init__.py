"""The importer of torch models.

`source` wraps the model, `capture` exports it with `markers` at the boundaries of its modules, and `functionalising`
removes its writes. `frames` cuts the graph at the markers, and `translation` records each frame in a module of the
`tree`, through the adapters in `aten`. `guards` and `probing` decide what the result assumes about sizes, and
`importer` runs it all.
"""

from tracedmodule.tracing.torch.importer import source_answer, trace_torch

__all__ = ["source_answer", "trace_torch"]
