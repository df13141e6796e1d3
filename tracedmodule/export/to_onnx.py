"""Exporting a traced module as an ONNX file."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any, BinaryIO

import numpy as np

from tracedmodule.backends.program import Step
from tracedmodule.errors import BackendError, GraphError
from tracedmodule.export import variant_choice
from tracedmodule.export.declared_sizes import DeclaredSizes
from tracedmodule.export.onnx_ports import Ports
from tracedmodule.graph import pytree
from tracedmodule.graph.edit.variants import variants_of
from tracedmodule.graph.internal_graph import InternalGraph
from tracedmodule.graph.module_base import graphs_of
from tracedmodule.graph.printer import printable
from tracedmodule.graph.size_names import dotted
from tracedmodule.ops.dtypes import Array
from tracedmodule.runtime.traced_module import TracedModule, require_built, runtime_of
from tracedmodule.utils.atomic_write import atomic_write

_EMBEDDED_LIMIT = 2**31 - 2**20  # protobuf stops at 2 GiB
_SMALL = 1024  # bytes; shapes and axes stay in the model, where ONNX's shape inference can read them
_ALIGNMENT = 4096  # lets a runtime map each tensor


def to_onnx(traced: TracedModule, f: str | os.PathLike[str] | BinaryIO, *, method: str | None = None) -> None:
    """Write one method as an ONNX model, to a path or a binary stream. It needs `onnx`, and not torch.

    Without `method`, that is the one of `traced.graph`, and a warning names any others.
    Inputs are named after the arguments and outputs after their keys, and dynamic sizes stay dynamic. Past 2 GB,
    the weights go into a second file, `<name>.data`. A failure leaves existing files as they were.
    Each entry of the state is an input `state.PATH`, and its next value an output `new_state.PATH`.
    One that can be None also has a bool, `has_state.PATH` and `new_has_state.PATH`.

    Raises `BackendError` with all that ONNX cannot express. ONNX cannot assert, so the guards that the inputs'
    shapes do not express are left out, with a warning.
    """
    from tracedmodule.backends.onnx.model import Model, embed

    if not isinstance(traced, TracedModule):
        raise TypeError(f"tm.to_onnx takes a TracedModule, not a {type(traced).__name__}; use tm.trace_module first")
    runtime_of(traced).prepare()
    graph = _graph_of(traced, method)
    ports = Ports(variants_of(graph))
    variants = list(map(ports.variant, variants_of(graph)))
    program = variant_choice.joined(variants, ports.input_types())
    inputs = [dotted(name) for name in (*graph.signature.input_names(), *ports.inputs)]
    outputs = [*output_names(graph.signature.result), *map(dotted, ports.outputs)]
    if not outputs:
        raise BackendError("the model returns no tensor, and an ONNX model needs an output")
    model = Model(program, inputs, outputs)
    if model.lacking:
        raise BackendError("ONNX cannot express:" + "".join(f"\n  {line}" for line in dict.fromkeys(model.lacking)))
    sizes = DeclaredSizes(program, model.inputs)
    unchecked = sizes.unchecked if len(variants) == 1 else variant_choice.unchecked_guards(variants)
    _warn_of_losses(traced, graph, unchecked, chosen=method is not None)
    proto, arrays = model.proto(sizes.shapes() | dict(zip(model.outputs, sizes.output_shapes(), strict=True)))
    whole = proto.ByteSize() + sum(array.nbytes + 8 for array in arrays.values()) <= _EMBEDDED_LIMIT
    with ExitStack() as files:  # on leaving, the data is renamed into place first, and then the model
        stream = files.enter_context(atomic_write(f)) if isinstance(f, str | os.PathLike) else f
        if not whole:
            if not isinstance(f, str | os.PathLike):
                raise BackendError("a model of over 2 GB needs a second file, so give a path instead of a stream")
            data = f"{os.path.realpath(f)}.data"  # beside the model, which is not beside a symlink to it
            arrays = _write_external(proto, arrays, files.enter_context(atomic_write(data)), os.path.basename(data))
        embed(proto, arrays)
        stream.write(proto.SerializeToString())
        stream.flush()


def _methods(traced: TracedModule) -> list[str]:
    return list(dict.fromkeys(graph.method for graph in graphs_of(traced)))


def _graph_of(traced: TracedModule, method: str | None) -> InternalGraph:
    require_built(traced)
    if method is None:
        return traced.graph
    graphs = runtime_of(traced).graphs_of(method)
    if not graphs:
        raise GraphError(printable(f"the model has no traced method called {method!r}; it has {_methods(traced)}"))
    return graphs[0]


def output_names(result: Any) -> list[str]:
    """A name for each slot of a result's spec: its key, such as `logits`, or else `output` or `output.0`."""
    paths = pytree.slot_paths(result)
    names = (dotted(paths[number]) for number in range(len(paths)))
    return ["output" if not name else f"output.{name}" if name[0].isdigit() else name for name in names]


def _warn_of_losses(traced: TracedModule, graph: InternalGraph, guards: list[Step], *, chosen: bool) -> None:
    if guards:
        lines = "".join(f"\n  {printable(message)}" for message in dict.fromkeys(step.args[1] for step in guards))
        warnings.warn(
            f"ONNX cannot check these guards, so an input that breaks one may get a wrong answer:{lines}", stacklevel=3
        )
    if others := len(runtime_of(traced).graphs_of(graph.method)) - len(variants_of(graph)):
        warnings.warn(f"only the first trace of the model is exported, and not its {others} more", stacklevel=3)
    left_out = [name for name in _methods(traced) if name != graph.method]
    if left_out and not chosen:
        message = f"only the method {graph.method!r} is exported, and not {left_out}; choose one with method="
        warnings.warn(printable(message), stacklevel=3)


def _write_external(proto: Any, arrays: Mapping[str, Array], stream: BinaryIO, location: str) -> dict[str, Array]:
    """Write the large initializers' data to a stream, point them at it, and give the arrays of the others."""
    for tensor in proto.graph.initializer:
        array = arrays[tensor.name]
        if array.nbytes > _SMALL:
            stream.write(bytes(-stream.tell() % _ALIGNMENT))
            tensor.data_location = tensor.EXTERNAL
            for key, value in {"location": location, "offset": stream.tell(), "length": array.nbytes}.items():
                tensor.external_data.add(key=key, value=str(value))
            stream.write(array.ravel().view(np.uint8).data)
    return {name: array for name, array in arrays.items() if array.nbytes <= _SMALL}
