"""The weights in a MegEngine checkpoint or module."""

from __future__ import annotations

import io
import os
import shutil
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any, BinaryIO

import numpy as np

from tracedmodule.compat.allowance import Allowance
from tracedmodule.compat.megengine.placeholders import Placeholder, StoredModule, StoredTensor
from tracedmodule.compat.megengine.structures import Structures, mapped
from tracedmodule.compat.megengine.unpickler import START, check_start, unpickle
from tracedmodule.compat.unpickler import Global
from tracedmodule.errors import FormatError
from tracedmodule.ops.dtypes import Array
from tracedmodule.utils.streams import stream_errors

# MegEngine's `state_dict` makes vectors of these modules' tensors.
_FLATTENED = ("BatchNorm1d", "BatchNorm2d", "SyncBatchNorm", "GroupNorm", "InstanceNorm", "LayerNorm")


def load_weights(f: str | os.PathLike[str] | BinaryIO) -> Any:
    """Read a MegEngine checkpoint or module from a path or a binary stream, running nothing that it names.

    A checkpoint comes back as the dicts, lists, numbers and strings that were saved, with a NumPy array for each
    tensor. A module, traced or not, comes back as its `state_dict()`: arrays by dotted path, in MegEngine's shapes.
    A quantised tensor is its integers. Raises `FormatError` for anything else.
    """
    if isinstance(f, io.TextIOBase):
        raise FormatError("the stream is in text mode; open it with 'rb'")
    with open(f, "rb") if isinstance(f, str | os.PathLike) else nullcontext(f) as stream:
        value, allowance = unpickle(_whole(stream))

    def convert(found: Placeholder) -> Any:
        if isinstance(found, StoredModule):
            return dict(_named_arrays(found, "", False, allowance, 0))
        return found.array if isinstance(found, StoredTensor) else None

    weights = mapped(Structures(allowance).plain(value, convert), lambda v: v.name if type(v) is Global else v)
    if not isinstance(weights, dict | list | tuple | np.ndarray):
        raise FormatError("this pickle holds neither a checkpoint nor a module")
    return weights


def _whole(stream: BinaryIO) -> bytes:
    """All of a stream, unless its start shows that it is not ours to read."""
    data = io.BytesIO()
    with stream_errors():
        while data.tell() < START and data.write(stream.read(START - data.tell())):
            pass
        check_start(data.getvalue())
        shutil.copyfileobj(stream, data)
    return data.getvalue()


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
