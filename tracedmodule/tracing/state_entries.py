"""From the places that hold a model's state to the entries of a traced module, and back for `add_trace`."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from tracedmodule.errors import GraphError, TraceError
from tracedmodule.graph.edit import variants
from tracedmodule.graph.module_base import graphs_of, named_arrays
from tracedmodule.graph.nodes import Node
from tracedmodule.ops.types import TensorType
from tracedmodule.runtime import state as module_state
from tracedmodule.tracing.session import Recording, Session
from tracedmodule.tracing.snapshot import state_refusal
from tracedmodule.tracing.state_values import Place, StateValue

_STEP = re.compile(r"\.(\w+)|\[(\d+)\]|\['([^']*)'\]")


class Entries:
    """The names of a traced module's entries. One for a weight is its key in `state_dict`."""

    def __init__(self, session: Session) -> None:
        self._session, self._traced = session, session.traced
        self._weights = {path for path, _ in named_arrays(session.traced)}

    def name(self, path: str) -> str:
        """The entry for a leaf that the model's code calls `path`, such as `self.layers[0].tail`."""
        name = path.removeprefix("self.")
        dotted = re.sub(r"\['?([^]']*)'?\]", r".\1", name)
        return dotted if dotted in self._weights else name

    def contents(self, values: Mapping[Place, StateValue], *, real: bool = False) -> dict[str, Any]:
        """The tensors, numbers and strings at these places, by their entries."""
        found: dict[str, Any] = {}
        for value in values.values():
            found |= value.strings() | (value.examples if real else value.leaves)
        return {self.name(path): leaf for path, leaf in found.items()}

    # Declaring

    def declare(self, recordings: Sequence[Recording]) -> list[str]:
        """Connect the top graphs to the module's state. Gives the entries that are new."""
        ends = [(self.contents(each.before), self.contents(each.state_after())) for each in recordings]
        known = module_state.first_values(self._traced)
        owned = [self.name(place.path) for place in recordings[0].before]
        names = dict.fromkeys(name for pair in ends for end in pair for name in end)
        names |= dict.fromkeys(name for name in known if any(_lies_in(name, path) for path in owned))
        first = self.contents(recordings[0].before, real=True)
        for name in names:
            try:
                module_state.add_entry(self._traced, name, first.get(name))
            except GraphError as error:
                raise TraceError(state_refusal(name, str(error))) from None
        for recording, (before, after) in zip(recordings, ends, strict=True):
            reads = {name: leaf for name, leaf in before.items() if isinstance(leaf, Node)}
            expects = {name: before.get(name) for name in names if name not in reads}
            writes = {name: after.get(name) for name in names if after.get(name) is not before.get(name)}
            module_state.declare(recording.graph, reads=reads, writes=writes, expects=expects)
        variants.join([recording.graph for recording in recordings])
        return [name for name in names if name not in known]

    # The state of earlier traces

    def known_places(self) -> list[Place]:
        """The places of the original model that hold what the traced module's entries stand for."""
        names = list(module_state.first_values(self._traced))
        snapshot = self._session.snapshot
        present = {self.name(place.path): place for place in snapshot.places_of(lambda value: True)} if names else {}
        objects = {self.name(saved.path): saved for saved in snapshot.containers if saved.path.endswith(".")}
        found: dict[str, Place] = {}
        for name in names:
            path = max((path for path in present if _lies_in(name, path)), key=len, default="")
            owner = max((path for path in objects if name.startswith(path)), key=len, default=None)
            if owner is None:  # what is traced now cannot reach that state
                continue
            if len(path) > len(owner):
                found[path] = present[path]
            else:  # an attribute that the first call makes
                key = re.split(r"[.\[]", name.removeprefix(owner))[0]
                found[owner + key] = Place.entry(objects[owner].value, key, objects[owner].path)
        return [
            place
            for path, place in found.items()
            if not any(path != other and _lies_in(path, other) for other in found)
        ]

    def known_forms(self, places: Sequence[Place]) -> Iterator[dict[Place, Any]]:
        """For each kind of state that an earlier graph takes, values of that kind for these places."""
        for graph in list(graphs_of(self._traced)):
            if ports := graph.signature.state:
                leaves = {name: self._made_up(node) for name, node in graph.state_inputs().items()}
                leaves |= {name: value for name, value in ports.expects.items() if value is not None}
                yield {place: _assembled(self.name(place.path), leaves, place.get()) for place in places}

    def _made_up(self, node: Node) -> Any:
        if not isinstance(node.type, TensorType):
            return node.type.kind(1 if node.example is None else node.example)
        return self._session.own_copy(np.ones(node.example or node.type.shape, node.type.dtype))


def _lies_in(name: str, path: str) -> bool:
    return name == path or name.startswith((f"{path}.", f"{path}["))


def _assembled(path: str, leaves: Mapping[str, Any], now: Any) -> Any:
    """The value at a path that has these leaves. Its containers are of the classes that it has `now`, if it has any."""
    if path in leaves:
        return leaves[path]
    steps = [_STEP.match(name, len(path)) for name in leaves if _lies_in(name, path)]
    parts = {step.group(): step for step in steps if step}
    if not parts:
        return type(now)() if isinstance(now, list | dict) else None
    items = {step.group(step.lastindex or 0): _assembled(path + text, leaves, None) for text, step in parts.items()}
    if all(key.isdecimal() for key in items):
        return (list if isinstance(now, list) else tuple)(items.get(str(i)) for i in range(max(map(int, items)) + 1))
    return items if next(iter(parts)).startswith("[") else SimpleNamespace(**items)
