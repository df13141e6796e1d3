"""Describing and checking a file."""

from __future__ import annotations

from collections import Counter
from typing import Any

import numpy as np

from tracedmodule.errors import FormatError
from tracedmodule.graph import printer, pytree
from tracedmodule.graph.calls import Call
from tracedmodule.graph.internal_graph import InternalGraph
from tracedmodule.graph.module_base import (
    Owner,
    all_modules,
    category_of,
    graphs_of,
    holdings,
    members,
    named_modules,
    type_name,
)
from tracedmodule.graph.nodes import Node
from tracedmodule.graph.results import Record
from tracedmodule.nn.module import definition_of
from tracedmodule.ops import dtypes, user_code
from tracedmodule.ops.types import TensorType
from tracedmodule.runtime import comparison, state
from tracedmodule.runtime.traced_module import runtime_of
from tracedmodule.serialization import loading, requirements
from tracedmodule.utils import byte_streams


def _port(name: str, node: Node) -> dict[str, Any]:
    if isinstance(node.type, TensorType):
        return {"name": name, "dtype": dtypes.name_of(node.type.dtype), "shape": list(node.type.shape)}
    return {"name": name, "dtype": str(node.type), "shape": None}


def _signature(graph: InternalGraph) -> dict[str, Any]:
    from tracedmodule.graph.size_names import NamedSignature  # a program that only loads needs no analysis

    signature, named = graph.signature, NamedSignature(graph)
    places = pytree.slot_paths(signature.result, "output")
    return {
        "method": graph.method,
        "text": printer.format_signature(graph),
        "inputs": list(map(_port, signature.input_names(), graph.inputs[1:])),
        "outputs": [_port(place, graph.outputs[number]) for number, place in places.items()],
        "sizes": {
            "text": named.text,
            "inputs": named.inputs[: len(signature.input_names())],
            "outputs": [named.outputs[number] for number in places],
        },
    }


def _sizes(modules: list[Owner]) -> dict[str, int]:
    """Of the arrays that these modules hold, a tied one counted once."""
    arrays = {id(held): held for module in modules for held in holdings(module) if isinstance(held, np.ndarray)}
    return {"elements": sum(a.size for a in arrays.values()), "bytes": sum(a.nbytes for a in arrays.values())}


def _module(path: str, module: Owner) -> dict[str, Any]:
    own = {name: member for name, member in members(module) if isinstance(member, np.ndarray)}
    weights = {name: {"dtype": dtypes.name_of(a.dtype), "shape": list(a.shape)} for name, a in own.items()}
    return {"path": path, "type": type_name(module), "weights": weights, **_sizes(all_modules(module))}


def describe(loaded: loading.Loaded, file_size: int) -> Record:
    model = loaded.model
    modules = all_modules(model)
    graphs = [graph for module in reversed(modules) for graph in graphs_of(module)]
    calls = [expr for graph in graphs for expr in graph.body if isinstance(expr, Call)]
    guards = [str(call.named_args["message"]) for call in calls if call.op and call.op.name == "guard"]
    layers = [definition_of(module) for module in modules if category_of(module) == "layer"]
    needs = requirements.needs_of(modules)
    fields = {
        "name": type_name(model),
        "format": loaded.format,
        "format_version": loaded.version,
        "writer": loaded.writer,
        "metadata": dict(runtime_of(model).attachments.metadata),
        "assets": {name: len(data) for name, data in runtime_of(model).attachments.assets().items()},
        "methods": source.methods() if (source := runtime_of(model).source) else {},
        "quantization": runtime_of(model).attachments.quantization(),
        "signatures": [_signature(graph) for graph in graphs_of(model)],
        "state": state.describe(model),
        "guards": list(dict.fromkeys(guards)),
        "notes": list(dict.fromkeys(note for graph in graphs for note in graph.signature.notes)),
        "needs": [need._asdict() for need in needs if not need.name.startswith(user_code.UNSUPPORTED)],
        "unsupported": requirements.unsupported_in(needs),
        "ops": {
            op.name: {"version": op.version, "count": count}
            for op, count in Counter(call.op for call in calls if call.op).most_common()
        },
        "layers": {name: {"version": version, "count": n} for (name, version), n in Counter(layers).most_common()},
        "modules": [_module(path, module) for path, module in named_modules(model)],
        "exprs": sum(len(graph.body) for graph in graphs),
        "examples": len(runtime_of(model).attachments.examples),
        "file_bytes": file_size,
    }
    return Record(fields, "FileInfo")


def inspect(f: byte_streams.File) -> Record:
    """Describe a file without reading its weights, and without needing its user code.

    The result is a mapping of plain data, fit for JSON, which also takes attributes. docs/files.md lists its keys.
    """
    with byte_streams.opened(f) as source:
        return describe(
            loading.read(source, verify=False, mmap=None, strict=False, formats=loading.FORMATS), source.size
        )


def verify(f: byte_streams.File, *, tolerance: float | None = None) -> Record:
    """Check every digest, and replay the embedded examples. Raises `FormatError`, or gives what `inspect` does."""
    with byte_streams.opened(f) as source:
        loaded = loading.read(source, verify=True, mmap=True, strict=False, formats=loading.FORMATS)
    with byte_streams.naming(byte_streams.name_of(f), "verify"):
        examples = runtime_of(loaded.model).attachments.examples
        requirements.require_supported(all_modules(loaded.model))
        if examples:
            requirements.require_registered(all_modules(loaded.model))
        model = state.from_first_state(loaded.model)
        for number, (spec, tensors) in enumerate(examples):
            args, kwargs, want = pytree.fill(spec, tensors)
            if fault := comparison.difference(model(*args, **kwargs), want, tolerance):
                raise FormatError(f"embedded example {number} does not give its recorded result: {fault}")
    return describe(loaded, source.size)
