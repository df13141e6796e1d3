"""Showing in the signature the sizes of inputs that can have only one value."""

from __future__ import annotations

from typing import Any

from tracedmodule.errors import TraceError
from tracedmodule.runtime.inputs import fixed_size_note
from tracedmodule.tracing.session import Recording
from tracedmodule.tracing.torch.guard_wording import Rewording, reason


def fix_input_sizes(recording: Recording, analysis: Rewording) -> None:
    """Make static each size that a weight or a guard fixes."""
    graph = recording.graph
    for name, node in zip(graph.signature.input_names(), graph.inputs[1:], strict=False):
        for axis, marker in recording.markers[name].items():
            size = analysis.size(node, axis)
            if type(size) is not int or node.type.shape[axis] is not None:
                continue
            if not _may_be_fixed(marker):
                raise TraceError(
                    f"dynamic_shapes lets {name}.shape[{axis}] vary, but the model works only with {size} there"
                )
            node.type = node.type.with_shape((*node.type.shape[:axis], size, *node.type.shape[axis + 1 :]))
            if cause := analysis.causes.get((name, axis)):
                recording.tracer.notes[fixed_size_note(name, axis, size, reason(cause))] = None


def _may_be_fixed(marker: Any) -> bool:
    return marker is True or "AUTO" in str(getattr(marker, "type", marker))
