"""A golden file without its weights: a .tm file in which a digest stands for each weight.

Its record holds the whole file's record, unchanged. With the weights put back, that file is loaded as any other.
"""

from __future__ import annotations

import hashlib
import io
from collections.abc import Iterator
from pathlib import Path

import msgpack
import numpy as np

from tracedmodule.errors import CorruptFileError
from tracedmodule.graph.module_base import all_modules, holdings
from tracedmodule.nn.module import Module
from tracedmodule.ops import dtypes
from tracedmodule.ops.dtypes import Array
from tracedmodule.runtime import state_store
from tracedmodule.runtime.traced_module import TracedModule
from tracedmodule.serialization import container, record
from tracedmodule.serialization.container import VERSION_KEY, Layout, TensorInfo
from tracedmodule.utils import byte_streams

_FEATURE = "golden file without weights"  # no release has it, so `tm.load` refuses the file
# A smaller array outside `state_dict` is stored. It may be a computed table, whose last bits depend on the processor.
_LARGE = 2**20
_MOST_NAMES = 8


def _digest(array: Array) -> str:
    hasher = hashlib.sha256(f"{dtypes.name_of(array.dtype)}{array.shape}".encode())
    hasher.update(container.raw_bytes(array).data)
    return hasher.hexdigest()


def _weights(traced: TracedModule) -> dict[str, Array]:
    """By their digests. State is no weight, since a call changes it."""
    modules = all_modules(traced)
    arrays = [array for module in modules if isinstance(module, Module) for array in module.state_dict().values()]
    arrays += [
        held for part in modules for held in holdings(part) if isinstance(held, np.ndarray) and held.nbytes > _LARGE
    ]
    state = {id(cell.present) for cell in state_store.cells(traced).values()}
    distinct = {id(array): array for array in arrays if id(array) not in state}
    return {_digest(array): array for array in distinct.values()}


def _tensors(source: byte_streams.Source, layout: Layout, infos: list[TensorInfo]) -> Iterator[Array]:
    data, starts = memoryview(source.read(layout.start, layout.size)), container.tensor_starts(layout, infos)
    with container.checking_digests(layout, data, infos, starts):
        yield from (info.view(data, start) for info, start in zip(infos, starts, strict=True))


def without_weights(whole: bytes, traced: TracedModule) -> bytes:
    """From the file of `traced`."""
    with byte_streams.opened(io.BytesIO(whole)) as source:
        layout = container.read_layout(source)
        rows = record.unpack(layout.tables, int(layout.metadata[VERSION_KEY]))["tensors"]
        infos = list(map(TensorInfo.checked, rows))
        tensors = dict(zip(infos, _tensors(source, layout, infos), strict=True))
    weights = _weights(traced)
    digests = {info.key: digest for info, array in tensors.items() if (digest := _digest(array)) in weights}
    tables = record.packed({"requires": [_FEATURE], "record": layout.tables, "tensors": rows, "digests": digests})
    stored = [(info, array) for info, array in tensors.items() if info.key not in digests]
    return b"".join(container.pieces(stored, tables, layout.metadata))


def with_weights(path: Path, traced: TracedModule) -> bytes:
    """The whole file again. A weight is found in `traced` by its digest, so its name may have changed."""
    with byte_streams.opened(path) as source:
        layout = container.read_layout(source)
        if not layout.intact:
            raise CorruptFileError("it is damaged: the digest of its header and graph record is wrong")
        fields = msgpack.unpackb(layout.tables, strict_map_key=False)
        if _FEATURE not in fields["requires"]:
            raise AssertionError(f"the golden file {path} has its weights, but the test says weights=False")
        infos, digests = list(map(TensorInfo.checked, fields["tensors"])), fields["digests"]
        stored = [info for info in infos if info.key not in digests]
        arrays = {info.key: array for info, array in zip(stored, _tensors(source, layout, stored), strict=True)}
    weights = _weights(traced)
    if changed := [key for key, digest in digests.items() if digest not in weights]:
        rest = f" and {len(changed) - _MOST_NAMES} more" if len(changed) > _MOST_NAMES else ""
        raise AssertionError(
            f"the model has other weights than the golden file {path} was written with. These differ or are gone: "
            f"{', '.join(changed[:_MOST_NAMES])}{rest}. Load the same checkpoint, or seed the random weights"
        )
    arrays |= {key: weights[digest] for key, digest in digests.items()}
    tensors = [(info, arrays[info.key]) for info in infos]
    return b"".join(container.pieces(tensors, fields["record"], layout.metadata))
