"""Checks for a user's own tests. The pytest plugin lives here too, so nothing is imported until it is used."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tracedmodule.testing.op_suite import check_backend
    from tracedmodule.testing.round_trip import assert_round_trip

__all__ = ["assert_round_trip", "check_backend"]
_HOMES = {"assert_round_trip": "round_trip", "check_backend": "op_suite"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
