"""Callbacks round the modules and ops of a run, and round a user's own blocks."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from tracedmodule.utils.threads import fork_safe_lock

SCOPES = ("module", "op", "user")


class Event:
    """One call of a module or an op, or one `tm.record` block.

    Attributes:
        name: The op, the module's class, or the block's name.
        scope: `"module"`, `"op"` or `"user"`.
        qualname: The path of the module, or of the one that the op is in. It is empty for the model itself.
        id: Unique in the process, and the same for every observer of the event.
        thread_id: `threading.get_ident()` of the thread that runs it.
        inputs: A tuple of read-only values if the observer asked for them, and otherwise None.
        outputs: As `inputs`. It is also None before the end, and after an error.
    """

    __slots__ = ("id", "inputs", "name", "outputs", "qualname", "scope", "thread_id")

    def __init__(self, name: str, scope: str, qualname: str, id: int) -> None:
        self.name, self.scope, self.qualname, self.id = name, scope, qualname, id
        self.thread_id = threading.get_ident()
        self.inputs: tuple[Any, ...] | None = None
        self.outputs: tuple[Any, ...] | None = None

    def __repr__(self) -> str:
        return f"Event({self.name!r}, scope={self.scope!r}, qualname={self.qualname!r}, id={self.id})"


Start = Callable[[Event], Any] | None
End = Callable[[Event, Any], Any] | None


class Observer:
    """An installed pair of callbacks."""

    def __init__(
        self,
        home: _Installed,
        start: Start,
        end: End,
        scopes: Iterable[str],
        needs_inputs: bool,
        needs_outputs: bool,
        sample: float,
        keeps_values: bool = True,
    ) -> None:
        """One that reads only the sizes of values, and does not keep them, lets the run write over them as usual."""
        from random import Random  # slow to import; a generator of its own leaves the user's seed alone

        self._scopes = frozenset([scopes] if isinstance(scopes, str) else scopes)
        if not self._scopes <= set(SCOPES):
            raise ValueError(f"the scopes are {', '.join(SCOPES)}, not {set(self._scopes) - set(SCOPES)}")
        if not 0 <= sample <= 1:
            raise ValueError(f"sample is a probability, from 0 to 1, not {sample!r}")
        if not all(callback is None or callable(callback) for callback in (start, end)):
            raise TypeError("an observer's start and end must be functions, or None")
        self._start, self._end, self._needs_inputs, self._needs_outputs = start, end, needs_inputs, needs_outputs
        self._home, self._sample, self._draw, self._removed = home, sample, Random().random, False
        self._keeps_values = keeps_values and (needs_inputs or needs_outputs)
        with _installing:
            home.observers = (*home.observers, self)

    def remove(self) -> None:
        """Start no more events. Those that have started still end. Removing it again does nothing."""
        self._removed = True
        with _installing:
            self._home.observers = tuple(other for other in self._home.observers if other is not self)


class _Installed:
    """The tuple is replaced and never changed, so a run can go on reading the one that it has."""

    observers: tuple[Observer, ...] = ()


class _ThisThread(_Installed, threading.local):
    in_callback = False


_everywhere, _here = _Installed(), _ThisThread()
_installing = fork_safe_lock()
_ids = itertools.count(1)


def installed() -> tuple[Observer, ...]:
    """The observers of this thread. A model that a callback itself runs has none, or it would recurse."""
    observers = _everywhere.observers + _here.observers
    return () if observers and _here.in_callback else observers


def watches_runs(observers: Sequence[Observer]) -> bool:
    return any(observer._scopes - {"user"} for observer in observers)


def keeps_values(observers: Sequence[Observer]) -> bool:
    return any(observer._keeps_values for observer in observers)


class Started(NamedTuple):
    observer: Observer
    event: Event
    context: Any


_FAILED = object()


def _call(callback: Start | End, event: Event, *context: object) -> Any:
    _here.in_callback = True
    try:
        return None if callback is None else callback(event, *context)
    except Exception:
        import logging  # slow to import, and seldom needed

        logging.getLogger("tracedmodule").exception("the observer %r failed on %r", callback, event)
        return _FAILED
    finally:
        _here.in_callback = False


def read_only(value: object) -> Any:
    """A tensor as an array that cannot be written through, and a Python scalar as it is."""
    if isinstance(value, np.ndarray | np.generic):
        value = np.asarray(value).view()
        value.flags.writeable = False
    return value


def start_event(
    observers: Sequence[Observer], name: str, scope: str, qualname: str, inputs: Sequence[object]
) -> list[Started]:
    """Tell the observers that want this event. One whose `start` raises has no context, so it gets no `end`."""
    started, number = [], next(_ids)
    for observer in observers:
        if scope in observer._scopes and not observer._removed and observer._draw() < observer._sample:
            event = Event(name, scope, qualname, number)
            if observer._needs_inputs:
                event.inputs = tuple(map(read_only, inputs))
            if (context := _call(observer._start, event)) is not _FAILED:
                started.append(Started(observer, event, context))
    return started


def end_event(started: Sequence[Started], outputs: Sequence[object] | None) -> None:
    for observer, event, context in reversed(started):
        if observer._needs_outputs and outputs is not None:
            event.outputs = tuple(map(read_only, outputs))
        _call(observer._end, event, context)


@contextmanager
def observe(
    start: Start,
    end: End = None,
    *,
    scopes: Iterable[str] = SCOPES,
    needs_inputs: bool = False,
    needs_outputs: bool = False,
    sample: float = 1.0,
) -> Iterator[None]:
    """Observe this thread during the block.

    `start(event)` returns a context, and `end(event, context)` receives it, also when the op raised. Each event of
    the `scopes` is seen with the probability `sample`. A callback's own exception is logged, and the run goes on.

    >>> import numpy as np, tracedmodule as tm
    >>> traced = tm.trace_module(lambda x: np.tanh(-x), np.ones(2))
    >>> with tm.observe(lambda event: print(event.name), scopes={"op"}):
    ...     y = traced(np.ones(2))
    negative
    tanh
    """
    observer = Observer(_here, start, end, scopes, needs_inputs, needs_outputs, sample)
    try:
        yield
    finally:
        observer.remove()


def add_size_observer(start: Start, end: End) -> Observer:
    """Observe this thread, for the profiler. An event's outputs have the right sizes, but may be written over."""
    return Observer(_here, start, end, SCOPES, False, True, 1.0, keeps_values=False)


def add_global_observer(
    start: Start,
    end: End = None,
    *,
    scopes: Iterable[str] = SCOPES,
    needs_inputs: bool = False,
    needs_outputs: bool = False,
    sample: float = 1.0,
) -> Observer:
    """As `observe`, for the calls that start in any thread from now until the result's `remove()` is called."""
    return Observer(_everywhere, start, end, scopes, needs_inputs, needs_outputs, sample)


@contextmanager
def record(name: str) -> Iterator[None]:
    """Make the block an event of the scope "user", for observers and the profiler. Works as a decorator."""
    started = start_event(installed(), name, "user", "", ())
    try:
        yield
    finally:
        end_event(started, ())
