"""Replacing a model's weights, and watching the files that they are mapped from."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from tracedmodule.errors import GraphError
from tracedmodule.graph.module_base import Owner, all_modules, graphs_of, revision_of
from tracedmodule.ops import dtypes
from tracedmodule.ops.dtypes import Array
from tracedmodule.utils.mapped_file import MappedFile


class IncompatibleKeys(NamedTuple):
    """What `load_state_dict` returns, with torch's names."""

    missing_keys: list[str]
    unexpected_keys: list[str]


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


def compare_keys(current: Mapping[str, object], given: Mapping[str, object], strict: bool) -> IncompatibleKeys:
    """Raises if `strict` and the keys differ, and warns if they have none in common."""
    missing, unknown = [key for key in current if key not in given], [key for key in given if key not in current]
    if strict and (missing or unknown):
        raise GraphError(f"the state lacks the keys {missing[:8]} and has the unknown keys {unknown[:8]}")
    if len(missing) == len(current) and (missing or unknown):
        warnings.warn(
            f"load_state_dict matched no key, so every weight is as it was. The model has keys such as {missing[:3]}, "
            f"and the state has {unknown[:3]}. Rename the state's keys, or load it into the child that they belong to",
            stacklevel=3,
        )
    return IncompatibleKeys(missing, unknown)


def replacements(current: Mapping[str, Array], given: Mapping[str, Any]) -> dict[int, Array]:
    """A new array for the id of each weight that `given` has a value for."""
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


def replace(root: Owner, new: Mapping[int, Array | Owner]) -> None:
    """Put each new member wherever the old one is held. The old ones are spared, as other models may share them."""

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
