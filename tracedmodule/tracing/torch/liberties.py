"""Two ways in which a capture may depart from what the model's code would see, to give a more general graph.

`len(tensor)` gives the symbolic size, where Python's own would fix it. And a tensor that a module is given twice
arrives as two, so that each argument can be edited alone. A model that minds either is captured again without them.
"""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import attrs
import torch

from tracedmodule.tracing.torch.lines import is_users


@attrs.define
class Liberties:
    allowed: bool
    taken: bool = False

    def take(self) -> bool:
        """Whether the capture may depart here."""
        self.taken |= self.allowed
        return self.allowed

    def _len(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor) and value.dim() and isinstance(value.size(0), torch.SymInt) and self.take():
            return value.size(0)
        return len(value)

    @contextmanager
    def symbolic_len(self, functions: Iterable[Any]) -> Iterator[None]:
        """Rebind `len` in the files that define these functions."""
        found = (getattr(inspect.unwrap(function), "__globals__", {}) for function in functions)
        namespaces = {
            id(names): names for names in found if "len" not in names and is_users(names.get("__file__", "<string>"))
        }
        try:
            for names in namespaces.values():
                names["len"] = self._len
            yield
        finally:
            for names in namespaces.values():
                names.pop("len", None)
