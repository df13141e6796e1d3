"""Leave the source model as it was, and notice when a call would change it."""

from __future__ import annotations

import dis
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from tracedmodule.errors import TraceError
from tracedmodule.tracing.torch.aliasing import storages, written_arguments
from tracedmodule.tracing.torch.lines import Line, at, current_line

_MUTABLE = (dict, list, set, deque)
_WEIGHT_TABLES = ("_parameters", "_buffers")


class Snapshot:
    """The attributes of every module of a model, and the contents of those that are containers."""

    def __init__(self, root: torch.nn.Module) -> None:
        self._modules = dict(root.named_modules())
        self._copies = {
            id(container): (container, container.copy())
            for module in self._modules.values()
            for container in (vars(module), *vars(module).values())
            if isinstance(container, _MUTABLE)
        }
        self._values = {
            (path, name): self._copies[id(value)][1] if isinstance(value, _MUTABLE) else value
            for path, module in self._modules.items()
            for name, value in _attributes(module).items()
        }

    def restore(self) -> None:
        for container, contents in self._copies.values():
            container.clear()
            (container.update if isinstance(container, dict | set) else container.extend)(contents)

    def difference(self, other: Snapshot) -> tuple[str, Line | None] | None:
        """The path of an attribute whose value differs between the two, and a line that may have set it."""
        for path, name in self._values | other._values:
            if not _same(self._values.get((path, name)), other._values.get((path, name))):
                return f"{path}.{name}".lstrip("."), _line_that_names(self._modules.get(path), name)
        return None


def _attributes(module: torch.nn.Module) -> dict[str, Any]:
    """Hooks are left out, since libraries install their own during a first call."""
    plain = {name: value for name, value in vars(module).items() if "_hooks" not in name}
    for table in _WEIGHT_TABLES:
        plain.update(plain.pop(table, {}).items())
    return plain


def _same(a: Any, b: Any) -> bool:
    if a is b:
        return True
    if type(a) is not type(b):
        return False
    if isinstance(a, torch.Tensor):
        return bool(a.shape == b.shape and ((a == b) | (a != a)).all())
    if isinstance(a, dict):
        return a.keys() == b.keys() and all(_same(a[key], b[key]) for key in a)
    if isinstance(a, list | tuple | deque):
        return len(a) == len(b) and all(map(_same, a, b))
    return np.array_equal(a, b) if isinstance(a, np.ndarray) else bool(a == b)


def _line_that_names(module: torch.nn.Module | None, attribute: str) -> Line | None:
    """Where the module's class sets an attribute after `__init__`, or else where it first reads it."""
    methods = [value for cls in type(module).__mro__ for name, value in vars(cls).items() if name != "__init__"]
    uses = [
        (instruction.opname != "STORE_ATTR", Line(method.__code__.co_filename, instruction.positions.lineno or 0))
        for method in methods
        if hasattr(method, "__code__")
        for instruction in dis.get_instructions(method)
        if instruction.opname.endswith("_ATTR") and instruction.argval == attribute and instruction.positions
    ]
    return min(uses, key=lambda use: use[0])[1] if uses else None


@contextmanager
def restored(root: torch.nn.Module) -> Iterator[Snapshot]:
    """Undo whatever the block does to the attributes of the model's modules."""
    snapshot = Snapshot(root)
    try:
        yield snapshot
    finally:
        snapshot.restore()


def state_error(what: str, line: Line | None) -> TraceError:
    return TraceError(
        f"the model writes to {what}{at(line)}, and a traced module changes neither its inputs nor its state. "
        "Write to a clone, and pass state in and out as arguments and results"
    )


class ReadOnly(TorchDispatchMode):  # type: ignore[misc]
    """Stops a real run before it writes to any tensor that it did not make. `names` describes known tensors."""

    supports_higher_order_operators = True

    def __init__(self, names: dict[str, torch.Tensor]) -> None:
        super().__init__()
        self._names = names
        self._made: set[Any] = set()
        self.refusal: TraceError | None = None  # kept, since the model may catch it

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True  # `torch.cond` compiles itself even in a real run

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        for storage in storages(_written(op, args, kwargs)) - self._made:
            known = (name for name, tensor in self._names.items() if storage in storages(tensor))
            self.refusal = state_error(next(known, "a tensor that outlives the call"), current_line())
            raise self.refusal
        result = op(*args, **kwargs)
        given = set() if op is torch.ops.aten.lift_fresh.default else storages((args, kwargs))
        self._made |= storages(result) - given
        return result


def _written(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
    if op is torch.ops.aten.native_batch_norm.default and args[5]:  # its schema hides the running statistics' update
        return list(args[3:5])
    return written_arguments(op, args, kwargs) if isinstance(op, torch._ops.OpOverload) else []
