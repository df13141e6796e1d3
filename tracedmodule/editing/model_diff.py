"""`diff`: how two models differ in structure, in weights, and in what their modules give on one input."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple, TypeVar

import attrs
import numpy as np

from tracedmodule.backends.registry import get_backend
from tracedmodule.editing.sites import module_calls, require_traced, result_spec
from tracedmodule.errors import GuardError
from tracedmodule.graph import printer, pytree, serde
from tracedmodule.graph.calls import Call, CallMethod
from tracedmodule.graph.expr import Constant, Expr, GetAttr, Member
from tracedmodule.graph.finalize import content_key
from tracedmodule.graph.internal_graph import InternalGraph
from tracedmodule.graph.module_base import (
    Owner,
    category_of,
    graphs_of,
    join,
    members,
    named_modules,
    place_of,
    type_name,
)
from tracedmodule.ops import dtypes
from tracedmodule.ops.dtypes import Array
from tracedmodule.ops.generator import known_draws
from tracedmodule.ops.types import type_of
from tracedmodule.runtime import state_store
from tracedmodule.runtime.comparison import difference
from tracedmodule.runtime.lowering import lower
from tracedmodule.runtime.runner import Runner
from tracedmodule.runtime.state import from_first_state
from tracedmodule.runtime.traced_module import TracedModule, runtime_of

T = TypeVar("T")
_SHOWN = 20


class ModuleOutput(NamedTuple):
    """What call number `call` of the module at `path` returned."""

    path: str
    call: int
    value: object


def module_outputs(traced: TracedModule, args: Sequence[object], kwargs: Mapping[str, object]) -> list[ModuleOutput]:
    """The result of every module call in one run, in the order that they end; so the model's own is the last.

    The run starts at the model's state, and does not change it.
    """
    prepared = runtime_of(traced).prepare()

    def run(graph: InternalGraph) -> list[ModuleOutput]:
        inputs = prepared.entries[graph].values(args, kwargs, state=runtime_of(traced).read_state)
        program = lower(graph)
        program.outputs = [var for call in program.calls for var in call.outputs]
        with known_draws():
            values = iter(Runner(program, get_backend(runtime_of(traced).backend))(inputs))
        counts: Counter[str] = Counter()
        ended: list[ModuleOutput] = []
        running: list[ModuleOutput] = []
        for call, chain in zip(program.calls, [(), *module_calls(graph)], strict=True):
            while len(running) > len(chain):
                ended.append(running.pop())
            leaves = list(itertools.islice(values, len(call.outputs)))
            value = pytree.fill(result_spec(graph, chain), leaves, registered=False)
            running.append(ModuleOutput(call.path, counts[call.path], value))
            counts[call.path] += 1
        return ended + running[::-1]

    return runtime_of(traced).first_that_fits(traced.graph.method, run)


@attrs.frozen(repr=False)
class Diff:
    """How `b` differs from `a`. It is true if it does at all.

    Attributes:
        structure: What changed in each module or graph, by path.
        weights: What changed in each weight, by path.
        first_difference: The path of the first module whose output differs (`""` for the model itself). It is None
            if none does, or if no inputs were given.
    """

    structure: dict[str, str]
    weights: dict[str, str]
    first_difference: str | None
    _outputs: str

    def __bool__(self) -> bool:
        return bool(self.structure or self.weights) or self.first_difference is not None

    def __repr__(self) -> str:
        lines = []
        for title, changes in (("structure", self.structure), ("weights", self.weights)):
            lines.append(f"{title}: {f'{len(changes)} changed' if changes else 'the same'}")
            lines += [f"  {path or '(the model)'}: {change}" for path, change in list(changes.items())[:_SHOWN]]
            lines += [f"  and {len(changes) - _SHOWN} more"] * (len(changes) > _SHOWN)
        return "\n".join(map(printer.printable, [*lines, f"outputs: {self._outputs}"]))


def _held(value: Member, root: Owner) -> object:
    """What a Constant holds, as data to compare. A member of `root`, as a loop captures, is compared under its path."""
    if (place := place_of(root, value)) and place[0] is root:
        return place[1]
    if not isinstance(value, Owner):
        return content_key(value)
    graphs = [[step for step, _ in _steps(graph, root)] for graph in graphs_of(value)]
    return type_name(value), _settings(value), graphs, [(name, _held(member, root)) for name, member in members(value)]


def _step(expr: Expr, root: Owner) -> object:
    """What an Expr does, whatever its names, its line of code and whether it is a method or a function."""
    if isinstance(expr, Constant):
        return _held(expr.value, root)
    if isinstance(expr, GetAttr):
        return expr.name
    assert isinstance(expr, Call)
    method = expr.method if isinstance(expr, CallMethod) and expr.calls_module else None
    return getattr(expr.target, "name", method), repr((expr.args_spec, expr.kwargs_spec))


def _steps(graph: InternalGraph, root: Owner) -> list[tuple[object, str]]:
    """For the signature, each Expr and the result: data to compare, and text to show."""
    numbers = {node: number for number, node in enumerate(graph.inputs)}
    signature = printer.format_signature(graph).rpartition(" -> ")[0]
    steps: list[tuple[object, str]] = [
        ((graph.method, repr(graph.signature.arguments), [node.type for node in graph.inputs[1:]]), signature)
    ]
    for expr in graph.body:
        steps.append(((_step(expr, root), [numbers[node] for node in expr.inputs]), printer.format_computation(expr)))
        numbers.update((node, len(numbers)) for node in expr.outputs)
    returned = printer.format_spec(graph.signature.result, [node.name for node in graph.outputs])
    ports = graph.signature.state and graph.signature.state.encoded()
    missed = graph.signature.variant.missed if graph.signature.variant else ()
    return [
        *steps,
        (
            (repr((graph.signature.result, ports, missed)), [numbers[node] for node in graph.outputs]),
            f"return {returned}",
        ),
    ]


def _attributes(module: Owner) -> dict[str, object]:
    """With the state as it is at first, since two streams of one model are the same model."""
    return vars(module) | {cell.name: cell.first for cell in state_store.own_cells(module)}


def _weights(path: str, module: Owner) -> dict[str, Array]:
    held = dict(members(module)) | {cell.name: cell.first for cell in state_store.own_cells(module)}
    return {join(path, name): value for name, value in held.items() if isinstance(value, np.ndarray)}


def _settings(module: Owner) -> dict[str, str]:
    """The attributes that are neither weights nor children."""
    plain = {name: value for name, value in _attributes(module).items() if not isinstance(value, np.ndarray | Owner)}
    return {name: repr(serde.encode(value, [])) for name, value in plain.items() if value is not None}


def _module_change(a: Owner, b: Owner) -> str | None:
    if (type_name(a), category_of(a)) != (type_name(b), category_of(b)):
        return f"{type_name(a)} became {'a traced ' * (category_of(b) == 'traced')}{type_name(b)}"
    old, new = _settings(a), _settings(b)
    if names := [name for name in old | new if old.get(name) != new.get(name)]:
        before, after = _attributes(a), _attributes(b)
        return ", ".join(f"{name} was {before.get(name)!r}, and is {after.get(name)!r}" for name in names)
    if len(graphs_of(a)) != len(graphs_of(b)):
        return f"it had {len(graphs_of(a))} graphs, and has {len(graphs_of(b))}"
    for one, other in zip(graphs_of(a), graphs_of(b), strict=True):
        for (was, was_text), (now, now_text) in zip(_steps(one, a), _steps(other, b), strict=False):
            if was != now:
                changed = "has other values or inputs" if was_text == now_text else f"became `{now_text}`"
                return f"the graph of {one.method} differs from where `{was_text}` {changed}"
    return None


def _weight_change(a: Array, b: Array) -> str | None:
    if type_of(a) != type_of(b):
        return f"{type_of(a)} became {type_of(b)}"
    if a is b or content_key(a) == content_key(b):
        return None
    wide = np.complex128 if dtypes.kind(a.dtype) == "c" else np.float64
    with np.errstate(all="ignore"):
        changed = (a != b) & ((a == a) | (b == b))
        largest = np.abs(a[changed].astype(wide) - b[changed].astype(wide)).max(initial=0)
    return f"{np.count_nonzero(changed)} of {a.size} values differ, by up to {largest:.3g}" if changed.any() else None


def _changes(a: Mapping[str, T], b: Mapping[str, T], compare: Callable[[T, T], str | None]) -> dict[str, str]:
    found = {path: compare(old, b[path]) if path in b else "removed" for path, old in a.items()}
    return {path: change for path, change in found.items() if change} | {path: "added" for path in b if path not in a}


def _first_difference(
    a: Sequence[ModuleOutput], b: Sequence[ModuleOutput], tolerance: float | None
) -> tuple[str | None, str]:
    """Only the calls that both models make are compared. The model's own is always one."""
    others = {output[:2]: output.value for output in b}
    for path, call, value in (output for output in a if output[:2] in others):
        if sentence := difference(others[path, call], value, tolerance):
            return path, f"first differ at {path or '(the model)'}{f', call {call}' * bool(call)}: its {sentence}"
    return None, "the same"


