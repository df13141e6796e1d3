"""The weights in a MegEngine checkpoint or module."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from tracedmodule.compat.megengine.errors import Allowance
from tracedmodule.compat.megengine.stand_ins import StandIn, StoredModule, StoredTensor
from tracedmodule.compat.megengine.structures import Structures
from tracedmodule.compat.megengine.unpickler import unpickle
from tracedmodule.errors import FormatError
from tracedmodule.ops.dtypes import Array
from tracedmodule.serialization import sources

# MegEngine's `state_dict` makes vectors of these modules' tensors.
_FLATTENED = ("BatchNorm1d", "BatchNorm2d", "SyncBatchNorm", "GroupNorm", "InstanceNorm", "LayerNorm")


def load_weights(f: sources.File) -> Any:
    """Read a MegEngine checkpoint or module from a path or a binary stream, running nothing that it names.

    A checkpoint comes back as the dicts, lists, numbers and strings that were saved, with a NumPy array for each
    tensor. A module, traced or not, comes back as its `state_dict()`: arrays by dotted path, in MegEngine's shapes.
    A quantised tensor is its integers. Raises `FormatError` for anything else.
    """
    with sources.opened(f) as source:
        value, allowance = unpickle(source.read(0, source.size))

        def convert(found: StandIn) -> Any:
            if isinstance(found, StoredModule):
                return dict(_named_arrays(found, "", False, allowance, 0))
            return found.array if isinstance(found, StoredTensor) else None

        weights = Structures(allowance).plain(value, convert)
        if not (isinstance(weights, dict | list | tuple) or hasattr(weights, "dtype")):
            raise FormatError("this pickle holds neither a checkpoint nor a module")
        return weights


def _named_arrays(value: Any, path: str, flat: bool, allowance: Allowance, depth: int) -> Iterator[tuple[str, Array]]:
    allowance.spend(1 + len(path) // 100, depth)
    if isinstance(value, StoredTensor):
        yield path, value.array.ravel() if flat else value.array
        return
    if isinstance(value, StoredModule):
        value, flat = value.state, not value.is_users and value.kind in _FLATTENED
    items = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list | tuple) else ()
    for key, item in items:
        if isinstance(key, str | int):
            yield from _named_arrays(item, f"{path}.{key}" if path else str(key), flat, allowance, depth + 1)
