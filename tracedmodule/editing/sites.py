"""Sites: the calls of modules in a run, as users name them, and the values that cross their boundaries."""

from __future__ import annotations

import difflib
import operator
from collections import defaultdict
from collections.abc import Iterator
from typing import Literal, NamedTuple

from tracedmodule.errors import GraphError
from tracedmodule.graph import pytree
from tracedmodule.graph.calls import Call, CallMethod
from tracedmodule.graph.internal_graph import InternalGraph
from tracedmodule.graph.module_base import named_modules
from tracedmodule.graph.nodes import Node
from tracedmodule.runtime.flatten import Chain
from tracedmodule.runtime.traced_module import TracedModule, require_built, runtime_of

Key = str | tuple[str, int]
Side = Literal["input", "output"]


class Site(NamedTuple):
    """Call number `call` of the module at `path`. The path of the model itself is empty."""

    path: str
    call: int

    @classmethod
    def of(cls, key: object) -> Site:
        match key:
            case str(path):
                return cls(path, 0)
            case (str(path), number) if hasattr(number, "__index__"):
                return cls(path, operator.index(number))
        raise TypeError(f"a site is a module's path, or a path and the number of a call, not {key!r}")

    def __str__(self) -> str:
        return f"call {self.call} of {self.path!r}" if self.call else repr(self.path)


def require_traced(model: object) -> None:
    if not isinstance(model, TracedModule):
        raise TypeError(f"expected a TracedModule, not a {type(model).__name__}; call tm.trace_module or tm.load first")
    require_built(model)


def entry_graphs(model: TracedModule) -> list[InternalGraph]:
    """The graphs that a call of the model may run."""
    return runtime_of(model).graphs_of(model.graph.method)


def module_calls(graph: InternalGraph, outer: Chain = ()) -> Iterator[Chain]:
    """Every call of a module in a run, outside an op's subgraphs, in the order that they start."""
    for expr in graph.body.snapshot():
        if isinstance(expr, CallMethod) and expr.calls_module:
            yield (*outer, expr)
            if expr.graph:
                yield from module_calls(expr.graph, (*outer, expr))


def _called_in_subgraphs(graph: InternalGraph) -> dict[int, str]:
    """By its id, each module that a run calls inside a branch or a loop, with the name of that op."""
    found: dict[int, str] = {}
    pending, seen = [(graph, "")], set[tuple[InternalGraph, str]]()
    while pending:
        inner, op_name = place = pending.pop()
        if place not in seen:
            seen.add(place)
            for call in (expr for expr in inner.body if isinstance(expr, Call)):
                if op_name and isinstance(call, CallMethod) and call.calls_module:
                    found[id(call.called_module)] = op_name
                pending += [(called, call.op.name if call.op else op_name) for called in call.subgraphs]
    return found


class Sites:
    """Finds sites in the run of one graph."""

    def __init__(self, graph: InternalGraph) -> None:
        self.graph, self._modules = graph, dict(named_modules(graph.owner, repeats=True))
        self._calls: defaultdict[int, list[Chain]] = defaultdict(list, {id(graph.owner): [()]})
        self._uncounted = _called_in_subgraphs(graph)
        for chain in module_calls(graph):
            self._calls[id(chain[-1].called_module)].append(chain)

    def _calls_of(self, path: str) -> list[Chain]:
        """As for a torch hook, only `__call__` counts; but a module that is used only by other methods has those."""
        if op_name := self._uncounted.get(id(self._modules.get(path))):
            raise GraphError(
                f"the module {path!r} is called inside tm.{op_name}, so the number of its calls depends on the inputs, "
                "and it is not a site. Name a module outside it, replace the child, or watch it with tm.observe"
            )
        chains = self._calls[id(self._modules.get(path))]
        return [chain for chain in chains if chain and chain[-1].method == "__call__"] or chains

    def get(self, site: Site) -> Chain | None:
        chains = self._calls_of(site.path)
        return chains[site.call] if -len(chains) <= site.call < len(chains) else None

    def find(self, site: Site) -> Chain:
        """Raises `GraphError`, with the nearest paths, if the run has no such call."""
        if (chain := self.get(site)) is not None:
            return chain
        where = f"{self.graph.qualname}.{self.graph.method}"
        if count := len(self._calls_of(site.path)):
            raise GraphError(f"there is no {site}: {where} calls that module {count} times, counted from 0")
        called = [path for path, module in self._modules.items() if path and self._calls[id(module)]]
        if site.path in self._modules:
            inside = [path for path in called if path.startswith(f"{site.path}.")][:3]
            hint = f", only those inside it, such as {', '.join(map(repr, inside))}" if inside else ""
            raise GraphError(f"{where} never calls the module {site.path!r}{hint}")
        nearest = [path for path in called if path.endswith(f".{site.path}")][:3]
        nearest = nearest or difflib.get_close_matches(site.path, called, cutoff=0.3) or called[:3]
        hint = f"; the nearest paths are {', '.join(map(repr, nearest))}" if nearest else ""
        raise GraphError(f"{self.graph.qualname} has no module at {site.path!r}{hint}")


def result_spec(graph: InternalGraph, chain: Chain) -> pytree.Spec:
    return chain[-1].result_spec if chain else graph.signature.result


def ports(graph: InternalGraph, chain: Chain, side: Side) -> list[Node]:
    """A site's inputs, or the outputs that its result holds."""
    if side == "output":
        return (chain[-1].outputs if chain else graph.outputs)[: pytree.slot_count(result_spec(graph, chain))]
    return [chain[-1].inputs[slot] for slot in chain[-1].input_slots()] if chain else graph.inputs[1:]
