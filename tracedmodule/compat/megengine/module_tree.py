"""Our module for each stored one, with its weights and children, and the view of it that adapters get as `self`."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np

from tracedmodule.compat import upgrades
from tracedmodule.compat.allowance import quoted
from tracedmodule.compat.megengine import shims
from tracedmodule.compat.megengine.errors import REFUSALS, Unsupported, malformed, supported
from tracedmodule.compat.megengine.leaves import LEAVES, Leaf
from tracedmodule.compat.megengine.placeholders import Placeholder, StoredModule, StoredTensor
from tracedmodule.compat.megengine.structures import Structures, mapped
from tracedmodule.compat.megengine.tensor import Tensor
from tracedmodule.compat.unpickler import Global
from tracedmodule.graph.pytree import Token
from tracedmodule.nn.missing import MissingModule
from tracedmodule.nn.module import Module, set_member
from tracedmodule.ops import catalog as F
from tracedmodule.ops.dtypes import Array
from tracedmodule.runtime.copying import from_state
from tracedmodule.runtime.traced_module import TracedModule

# What every module of MegEngine's has, and none of ours.
_BOOKKEEPING = frozenset(
    [
        "training",
        "name",
        "_name",
        "_short_name",
        "_modules",
        "quantize_disabled",
        "_forward_hooks",
        "_forward_pre_hooks",
    ]
)


def is_calibration(stored: StoredModule) -> bool:
    """Observers and fake quantisers leave only their scales behind, so they have no place in the tree."""
    return stored.builtin.startswith("quantization.")


def storable(value: Any) -> Any:
    """A leaf as a file of ours can hold it, where only its name is left of any other object."""
    known = value is None or value is ... or isinstance(value, int | float | str | bytes | np.dtype | np.generic)
    if known or isinstance(value, np.ndarray | Module):
        return value
    return Token(f"<{value.name if isinstance(value, Placeholder | Global) else type(value).__name__}>", False)


class Members:
    """A stored module's attributes, as its `forward` would find them. Calling it calls the module."""

    def __init__(self, tree: ModuleTree, stored: StoredModule, converted: Any) -> None:
        """`converted` is our module for it, if it has one."""
        self._tree, self._stored, self._converted = tree, stored, converted
        self.kind = stored.kind

    def __call__(self, *args: Any) -> Any:
        return self._tree.call(self, (args, {}))

    def has(self, name: str) -> bool:
        return name in self._stored.state

    def __getattr__(self, name: str) -> Any:
        return self.member(name)

    def member(self, name: str) -> Any:
        if not self.has(name):
            supported(name in shims.ADDED_ATTRIBUTES, f"a {quoted(self.kind)} has no attribute {quoted(name)}")
            return shims.ADDED_ATTRIBUTES[name]
        value = self._stored.state[name]
        if isinstance(value, StoredTensor) and self._converted is not None and name in vars(self._converted):
            return _weight(vars(self._converted)[name], value)
        return self._tree.structures.plain(value, self._tree.value_of)

    def integer(self, name: str) -> int:
        value = self.member(name)
        supported(isinstance(value, int | np.integer), f"its {name} is not an integer")
        return int(value)

    def number(self, name: str) -> float:
        value = self.member(name)
        supported(isinstance(value, int | float | np.integer | np.floating), f"its {name} is not a number")
        return float(value)


def _weight(array: Array, stored: StoredTensor) -> Tensor:
    """A weight in MegEngine's shape, whichever our module keeps it in."""
    shape = stored.array.shape
    tensor = Tensor(array if array.shape == shape else F.reshape(array, shape), stored.quantised)
    tensor.identity.is_state = True
    return tensor


