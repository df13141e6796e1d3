"""The Expr checker for torch: each op of a captured graph, run by torch and by us on the same real inputs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from tracedmodule.backends.torch.tensors import to_numpy, to_tensor
from tracedmodule.errors import TraceError
from tracedmodule.graph import pytree
from tracedmodule.runtime.comparison import array_difference
from tracedmodule.tracing.torch import aten_calls, recurrent
from tracedmodule.tracing.torch.capture import Capture
from tracedmodule.tracing.torch.lines import at, line_of_node
from tracedmodule.tracing.torch.wrapped import WRAPPED


class _Comparison(torch.fx.Interpreter):  # type: ignore[misc]
    def __init__(self, captured: Capture, tolerance: float | None) -> None:
        super().__init__(captured.graph.owning_module, graph=captured.graph)
        self._functions = captured.functions
        self.extra_traceback, self._tolerance = False, tolerance

    def run_node(self, node: torch.fx.Node) -> Any:
        op = recurrent.ORIGINALS.get(node.target, node.target)
        if op is WRAPPED:
            call = self._functions[node.args[1]]
            args, kwargs = pytree.fill(call.arguments, [to_numpy(self.env[tensor]) for tensor in node.args[0]])
            return list(map(to_tensor, pytree.flatten(call.function(*args, **kwargs))[1]))
        if not aten_calls.supports(op):
            return super().run_node(node)
        args, kwargs = self.fetch_args_kwargs_from_env(node)
        result = op(*args, **kwargs)
        args, kwargs = tree_map_only(torch.Tensor, to_numpy, (args, kwargs))
        ours = aten_calls.call(op, args, kwargs, result)
        pairs = list(zip(tree_leaves(ours), tree_leaves(result), strict=True))
        if isinstance(result, tuple | list):  # what no one reads may hold anything
            pairs = [pairs[user.args[1]] for user in node.users if user.users]
        for got, want in pairs:
            if phrase := array_difference(got, want, self._tolerance):
                raise TraceError(f"the result of {op}{at(line_of_node(node))} {phrase}")
        return result


def compare_ops(captured: Capture, tensors: Sequence[torch.Tensor], tolerance: float | None) -> None:
    """Raise `TraceError` at the first op for which our result is not torch's."""
    values = captured.constants | dict(zip(captured.inputs, tensors, strict=True))
    with torch.no_grad():
        _Comparison(captured, tolerance).run(initial_env=values, enable_io_processing=False)
