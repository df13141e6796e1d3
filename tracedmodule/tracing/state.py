"""Noticing that a run changed the model, an input or a random generator, undoing it, and finding the line that did."""

from __future__ import annotations

import contextlib
import operator
import pickle
import random
import sys
import traceback
from collections.abc import Callable
from types import FrameType
from typing import Any

import numpy as np

from tracedmodule.errors import TraceError
from tracedmodule.tracing.reachable_state import GENERATORS, Found, Line, Reach

# Every thread draws from these, so their states prove nothing. The patcher watches their functions instead.
_SHARED_GENERATORS = (np.random.random.__self__, random.random.__self__)  # type: ignore[attr-defined]


def write_refusal(what: str) -> str:
    return (
        f"the model writes to {what}, and a traced module changes neither its inputs nor its state. "
        "Write to a copy, and pass state in and out as arguments and results"
    )


def randomness_refusal(what: str) -> str:
    return (
        f"the model draws random numbers from {what}, and a trace would freeze one draw. "
        "Draw them outside the model, and pass them in as an argument"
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
    def _read(self) -> list[Any]:
        return [part for pair in dict.items(self.value) for part in pair] if self._is_dict else list(self.value)

    @property
    def _is_dict(self) -> bool:
        return isinstance(self.value, dict)

    def changed(self) -> bool:
        now = self._read()
        return len(now) != len(self.contents) or not all(map(operator.is_, now, self.contents))

    def restore(self) -> None:
        self.value.clear()
        if self._is_dict:
            self.value.update(dict(zip(self.contents[::2], self.contents[1::2], strict=True)))
        else:
            (self.value.update if isinstance(self.value, set) else self.value.extend)(self.contents)

    def refusal(self) -> str:
        if not self.path.endswith("."):
            return super().refusal()
        before = dict(zip(self.contents[::2], self.contents[1::2], strict=True))
        differing = (name for name in before | self.value if before.get(name, self) is not self.value.get(name, self))
        return write_refusal(self.path + next(differing, "__dict__"))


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


class State:
    """All the state in a model's reach, as it was before the trace."""

    def __init__(self, reach: Reach) -> None:
        self._reach = reach
        self._saved = [saved for saved in map(_saved, reach.state) if saved]

    def undo(self) -> tuple[Saved, str] | None:
        """Put back whatever has changed. Gives the first such thing, and the reason to refuse the model."""
        changes = [(saved, saved.refusal()) for saved in self._saved if saved.changed()]
        for saved, _ in changes:
            saved.restore()
        return changes[0] if changes else None

    def require_unchanged(self, run: Callable[[], Any]) -> None:
        """Undo any change and refuse it, at the line that a further `run` of the model shows to make it."""
        if change := self.undo():
            saved, refusal = change
            try:
                line = self._line_that_changes(saved, run)
            finally:
                self.undo()
            raise located(refusal, line or self._reach.line())

    def _line_that_changes(self, saved: Saved, run: Callable[[], Any]) -> Line | None:
        last: Line | None = None
        found = False

        def watch(frame: FrameType, event: str, arg: Any) -> Any:
            nonlocal last, found
            if found or not self._reach.is_users(frame.f_globals):
                return None
            found = saved.changed()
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
