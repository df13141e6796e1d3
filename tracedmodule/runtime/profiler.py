"""Where the time of a run goes, by module and by op."""

from __future__ import annotations

import json
import os
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from tracedmodule.graph.printer import printable
from tracedmodule.runtime.observers import Event, add_size_observer
from tracedmodule.utils.atomic_write import atomic_write

_SECTIONS = {"user": "Block", "module": "Module", "op": "Op"}


class _Span(NamedTuple):
    """A finished event. Times are in nanoseconds, and `own` is what the events directly inside it leave."""

    scope: str
    name: str
    qualname: str
    thread_id: int
    start: int
    duration: int
    own: int
    output_bytes: int

    def label(self) -> str:
        return f"{self.qualname} ({self.name})" if self.scope == "module" and self.qualname else self.name


class Profile:
    """The events of one `tm.profile` block. It keeps their times and sizes, and none of their values."""

    def __init__(self) -> None:
        self._spans: list[_Span] = []
        self._open: dict[int, list[Any]] = {}  # by id, outermost first: an event's scope, and the time inside it
        self._origin = time.perf_counter_ns()

    def _start(self, event: Event) -> int:
        self._open[event.id] = [event.scope, 0]
        return time.perf_counter_ns()

    def _end(self, event: Event, start: int) -> None:
        duration = time.perf_counter_ns() - start
        _, inside = self._open.pop(event.id)
        for outer in reversed(self._open.values()):
            if (outer[0], event.scope) != ("module", "op"):  # a module's ops are its own work
                outer[1] += duration
            if (outer[0], event.scope) != ("op", "module"):  # but the modules that its loops call are not
                break
        size = sum(getattr(value, "nbytes", 0) for value in event.outputs or ())
        where = event.scope, event.name, event.qualname, event.thread_id
        self._spans.append(_Span(*where, start - self._origin, duration, duration - inside, size))

    def table(self) -> str:
        """Calls, self and total time, and output bytes, by `tm.record` block, by module and by op, slowest first."""
        groups: dict[str, dict[str, list[_Span]]] = {scope: defaultdict(list) for scope in _SECTIONS}
        for span in self._spans:
            groups[span.scope][span.label()].append(span)
        sections = [_section(_SECTIONS[scope], rows) for scope, rows in groups.items() if rows]
        return "\n\n".join(sections) or "No traced model ran in this thread during the block."

    def export_chrome_trace(self, path: str | os.PathLike[str]) -> None:
        """Write the events as JSON that Perfetto and chrome://tracing open."""
        events = [
            {
                "name": span.label(),
                "cat": span.scope,
                "ph": "X",
                "ts": span.start / 1000,
                "dur": span.duration / 1000,
                "pid": os.getpid(),
                "tid": span.thread_id % 2**31,  # the viewers keep it in 32 bits
                "args": {"module": span.qualname, "output_bytes": span.output_bytes},
            }
            for span in sorted(self._spans, key=lambda span: (span.start, -span.duration))
        ]
        with atomic_write(path) as stream:
            stream.write(json.dumps({"traceEvents": events, "displayTimeUnit": "ms"}).encode())


def _milliseconds(times: Iterable[int]) -> str:
    return f"{sum(times) / 1e6:.3f}"


def _section(title: str, groups: dict[str, list[_Span]]) -> str:
    rows = [(title, "Calls", "Self ms", "Total ms", "Output bytes")]
    for label, spans in sorted(groups.items(), key=lambda group: -sum(span.duration for span in group[1])):
        own, total = _milliseconds(span.own for span in spans), _milliseconds(span.duration for span in spans)
        rows.append((printable(str(label)), str(len(spans)), own, total, str(sum(span.output_bytes for span in spans))))
    first, *others = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join("  ".join([label.ljust(first), *map(str.rjust, cells, others)]) for label, *cells in rows)


@contextmanager
def profile() -> Iterator[Profile]:
    """Time the modules, ops and `tm.record` blocks that this thread runs during the block.

    >>> import numpy as np, tracedmodule as tm
    >>> traced = tm.trace_module(lambda x: np.tanh(x), np.ones(2))
    >>> with tm.profile() as profile:
    ...     y = traced(np.ones(2))
    >>> profile.table().splitlines()[-1].split()[:2]
    ['tanh', '1']
    """
    result = Profile()
    observer = add_size_observer(result._start, result._end)
    try:
        yield result
    finally:
        observer.remove()
