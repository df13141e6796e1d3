"""The `torch.nn.Module` that stands for one module of a traced model."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from tracedmodule.backends.torch.tensors import to_tensor
from tracedmodule.errors import BackendError
from tracedmodule.export.torch_plan import Blueprint
from tracedmodule.export.torch_state import TorchState
from tracedmodule.graph.module_base import Owner, all_modules, category_of, graphs_of, members, named_arrays, type_name
from tracedmodule.graph.printer import printable
from tracedmodule.nn.module import role_of, roles_of
from tracedmodule.ops.generator import Generator
from tracedmodule.runtime import state, state_store


class TorchModule(torch.nn.Module):  # type: ignore[misc]
    """Runs its original's graphs on its own weights, and calls its children as torch does: with their hooks.

    One without a blueprint only holds members, as a list or a dict did in the original.
    """

    def __init__(self, blueprint: Blueprint | None = None) -> None:
        super().__init__()
        self._blueprint, self.training = blueprint, False
        self._generator = Generator()

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._blueprint is None:
            raise TypeError("this module stands for a list or a dict, so only its members can be called")
        return self._blueprint.call(self, "forward", *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        blueprint = vars(self).get("_blueprint")
        if blueprint and any(graph.method == name for graph in graphs_of(blueprint.source)):
            return functools.partial(blueprint.call, self, name)
        return super().__getattr__(name)

    def __iter__(self) -> Iterator[Any]:
        return iter([*self._modules.values(), *self._parameters.values(), *self._buffers.values()])

    def __getitem__(self, key: int | str) -> Any:
        """A member of what was a Sequential, a list or a dict."""
        named = self._modules | self._parameters | self._buffers
        return list(self)[key] if isinstance(key, int) and str(key) not in named else named[str(key)]

    def __setitem__(self, key: int | str, member: Any) -> None:
        setattr(self, list(self._modules)[key] if isinstance(key, int) and key < 0 else str(key), member)

    def _get_name(self) -> str:
        return printable(type_name(self._blueprint.source)) if self._blueprint else "Members"


def mirror(root: Any) -> TorchModule:
    """The torch modules for a tree that nothing else edits. A shared module or tied weight stays one object."""
    for source in all_modules(root):
        if category_of(source) == "user" and any(named_arrays(source)):
            raise BackendError(
                f"{type_name(source)} runs its own NumPy code, so torch cannot train or move its weights"
            )
    top, made = Blueprint(root), dict[int, Any]()

    def weight(array: Any, role: Any) -> torch.Tensor:
        tensor = to_tensor(np.array(array, order="C"))
        trains = role.requires_grad and (tensor.is_floating_point() or tensor.is_complex())
        return torch.nn.Parameter(tensor, trains) if role.name == "parameter" else tensor.requires_grad_(trains)

    def module(source: Any) -> TorchModule:
        result = TorchModule(top if source is root else Blueprint(source, top))
        entries = {cell.name for cell in state_store.own_cells(source)}
        hidden = [
            name for name in entries if name in roles_of(source) and roles_of(source)[name].name == "non_persistent"
        ]
        result._non_persistent_buffers_set.update(hidden)
        for name, setting in vars(source).items():
            if isinstance(setting, int | float | str | None) and not hasattr(result, name):
                setattr(result, name, setting)
        for name, member in members(source):
            if name in entries:
                continue
            holder, (*containers, key) = result, name.split(".")
            for container in containers:
                holder = holder._modules.setdefault(container, TorchModule())
            role = None if isinstance(member, Owner) else role_of(source, name, member)
            if id(member) not in made:
                made[id(member)] = module(member) if role is None else weight(member, role)
            # torch's own methods for this refuse a name that hides one of its attributes.
            kind = "_modules" if role is None else "_parameters" if role.name == "parameter" else "_buffers"
            vars(holder)[kind][key] = made[id(member)]
            if role and role.name == "non_persistent":
                holder._non_persistent_buffers_set.add(key)
        return result

    result = module(root)
    TorchState(root, result).load({path: cell.present for path, cell in state_store.cells(root).items()})
    return result


@state.reset.register
def _reset(module: TorchModule) -> None:
    blueprint = vars(module)["_blueprint"]
    if blueprint is None:
        for member in module.children():
            state.reset(member)
        return
    source = blueprint.source
    with state_store.held_still(all_modules(source)):
        TorchState(source, module).load(state.first_values(source))
