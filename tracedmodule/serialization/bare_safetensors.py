"""The tensors of any safetensors file, for use as a model's new weights."""

from __future__ import annotations

import numpy as np

from tracedmodule.errors import CorruptFileError, FormatError
from tracedmodule.ops.dtypes import Array
from tracedmodule.serialization import container
from tracedmodule.serialization.container import CODES, GRAPH_KEY, TensorInfo
from tracedmodule.utils.byte_streams import Source

_NAMES = {code: name for name, code in CODES.items()}


def is_safetensors(source: Source) -> bool:
    head = source.read(0, 9)
    return head[4:] == b"\0\0\0\0{"


def read_tensors(source: Source) -> dict[str, Array]:
    """Each tensor by its key, read into memory."""
    header, entries, _ = container.parse_header(source)
    if GRAPH_KEY in entries:
        raise FormatError("it is a .tm file, which holds a model. tm.load(f).state_dict() gives its weights")
    places = [_place(key, entry) for key, entry in entries.items()]
    size = source.size - len(header)
    if sum(info.nbytes for info, _ in places) > size or any(start + info.nbytes > size for info, start in places):
        raise CorruptFileError("it is cut short, or its tensors overlap")
    tensors = {}
    for info, start in places:
        data = np.empty(info.nbytes, np.uint8).data
        source.fill(data, len(header) + start)
        tensors[info.key] = info.view(data)
    return tensors


def _place(key: str, entry: object) -> tuple[TensorInfo, int]:
    match entry:
        case {"dtype": str(code), "shape": list(shape), "data_offsets": [int(start), int(end)]} if start >= 0:
            info = TensorInfo.checked([key, _NAMES.get(code, code), shape])
            if end - start == info.nbytes:
                return info, start
    raise CorruptFileError(f"it is damaged: its entry for the tensor {key!r} is malformed")
