"""The two ways in which reading a pickle stops: it is malformed, or it uses something that has no adapter."""

from __future__ import annotations

from tracedmodule.errors import FormatError, GraphError, GuardError, TraceError


class Unsupported(Exception):
    """One call cannot be given MegEngine's answer. The reader collects these into a single `FormatError`."""


# What an adapter may raise when it is given arguments that MegEngine would have rejected too.
REFUSALS = (
    *(Unsupported, GraphError, GuardError, TraceError),
    *(TypeError, ValueError, LookupError, AttributeError, ArithmeticError),
)


def supported(holds: bool, otherwise: str) -> None:
    if not holds:
        raise Unsupported(otherwise)


def malformed(problem: str) -> FormatError:
    return FormatError(f"this is not a well-formed MegEngine pickle: {problem}")
