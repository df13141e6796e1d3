"""The hook by which pickle and copy reach `serialization`, which a process that does neither never imports."""

from __future__ import annotations

from typing import Any


class Pickled:
    """Pickles and copies go through the same states, upgrades and checks as a file."""

    __slots__ = ()

    def __reduce_ex__(self, protocol: Any) -> Any:
        from tracedmodule.serialization.pickling import reduce

        return reduce(self, protocol)
