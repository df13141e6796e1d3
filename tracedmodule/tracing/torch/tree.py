"""Our copy of a torch model's module tree and weights."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import Any

import numpy as np
import torch
from torch.nn.modules import module as torch_modules

from tracedmodule.backends.torch.tensors import to_numpy
from tracedmodule.errors import TraceError
from tracedmodule.graph import module_base, pytree
from tracedmodule.graph.finalize import content_key
from tracedmodule.nn.module import LAYERS, Layer, Module, set_member
from tracedmodule.ops.dtypes import Array
from tracedmodule.runtime.traced_module import TracedModule
from tracedmodule.tracing.torch.source import require_dense
from tracedmodule.tracing.torch.values import is_tensor


def identity(tensor: torch.Tensor) -> Any:
    """Equal for tensors that are the same elements of the same memory, as tied weights are."""
    if not require_dense(tensor, "a weight").numel():
        return id(tensor)
    return tensor.data_ptr(), tensor.dtype, tuple(tensor.shape), tensor.stride(), tensor.is_conj(), tensor.is_neg()


class Weights:
    """One array for each distinct tensor, copied on first use."""

    def __init__(self) -> None:
        self._arrays: dict[Any, tuple[torch.Tensor, Array]] = {}  # holding the tensor keeps its address unique

    def array(self, tensor: torch.Tensor) -> Array:
        if identity(tensor) not in self._arrays:
            self.adopt(tensor, np.array(to_numpy(tensor), order="C"))
        return self._arrays[identity(tensor)][1]

    def adopt(self, tensor: torch.Tensor, array: Array) -> None:
        self._arrays[identity(tensor)] = tensor, array


def own_tensors(module: torch.nn.Module) -> dict[str, tuple[torch.Tensor, str]]:
    """A module's parameters and buffers, each with its role."""
    found = {name: (tensor, "parameter") for name, tensor in module._parameters.items()}
    for name, tensor in module._buffers.items():
        found[name] = tensor, "non_persistent" if name in module._non_persistent_buffers_set else "buffer"
    return {name: entry for name, entry in found.items() if entry[0] is not None}


def layer_settings(module: torch.nn.Module) -> dict[str, Any] | None:
    """The attributes, other than weights, of the built-in layer that computes as this module does; or None."""
    cls = type(module)
    hooked = module._forward_hooks or module._forward_pre_hooks
    hooked_globally = torch_modules._global_forward_hooks or torch_modules._global_forward_pre_hooks
    if cls.__name__ not in LAYERS or cls is not getattr(torch.nn, cls.__name__, None) or hooked or hooked_globally:
        return None
    replaced = any(callable(getattr(cls, name, None)) for name in vars(module) if name != "_compiled_call_impl")
    if replaced or module._modules or not cls.forward.__code__.co_filename.startswith(torch.__path__[0]):
        return None
    names = [name for name in LAYERS[cls.__name__]._fields() if name not in own_tensors(module)]
    template, numbers = pytree.flatten({name: getattr(module, name, None) for name in names}, opaque=True)
    if any(type(part) is pytree.Token for part in pytree.parts(template)) or any(map(np.ndim, numbers)):
        return None
    settings: dict[str, Any] = pytree.fill(template, [number.item() for number in numbers])
    return settings


class Mirror:
    """Our module for each of the source's. Those in `traced` never become leaves.

    A bare tensor attribute is kept, outside the `state_dict`, if it is among the `used` tensors.
    """

    def __init__(self, weights: Weights, used: Iterable[torch.Tensor], traced: Collection[torch.nn.Module]) -> None:
        self._weights, self._traced = weights, traced
        self._used = set(map(identity, used))
        self.modules: dict[torch.nn.Module, Module] = {}
        self.paths: dict[torch.nn.Module, str] = {}

    def copy(self, module: torch.nn.Module, path: str = "", name: str | None = None) -> Module:
        """A new module for this one and all below it."""
        if module in self.modules:
            return self.modules[module]
        settings = layer_settings(module) if path and module not in self._traced else None
        if settings is None:
            ours: Module = TracedModule(name or type(module).__name__)
        else:
            ours = Layer.__new__(LAYERS[type(module).__name__])
            vars(ours).update(settings)
        self.modules[module], self.paths[module] = ours, path
        for key, (tensor, role) in own_tensors(module).items():
            set_member(ours, key, self._weights.array(tensor), role, tensor.requires_grad)
        for key, value in vars(module).items():
            if is_tensor(value) and value.layout == torch.strided and identity(value) in self._used:
                set_member(ours, key, self._weights.array(value), "non_persistent")
        for key, child in module._modules.items():
            if child is not None:
                set_member(ours, key, self.copy(child, module_base.join(path, key)))
        return ours

    def match(self, root: torch.nn.Module, traced: Module) -> None:
        """Take the modules and weights of an earlier trace, or raise unless it is of the same model."""
        theirs: dict[str, Any] = dict(module_base.named_modules(traced, repeats=True))
        for path, module in root.named_modules():
            if path not in theirs:
                raise TraceError(f"add_trace needs the model that was traced, but that has no module {path!r}")
            ours = self.modules[module] = theirs[path]
            self.paths[module] = path
            for key, (tensor, _) in own_tensors(module).items():
                if not _equal(vars(ours).get(key), tensor):
                    raise TraceError(
                        f"add_trace needs the weights that were traced, but {module_base.join(path, key)} differs; "
                        "give both the same with load_state_dict"
                    )
                self._weights.adopt(tensor, vars(ours)[key])
            for key, value in vars(module).items():
                if is_tensor(value) and _equal(vars(ours).get(key), value):
                    self._weights.adopt(value, vars(ours)[key])


def _equal(array: Any, tensor: torch.Tensor) -> bool:
    return isinstance(array, np.ndarray) and content_key(array) == content_key(to_numpy(tensor))
