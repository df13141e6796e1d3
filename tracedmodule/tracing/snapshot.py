"""Noticing that a run changed the model, an input or a random generator, undoing it, and finding the line that did."""

from __future__ import annotations

import contextlib
import operator
import pickle
import random
import sys
import traceback
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import numpy as np

from tracedmodule.errors import TraceError
from tracedmodule.tracing.attribute_tables import AttributeTable
from tracedmodule.tracing.reachable_state import GENERATORS, Found, Line, Reach
from tracedmodule.tracing.state_values import ABSENT, Place

# Every thread draws from these, so their states prove nothing. The patcher watches their functions instead.
_SHARED_GENERATORS = (np.random.random.__self__, random.random.__self__)  # type: ignore[attr-defined]


def write_refusal(what: str) -> str:
    return f"the model writes to {what}, which a traced module never does. Write to a copy of it"


def state_refusal(what: str, reason: str) -> str:
    return (
        f"the model writes to {what}, and a graph cannot follow that state: {reason}. Keep state in attributes that "
        "hold tensors, numbers or None, or pass it in and out as arguments and results"
    )


def randomness_refusal(what: str) -> str:
    return (
        f"the model draws random numbers from {what}, and a trace would freeze one draw. "
        "Pass them in as an argument, or trace with random=True, which follows the usual distributions of np.random, "
        "and of NumPy's generators in attributes and variables"
    )


def located(message: str, line: Line) -> TraceError:
    return TraceError(f"{line}: {message}")


class Saved:
    """One object's contents at one moment."""

    def __init__(self, found: Found) -> None:
        self.value, self.path = found.value, found.path
        self.contents = self._read()

    def _read(self) -> Any:
        raise NotImplementedError

    def changed(self) -> bool:
        return bool(self._read() != self.contents)

    def restore(self) -> None:
        raise NotImplementedError

    def refusal(self) -> str:
        return write_refusal(self.path)


class SavedArray(Saved):
    def _read(self) -> bytes:
        contents: bytes = np.ndarray.tobytes(self.value)
        return contents

    def restore(self) -> None:
        self.value[...] = np.frombuffer(self.contents, self.value.dtype).reshape(self.value.shape)


class SavedContainer(Saved):
    """A dict, list, set, deque or `AttributeTable`. The path of an object's attributes ends with a dot."""

    def _table(self) -> dict[Any, Any] | None:
        """What a mapping holds now; None for any other container."""
        if isinstance(self.value, AttributeTable):
            return dict(self.value)
        return self.value if isinstance(self.value, dict) else None

    def _read(self) -> list[Any]:
        table = self._table()
        return list(self.value) if table is None else [*dict.keys(table), *dict.values(table)]

    def _entries(self) -> dict[Any, Any]:
        count = len(self.contents) // 2
        return dict(zip(self.contents[:count], self.contents[count:], strict=True))

    def changed(self) -> bool:
        now = self._read()
        return len(now) != len(self.contents) or not all(map(operator.is_, now, self.contents))

    def restore(self) -> None:
        if self._table() is None:
            self.value.clear()
            (self.value.update if isinstance(self.value, set) else self.value.extend)(self.contents)
            return
        # Entry by entry, since another thread may be using the model.
        entries = self._entries()
        for key in [key for key in self.value if key not in entries]:
            del self.value[key]
        for key, item in entries.items():
            self.value[key] = item
        if list(self.value) != list(entries):
            for key in entries:
                self.value[key] = self.value.pop(key)

    def places(self, is_chosen: Callable[[Any, Any], bool]) -> Iterator[Place]:
        """The places for whose saved and present values `is_chosen` holds. A list that changed in size is one place."""
        if (table := self._table()) is not None:
            before = self._entries()
            for key in before | dict(dict.items(table)):
                if is_chosen(before.get(key, ABSENT), dict.get(table, key, ABSENT)):
                    yield Place.entry(self.value, key, self.path)
        elif not isinstance(self.value, list) or len(self.value) != len(self.contents):
            if is_chosen(self.contents, self.value) and self.changed():
                yield Place.contents(self.value, self.path)
        else:
            pairs = enumerate(zip(self.contents, self.value, strict=True))
            yield from (Place.entry(self.value, index, self.path) for index, pair in pairs if is_chosen(*pair))


class SavedGenerator(Saved):
    def _read(self) -> bytes:
        if isinstance(self.value, random.Random):
            return pickle.dumps(self.value.getstate())
        if isinstance(self.value, np.random.RandomState):
            return pickle.dumps(self.value.get_state(legacy=False))
        return pickle.dumps(getattr(self.value, "bit_generator", self.value).state)

    def restore(self) -> None:
        state = pickle.loads(self.contents)
        if isinstance(self.value, random.Random):
            self.value.setstate(state)
        elif isinstance(self.value, np.random.RandomState):
            self.value.set_state(state)
        else:
            getattr(self.value, "bit_generator", self.value).state = state

    def refusal(self) -> str:
        return randomness_refusal(self.path)


def _saved(found: Found) -> Saved | None:
    value = found.value
    if isinstance(value, np.ndarray):
        return SavedArray(found) if value.flags.writeable and not value.dtype.hasobject else None
    if not isinstance(value, GENERATORS):
        return SavedContainer(found)
    stateless = isinstance(value, random.SystemRandom) or any(value is shared for shared in _SHARED_GENERATORS)
    return None if stateless else SavedGenerator(found)


class Snapshot:
    """All the state in a model's reach, as it is now.

    `containers` may hold the model's state. A change of one of the `unchangeable` objects is refused.
    """

    def __init__(self, reach: Reach) -> None:
        self._reach = reach
        self._saved = [saved for saved in map(_saved, reach.state) if saved]
        self.containers: list[SavedContainer] = []
        self.arrays: list[SavedArray] = []
        self.unchangeable: list[Saved] = []
        for saved in self._saved:
            if isinstance(saved, SavedGenerator) or id(saved.value) in reach.of_arguments:
                self.unchangeable.append(saved)
            elif isinstance(saved, SavedArray):
                self.arrays.append(saved)
            elif isinstance(saved, SavedContainer) and id(saved.value) not in reach.bookkeeping:
                self.containers.append(saved)

    def restore(self) -> None:
        for saved in self._saved:
            if saved.changed():
                saved.restore()

    def changed_places(self) -> list[Place]:
        """The attributes and items that have been rebound."""
        return [place for saved in self.containers if saved.changed() for place in saved.places(operator.is_not)]

    def places_of(self, is_wanted: Callable[[Any], bool]) -> list[Place]:
        """The attributes and items that held such a value."""
        return [place for saved in self.containers for place in saved.places(lambda before, now: is_wanted(before))]

    def line_that_changes(self, changed: Callable[[], bool], run: Callable[[], Any]) -> Line | None:
        """The line of the model after which `changed()` first holds, in one more `run`."""
        last: Line | None = None
        found = False

        def watch(frame: FrameType, event: str, arg: Any) -> Any:
            nonlocal last, found
            if found or not self._reach.is_users(frame.f_globals):
                return None
            found = changed()
            if not found:
                running = frame.f_back if event == "return" else frame
                last = self._reach.line(traceback.walk_stack(running))
            return watch

        previous = sys.gettrace()
        sys.settrace(watch)
        try:
            with contextlib.suppress(Exception):  # the change is what gets reported
                run()
        finally:
            sys.settrace(previous)
        return last if found else None
