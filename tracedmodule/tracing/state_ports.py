"""State at the two ends of a recording: the model's attributes as inputs, and what it left in them as outputs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracedmodule.graph.module_base import Owner
from tracedmodule.ops import types
from tracedmodule.ops.views import Family
from tracedmodule.tracing.leaves import is_number, map_leaves
from tracedmodule.tracing.module_calls import ModelTracer
from tracedmodule.tracing.proxy import FROM_VALUES, SIZED_BY_VALUES, Proxy, real
from tracedmodule.tracing.snapshot import Snapshot, state_refusal, write_refusal
from tracedmodule.tracing.state_values import Place, StateValue, StateWalk

SHARES_MEMORY = "a tensor that is written in place shares its memory with another, so give each a copy"
_EVERY_AXIS = range(types.MAX_RANK)


def walk(tracer: ModelTracer, place: Place, replace: Callable[[str, Any], Any]) -> StateWalk:
    """Go through the tensors and numbers of a place's value."""

    def is_leaf(value: Any) -> bool:
        return tracer.is_leaf(value) or types.is_value(value) or is_number(value)

    def is_fixed(value: Any) -> bool:
        return isinstance(value, Owner) or id(value) in tracer.reach.seen

    return StateWalk(place.get(), place.path, replace, is_leaf, is_fixed)


def take_state(tracer: ModelTracer, place: Place) -> StateValue:
    """Put inputs of the graph in the place of the tensors and numbers that the model holds there."""

    def copied(leaf: Any) -> Any:
        return leaf if is_number(leaf) else tracer.real_like(tracer.example_of(leaf), leaf)

    nodes: dict[str, Any] = {}
    families: dict[str, Family] = {}
    examples: dict[str, Any] = {}
    before = walk(tracer, place, lambda path, leaf: examples.setdefault(path, copied(leaf)))

    def new_input(path: str, leaf: Any) -> Any:
        value = tracer.unconnected(copied(leaf))
        proxy = tracer.proxy_of(value)
        tracer.connect(proxy, path, _EVERY_AXIS, FROM_VALUES | SIZED_BY_VALUES, families.setdefault(path, Family()))
        nodes[path] = proxy._ref
        return value

    place.set(walk(tracer, place, new_input).result)
    return StateValue(nodes, tuple(before.structure), before.result, examples, families)


def state_after(tracer: ModelTracer, start: Snapshot, state: Sequence[Place]) -> dict[Place, StateValue]:
    """The values at the places of `state`, with Nodes for their leaves, and at any others that the run has changed."""
    tracer.write_back()
    for saved in start.containers:
        if isinstance(saved.value, dict | set) and saved.changed():
            _make_keys_real(saved.value)
    in_place = places_written_in_place(tracer, start)
    places = dict.fromkeys([*state, *start.changed_places(), *in_place])
    whole = {id(place.holder) for place in places if place.is_contents}
    places = {place: None for place in places if place.is_contents or id(place.holder) not in whole or place in state}
    return {place: _value(tracer, place, place in state, place in in_place) for place in places}


def _make_keys_real(table: dict[Any, Any] | set[Any]) -> None:
    """Put real sizes in the place of traced ones, since each later look-up of ours would add a guard on them."""
    found: list[Proxy] = []

    def released(proxy: Proxy) -> Any:
        found.append(proxy)
        return real(proxy)

    given = dict.keys(table) if isinstance(table, dict) else table  # an OrderedDict hashes its keys in a loop
    keys = [map_leaves(key, released, lambda item: isinstance(item, Proxy)) for key in given]
    if found and isinstance(table, set):
        table.clear()
        table.update(keys)
    elif found and isinstance(table, dict):
        items = list(dict.values(table))
        table.clear()
        for key, item in zip(keys, items, strict=True):
            table[key] = item


def _value(tracer: ModelTracer, place: Place, wants_nodes: bool, in_place: bool) -> StateValue:
    leaves: dict[str, Any] = {}
    examples: dict[str, Any] = {}
    families: dict[str, Family] = {}
    origin = FROM_VALUES if in_place else 0

    def note(path: str, leaf: Any) -> Any:
        nonlocal origin
        examples[path] = real(leaf)
        leaves[path] = tracer.node_for(leaf) if wants_nodes and not is_number(leaf) else examples[path]
        origin |= tracer.origin_of([leaf])
        if isinstance(proxy := tracer.proxy_of(leaf), Proxy) and proxy._memory is not None:
            families[path] = proxy._memory.family
        return real(leaf)

    found = walk(tracer, place, note)
    return StateValue(leaves, tuple(found.structure), found.result, examples, families, origin)


def places_written_in_place(tracer: ModelTracer, start: Snapshot) -> list[Place]:
    """The places that hold a tensor whose elements the run has written to."""
    changed = [saved for saved in start.arrays if saved.changed() and tracer.weight_for(saved.value) is None]
    arrays = {id(saved.value): saved.path for saved in changed}
    weights = {id(proxy): proxy for proxy in tracer.weights.values() if _is_written(proxy)}
    if not arrays and not weights:
        return []
    holders: dict[int, int] = {}

    def holds_one(value: Any) -> bool:
        if isinstance(value, tuple):
            return any(list(map(holds_one, value)))
        weight = tracer.weight_for(value)
        key = id(weight) if id(weight) in weights else id(value)
        if key in weights or key in arrays:
            holders[key] = holders.get(key, 0) + 1
        return key in holders

    places = start.places_of(holds_one)
    for key in arrays.keys() | weights.keys():
        if key not in holders:
            tracer.refuse(write_refusal(arrays.get(key, "a tensor that outlives the call")))
    families = [weight._memory and weight._memory.family for weight in weights.values()]
    written = [
        saved.value
        for saved in start.arrays
        if id(saved.value) in arrays or _is_written(tracer.weight_for(saved.value))
    ]
    overlaps = sum(np.shares_memory(array, saved.value) for array in written for saved in start.arrays) - len(written)
    if overlaps > 0 or len(set(families)) < len(families) or max(holders.values()) > 1:
        lines = [family.written_at for family in families if family]
        paths = " and ".join(place.path for place in places)
        tracer.refuse(state_refusal(paths + "".join(f" at {line}" for line in lines[:1]), SHARES_MEMORY))
    return places


def _is_written(weight: Proxy | None) -> bool:
    return weight is not None and weight._memory is not None and weight._memory.family.writes > 0
