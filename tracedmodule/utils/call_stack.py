"""Room on Python's own stack, for work that recurses through a model's modules."""

from __future__ import annotations

from collections.abc import Callable
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


def with_room(function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Call `function`, in one large piece of the stack.

    CPython maps 16 kB for frames when it runs out, and unmaps that when the call returns. Work that keeps crossing such
    a border pays for it each time. A frame of just over 256 kB gets 512 kB, and leaves the rest to its calls.
    """
    return function(*args, **kwargs)


with_room.__code__ = with_room.__code__.replace(co_stacksize=2**15)
