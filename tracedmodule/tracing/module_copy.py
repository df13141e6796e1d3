"""The traced model's own copies of the original's modules, weights and constants."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np

from tracedmodule.errors import TraceError
from tracedmodule.graph import module_base
from tracedmodule.graph.finalize import content_key
from tracedmodule.graph.module_base import category_of, graphs_of, type_name
from tracedmodule.graph.pytree import MAX_NESTING
from tracedmodule.nn import weights
from tracedmodule.nn.module import Module, role_of, roles_of, set_member
from tracedmodule.ops import dispatch, dtypes
from tracedmodule.ops.dtypes import Array
from tracedmodule.ops.kinds import as_tensor
from tracedmodule.runtime import state_store
from tracedmodule.runtime.copying import copy_model
from tracedmodule.runtime.traced_module import TracedModule
from tracedmodule.tracing.proxy import Proxy


def is_tensor(value: Any) -> bool:
    """Whether this is a real array that a graph can hold."""
    return issubclass(type(value), np.ndarray) and dtypes.name_of(value.dtype) in dtypes.NAMES


def _copied(array: Any) -> Array:
    weights.check_files([array])
    return np.array(as_tensor(array), order="C")


def _entries(holder: Any) -> list[tuple[str, Any]]:
    """A module's attributes or a container's items, by name."""
    if isinstance(holder, Module):
        return list(vars(holder).items())
    if isinstance(holder, dict):
        return [(str(key), item) for key, item in holder.items()]
    return [(str(index), item) for index, item in enumerate(holder)] if isinstance(holder, list | tuple) else []


class Mirror:
    """Maps each module and weight of the original to its copy, by identity, so that what is shared stays shared.

    A leaf is copied as it is. Any other module, and a list or dict of members, becomes a TracedModule.
    """

    def __init__(self) -> None:
        self._copies: dict[int, Any] = {}
        self._sources: list[Any] = []  # kept alive, so that their ids stay theirs
        self._constants: dict[tuple[Any, ...], Array] = {}
        self._open: list[int] = []
        self.paths: dict[int, str] = {}  # by the id of a copy

    def __contains__(self, source: Any) -> bool:
        return id(source) in self._copies

    def _remember(self, source: Any, mirrored: Any, path: str) -> Any:
        self._copies[id(source)] = mirrored
        self._sources.append(source)
        self.paths.setdefault(id(mirrored), path)
        return mirrored

    def constant(self, array: Any) -> Array:
        """The copy of a weight, or else of what this array holds now. Equal constants share one copy."""
        if array in self:
            return self._copies[id(array)]  # type: ignore[no-any-return]
        native = as_tensor(array)
        key = content_key(native)
        if key not in self._constants:
            self._constants[key] = _copied(native)
        return self._constants[key]

    def module(self, source: Any) -> Any:
        """The copy of a module. One that is nobody's attribute is copied when it is first met."""
        with dispatch.interpreting(dispatch.EAGER):
            return self._member(source, type_name(source))

    def root(self, source: Any, name: str) -> TracedModule:
        """A new model with the members of `source`, if that is a module."""
        if not isinstance(source, Module):
            return self._remember(source, TracedModule(name), name)  # type: ignore[no-any-return]
        return self._remember(source, self._traced(source, source, "", name), name)  # type: ignore[no-any-return]

    def adopt(self, source: Any, traced: Any, path: str) -> None:
        """Take an existing model's modules and weights as the copies of those that `source` has under their names."""
        if source in self:
            return
        if is_tensor(source) and is_tensor(traced):
            if (source.shape, source.dtype.name) != (traced.shape, traced.dtype.name):
                raise TraceError(f"{path} has another shape or dtype than in the traced model")
            self._remember(source, traced, path)
        elif isinstance(source, Module | list | tuple | dict) and isinstance(traced, Module | list | tuple | dict):
            self._remember(source, traced, path)
            members = dict(_entries(traced))
            for name, member in _entries(source):
                self.adopt(member, members.get(name), f"{path}.{name}")

    def _member(self, source: Any, path: str) -> Any:
        if source in self:
            return self._copies[id(source)]
        if is_tensor(source):
            return self._remember(source, _copied(source), path)
        if isinstance(source, TracedModule) and not state_store.has_entries(source):
            return self._traced_before(source, path)
        if category_of(source) in ("plain", "traced"):
            return self._remember(source, self._traced(source, source, "", path), path)
        return self._leaf(source, path)

    def _traced(self, holder: Any, module: Module, prefix: str, path: str) -> TracedModule:
        """A TracedModule for `module`, or for a container that it has under the name `prefix`."""
        if holder is module and getattr(module, "training", False) is True:
            raise TraceError(f"{path} is in training mode, which cannot be traced. Set its `training` to False")
        if len(self._open) >= MAX_NESTING:
            raise TraceError(f"modules are nested deeper than the limit of {MAX_NESTING}")
        traced = TracedModule(type_name(module) if holder is module else type(holder).__name__)
        self._open.append(id(holder))
        for name, member in _entries(holder):
            if id(member) in self._open:  # a reference back to a parent
                continue
            if is_tensor(member):
                set_member(
                    traced, name, self._member(member, f"{path}.{name}"), *role_of(module, prefix + name, member)
                )
            elif isinstance(member, Module):
                set_member(traced, name, self._member(member, f"{path}.{name}"))
            elif isinstance(member, list | tuple | dict):
                inner = self._traced(member, module, f"{prefix}{name}.", f"{path}.{name}")
                if vars(inner):
                    set_member(traced, name, inner)
        self._open.pop()
        return traced

    def _traced_before(self, source: TracedModule, path: str) -> TracedModule:
        modules = module_base.all_modules(source)
        for held in (held for module in modules for held in module_base.holdings(module)):
            if is_tensor(held):
                self._member(held, path)
        self._sources += [*modules, *(graph for module in modules for graph in graphs_of(module))]
        return self._remember(source, copy_model(source, self._copies), path)  # type: ignore[no-any-return]

    def _leaf(self, source: Module, path: str) -> Module:
        leaf: Module = self._remember(source, Module.__new__(type(source)), path)
        roles_of(leaf).update(roles_of(source))
        for name, member in _entries(source):
            set_member(leaf, name, self._within_leaf(member, f"{path}.{name}"))
        return leaf

    def _within_leaf(self, value: Any, path: str) -> Any:
        if isinstance(value, Proxy):
            value = value._real(f"its use as {path}")
        if is_tensor(value) or isinstance(value, TracedModule) or value in self:
            return self._member(value, path)
        if isinstance(value, Module):
            return self._leaf(value, path)
        if type(value) in (list, tuple):
            return type(value)(self._within_leaf(item, f"{path}.{i}") for i, item in enumerate(value))
        if isinstance(value, dict):
            copied = copy.copy(value)
            copied.update({key: self._within_leaf(item, f"{path}.{key}") for key, item in value.items()})
            return copied
        return value
