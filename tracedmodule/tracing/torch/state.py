"""Leave the source model as it was, and notice when a call would change it."""

from __future__ import annotations

import random
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tracedmodule.errors import TraceError
from tracedmodule.graph.module_base import join
from tracedmodule.tracing.reachable_state import GENERATORS, Found
from tracedmodule.tracing.state import SavedGenerator, write_refusal
from tracedmodule.tracing.torch.aliasing import storages, written_arguments
from tracedmodule.tracing.torch.lines import current_line, refusal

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
            if _identities(container) != _identities(contents):
                container.clear()
                (container.update if isinstance(container, dict | set) else container.extend)(contents)

    def difference(self, other: Snapshot) -> tuple[str, str] | None:
        """The module's path, and the name, of an attribute whose value differs between the two."""
        keys = self._values | other._values
        return next((key for key in keys if not _same(self._values.get(key), other._values.get(key))), None)

    def has_changed(self, path: str, name: str) -> bool:
        """Whether one attribute is no longer what it was."""
        now = _attributes(self._modules[path]).get(name) if path in self._modules else None
        return not _same(self._values.get((path, name)), now)


def _identities(container: Any) -> list[int]:
    return list(map(id, [*container, *container.values()] if isinstance(container, dict) else container))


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


@contextmanager
def restored(root: torch.nn.Module) -> Iterator[Snapshot]:
    """Undo whatever the block does to the attributes of the model's modules."""
    snapshot = Snapshot(root)
    try:
        yield snapshot
    finally:
        snapshot.restore()


def generators(root: torch.nn.Module) -> list[SavedGenerator]:
    """The global generators of Python and NumPy, and any that are attributes of the model, as they are now."""
    found = {"Python's global generator": random.random.__self__, "NumPy's global generator": np.random.random.__self__}  # type: ignore[attr-defined]
    for path, module in root.named_modules():
        found |= {join(path, name): value for name, value in vars(module).items() if isinstance(value, GENERATORS)}
    usable = {path: value for path, value in found.items() if not isinstance(value, random.SystemRandom)}
    return [SavedGenerator(Found(value, path, True)) for path, value in usable.items()]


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
            self.refusal = refusal(write_refusal(next(known, "a tensor that outlives the call")), current_line())
            raise self.refusal
        result = op(*args, **kwargs)
        given = set() if op is torch.ops.aten.lift_fresh.default else storages((args, kwargs))
        self._made |= storages(result) - given
        return result


def _written(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
    if op is torch.ops.aten.native_batch_norm.default and args[5]:  # its schema hides the running statistics' update
        return list(args[3:5])
    return written_arguments(op, args, kwargs)
