"""An `ExportedProgram` as a source.

It is run as any other model is, together with its own check of its guards, so capturing it finds those again.
"""

from __future__ import annotations

import copy
import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.fx._pytree import tree_flatten_spec
from torch.utils._pytree import tree_map_only

from tracedmodule.backends.torch.tensors import to_tensor
from tracedmodule.errors import TraceError
from tracedmodule.ops.types import is_value
from tracedmodule.tracing.torch.exporting import exporting


class ExportedProgram(torch.nn.Module):  # type: ignore[misc]
    """A module with a program's weights under their own paths. Nothing below it is called, so it imports flat."""

    def __init__(self, program: torch.export.ExportedProgram, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        super().__init__()
        program = copy.copy(program)
        with exporting():
            if program.example_inputs is None:  # torch checks the guards only of a program that has examples
                given = self._arranged(program.module(), args, kwargs)
                program.example_inputs = tree_map_only(is_value, to_tensor, given)
            flat = program.module()
        for table in ("_parameters", "_buffers", "_non_persistent_buffers_set"):
            setattr(self, table, getattr(flat, table))
        for name, child in flat.named_children():
            if not isinstance(child, torch.fx.GraphModule) and name != "_guards_fn":
                self.add_module(name, child)
        self.eval()

        def forward(*args: Any, **kwargs: Any) -> Any:
            inputs = tree_flatten_spec(self._arranged(flat, args, kwargs), flat._in_spec)
            interpreter = torch.fx.Interpreter(flat)
            interpreter.extra_traceback = False
            try:
                return flat.graph.process_outputs(interpreter.run(*inputs, enable_io_processing=False))
            except AssertionError as error:  # how its guards fail
                raise TraceError(f"the example does not fit the ExportedProgram: {error}") from None

        forward.__signature__ = inspect.signature(flat.forward)  # type: ignore[attr-defined]
        self.forward = forward

    @staticmethod
    def _arranged(flat: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The arguments, by position or by name as they were at export."""
        try:
            given = list(inspect.signature(flat.forward).bind(*args, **kwargs).arguments.items())
        except TypeError as error:
            raise TraceError(f"the example does not fit the ExportedProgram: {error}") from None
        positional = flat._in_spec.child(0).num_children
        return tuple(value for _, value in given[:positional]), dict(given[positional:])
