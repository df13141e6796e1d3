"""What the command writes: results to stdout, and messages and progress to stderr. No text reaches either raw."""

from __future__ import annotations

import itertools
import os
import re
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, redirect_stdout
from typing import TextIO

import click

from tracedmodule.errors import TracedModuleError
from tracedmodule.utils.threads import start_helpers

_MOST_NAMES = 10
_CLEAR_LINE = "\r\x1b[K"
# All control characters but the tab and the line feed, and those that reorder a line or separate lines.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


class CommandError(TracedModuleError):
    """The command cannot do what it was asked."""


def escaped(text: str) -> str:
    """`text` on one line, without control characters."""
    from tracedmodule.graph.printer import printable  # imports NumPy, which `--help` does without

    return printable(text)


def _lines(text: str) -> str:
    return "\n".join(map(escaped, text.split("\n")))


def show(text: str = "") -> None:
    """Write a result. A name within it goes through `escaped` first, so that it cannot start a line of its own."""
    _write(_lines(text) + "\n")


def stream(pieces: Iterable[str]) -> None:
    """Write a model's text as it comes, and end its line. It keeps its tabs, joiners and kinds of space."""
    end = ""
    try:
        for piece in pieces:
            _write(_CONTROL.sub(lambda control: ascii(control[0])[1:-1], piece))
            end = "\n"
        end = "\n"
    finally:  # so that an error, too, starts a line of its own
        _write(end)


def _write(text: str) -> None:
    try:
        click.echo(text, nl=False)
    except OSError:
        _abandon(sys.stdout)
        raise


def say(text: str) -> None:
    """Write a message. One that cannot be written is lost, and changes neither the work nor the exit status."""
    try:
        click.echo(_CLEAR_LINE * on_terminal() + _lines(text), err=True)
    except OSError:
        _abandon(sys.stderr)


def _abandon(stream: TextIO) -> None:
    """Drop what is left of a broken stream, or Python tries to write it again, aloud, as it exits."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def explain(error: BaseException) -> str:
    """An exception as a message, with its notes."""
    if isinstance(error, OSError) and error.strerror:
        text = f"{escaped(str(error.filename))}: {error.strerror}" if error.filename else error.strerror
    elif isinstance(error, TracedModuleError):
        text = str(error)
    else:
        text = f"{type(error).__name__}: {str(error).strip()}".removesuffix(": ")
    return "\n".join([text, *getattr(error, "__notes__", ())])


def table(rows: Iterable[Sequence[str]], indent: str = "") -> str:
    """Rows with their columns aligned. A very long cell sticks out, so that it does not widen every row."""
    cells = [[escaped(cell) for cell in row] for row in rows]
    widths = [min(60, max(map(len, column))) for column in zip(*cells, strict=True)]
    return "\n".join(indent + "  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def listed(names: Sequence[str]) -> str:
    """The first few names, and the number of the others."""
    more = f" and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
    return escaped(", ".join(names[:_MOST_NAMES])) + more


def in_bytes(size: float) -> str:
    """A size such as "312 B" or "1.5 MB"."""
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= scale:
            return f"{size / scale:.1f} {unit}"
    return f"{size} B"


def on_terminal() -> bool:
    """Whether progress is shown."""
    return sys.stderr is not None and sys.stderr.isatty()


@contextmanager
def progress(activity: str) -> Iterator[None]:
    """A block of long work. What a model or a library prints in it is a message, and so goes to stderr."""
    with redirect_stdout(sys.stderr), _ticking(activity) if on_terminal() else nullcontext():
        yield


@contextmanager
def _ticking(activity: str) -> Iterator[None]:
    """Keep a line with the activity and its running time while the block lasts."""
    stream, start, done = sys.stderr, time.monotonic(), threading.Event()  # tracing redirects sys.stderr

    def tick() -> None:
        for spoke in itertools.cycle("|/-\\"):
            if done.wait(0.2):
                break
            click.echo(f"{_CLEAR_LINE}{spoke} {activity} ({time.monotonic() - start:.0f} s)", stream, nl=False)
        click.echo(_CLEAR_LINE, stream, nl=False)

    tickers = start_helpers(tick)
    try:
        yield
    finally:
        done.set()
        for ticker in tickers:
            ticker.join()
