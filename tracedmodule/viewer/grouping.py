"""Folding away the ops that only do bookkeeping on positions, such as the twenty that build an attention mask."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import Any, TypeAlias

Plain: TypeAlias = dict[str, Any]

_FEWEST = 6


def grouped(boxes: list[Plain], add_graph: Callable[[list[Plain]], int]) -> list[Plain]:
    """A graph's boxes, with each group as one box that opens. `add_graph` gives the number for a group's boxes.

    A group is an op and all the ops that work only for it, where one of them counts positions with `arange`. It has no
    arithmetic on the model's floating-point values, and does not give one of the graph's outputs.
    A graph that calls no module is left alone, since its ops are all there is to see.
    """
    if not any("type" in box for box in boxes):
        return boxes
    groups = _groups(boxes)
    folded = {member for members in groups.values() for member in members[:-1]}
    kept = {index: box for index, box in enumerate(boxes) if index not in folded}
    kept |= {last: _group_box(boxes, members, add_graph) for last, members in groups.items()}
    places = {old: new for new, old in enumerate(kept)}
    return [_rewired(box, lambda source, port: [places[source], port]) for box in kept.values()]


def _activations(boxes: list[Plain]) -> set[int]:
    """The boxes whose floating-point results come from those of an input or a module."""
    found: set[int] = set()
    for index, box in enumerate(boxes):
        is_inexact = any(row[1].startswith(("float", "bfloat", "complex")) for row in box.get("outputs", ()))
        if is_inexact and (box["kind"] != "op" or any(source in found for source, _, _ in box.get("from", ()))):
            found.add(index)
    return found


def _groups(boxes: list[Plain]) -> dict[int, list[int]]:
    """The members of each group in run order, by its last."""
    served: dict[int, set[int | None]] = defaultdict(set)  # the groups of each box's users; None is no op
    members: dict[int, list[int]] = defaultdict(list)
    activations = _activations(boxes)
    returned = {source for box in boxes if box["kind"] == "output" for source, _, _ in box.get("from", ())}
    for index, box in reversed(list(enumerate(boxes))):
        last = None
        if box["kind"] == "op" and index not in activations:
            only = served[index].pop() if len(served[index]) == 1 else None
            last = index if only is None else only
            members[last].append(index)
        for source, _, _ in box.get("from", ()):
            served[source].add(last)
    return {
        last: group[::-1]
        for last, group in members.items()
        if len(group) >= _FEWEST
        and last not in returned
        and any(boxes[member]["label"] == "arange" for member in group)
    }


def _rewired(box: Plain, moved: Callable[[int, int], list[int]]) -> Plain:
    if "from" not in box:
        return box
    return box | {"from": [[*moved(source, port), own] for source, port, own in box["from"]]}


def _group_box(boxes: list[Plain], members: list[int], add_graph: Callable[[list[Plain]], int]) -> Plain:
    last, within = boxes[members[-1]], set(members)
    taken = ((source, port) for member in members for source, port, _ in boxes[member].get("from", ()))
    ports = {value: n for n, value in enumerate(dict.fromkeys(value for value in taken if value[0] not in within))}
    places = {member: len(ports) + n for n, member in enumerate(members)}

    def moved(source: int, port: int) -> list[int]:
        return [places[source], port] if source in places else [ports[source, port], 0]

    inside: list[Plain] = [
        {"kind": "input", "label": boxes[source]["label"], "port": n} for (source, _), n in ports.items()
    ]
    inside += [_rewired(boxes[member], moved) for member in members]
    inside += [
        {"kind": "output", "label": output[0], "port": port, "from": [[places[members[-1]], port, 0]]}
        for port, output in enumerate(last["outputs"])
    ]
    return {
        "kind": "group",
        "label": f"{len(members)} ops",
        "inside": add_graph(inside),
        "outputs": last["outputs"],
        "from": [[*value, n] for value, n in ports.items()],
    }
