"""The mode that sees every ATen op: it keeps a run from leaving a mark, and shows the tracer what really ran."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch

from tracedmodule.tracing.torch import private
from tracedmodule.tracing.torch.tensors import storage_of, tensors_of


class OpCall(NamedTuple):
    op: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    result: Any


def written_tensors(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[torch.Tensor]:
    schema = private.schema_of(op)
    hides_writes = schema.name == "aten::native_batch_norm.default" and args[5]  # in training, to the statistics
    if not schema.written and not hides_writes:
        return []
    given = dict(zip(schema.parameters, args, strict=False)) | kwargs
    return tensors_of([given.get(name) for name in schema.written or ("running_mean", "running_var")])


def _bytes(storage: Any) -> torch.Tensor:
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


class Backups:
    """The tensors that a run must leave as they were. Each is copied only when an op is about to write to it."""

    def __init__(self) -> None:
        self._protected: dict[int, torch.Tensor] = {}  # by storage, which holding the tensor keeps at its address
        self._storages: dict[int, Any] = {}
        self._layouts: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}
        self._flags: dict[int, tuple[torch.Tensor, bool]] = {}  # of `requires_grad`

    def protect(self, tensor: torch.Tensor) -> None:
        self._flags.setdefault(id(tensor), (tensor, tensor.requires_grad))
        if storage := storage_of(tensor):
            self._protected.setdefault(storage, tensor.detach())

    def before_write(self, tensor: torch.Tensor) -> None:
        storage = storage_of(tensor)
        if storage in self._protected:
            self._layouts.setdefault(id(tensor), (tensor, tensor.detach()))
            if storage not in self._storages:
                self._storages[storage] = tensor.untyped_storage().clone()

    def has_changed(self, tensor: torch.Tensor) -> bool:
        """Whether the memory that a tensor lies in now holds other bytes."""
        saved = self._storages.get(storage_of(tensor)) if self._storages else None
        return saved is not None and not torch.equal(_bytes(saved), _bytes(tensor.untyped_storage()))

    def restore(self) -> None:
        for storage, saved in self._storages.items():
            self._protected[storage].untyped_storage().copy_(saved)
        for tensor, alias in self._layouts.values():
            if (tensor.shape, tensor.stride()) != (alias.shape, alias.stride()):
                tensor.data = alias
        for tensor, flag in self._flags.values():
            if tensor.requires_grad != flag:
                tensor.requires_grad_(flag)
        self._storages, self._layouts = {}, {}


class OpWatcher(private.DispatchMode):
    """Backs up what an op overwrites, and gives random ops a generator of their own, so that torch's stays as it is.

    `escaped` gets each op that runs outside a `logged` block.
    """

    def __init__(self, backups: Backups, escaped: Callable[[OpCall], None] = lambda call: None) -> None:
        super().__init__()
        self._backups, self._escaped = backups, escaped
        self._log: list[OpCall] | None = None
        self._generators: dict[torch.device, torch.Generator] = {}

    @contextmanager
    def logged(self) -> Iterator[list[OpCall]]:
        outer, self._log = self._log, []
        try:
            yield self._log
        finally:
            self._log = outer

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not isinstance(op, private.OpOverload):
            return op(*args, **kwargs)
        with private.no_function_modes():
            for tensor in written_tensors(op, args, kwargs):
                self._backups.before_write(tensor)
            result = self._drawn(op, args, kwargs) if private.schema_of(op).is_random else op(*args, **kwargs)
            (self._escaped if self._log is None else self._log.append)(OpCall(op, args, kwargs, result))
        return result

    def _drawn(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Run a random op by the overload of it that takes a generator, if there is one."""
        parameters = private.schema_of(op).parameters
        device = torch.device(kwargs.get("device") or next((x.device for x in tensors_of(args)), "cpu"))
        if device.type == "meta":
            return op(*args, **kwargs)
        if device not in self._generators:
            self._generators[device] = torch.Generator(device).manual_seed(0)
        for overload in (op, *private.overloads_of(op.overloadpacket)):
            others = private.schema_of(overload).parameters
            if "generator" in others and set(others) == {*parameters, "generator"}:
                count = min(len(args), others.index("generator"))
                named = dict(zip(parameters[count:], args[count:], strict=False)) | kwargs
                return overload(*args[:count], **named | {"generator": self._generators[device]})
        if op.overloadpacket.__name__ in ("rand_like", "randn_like"):
            result = torch.empty_like(*args, **kwargs)
            draw = result.uniform_ if op.overloadpacket.__name__ == "rand_like" else result.normal_
            return draw(generator=self._generators[device])
        return op(*args, **kwargs)
