"""Stores the weight of a matrix product the way that `MatMul` reads it, where quantisers look for it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

import onnx

from tracedmodule.ops.dtypes import Array


def _graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _graphs(attribute.g)


def fold_transposes(graph: onnx.GraphProto, arrays: dict[str, Array]) -> None:
    """Change both arguments in place. A weight that is also read as it is, such as a tied one, stays as it is."""
    readers: dict[str, list[onnx.NodeProto]] = defaultdict(list)
    for part in _graphs(graph):
        for node in part.node:
            for name in node.input:
                readers[name].append(node)
    folded: dict[str, str] = {}  # the weight that each Transpose's output has become
    for name, array in arrays.items():
        if array.ndim != 2 or any(node.op_type != "Transpose" for node in readers[name]):
            continue
        results = [node.output[0] for node in readers[name]]
        if any(node.op_type == "MatMul" for result in results for node in readers[result]):
            arrays[name] = array.T
            folded |= dict.fromkeys(results, name)
    for result in folded:
        for node in readers[result]:
            node.input[:] = [folded.get(name, name) for name in node.input]
    for part in list(_graphs(graph)):
        for index in reversed(range(len(part.node))):
            if part.node[index].output[0] in folded:
                del part.node[index]
