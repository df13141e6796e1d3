"""Running torch's own Python functions, such as `F.interpolate`, with the mode on inside them.

Each begins by handing itself to the mode. A copy whose globals say that there is no mode goes on to its body instead,
so that its tests of sizes become guards, and the ops that it calls are recorded one by one.
"""

from __future__ import annotations

from types import CellType, FunctionType, SimpleNamespace
from typing import Any

import torch

from tracedmodule.tracing.torch import private

_TESTS = ("has_torch_function", "has_torch_function_unary", "has_torch_function_variadic")


def _no_mode(*args: Any) -> bool:
    return False


_WITHOUT_MODE: dict[str, Any] = dict.fromkeys(_TESTS, _no_mode)
_WITHOUT_MODE["overrides"] = SimpleNamespace(**vars(torch.overrides) | _WITHOUT_MODE)
_WITHOUT_MODE |= private.SIZE_HELPERS


class PythonFunctions:
    """The copies that one trace has made."""

    def __init__(self) -> None:
        self._namespaces: dict[int, dict[str, Any]] = {}
        self._copies: dict[FunctionType, FunctionType] = {}

    def entered(self, function: FunctionType) -> FunctionType:
        """A copy of a function, which calls copies of the functions in its closure and in its own file."""
        if function not in self._copies:
            cells = tuple(CellType() for _ in function.__closure__ or ())
            namespace, is_new = self._namespace(function.__globals__)
            copy = FunctionType(function.__code__, namespace, function.__name__, function.__defaults__, cells)
            copy.__kwdefaults__ = function.__kwdefaults__
            self._copies[function] = copy
            for cell, original in zip(cells, function.__closure__ or (), strict=True):
                held = original.cell_contents
                cell.cell_contents = self.entered(held) if type(held) is FunctionType else held
            if is_new:
                self._enter_helpers(namespace, function.__globals__)
        return self._copies[function]

    def _namespace(self, original: dict[str, Any]) -> tuple[dict[str, Any], bool]:
        is_new = id(original) not in self._namespaces
        if is_new:
            replaced = {name: value for name, value in _WITHOUT_MODE.items() if name in original}
            self._namespaces[id(original)] = original | replaced
        return self._namespaces[id(original)], is_new

    def _enter_helpers(self, namespace: dict[str, Any], original: dict[str, Any]) -> None:
        """A private helper may hand the public function to the mode again, as `_unique_impl` does `unique`."""
        for name, value in original.items():
            if name.startswith("_") and type(value) is FunctionType and value.__globals__ is original:
                namespace[name] = self.entered(value)
