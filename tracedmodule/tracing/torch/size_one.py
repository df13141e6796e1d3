"""Branches on a size of 1. The other side is traced too, on the example cut or repeated, and the two are joined.

Libraries test for size 1 in many places where it makes no difference, and a user expects a batch of one to work.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import attrs
import torch

from tracedmodule.graph.builder import Builder
from tracedmodule.graph.internal_graph import InternalGraph
from tracedmodule.ops import dispatch, scalars
from tracedmodule.ops.dimension_facts import Facts
from tracedmodule.ops.dimensions import Expression, dimension
from tracedmodule.tracing import guards, state
from tracedmodule.tracing.joining import Join, Split, plan_join
from tracedmodule.tracing.leaves import map_leaves
from tracedmodule.tracing.session import Arguments, Recording
from tracedmodule.tracing.torch.guard_wording import Rewording, reworded
from tracedmodule.tracing.torch.session import LayersDiffer, TorchSession

Axis = tuple[str, int]  # an input's name, and one of its axes
MAX_AXES = 3  # that are tried together; each doubles the number of recordings


def cover_size_one(session: TorchSession, recording: Recording, analysis: Rewording) -> bool:
    """Make a recording take the other side of its branches on size 1 as well. Gives whether its graph has changed."""
    return _covered(session, recording, analysis, frozenset(), MAX_AXES)


def with_size_one(session: TorchSession, calls: state.Calls) -> state.Calls:
    """For a model with state, the other side of each branch on size 1 becomes more graphs, which calls choose among."""
    examples = calls.recordings[0].examples
    sizes, recordings = _sizes(session, examples), list(calls.recordings)
    groups = dict.fromkeys(group for recording in recordings for group in _doubts(reworded(recording), sizes))
    for group in list(groups)[:MAX_AXES]:
        for resized in _other_examples(session, examples, group):
            count = len(session.recordings)
            other = _calls(session, resized)
            if other is not None and set(other.state) == set(calls.state) and state.have_one_form(calls, other):
                recordings += other.recordings
                break
            session.discard(*session.recordings[count:])
    return attrs.evolve(calls, recordings=recordings)


def _covered(
    session: TorchSession, recording: Recording, analysis: Rewording, done: frozenset[Axis], room: int
) -> bool:
    """The axes in `done` keep the side that they have in this recording's example."""
    sizes = _sizes(session, recording.examples)
    doubted = [group for group in _doubts(analysis, sizes) if not done & group][:room]
    is_changed = False
    # The last axis is settled first. Its other side is then the same as this graph by the time of the join.
    for number in reversed(range(len(doubted))):
        fixed = done.union(*doubted[: number + 1])
        is_changed |= _join_other_side(session, recording, doubted[number], fixed, room - number - 1)
    return is_changed


def _sizes(session: TorchSession, examples: Arguments) -> dict[Axis, int]:
    signature, tensors = session.signature(*examples)
    named = zip(signature.input_names(), tensors, strict=True)
    return {(name, axis): size for name, tensor in named for axis, size in enumerate(tensor.shape)}


def _doubts(analysis: Rewording, sizes: dict[Axis, int]) -> list[frozenset[Axis]]:
    """The axes on which a guard tells size 1 from the larger ones: each alone, or those of one guard together."""
    found: dict[frozenset[Axis], None] = {}
    for guard, condition in analysis.conditions.items():
        assumption = analysis.assumptions[guard]
        if not isinstance(condition, Expression) or guards.is_loop_length(assumption) or assumption.use == "int()":
            continue
        symbols = {symbol.place: symbol for symbol in condition.symbols}
        if not symbols.keys() <= sizes.keys():
            continue
        axes: list[Any] = sorted(symbols)
        for group in (*(frozenset([axis]) for axis in axes), frozenset(axes)):
            outcomes = [_holds(condition, sizes | dict.fromkeys(group, size)) for size in (1, 2, 3)]
            if outcomes in ([False, True, True], [True, False, False]):
                found[group] = None
                break
    return list(found)