class ModuleTree:
    """Makes each module once, so that shared modules and tied weights stay one object. Graphs are added later."""

    def __init__(self, structures: Structures, call: Callable[..., Any], strict: bool) -> None:
        self.structures, self.call, self.strict = structures, call, strict
        self.leaves: dict[StoredModule, Leaf] = {}
        self.paths: dict[StoredModule, str] = {}
        self._modules: dict[StoredModule, Module] = {}
        self._arrays: dict[tuple[StoredTensor, tuple[int, ...]], Array] = {}

    def value_of(self, stored: Placeholder) -> Any:
        """What a graph computes with in place of a stored tensor or module that is not a weight."""
        if isinstance(stored, StoredTensor):
            return Tensor.constant(stored.array, stored.quantised)
        if isinstance(stored, StoredModule):
            return Members(self, stored, None if is_calibration(stored) else self.module(stored, stored.kind))
        return stored

    def module(self, stored: StoredModule, path: str, depth: int = 0) -> Module:
        self.structures.allowance.spend(1, depth)
        if stored not in self._modules:
            self.paths.setdefault(stored, path)
            self._modules[stored] = self._leaf(stored) or self._container(stored, path, depth)
        return self._modules[stored]

    def _array(self, stored: StoredTensor, shape: tuple[int, ...] | None = None) -> Array:
        view = stored.array.reshape(stored.array.shape if shape is None else shape)
        return self._arrays.setdefault((stored, view.shape), view)

    def _set_weight(self, module: Module, name: str, stored: StoredTensor, array: Array) -> None:
        trained = stored.kind == "Parameter"
        set_member(module, name, array, "parameter" if trained else "buffer", trained and array.dtype.kind == "f")

    def _leaf(self, stored: StoredModule) -> Module | None:
        """None if it is no layer of ours. Then its `forward` is adapted, which says why if it cannot be either."""
        if stored.is_users or stored.builtin not in LEAVES:
            return None
        with contextlib.suppress(*REFUSALS):
            leaf = LEAVES[stored.builtin](Members(self, stored, None))
            layer: Module = Module.__new__(leaf.cls)
            vars(layer).update(leaf.settings)
            for name, shape in leaf.shapes.items():
                if (weight := stored.state.get(name)) is None:
                    set_member(layer, name, None)
                elif isinstance(weight, StoredTensor) and not weight.quantised:
                    self._set_weight(layer, name, weight, self._array(weight, shape))
                else:
                    raise Unsupported(f"its {name} is not a plain tensor")
            self.leaves[stored] = leaf
            return layer
        return None

    def _container(self, stored: StoredModule, path: str, depth: int) -> Module:
        module = MissingModule(stored.name) if stored.is_users else TracedModule(_class_name(stored, path, depth))

        def member(found: Placeholder, name: str) -> Any:
            if isinstance(found, StoredModule):
                return self.module(found, f"{path}.{name}", depth + 1)
            return self._array(found) if isinstance(found, StoredTensor) else found

        self.structures.allowance.spend(len(stored.state))
        for name, value in stored.state.items():
            if type(name) is not str or len(name) > 1000:
                raise malformed("a module has an attribute with a strange name")
            if isinstance(value, StoredTensor):
                self._set_weight(module, name, value, self._array(value))
            elif isinstance(value, StoredModule):
                if not is_calibration(value):
                    set_member(module, name, member(value, name))
            elif stored.is_users and name not in _BOOKKEEPING:
                found = self.structures.plain(value, lambda item, name=name: member(item, name), depth)  # type: ignore[misc]
                set_member(module, name, mapped(found, storable))
        return _resolved(module, self.strict) if stored.is_users else module


def _class_name(stored: StoredModule, path: str, depth: int) -> str:
    """MegEngine keeps the name of a traced module's class only for the top one."""
    return stored.builtin if not stored.is_traced else "Module" if depth else path


def _resolved(missing: Module, strict: bool) -> Module:
    """An instance of the registered class, if there is one. MegEngine's modules count as its version 1."""
    cls, state = upgrades.resolve_module(missing.__getstate__(), strict)
    for name in state["members"]:
        if name.startswith("__") or callable(getattr(cls, name, None)):
            raise malformed(f"an attribute of a {cls.__name__} would replace its method {quoted(name)}")
    module: Module = from_state(cls, state)
    return module
