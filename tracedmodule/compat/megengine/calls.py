"""Graphs of child modules, and calls of them.

MegEngine's graphs take tensors of any rank and dtype, and ours do not, so a child is converted once for each kind of
arguments that it gets. A child may also write to its arguments; its graph then returns what they have become.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from tracedmodule.compat.allowance import Allowance
from tracedmodule.compat.megengine.errors import supported
from tracedmodule.compat.megengine.module_tree import storable
from tracedmodule.compat.megengine.structures import leaves_of, mapped
from tracedmodule.compat.megengine.tensor import QParams, Tensor
from tracedmodule.compat.pickled_arrays import Quantised
from tracedmodule.graph import pytree
from tracedmodule.graph.builder import Builder
from tracedmodule.graph.calls import Call
from tracedmodule.graph.internal_graph import InternalGraph
from tracedmodule.graph.signature import Signature
from tracedmodule.ops.table import Op, OpDef
from tracedmodule.ops.types import Symbolic, TensorType

Arguments = tuple[tuple[Any, ...], dict[str, Any]]


class Recorder(Builder):
    """A builder that counts its work, and can record ops as `Apply` Exprs."""

    def __init__(self, graph: InternalGraph, allowance: Allowance) -> None:
        super().__init__(graph)
        self.allowance, self._raw = allowance, False

    @contextmanager
    def applying_opdefs(self) -> Iterator[None]:
        self._raw = True
        try:
            yield
        finally:
            self._raw = False

    def drop_unused(self) -> None:
        """Remove what no result needs, which is mostly sizes that `x.shape` gave."""
        for expr in reversed(self.added):
            needed = isinstance(expr, Call) and (expr.op is None or expr.op.kept)
            if not (needed or any(node.uses for node in expr.outputs)):
                self.graph.erase(expr)

    def apply(self, op: Op, args: tuple[Any, ...]) -> Any:
        self.allowance.spend()
        attributes = dict(zip(op.names[op.positional :], args[op.positional :], strict=True))
        constant = not any(isinstance(leaf, Symbolic) for leaf in leaves_of(attributes))
        if self._raw and op.positional and not op.host and constant:
            return self.apply_def(OpDef(op, **attributes), args)
        return super().apply(op, args)


class Port(NamedTuple):
    """All that a graph's conversion may depend on in one of its tensors."""

    type: TensorType
    quantised: Quantised | None = None
    qparams: QParams | None = None
    is_state: bool = False

    @staticmethod
    def of(tensor: Tensor) -> Port:
        """Only weights, constants and vectors of sizes keep their shapes, so that most calls can share one graph."""
        fixed = tensor.sizes is not None or isinstance(tensor.stored, np.ndarray)
        type_ = tensor.type if fixed else tensor.type.with_shape([None] * tensor.rank)
        return Port(type_, tensor.quantised, tensor.qparams, tensor.identity.is_state)

    def tensor(self, stored: Any) -> Tensor:
        tensor = Tensor(stored, self.quantised)
        tensor.qparams, tensor.identity.is_state = self.qparams, self.is_state
        return tensor


class Parameters(NamedTuple):
    """The names that positional arguments take, and the defaults."""

    positional: Sequence[str]
    defaults: Mapping[str, Any]


class Converted(NamedTuple):
    """A finished graph. Its outputs are the result's tensors, then any other arguments that it wrote to."""

    graph: InternalGraph
    result: Any  # with a slot for each tensor
    outputs: list[Port]
    same_as: list[int]  # for each output, the first of the inputs and outputs that is the same object
    written: set[int]  # the inputs


def tensors_in(value: Any) -> list[Tensor]:
    return [leaf for leaf in leaves_of(value) if isinstance(leaf, Tensor)]


def spec_of(value: Any) -> Any:
    """A spec with a slot for each tensor. Constants that a signature cannot check leave a token."""
    slots = map(pytree.Slot, itertools.count())

    def part(leaf: Any) -> Any:
        if isinstance(leaf, Tensor):
            return next(slots)
        if isinstance(leaf, np.ndarray):
            return pytree.Token("<ndarray>", False)
        return leaf.item() if isinstance(leaf, np.generic) else storable(leaf)

    return mapped(value, part)


def _signature(parameters: Parameters, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Signature:
    names = list(parameters.positional[: len(args)])
    if len(set(names)) < len(args) or set(names) & set(kwargs):
        names = [f"args_{place}" for place in range(len(args))]
    else:
        names = list(dict.fromkeys(parameters.positional))
    arguments = spec_of(dict(zip(names, args, strict=False)) | kwargs)
    defaults = {name: spec_of(value) for name, value in parameters.defaults.items() if not tensors_in(value)}
    return Signature(tuple(names), arguments, defaults)


def add_inputs(recorder: Recorder, parameters: Parameters, arguments: Arguments) -> tuple[Signature, Arguments]:
    """Give an empty graph inputs like the tensors among `arguments`. Returns the arguments with those in place."""
    signature, inputs = _signature(parameters, *arguments), []
    for name, given in zip(signature.input_names(), tensors_in(arguments), strict=True):
        port = Port.of(given)
        inputs.append(port.tensor(recorder.input(name, port.type, given.example)))
        inputs[-1].example = given.example
    remaining = iter(inputs)
    return signature, mapped(arguments, lambda leaf: next(remaining) if isinstance(leaf, Tensor) else leaf)


def finish(recorder: Recorder, signature: Signature, inputs: list[Tensor], result: Any) -> Converted:
    """Close a graph that made `result` from `inputs`."""
    outputs = tensors_in(result)
    returned = {tensor.identity for tensor in outputs}
    outputs += [tensor for tensor in inputs if tensor.identity.written and tensor.identity not in returned]
    stored, spec = [tensor.stored for tensor in outputs], spec_of(result)
    recorder.finish(signature, pytree.fill(spec, stored, registered=False), stored[pytree.slot_count(spec) :])
    recorder.drop_unused()
    first: dict[Any, int] = {}
    places = [first.setdefault(tensor.identity, place) for place, tensor in enumerate(inputs + outputs)]
    written = {place for place, tensor in enumerate(inputs) if tensor.identity.written}
    return Converted(recorder.graph, spec, [Port.of(tensor) for tensor in outputs], places[len(inputs) :], written)


def call(recorder: Recorder, callee: Converted, arguments: Arguments) -> Any:
    """Record a call of a converted graph, and do to the arguments what it does."""
    tensors = tensors_in(arguments)
    count = len(tensors)
    if callee.written:
        supported(len({tensor.identity for tensor in tensors}) == count, "it writes to a tensor that it is given twice")
    values = pytree.fill(spec_of(arguments), [tensor.stored for tensor in tensors], registered=False)
    nodes = recorder.add_graph_call(callee.graph.owner, callee.graph, *values)
    for node, port, place in zip(nodes, callee.outputs, callee.same_as, strict=True):
        if place in callee.written:
            tensors.append(tensors[place].reset(port.tensor(node)))
        else:
            tensors.append(tensors[place].renamed(node) if place < len(tensors) else port.tensor(node))
        tensors[-1].qparams = port.qparams
    return pytree.fill(callee.result, tensors[count:], registered=False)
