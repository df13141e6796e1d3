"""Joining the values that a place has on several paths into one, whose tensors and numbers are ports of a subgraph."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from tracedmodule.aten import Tensor
from tracedmodule.aten.script.values import (
    IN_A_STACK,
    NUMBER_DTYPES,
    UNINITIALIZED,
    Device,
    Dict,
    EnumMember,
    Fields,
    Instance,
    List,
    Mutable,
    ScriptValue,
    children,
    number_kind,
)
from tracedmodule.compat.torch.script.journal import Mismatch, Place
from tracedmodule.graph.pytree import same_constant
from tracedmodule.ops import catalog as F
from tracedmodule.ops import types
from tracedmodule.ops.types import Symbolic, TensorType, Type, type_of
from tracedmodule.ops.views import Family, Memory

SHARED = "the code writes to a result of a branch or a loop, which for some inputs is also another value"


@dataclass(eq=False, repr=False)
class Snapshot:
    """A value as one path leaves it. `ref` is the graph's value of a tensor, a number, or a list's stack."""

    origin: ScriptValue
    ref: Any = None
    parts: dict[Any, Snapshot] | None = None
    kind: type | None = None  # of a stack's rows
    family: Family | None = None
    contiguous: bool = False


class Snapshots:
    """Takes the snapshots of one path. `note` is told of each tensor before it is read, and `spend` of the work."""

    def __init__(self, note: Callable[[object], None], spend: Callable[[int], None]) -> None:
        self._note, self._spend = note, spend
        self._taken: dict[int, Snapshot] = {}

    def of_place(self, place: Place) -> Snapshot:
        if isinstance(place.holder, Memory):
            self._note(place.holder)
            return Snapshot(place.holder, Tensor.on(place.holder).value)
        return self._new(place.holder) if place.name is None else self.of(place.get())

    def of(self, value: ScriptValue) -> Snapshot:
        if id(value) not in self._taken:
            self._taken[id(value)] = self._new(value)
        return self._taken[id(value)]

    def _new(self, value: ScriptValue) -> Snapshot:
        self._spend(len(children(value)))
        if isinstance(value, Tensor):
            self._note(value)
            return Snapshot(value, value.value, family=value.memory.family, contiguous=value.contiguous)
        if number_kind(value) in NUMBER_DTYPES:
            return Snapshot(value, value)
        if isinstance(value, List) and value.known is None:
            return Snapshot(value, value.stacked, kind=value.kind)
        if isinstance(value, List | tuple):
            items = value.items() if isinstance(value, List) else value
            return Snapshot(value, parts={index: self.of(item) for index, item in enumerate(items)})
        if type(value) is Dict or type(value) is Instance:
            return Snapshot(value, parts={key: self.of(item) for key, item in value.entries.items()})
        return Snapshot(value)


@dataclass(eq=False, repr=False)
class Merged:
    """One value for all paths: a port if it has a `type`, a container if it has `parts`, and else that of any path."""

    paths: Sequence[Snapshot]
    type: Type | None = None
    kind: Any = None  # the class of a stack's rows
    parts: dict[Any, Merged] | None = None
    is_shared: bool = field(default=False)  # a container that is also known under another identity

    @property
    def live(self) -> list[Snapshot]:
        return [path for path in self.paths if path.origin is not UNINITIALIZED]

    @property
    def origin(self) -> ScriptValue:
        return next((path.origin for path in self.live), UNINITIALIZED)

    @property
    def families(self) -> list[Family]:
        return [path.family for path in self.paths if path.family]

    @property
    def contiguous(self) -> bool:
        return all(path.contiguous for path in self.live)

    def ref(self, path: int) -> Any:
        """What a path gives for this port. It may record ops."""
        snapshot, wanted = self.paths[path], self.type
        if snapshot.ref is not None:
            return snapshot.ref
        if snapshot.parts:
            rows = [part.ref for part in snapshot.parts.values()]
            return F.stack(rows if self.kind is Tensor else [F.full((), n, NUMBER_DTYPES[self.kind]) for n in rows])
        if isinstance(wanted, TensorType):
            return F.full([size or 0 for size in wanted.shape], False, wanted.dtype)
        return wanted.kind()  # type: ignore[union-attr]


class Merger:
    """Merges the places of one branch or loop. Objects with a lower `serial` are from outside it."""

    def __init__(self, snapshots: dict[Place, list[Snapshot]], serial: int, *, stacks_tensors: bool) -> None:
        self.ports: list[Merged] = []
        self._serial, self._stacks_tensors = serial, stacks_tensors
        self._merged: dict[tuple[int, ...], Merged] = {}
        self._containers: dict[int, Merged] = {}
        self._outer: list[Mutable] = []
        self.written = [place.holder.family for place in snapshots if isinstance(place.holder, Memory)]
        if len(set(self.written)) != len(self.written):
            raise Mismatch("a branch or a loop writes to two tensors that may share memory")
        by_memory_first = sorted(snapshots.items(), key=lambda item: not isinstance(item[0].holder, Memory))
        self.places = {
            place: self._by_form(paths) if place.name is None else self._merge(paths)
            for place, paths in by_memory_first
        }

    def layout(self) -> list[object]:
        """What another pass of a loop may still change."""
        numbers = {id(merged): number for number, merged in enumerate(self._merged.values())}
        inner = [[numbers[id(part)] for part in (merged.parts or {}).values()] for merged in self._merged.values()]
        tops = [(place, numbers.get(id(merged))) for place, merged in self.places.items()]
        return [tops, inner, [(numbers.get(id(port)), port.type, port.contiguous) for port in self.ports]]

    def _merge(self, paths: Sequence[Snapshot]) -> Merged:
        key = tuple(id(path) if path.family or path.parts is not None or path.kind else id(Snapshot) for path in paths)
        if id(Snapshot) in key:  # equal numbers are often one object, which says nothing
            key = (len(self._merged), *key)
        if key not in self._merged:
            merged = Merged(paths)
            self._merged[key] = merged if self._is_fixed(merged) else self._noted(self._by_form(paths))
        return self._merged[key]

    def _is_fixed(self, merged: Merged) -> bool:
        first, live = merged.origin, merged.live
        if (
            first is None
            or first is UNINITIALIZED
            or type(first) in (bool, int, float, complex, str, Device, EnumMember)
        ):
            return all(same_constant(first, path.origin) for path in live)
        is_outer = len(live) > 1 or (isinstance(first, Mutable) and first.serial < self._serial)
        return is_outer and all(path.origin is first for path in live)

    def _noted(self, merged: Merged) -> Merged:
        for origin in (path.origin for path in merged.live if isinstance(path.origin, Mutable)):
            other = self._containers.setdefault(id(origin), merged)
            if origin.serial < self._serial:
                self._outer.append(origin)
            if origin.serial < self._serial or other is not merged:
                merged.is_shared = other.is_shared = True
        return merged

    def _by_form(self, paths: Sequence[Snapshot]) -> Merged:
        merged = Merged(paths)
        live = merged.live
        if len({_class_of(path.origin) for path in live}) != 1:
            raise Mismatch("a value has different types on different paths")
        keys = [None if path.parts is None else list(path.parts) for path in live]
        if keys[0] is not None and keys.count(keys[0]) == len(keys):
            merged.parts = {
                key: self._merge([path.parts[key] if path.parts else path for path in paths]) for key in keys[0]
            }
            return merged
        if isinstance(merged.origin, List):
            merged.kind, merged.type = self._stack_type(live)
        elif all(path.ref is not None for path in live):
            merged.type = _common([type_of(path.ref) for path in live])
        else:
            raise Mismatch("a value that is not a tensor or a number differs between paths")
        self.ports.append(merged)
        return merged

    def _stack_type(self, lists: list[Snapshot]) -> tuple[type, Type]:
        stacks = [one for one in lists if one.kind]
        rows = [row for one in lists for row in (one.parts or {}).values()]
        kinds = {one.kind for one in stacks} | {Tensor if row.family else number_kind(row.origin) for row in rows}
        kind = kinds.pop()
        if kinds or kind is None or kind is complex:
            raise Mismatch("a list has different lengths on different paths")
        if kind is not Tensor:
            return kind, TensorType(NUMBER_DTYPES[kind], (None,))
        if any(one.parts == {} for one in lists) or not (stacks or self._stacks_tensors):
            raise Mismatch("a list of tensors has different lengths on different paths")
        found = [type_of(one.ref) for one in stacks]
        found += [type_of(row.ref).with_shape((None, *type_of(row.ref).shape)) for row in rows]
        common = _common(found)
        return kind, common.with_shape((None, *common.shape[1:]))

    # From ports to values

    def assign(self, nodes: Sequence[Any], family_of: Callable[[Merged], Family]) -> None:
        """Give every place its merged value, with these Nodes for the ports."""
        made: dict[Merged, ScriptValue] = {}
        given = dict(zip(self.ports, nodes, strict=True))

        def make(merged: Merged) -> ScriptValue:
            if merged not in made:
                made[merged] = from_port(merged) if merged.type else _container(merged, make)
                if merged.is_shared:
                    made[merged].frozen = SHARED
            return made[merged]

        def from_port(merged: Merged) -> ScriptValue:
            if merged.kind:
                return List.of_rows(given[merged], merged.kind)
            if not merged.families:
                return given[merged]
            return Tensor.on(Memory(family_of(merged), given[merged]), contiguous=merged.contiguous)

        for place, merged in self.places.items():
            place.set(make(merged))

    def forbid_lost_writes(self) -> None:
        """A later write to these objects from outside would not reach the merged values that stand for them."""
        for container in self._outer:
            container.frozen = container.frozen or SHARED
        for family in self._families_of_rows():
            family.frozen = family.frozen or IN_A_STACK

    def loses_writes(self) -> bool:
        """Whether a loop writes to an object, and also carries a copy of it that the next write would miss."""
        copied = {*self._families_of_rows(), *self._outer, *(family for port in self.ports for family in port.families)}
        containers = [place.holder for place in self.places if isinstance(place.holder, Mutable)]
        targets: list[Family | Mutable] = [*self.written, *containers]
        return any(target.frozen or target in copied for target in targets)

    def _families_of_rows(self) -> list[Family]:
        rows = (row for port in self.ports for path in port.paths for row in (path.parts or {}).values())
        return [row.family for row in rows if row.family]


class Families:
    """Chooses the family of each tensor that comes out of a branch or a loop, from those that it may lie in."""

    def __init__(self, serial: int) -> None:
        self._serial = serial
        self.outside: dict[Family, Family] = {}  # for one of a body's own, the one that stands for it afterwards

    def __call__(self, port: Merged) -> Family:
        outer = {family if family.serial < self._serial else self.outside.get(family) for family in port.families}
        candidates = [family for family in outer if family]
        chosen = candidates[0] if len(candidates) == 1 else Family()
        is_frozen = any(
            family.frozen and family.serial > self._serial and family.frozen != CARRIED for family in port.families
        )
        if len(candidates) > 1 or is_frozen:
            for family in (chosen, *candidates):
                family.frozen = family.frozen or SHARED
        self.outside |= {family: chosen for family in port.families if family.serial > self._serial}
        return chosen


CARRIED = "the code writes to a tensor that a loop carries from pass to pass"


def _class_of(value: ScriptValue) -> object:
    if isinstance(value, Tensor):
        return Tensor
    if isinstance(value, Symbolic):
        return number_kind(value)
    return getattr(value, "script_class", None) or type(value)


def _common(found: list[Any]) -> Any:
    forms = {(one.dtype, one.rank) if isinstance(one, TensorType) else one for one in found}
    if len(forms) != 1:
        raise Mismatch("a tensor has different dtypes or ranks on different paths")
    return functools.reduce(types.widened, found)


def _container(merged: Merged, make: Callable[[Merged], ScriptValue]) -> ScriptValue:
    like = merged.origin
    if merged.parts is None:
        return like
    parts = {key: make(part) for key, part in merged.parts.items()}
    if isinstance(like, Instance):
        return Instance(like.script_class, parts)
    if isinstance(like, Dict):
        return Dict(parts.items())
    if isinstance(like, Fields):
        return Fields.of(like.script_class, parts.values())
    if isinstance(like, tuple):
        return tuple(parts.values())
    items = List(parts.values())
    items.kind = like.kind
    return items
