"""What `torch.save` wrote of tensors and plain data, in the zip format or in the one from before torch 1.6."""

from __future__ import annotations

import io
from collections.abc import Sequence
from typing import Any

import numpy as np

from tracedmodule.compat.allowance import Allowance, malformed, quoted
from tracedmodule.compat.pickled_arrays import ARRAY_CALLS, PickledArray, PickledDType
from tracedmodule.compat.torch.pickles import Device, TorchUnpickler, read_pickle, storage_dtype
from tracedmodule.compat.torch.tensors import QuantizedTensor, Storage, Tensors
from tracedmodule.compat.torch.zip_archive import MAX_TEXT, ZipArchive
from tracedmodule.compat.unpickler import Global, Unpickled, Unpickler
from tracedmodule.errors import CorruptFileError, FormatError
from tracedmodule.ops.dtypes import Array
from tracedmodule.utils import byte_streams
from tracedmodule.utils.byte_streams import File, Source

OLD_MAGIC = b"\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19"  # the number that the older format pickles first
_COUNT = 8  # bytes of the number of elements before each of its storages
_DICTS = ("collections.OrderedDict", "collections.Counter")


def load_weights(f: File) -> Any:
    """Read a `torch.save` checkpoint from a path or a binary stream, without torch, running nothing that it names.

    It comes back as the dicts, lists, numbers and strings that were saved, with a NumPy array for each tensor. Tied
    tensors are one array, a quantised one becomes float32, and a dtype or a device becomes its name.
    Raises `FormatError` for anything else, such as a whole pickled module.
    """
    with byte_streams.opened(f) as source:
        head = source.read(0, 32)
        if head.startswith(b"PK\x03\x04"):
            value, allowance = _from_zip(source)
        elif head.startswith(b"\x80") and OLD_MAGIC in head:
            value, allowance = _from_old_format(source, head.index(OLD_MAGIC))
        else:
            raise FormatError(f"it is not a checkpoint from torch.save; it starts with {head[:16]!r}")
        return _Converter(allowance).plain(value, 0)


def _from_zip(source: Source) -> Unpickled:
    archive = ZipArchive(source, mmap=False)  # nothing could warn the arrays' user if the file were saved again
    if archive.kind() != "checkpoint":
        raise FormatError("it holds a model, and is not a checkpoint. tm.load(f).state_dict() gives its weights")
    with archive.checking():
        return read_pickle(archive, reader=_CheckpointUnpickler)


class _CheckpointUnpickler(TorchUnpickler):
    def call(self, name: str, args: tuple[Any, ...]) -> Any:
        if name in ARRAY_CALLS:
            return ARRAY_CALLS[name](*args)
        self.count_copies([item for part in args if type(part) in (list, tuple, dict) for item in part])
        match name, args:
            case "torch.Size", (tuple() | list() as sizes,):
                return tuple(sizes)
            case "builtins.set" | "builtins.frozenset", (list(items),):
                return set(map(self.key, items))
            case "builtins.bytearray", () | (bytes(),):
                return bytes(*args)
            case "collections.defaultdict", () | (Global() | None,):
                return {}
            case _, (list() | dict() as pairs,) if name in _DICTS:
                return {self.key(key): value for key, value in (pairs.items() if isinstance(pairs, dict) else pairs)}
        return super().call(name, args)

    def build(self, target: Any, state: Any) -> None:
        if not isinstance(target, PickledArray | PickledDType):
            return super().build(target, state)
        self.count_copies(state if type(state) is tuple else ())
        target.__setstate__(state)

    def key(self, key: Any) -> Any:
        return key.item() if isinstance(key, np.generic) else super().key(key)

    def unknown(self, name: str) -> FormatError:
        return _not_data(name)


def _not_data(name: str) -> FormatError:
    return FormatError(
        f"the checkpoint names {quoted(name)}, which is neither a dense tensor nor plain data; it was neither imported "
        "nor called. Load the file with torch if you trust it, and save only the state_dict()"
    )


class _OldUnpickler(_CheckpointUnpickler):
    def persistent(self, identity: Any) -> Storage:
        match identity:
            case ("storage", _, _, _, _, None):  # the last part was for a view of another storage
                return super().persistent(identity[:-1])
            case ("module", Global(name=name), *_):
                raise _not_data(name)
        raise malformed("it refers to something outside itself that is not a whole storage")


class _StorageFinder(Unpickler):
    """Makes nothing of a pickle, but finds its end and the size of an element of each storage."""

    def __init__(self, data: io.BytesIO, size: int) -> None:
        super().__init__(data, size)
        self.item_sizes: dict[str, int] = {}

    def persistent(self, identity: Any) -> Any:
        match identity:
            case ("storage", storage_type, str(key), *_):
                self.item_sizes.setdefault(key, storage_dtype(storage_type).itemsize)
            case ("module", Global(name=name), *_):
                raise _not_data(name)

    def call(self, name: str, args: Sequence[Any]) -> dict[Any, Any]:
        return {}

    instance = call

    def key(self, key: Any) -> None:
        return None


def _from_old_format(source: Source, magic_start: int) -> Unpickled:
    """Five pickles: the magic number, a version, the machine, the value and the storages' keys. Then the storages."""
    start = source.read(0, MAX_TEXT)
    pickles = io.BytesIO(start)
    pickles.seek(magic_start + len(OLD_MAGIC) + 1)
    _, machine = (Unpickler(pickles, len(start)).load().value for _ in range(2))
    if not (type(machine) is dict and machine.get("little_endian") is True):
        raise FormatError("it was written on a big-endian machine. Load it with torch, and save it again")
    value_start, finder = pickles.tell(), _StorageFinder(pickles, len(start))
    finder.load()
    value_size = pickles.tell() - value_start
    keys = Unpickler(pickles, len(start)).load().value
    if not (type(keys) is list and all(type(key) is str for key in keys) and sorted(keys) == sorted(finder.item_sizes)):
        raise malformed("its list of storages does not match its tensors")
    spans, offset = {}, pickles.tell()
    for key in keys:
        size = int.from_bytes(source.read(offset, _COUNT), "little") * finder.item_sizes[key]
        spans[key], offset = (offset + _COUNT, size), offset + _COUNT + size
        if offset > source.size:
            raise CorruptFileError("it is cut short")
    value = start[value_start : value_start + value_size]
    del start, pickles, finder
    tensors = Tensors(lambda key: source.data(*spans[key], False, lambda read: True))
    return _OldUnpickler(value, value_size, tensors).load()


class _Converter:
    """Copies an unpickled value as a tree within the limits, with plain data in the place of the readers' records."""

    def __init__(self, allowance: Allowance) -> None:
        self._allowance = allowance
        self._dequantized: dict[QuantizedTensor, Array] = {}

    def plain(self, value: Any, depth: int) -> Any:
        self._allowance.spend(1, depth)
        match value:
            case None | int() | float() | complex() | str() | bytes() | bytearray() | np.ndarray() | np.generic():
                return value
            case list() | tuple() | set():
                return type(value)(self.plain(item, depth + 1) for item in value)
            case dict():
                return {self.plain(key, depth + 1): self.plain(item, depth + 1) for key, item in value.items()}
            case PickledArray():
                return value.array
            case PickledDType():
                return value.plain
            case QuantizedTensor():
                if value not in self._dequantized:
                    self._dequantized[value] = value.dequantized()
                return self._dequantized[value]
            case Storage(content=content, dtype=dtype):
                return content[: content.size - content.size % dtype.itemsize].view(dtype)
            case Device(name=name) | Global(name=name):
                return name
        raise _not_data(getattr(value, "class_name", "an object"))
