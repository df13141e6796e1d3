"""Inert placeholders for MegEngine's objects. Each takes the state of any release, and keeps it in today's layout.

A state is whatever the file says, so its parts are read with `field` and `items`, which check their types.
"""

from __future__ import annotations

import re
from typing import Any, TypeVar

from tracedmodule.compat.megengine.errors import malformed
from tracedmodule.compat.pickled_arrays import PickledArray, PickledDType, Quantised
from tracedmodule.compat.unpickler import Global
from tracedmodule.ops.dtypes import Array

T = TypeVar("T")
Release = tuple[int, ...]
FIRST_RELEASE: Release = (1, 6, 0)  # the only one whose Exprs carry no version
_MAX_NAME = 1000
_FAMILIES = (
    ("megengine.module.qat.", "qat"),
    ("megengine.module.quantized.", "quantized"),
    ("megengine.quantization.", "quantization"),
    ("megengine.traced_module.fake_quant.", "quantization"),
)


class Placeholder:
    """An object of the class called `name`, with the arguments and the state that the pickle gave it."""

    def __init__(self, name: str, args: tuple[Any, ...] = ()) -> None:
        self.name, self.args = name, args
        self.kind = name.rpartition(".")[2]
        self.state: dict[Any, Any] = {}

    def __setstate__(self, state: Any) -> None:
        match state:
            case dict():
                self.state = state
            case (None, dict(slots)):
                self.state = slots
            case _:
                raise malformed(f"a {self.kind} has a strange state")

    def field(self, key: str, kind: type[T]) -> T:
        value = self.state.get(key)
        if not isinstance(value, kind) or (isinstance(value, str) and len(value) > _MAX_NAME):
            raise malformed(f"the {key} of a {self.kind} is missing or strange")
        return value

    def items(self, key: str, kind: type[T]) -> list[T]:
        values = self.state.get(key)
        if not (isinstance(values, list | tuple) and all(isinstance(value, kind) for value in values)):
            raise malformed(f"the {key} of a {self.kind} are missing or strange")
        return list(values)


def dotted(name: Any) -> str:
    """The name of a class or function, which 1.6 stores as a global and later releases as a pair of strings."""
    match name:
        case Global():
            return name.name
        case (str(module), str(qualname)) if len(module) + len(qualname) <= _MAX_NAME:
            return f"{module}.{qualname}"
    raise malformed("a class or function has a strange name")


class Device(Placeholder):
    """A CompNode or a Device, which makes no difference to a result."""

    def __setstate__(self, state: Any) -> None:
        pass


class StoredTensor(Placeholder):
    """A Tensor or a Parameter. Since 1.13.3 its first three arguments are followed by four that do not matter."""

    def __init__(self, name: str, args: tuple[Any, ...]) -> None:
        super().__init__(name)
        match args:
            case (PickledArray() as data, dtype, *_):
                self.array: Array = data.array
                self.quantised: Quantised | None = data.quantised
            case _:
                raise malformed("a tensor has no data")
        if type(dtype) is PickledDType:
            self.quantised = dtype.quantised
        if self.quantised and self.quantised.storage != self.array.dtype:
            raise malformed("a tensor's data is not of its dtype")


class StoredModule(Placeholder):
    """A module of any class. Since 1.7, a built-in child of a traced module is wrapped in a `_ModuleState`."""

    def __setstate__(self, state: Any) -> None:
        super().__setstate__(state)
        if self.kind == "_ModuleState":
            self.name, self.state = dotted(self.state.get("module")), self.field("state", dict)
            self.kind = self.name.rpartition(".")[2]

    @property
    def is_traced(self) -> bool:
        return self.name == "megengine.traced_module.traced_module.TracedModule"

    @property
    def builtin(self) -> str:
        """The class's name in the table of adapters, such as `Conv2d` or `qat.Conv2d`."""
        return next(
            (f"{family}.{self.kind}" for prefix, family in _FAMILIES if self.name.startswith(prefix)), self.kind
        )

    @property
    def is_users(self) -> bool:
        return not self.name.startswith("megengine.")


class StoredNode(Placeholder):
    """A TensorNode or a ModuleNode."""


class StoredGraph(Placeholder):
    """An InternalGraph."""


class StoredTree(Placeholder):
    """A TreeDef or a LeafDef."""


class StoredExpr(Placeholder):
    """An Expr, whose class is its `kind`."""

    def __setstate__(self, state: Any) -> None:
        super().__setstate__(state)
        if self.kind == "Apply" and "opdef_state" not in self.state:
            self.state["opdef_state"] = fields = self.field("opdef", dict)
            fields["opdef_type"] = fields.get("type")

    @property
    def release(self) -> Release:
        """The release that wrote it."""
        if "version" not in self.state:
            return FIRST_RELEASE
        numbers = re.match(r"(\d{1,4})\.(\d{1,4})\.(\d{1,4})", self.field("version", str))
        if numbers is None:
            raise malformed("an Expr has a strange version")
        return tuple(map(int, numbers.groups()))
