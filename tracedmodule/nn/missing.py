"""What stands for a user's module whose class was not registered when its file was loaded."""

from __future__ import annotations

from typing import Any

from tracedmodule.graph.module_base import Category
from tracedmodule.nn.module import Module
from tracedmodule.ops import user_code


class MissingModule(Module):
    """Keeps the attributes, so that the model can be edited and saved with nothing lost. Calling it raises."""

    __slots__ = ("_missing",)
    _missing: tuple[str, int]

    def __init__(self, name: str, version: int = 1) -> None:
        object.__setattr__(self, "_missing", (name, version))

    def _category(self) -> Category:
        return "user"

    def _definition(self) -> tuple[str, int]:
        return self._missing

    def _type_name(self) -> str:
        return self._missing[0].rpartition(".")[2]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        error = user_code.missing([("module", self._missing[0])])
        error.add_note("Load the model again once it is registered.")
        raise error

    def _restore(self, state: Any) -> None:
        MissingModule.__init__(self, state["name"], state["type_version"])
        super()._restore(state)
