"""Bounds on the work that another library's file can ask for, and the words for refusing one."""

from __future__ import annotations

from tracedmodule.errors import FormatError
from tracedmodule.graph.pytree import MAX_NESTING

BYTES_PER_STEP = 1024  # how much data counts as one step of an allowance


def malformed(problem: str) -> FormatError:
    return FormatError(f"this is not a well-formed file: {problem}")


def quoted(text: str) -> str:
    """Text from a file, cut to a length that suits a message."""
    return repr(text if len(text) <= 120 else text[:120] + "...")


class Allowance:
    """A bound on work, which stops a small file from multiplying itself by referring to its own parts."""

    def __init__(self, amount: int) -> None:
        self.left = amount

    def spend(self, amount: int = 1, depth: int = 0) -> None:
        """Account for work that is done `depth` levels inside some structure."""
        self.left -= amount
        if self.left < 0:
            raise malformed("it expands to far more than its own size")
        if depth > MAX_NESTING:
            raise malformed(f"it nests more than {MAX_NESTING} levels deep, or contains itself")