def _compare_runs(
    a: TracedModule, b: TracedModule, args: Sequence[object], kwargs: Mapping[str, object], tolerance: float | None
) -> tuple[str | None, str]:
    """Models with state are compared on a second call too, which shows what the first one left."""
    models = [from_first_state(model) if state_store.uses_state(model) else model for model in (a, b)]

    def compare() -> tuple[str | None, str]:
        one, other = (module_outputs(model, args, kwargs) for model in models)
        return _first_difference(one, other, tolerance)

    path, sentence = compare()
    if path is None and any(map(state_store.uses_state, models)):
        with suppress(GuardError):  # a stream need not take the same input twice
            for model in filter(state_store.uses_state, models):
                runtime_of(model).call(model.graph.method, *args, **kwargs)
            path, sentence = compare()
            return path, sentence if path is None else f"in the second call, they {sentence}"
    return path, sentence


def diff(a: TracedModule, b: TracedModule, /, *args: object, tolerance: float | None = None, **kwargs: object) -> Diff:
    """Compare two models' module trees, graphs and weights; and, given inputs, what each module returns.

    Weights must be equal exactly, and outputs be the same answer within `tolerance`. A model with state is taken at
    its first state, and its own does not change.

    >>> import numpy as np, tracedmodule as tm
    >>> x = np.ones(2)
    >>> a, b = (tm.trace_module(tm.nn.Sequential(tm.nn.LeakyReLU(slope)), x) for slope in (0.1, 0.2))
    >>> tm.diff(a, b, -x)
    structure: 1 changed
      0: negative_slope was 0.1, and is 0.2
    weights: the same
    outputs: first differ at 0: its output is off by 0.1, where 1e-07 is allowed
    """
    modules, weights = [], []
    for model in (a, b):
        require_traced(model)
        runtime_of(model).prepare()
        modules.append(dict(named_modules(model, repeats=True)))
        weights.append({key: array for place in modules[-1].items() for key, array in _weights(*place).items()})
    first, outputs = None, "not compared, since no inputs were given"
    if args or kwargs or not pytree.slot_count(a.graph.signature.arguments):
        first, outputs = _compare_runs(a, b, args, kwargs, tolerance)
    structure = _changes(modules[0], modules[1], _module_change)
    return Diff(structure, _changes(weights[0], weights[1], _weight_change), first, outputs)
