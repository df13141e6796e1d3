"""What a top graph declares of its model's state, and of the other graphs that stand for the same method."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from tracedmodule.errors import FormatError
from tracedmodule.graph import serde

StateConstant: TypeAlias = bool | int | float | str | None
CONSTANT_TYPES = (bool, int, float, str, type(None))


@dataclass(frozen=True, eq=False, repr=False)
class StatePorts:
    """How a graph uses the state, whose entries it names by their paths. It leaves every other entry alone."""

    reads: tuple[str, ...] = ()  # the entry for each of the graph's last inputs
    writes: tuple[str, ...] = ()  # the entry for each of its last outputs
    expects: dict[str, StateConstant] = field(default_factory=dict)  # it runs only while the entries have these
    sets: dict[str, StateConstant] = field(default_factory=dict)

    def paths(self) -> list[str]:
        return list(dict.fromkeys([*self.reads, *self.expects, *self.writes, *self.sets]))

    def encoded(self) -> dict[str, Any]:
        return {
            "reads": list(self.reads),
            "writes": list(self.writes),
            "expects": serde.encode_named(self.expects),
            "sets": serde.encode_named(self.sets),
        }

    @classmethod
    def decoded(cls, plain: object) -> StatePorts:
        match plain:
            case {"reads": list(reads), "writes": list(writes), "expects": dict(expects), "sets": dict(sets), **rest}:
                ports = cls(tuple(reads), tuple(writes), serde.decode_named(expects), serde.decode_named(sets))
                constants = [*ports.expects.values(), *ports.sets.values()]
                are_paths = _are_distinct_paths([*reads, *expects]) and _are_distinct_paths([*writes, *sets])
                if are_paths and not rest and all(type(value) in CONSTANT_TYPES for value in constants):
                    return ports
        raise FormatError("a graph's use of the state is malformed")


def _are_distinct_paths(paths: list[object]) -> bool:
    return all(type(path) is str for path in paths) and len(set(paths)) == len(paths)


class Variant(NamedTuple):
    """Marks one of several graphs that the user sees as one, such as those of the first call and of later calls."""

    group: int  # the same for all of them, and for no other graph of their module
    missed: tuple[str, ...] = ()  # the edits that others of them got, and this one did not; it cannot run with any

    def encoded(self) -> list[Any]:
        return [self.group, list(self.missed)]

    @classmethod
    def decoded(cls, plain: object) -> Variant:
        match plain:
            case [int(group), list(missed)] if all(type(edit) is str for edit in missed):
                return cls(group, tuple(missed))
        raise FormatError("a graph's place among its variants is malformed")
