"""Making an exported program free of in-place writes, and of ops that have no adapter."""

from __future__ import annotations

import operator

import torch
from torch.export.graph_signature import OutputKind

from tracedmodule.errors import TraceError
from tracedmodule.tracing.state import write_refusal
from tracedmodule.tracing.torch import aten_calls, decomposing, recurrent
from tracedmodule.tracing.torch.lines import line_of_node, refusal
from tracedmodule.tracing.torch.markers import MARK
from tracedmodule.tracing.torch.sizes import PYTHON_FUNCTIONS
from tracedmodule.tracing.torch.wrapped import WRAPPED

_OPS = torch.ops.aten
_NEEDS_NO_ADAPTER = {
    *(MARK, WRAPPED, operator.getitem, _OPS._assert_tensor_metadata.default),
    *PYTHON_FUNCTIONS,
    *recurrent.ORIGINALS,
}


def functionalised(program: torch.export.ExportedProgram) -> torch.export.ExportedProgram:
    """The program in pure ops that have adapters, as far as torch can rewrite it. The one given is used up."""
    # Rewriting takes three times as long as the export did.
    if not all(_is_ready(node) for node in program.graph.nodes if node.op == "call_function"):
        # Given examples, torch would trace its own check of the guards too, which adds stricter ones.
        program.example_inputs = None
        program = program.run_decompositions(decomposing.decompositions())
    for node in program.graph.find_nodes(op="call_function", target=torch.ops.higher_order.with_effects):
        raise refusal(f"the model uses {node.args[1]}, which has side effects and cannot be traced", line_of_node(node))
    for spec in program.graph_signature.output_specs:
        if spec.kind is not OutputKind.USER_OUTPUT:
            raise TraceError(write_refusal(str(spec.target).removeprefix("root.")))
    return program


def _is_ready(node: torch.fx.Node) -> bool:
    if "unbacked_bindings" in node.meta:  # rewriting adds the checks on sizes that depend on values
        return False
    if node.target is _OPS.batch_norm.default and node.args[5]:  # its schema hides the update of the statistics
        return False
    return node.target in _NEEDS_NO_ADAPTER or aten_calls.supports(node.target)
