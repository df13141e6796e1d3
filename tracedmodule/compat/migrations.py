"""Changes of layout: for each past format, a pure function from its record to the next format's."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tracedmodule.errors import VersionError

FORMAT_VERSION = 1

# `MIGRATIONS[n]` takes the plain data of a record of format n, and gives that of format n + 1.
MIGRATIONS: dict[int, Callable[[dict[str, Any]], dict[str, Any]]] = {}


def migrate(record: Any, version: int) -> Any:
    """A record of any past format, as today's."""
    if version > FORMAT_VERSION:
        raise VersionError(f"it has format {version}, and this release reads up to {FORMAT_VERSION}")
    for step in range(version, FORMAT_VERSION):
        if step not in MIGRATIONS:
            raise VersionError(f"there is no migration from format {step} to format {step + 1}")
        record = MIGRATIONS[step](record)
    return record