def _holds(condition: Expression, sizes: dict[Axis, int]) -> bool | None:
    facts = Facts()
    for symbol in condition.symbols:
        facts.equate(dimension(symbol), sizes[symbol.place])  # type: ignore[index]
    return facts.decide(facts.simplify(condition))


def _other_examples(session: TorchSession, examples: Arguments, group: frozenset[Axis]) -> Iterator[Arguments]:
    """The example with these axes cut to 1, or repeated if they are 1. Axes that look alike may go with them."""
    sizes = _sizes(session, examples)
    signature, tensors = session.signature(*examples)
    names = {id(tensor): name for tensor, name in zip(tensors, signature.input_names(), strict=True)}
    marks = {(axis, sizes[name, axis]) for name, axis in group}
    at_same_place = frozenset(place for place, size in sizes.items() if (place[1], size) in marks)
    of_same_size = frozenset(place for place, size in sizes.items() if size in {size for _, size in marks})
    for axes in dict.fromkeys((at_same_place, group, of_same_size)):

        def resized(tensor: torch.Tensor, axes: frozenset[Axis] = axes) -> torch.Tensor:
            for name, axis in axes:
                if name == names[id(tensor)]:
                    names[id(tensor := _resized(tensor, axis))] = name
            return tensor

        yield map_leaves(examples, resized, session.is_tensor)


def _resized(tensor: torch.Tensor, axis: int) -> torch.Tensor:
    if not tensor.shape[axis]:
        return tensor.new_zeros((*tensor.shape[:axis], 1, *tensor.shape[axis + 1 :]))
    return torch.cat([tensor, tensor], axis) if tensor.shape[axis] == 1 else tensor.narrow(axis, 0, 1)


def _join_other_side(
    session: TorchSession, recording: Recording, group: frozenset[Axis], done: frozenset[Axis], room: int
) -> bool:
    for examples in _other_examples(session, recording.examples, group):
        count = len(session.recordings)
        other = _recorded(session, examples)
        if other is not None:
            _covered(session, other, reworded(other), done, room)
            if join := _planned(session, recording, other, group):
                join.apply()
                _absorb(session, recording, other)
                return True
        session.discard(*session.recordings[count:])
        if other is not None:
            break
    return False


def _recorded(session: TorchSession, examples: Arguments) -> Recording | None:
    calls = _calls(session, examples)
    return None if calls is None or calls.state else calls.recordings[0]


def _calls(session: TorchSession, examples: Arguments) -> state.Calls | None:
    """None if the model does not take these examples, or cannot be traced on them. The guard then stays."""
    try:
        calls = state.record_calls(session, examples)
    except LayersDiffer:
        raise
    except Exception:
        return None
    tracer: Any = calls.recordings[0].tracer
    is_explained = {id(tensor) for tensor, _ in tracer.unexplained} <= session.explained
    return calls if is_explained else None


def _planned(session: TorchSession, recording: Recording, other: Recording, group: frozenset[Axis]) -> Join | None:
    for scope in (*recording.tracer.scopes.values(), *other.tracer.scopes.values()):
        scope.drop_unused(every_op=True)
    graph = recording.graph
    join = plan_join(graph, other.graph)
    if join is None and len(group) == 1:  # the sides differ outside the child that tests the size
        (name, axis), builder = next(iter(group)), Builder(graph, next(iter(graph.body), None))
        with dispatch.interpreting(builder):
            size = scalars.size(graph.inputs[1 + graph.signature.input_names().index(name)], axis)
            test = scalars.size_math("eq", (size, 1))
        join = plan_join(graph, other.graph, Split(test, _sizes(session, recording.examples)[name, axis] == 1))
        for expr in reversed(builder.added) if join is None else ():
            graph.erase(expr)
    return join


def _absorb(session: TorchSession, recording: Recording, other: Recording) -> None:
    """Keep those of the other side's graphs that the joined graph calls."""
    reached: list[InternalGraph] = [recording.graph]
    for graph in reached:
        reached += [called for expr in graph.body for called in expr.subgraphs]
    for graph in reached:
        if scope := other.tracer.scopes.pop(graph, None):
            scope.parent = recording.tracer.scopes[recording.graph]
            recording.tracer.scopes[graph] = scope
    session.discard(other)
