"""An `ExportedProgram` as the model. It runs as any other does, with checks of its sizes that become guards again."""

from __future__ import annotations

import copy
import inspect
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from tracedmodule.backends.torch.tensors import to_tensor
from tracedmodule.errors import TraceError
from tracedmodule.tracing.leaves import map_leaves
from tracedmodule.tracing.reachable_state import Line
from tracedmodule.tracing.torch import private
from tracedmodule.tracing.tracer import watching

_UNBOUNDED = 2**62
_FRAME = re.compile(r'File "(.+)", line (\d+)')
_TORCH = os.path.dirname(torch.__file__) + os.sep


def _misfit(reason: object) -> TraceError:
    return TraceError(f"the example does not fit the ExportedProgram: {reason}")


class _Interpreter(torch.fx.Interpreter):  # type: ignore[misc]
    """Tells the tracer from which module and line each op was exported."""

    def run_node(self, node: Any) -> Any:
        if tracer := watching():
            frames = [frame for frame in _FRAME.findall(node.meta.get("stack_trace") or "") if _TORCH not in frame[0]]
            paths = [path for path, _ in node.meta.get("nn_module_stack", {}).values()]
            line = Line(frames[-1][0], int(frames[-1][1])) if frames else None
            tracer.reach.exported_from = line, paths[-1] if paths else ""
        return super().run_node(node)


class ExportedProgram(torch.nn.Module):  # type: ignore[misc]
    """A module with a program's weights under their own paths. Nothing below it is called, so it is traced flat."""

    def __init__(self, program: torch.export.ExportedProgram, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        super().__init__()
        program = copy.copy(program)
        if program.example_inputs is None and type(program).example_inputs.fset:
            # torch checks the guards only of a program that has examples
            program.example_inputs = map_leaves(_arranged(program.module(), args, kwargs), to_tensor)
        flat = program.module()
        private.share_tensors(self, flat)
        for name, child in flat.named_children():
            if not isinstance(child, torch.fx.GraphModule) and name != "_guards_fn":
                self.add_module(name, child)
        self.eval()
        declared = [_declared(node.meta.get("val")) for node in flat.graph.nodes if node.op == "placeholder"]

        def forward(*args: Any, **kwargs: Any) -> Any:
            inputs = private.flat_arguments(flat, _arranged(flat, args, kwargs))
            _check_inputs(inputs, declared, program.range_constraints)
            interpreter = _Interpreter(flat)
            interpreter.extra_traceback = False
            try:
                return flat.graph.process_outputs(interpreter.run(*inputs, enable_io_processing=False))
            except AssertionError as error:  # how its guards fail
                raise _misfit(error) from None

        forward.__signature__ = inspect.signature(flat.forward)  # type: ignore[attr-defined]
        self.forward = forward


def _arranged(flat: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The arguments, by position or by name as they were at export."""
    try:
        given = list(inspect.signature(flat.forward).bind(*args, **kwargs).arguments.items())
    except TypeError as error:
        raise _misfit(error) from None
    positional = private.positional_count(flat)
    return tuple(value for _, value in given[:positional]), dict(given[positional:])


def _declared(example: Any) -> Any:
    """The sizes of a tensor input, as a list, or the value of any other input."""
    return list(map(private.size_expression, example.shape)) if isinstance(example, torch.Tensor) else example


def _check_inputs(inputs: Sequence[Any], declared: Sequence[Any], ranges: Mapping[Any, Any]) -> None:
    """Hold the inputs to the program's fixed values and sizes, and to the relations and ranges of its other sizes."""
    symbols: dict[Any, Any] = {}
    for value, wanted in zip(inputs, declared, strict=True):
        if isinstance(wanted, list):
            if value.dim() != len(wanted):
                raise _misfit(f"an input has {value.dim()} axes, and not {len(wanted)}")
            for size, expected in zip(value.shape, wanted, strict=True):
                if not _has_size(size, expected, symbols, ranges):
                    raise _misfit(f"an input has the size {size}, where the program takes {expected}")
        elif type(wanted) in (bool, int, float, str) and value != wanted:
            raise _misfit(f"an argument is {value!r}, and not {wanted!r}")


def _has_size(size: Any, expected: Any, symbols: dict[Any, Any], ranges: Mapping[Any, Any]) -> bool:
    """`expected` is a number, or of the form `a * symbol + b`. A symbol gets its value where it is first met."""
    if not getattr(expected, "free_symbols", None):
        return bool(size == int(expected))
    (symbol,) = expected.free_symbols
    offset, factor = int(expected.subs(symbol, 0)), int(expected.coeff(symbol))
    if symbol in symbols:
        return bool(size == symbols[symbol] * factor + offset)
    value = symbols[symbol] = (size - offset) // factor
    low, high = (ranges[symbol].lower, ranges[symbol].upper) if symbol in ranges else (0, _UNBOUNDED)
    if (low > 2 and value < int(low)) or (high < _UNBOUNDED and not value <= int(high)):  # torch writes 2 for any size
        return False
    return factor == 1 or bool(size == value * factor + offset)
