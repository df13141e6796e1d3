"""Telling whether two recordings compute the same, whatever their modules, names and unused steps."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from tracedmodule.backends.program import Program, Step, Var
from tracedmodule.graph.finalize import content_key
from tracedmodule.graph.internal_graph import InternalGraph
from tracedmodule.graph.nodes import Node
from tracedmodule.ops import scalars
from tracedmodule.ops.table import Op
from tracedmodule.runtime.lowering import lower


class Fingerprint(NamedTuple):
    """A hash of how something is computed, and the names of the graph's inputs that it needs."""

    key: int
    inputs: frozenset[str]
    from_values: bool = False


def _combined(label: str, parts: Iterable[Fingerprint]) -> Fingerprint:
    parts = list(parts)
    inputs = frozenset[str]().union(*(part.inputs for part in parts))
    return Fingerprint(hash((label, *(part.key for part in parts))), inputs, any(part.from_values for part in parts))


class _Hasher:
    """With `values_only`, all that is computed from sizes and weights alone counts as the same, but for numbers,
    and views count as their tensors.
    """

    def __init__(self, program: Program, names: Sequence[str], values_only: bool) -> None:
        self._values_only = values_only
        inputs = zip(program.inputs, names, strict=True)
        self._known = {id(var): Fingerprint(hash(name), frozenset([name]), True) for var, name in inputs}
        self._known |= {id(var): self._constant(var) for var in program.constants}
        self.effects: list[Fingerprint] = []
        for step in program.steps:
            self._add(step)
        self.outputs = [self._part(var) for var in program.outputs]

    def _constant(self, var: Var) -> Fingerprint:
        assert var.constant is not None
        if self._values_only and var.constant.ndim:
            return _combined("", ())
        return _combined(var.name or repr(content_key(var.constant)), ())

    def _part(self, arg: Any) -> Fingerprint:
        if isinstance(arg, Var):
            return self._known[id(arg)]
        if isinstance(arg, Program):
            inner = _Hasher(arg, [str(number) for number in range(len(arg.inputs))], False)
            return Fingerprint(_combined("subgraph", [*inner.outputs, *inner.effects]).key, frozenset())
        return _combined("tuple", map(self._part, arg)) if type(arg) is tuple else _combined(repr(arg), ())

    def _add(self, step: Step) -> None:
        op = step.op
        args = step.args[:1] if op is scalars.guard else step.args
        if self._values_only and isinstance(op, Op) and op.view:  # adapters write these in other ways for static sizes
            self._known[id(step.outputs[0])] = self._part(args[0])
            return
        whole = _combined(op.name, map(self._part, args))
        if self._values_only and (op is scalars.size or not whole.from_values):
            whole = _combined("", ())._replace(inputs=whole.inputs)
        elif not isinstance(op, Op) or op.kept or op.has_subgraphs:
            whole = _combined(f"effect {len(self.effects)}", [whole])
            self.effects.append(whole)
        for number, var in enumerate(step.outputs):
            self._known[id(var)] = _combined(str(number), [whole]) if number else whole


def input_names(graph: InternalGraph) -> list[str]:
    names = graph.signature.input_names()
    return [*names, *(node.name for node in graph.inputs[1 + len(names) :])]


def fingerprints(
    graph: InternalGraph, watched: Sequence[Node] = (), *, values_only: bool = False
) -> tuple[Fingerprint, list[Fingerprint]]:
    """That of a top graph's result and guards together, and one for each of the `watched` Nodes."""
    hasher = _Hasher(lower(graph, watched), input_names(graph), values_only)
    count = len(graph.outputs)
    label = repr(graph.signature.result)
    return _combined(label, [*hasher.outputs[:count], *hasher.effects]), hasher.outputs[count:]
