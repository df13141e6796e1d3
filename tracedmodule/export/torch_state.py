"""A model's state in its torch module: tensors are buffers, which move with it, and numbers are attributes."""

from __future__ import annotations

import collections
import functools
import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

from tracedmodule.backends.torch.backend import DEVICE
from tracedmodule.backends.torch.tensors import to_tensor
from tracedmodule.graph.module_base import Owner
from tracedmodule.runtime import state_store
from tracedmodule.runtime.state_store import StateValue, is_attribute

_INNER = "_inner_state"  # a torch module's entries that lay inside helper objects


class TorchState:
    """Reads and writes the entries of `module`, a torch module that has the tree of the traced `source`."""

    def __init__(self, source: Owner, module: Any) -> None:
        self._source, self._module = source, module

    def _place(self, path: str) -> tuple[dict[str, Any], str]:
        """The attributes of the torch module that holds an entry, and the entry's name there."""
        name, attributes = state_store.cell_at(self._source, path).name, vars(self._module)
        for child in path.removesuffix(name).split(".")[:-1]:
            attributes = vars(attributes["_modules"][child])
        return attributes, name

    def read(self, path: str) -> Any:
        attributes, name = self._place(path)
        if not is_attribute(name):
            value = attributes[_INNER][name]
        else:
            value = attributes[name] if name in attributes else attributes["_buffers"][name]
        return value.to(DEVICE.get()) if torch.is_tensor(value) else value

    def write(self, values: Mapping[str, Any]) -> None:
        """All or none, as `state_store.commit` does. A tensor is copied, since it may be a view of an input."""
        steps: list[Callable[[], object]] = []
        for path, given in values.items():
            value = given.clone() if torch.is_tensor(given) else given
            attributes, name = self._place(path)
            if not is_attribute(name):
                steps.append(functools.partial(operator.setitem, attributes.setdefault(_INNER, {}), name, value))
                continue
            is_buffer = value is None or torch.is_tensor(value)
            home, other = (attributes["_buffers"], attributes) if is_buffer else (attributes, attributes["_buffers"])
            steps += [functools.partial(operator.setitem, home, name, value), functools.partial(other.pop, name, None)]
        collections.deque(map(operator.call, steps), maxlen=0)

    def load(self, values: Mapping[str, StateValue]) -> None:
        """Write NumPy's values, on the device of the module's weights."""
        weights = [*self._module.parameters(), *self._module.buffers()]
        device = weights[0].device if weights else "cpu"

        def converted(value: StateValue) -> Any:
            return to_tensor(np.array(value)).to(device) if isinstance(value, np.ndarray) else value

        self.write({path: converted(value) for path, value in values.items()})
