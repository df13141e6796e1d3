"""Replacing a model's weights, and watching the files that they are mapped from."""

from __future__ import annotations

import mmap
import os
import sys
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from tracedmodule.errors import CorruptFileError, GraphError
from tracedmodule.graph.module_base import Owner, all_modules, graphs_of, revision_of
from tracedmodule.ops import dtypes
from tracedmodule.ops.dtypes import Array


class MappedFile(mmap.mmap):
    """A file mapped copy-on-write. Writing over it would change the weights, or crash whatever reads them."""

    _name: str
    _descriptor: int
    _seen: tuple[int, int]

    @classmethod
    def of(cls, descriptor: int, name: str) -> MappedFile:
        status = os.fstat(descriptor)
        mapped = cls(descriptor, status.st_size, access=mmap.ACCESS_COPY)
        mapped._name, mapped._descriptor, mapped._seen = name, os.dup(descriptor), (status.st_size, status.st_mtime_ns)
        return mapped

    def check(self) -> None:
        status = os.fstat(self._descriptor)
        if (status.st_size, status.st_mtime_ns) != self._seen:
            raise CorruptFileError(
                f"{self._name} was overwritten while its weights were mapped. Load it again; to avoid this, "
                "replace such a file by renaming, as tm.save does, or load it with mmap=False"
            )

    def __del__(self, close: Any = os.close) -> None:
        if hasattr(self, "_descriptor"):
            close(self._descriptor)


def mapped_files(values: Iterable[Any]) -> list[MappedFile]:
    """The files that any of these arrays lie in."""
    files = {}
    for value in values:
        while isinstance(value, np.ndarray):
            value = value.base
        if type(value) is memoryview:
            value = value.obj
        if type(value) is MappedFile:
            files[id(value)] = value
    return list(files.values())


def check_files(values: Iterable[Any]) -> None:
    for file in mapped_files(values):
        file.check()


def from_torch(value: Any) -> Any:
    """A torch tensor as an array, and anything else as it is. torch is never imported for this."""
    if isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ())):
        from tracedmodule.backends.torch.tensors import to_numpy

        return to_numpy(value)
    return value


def replacements(current: Mapping[str, Array], given: Mapping[str, Any], strict: bool) -> dict[int, Array]:
    """A new array for the id of each weight that `given` has a value for."""
    missing, unknown = [key for key in current if key not in given], [key for key in given if key not in current]
    if strict and (missing or unknown):
        raise GraphError(f"the state lacks the keys {missing[:8]} and has the unknown keys {unknown[:8]}")
    new: dict[int, Array] = {}
    keys: dict[int, str] = {}
    for key in (key for key in current if key in given):
        old, value = current[key], np.asarray(from_torch(given[key]))
        fits = value.dtype.kind in "biufcV" and (dtypes.kind(value.dtype) in "fc") <= (dtypes.kind(old.dtype) in "fc")
        if value.shape != old.shape or not fits or (value.dtype.kind == "c") > (old.dtype.kind == "c"):
            raise GraphError(f"{key} is {old.dtype}{list(old.shape)}, and cannot take {value.dtype}{list(value.shape)}")
        exact, value = value, value.astype(old.dtype, order="C")
        if dtypes.kind(old.dtype) not in "fc" and not np.array_equal(value, exact):
            raise GraphError(f"{key} is {old.dtype}, which cannot hold the state's values")
        if id(old) in new and value.tobytes() != new[id(old)].tobytes():
            raise GraphError(f"{keys[id(old)]} and {key} are one tied weight, but the state gives them other values")
        new[id(old)], keys[id(old)] = value, key
    return new


def replace(root: Owner, new: Mapping[int, Array]) -> None:
    """Put each new array wherever the old one is held. The old ones are spared, as other models may share them."""

    def replaced(value: Any) -> Any:
        if type(value) in (list, tuple):
            items = [replaced(item) for item in value]
            return value if all(a is b for a, b in zip(items, value, strict=True)) else type(value)(items)
        if isinstance(value, dict):
            value.update({key: replaced(item) for key, item in value.items()})
        return new.get(id(value), value)

    for module in all_modules(root):
        replaced(vars(module))
        for graph in graphs_of(module):
            for constant in graph.constants():
                constant.set_value(replaced(constant.value))
        revision_of(module).advance_members()
