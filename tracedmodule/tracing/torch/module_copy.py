"""Our copy of a torch model's module tree and weights."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np
import torch

from tracedmodule.backends.torch.tensors import to_numpy, to_numpy_dtype, to_tensor
from tracedmodule.errors import TraceError
from tracedmodule.graph import module_base, pytree
from tracedmodule.graph.finalize import content_key
from tracedmodule.graph.module_base import join
from tracedmodule.nn.module import LAYERS, Layer, Module, set_member
from tracedmodule.ops.dtypes import Array
from tracedmodule.runtime.traced_module import TracedModule
from tracedmodule.tracing.module_copy import Mirror
from tracedmodule.tracing.torch import private
from tracedmodule.tracing.torch.tensors import identity, is_tensor, require_dense


def layer_settings(module: torch.nn.Module) -> dict[str, Any] | None:
    """The attributes, other than weights, of the built-in layer that computes as this module does; or None."""
    cls = type(module)
    if cls.__name__ not in LAYERS or cls is not getattr(torch.nn, cls.__name__, None) or private.has_hooks(module):
        return None
    replaced = any(callable(getattr(cls, name, None)) for name in vars(module) if not private.is_bookkeeping(name))
    if replaced or private.children_of(module) or not cls.forward.__code__.co_filename.startswith(torch.__path__[0]):
        return None
    weights = private.own_tensors(module)
    names = [name for name in LAYERS[cls.__name__]._fields() if name not in weights]
    spec, numbers = pytree.flatten({name: getattr(module, name, None) for name in names}, opaque=True)
    if pytree.tokens(spec) or any(map(np.ndim, numbers)):
        return None
    settings: dict[str, Any] = pytree.fill(spec, [number.item() for number in numbers])
    return settings


class TorchMirror(Mirror):
    """Our module for each of the model's, and one array for each distinct tensor.

    `weights` may come from an earlier attempt, which has copied them already. A module in `traced` is never a leaf.
    """

    def __init__(self, weights: dict[Any, tuple[torch.Tensor, Array]], traced: Collection[int]) -> None:
        super().__init__()
        self._weights, self._never_leaves = weights, traced  # holding each tensor keeps its address unique
        self.modules: dict[int, Module] = {}  # by the id of the torch module
        self.leaf_members: dict[int, dict[str, Any]] = {}  # the attributes that each leaf was copied with
        self._attributes: dict[Any, tuple[Module, str]] = {}  # the tensors that are neither parameters nor buffers

    def _array(self, tensor: torch.Tensor, path: str) -> Array:
        key = identity(require_dense(tensor, f"the weight {path}"))
        if key not in self._weights:
            array = np.empty(tensor.shape, to_numpy_dtype(tensor.dtype))
            to_tensor(array).copy_(tensor.detach())  # on all of torch's threads
            self._weights[key] = tensor, array
        return self._weights[key][1]

    def known_weight(self, tensor: torch.Tensor) -> Array | None:
        """The copy of a tensor, if one has been made."""
        entry = self._weights.get(identity(tensor))
        return None if entry is None else entry[1]

    def weight(self, tensor: torch.Tensor, path: str) -> Array:
        """The copy of a tensor that the model uses. A module's attribute becomes a weight outside the `state_dict`."""
        array = self._array(tensor, path)
        if place := self._attributes.pop(identity(tensor), None):
            set_member(*place, array, "non_persistent")
        return array

    def copy(self, module: torch.nn.Module, path: str, is_root: bool = False) -> Module:
        """A new module for this one and all below it."""
        if id(module) in self.modules:
            return self.modules[id(module)]
        settings = None if is_root or id(module) in self._never_leaves else layer_settings(module)
        if settings is None:
            ours: Module = TracedModule(type(module).__name__)
            bare = {key: value for key, value in vars(module).items() if is_tensor(value)}
            self._attributes = {identity(value): (ours, key) for key, value in bare.items()} | self._attributes
        else:
            ours = Layer.__new__(LAYERS[type(module).__name__])
            vars(ours).update(settings)
        self._note(module, ours, path)
        for key, (tensor, role) in private.own_tensors(module).items():
            set_member(ours, key, self._array(tensor, join(path, key)), role, tensor.requires_grad)
            self._attributes.pop(identity(tensor), None)
        for key, child in private.children_of(module).items():
            set_member(ours, key, self.copy(child, join(path, key)))
        return ours

    def _note(self, module: torch.nn.Module, ours: Module, path: str) -> None:
        self.modules[id(module)] = self._remember(module, ours, path)
        if not isinstance(ours, TracedModule):
            self.leaf_members[id(module)] = members_of(module, ours)

    def match(self, root: torch.nn.Module, traced: Module, name: str, state: Collection[str]) -> None:
        """Take the modules and weights of an earlier trace, or raise unless it is of the same model.

        The tensors at the paths in `state` may have other values by now.
        """
        theirs: dict[str, Any] = dict(module_base.named_modules(traced, repeats=True))
        for path, module in root.named_modules():
            if path not in theirs:
                raise TraceError(f"add_trace needs the model that was traced, but that has no module {path!r}")
            ours = theirs[path]
            self._note(module, ours, join(name, path).rstrip("."))
            for key, (tensor, _) in private.own_tensors(module).items():
                if join(path, key) in state:
                    continue
                if not _equal(vars(ours).get(key), tensor):
                    raise TraceError(
                        f"add_trace needs the weights that were traced, but {join(path, key)} differs; "
                        "give both the same with load_state_dict"
                    )
                self._weights[identity(tensor)] = tensor, vars(ours)[key]
            for key, value in vars(module).items():
                if is_tensor(value) and _equal(vars(ours).get(key), value):
                    self._weights[identity(value)] = value, vars(ours)[key]


def members_of(module: torch.nn.Module, layer: Module) -> dict[str, Any]:
    """What a torch layer now has under the names that ours uses."""
    weights = {name: tensor for name, (tensor, _) in private.own_tensors(module).items()}
    return {name: getattr(module, name, None) for name in vars(layer) if name not in weights} | weights


def _equal(array: Any, tensor: torch.Tensor) -> bool:
    return isinstance(array, np.ndarray) and content_key(array) == content_key(to_numpy(tensor))
