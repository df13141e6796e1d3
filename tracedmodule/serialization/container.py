"""The safetensors container and its trailer of digests. docs/format.md describes both."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import xxhash

from tracedmodule.errors import CorruptFileError, FormatError
from tracedmodule.ops import dtypes
from tracedmodule.ops.dtypes import Array, DType
from tracedmodule.ops.kinds import as_tensor
from tracedmodule.ops.types import MAX_RANK
from tracedmodule.serialization import limits
from tracedmodule.utils.byte_streams import Source
from tracedmodule.utils.mapped_file import Read
from tracedmodule.utils.threads import started_meanwhile

GRAPH_KEY, VERSION_KEY, WRITER_KEY = "__graph__", "tracedmodule", "tracedmodule_writer"
CHUNK = 16 * 2**20
_DIGEST, ALIGNMENT = 8, 64
CODES = {
    "bool": "BOOL", "int8": "I8", "int16": "I16", "int32": "I32", "int64": "I64", "uint8": "U8", "uint16": "U16",
    "uint32": "U32", "uint64": "U64", "float16": "F16", "bfloat16": "BF16", "float32": "F32", "float64": "F64",
}  # fmt: skip


@lru_cache(maxsize=1024, typed=True)
def _size_in_bytes(dtype: str, /, *shape: int) -> int | None:
    """None if no array has this dtype and shape. NumPy multiplies an empty array's other sizes too."""
    if dtype not in dtypes.NAMES or len(shape) > MAX_RANK or any(type(n) is not int or n < 0 for n in shape):
        return None
    return math.prod(shape) * dtypes.from_name(dtype).itemsize if math.prod(filter(None, shape)) < 2**58 else None


class TensorInfo(NamedTuple):
    key: str
    dtype: DType
    shape: tuple[int, ...]
    nbytes: int

    @classmethod
    def of(cls, key: str, array: Array) -> TensorInfo:
        return cls(key, as_tensor(array).dtype, array.shape, array.nbytes)

    @classmethod
    def checked(cls, row: object) -> TensorInfo:
        """From a row of the record's tensor table."""
        if type(row) is not list or [*map(type, row)] != [str, str, list]:
            raise FormatError("a row of the tensor table is malformed")
        key, dtype, shape = row
        nbytes = _size_in_bytes(dtype, *shape)
        if nbytes is None:
            raise FormatError(f"the tensor {key!r} has an unknown dtype or an impossible shape")
        return cls(key, dtypes.from_name(dtype), tuple(shape), nbytes)

    def entry(self, start: int) -> dict[str, Any]:
        """The header's entry. Complex numbers, which most safetensors readers lack, are stored as their bytes."""
        code = CODES.get(dtypes.name_of(self.dtype))
        shape = [*self.shape] if code else [*self.shape, self.dtype.itemsize]
        return {"dtype": code or "U8", "shape": shape, "data_offsets": [start, start + self.nbytes]}

    def view(self, data: Any, start: int = 0) -> Array:
        return np.ndarray(self.shape, _little_endian(self.dtype), data, start).astype(self.dtype, copy=False)


def _little_endian(dtype: DType) -> DType:
    return dtype if np.little_endian else dtype.newbyteorder("<")


def raw_bytes(array: Array) -> Array:
    """The little-endian, C-order bytes of an array; no copy if it is already so."""
    return array.astype(_little_endian(dtypes.as_dtype(array.dtype)), copy=False).ravel().view(np.uint8)


def _digest(*parts: Any) -> bytes:
    hasher = xxhash.xxh3_64()
    for part in parts:
        hasher.update(part)
    return hasher.intdigest().to_bytes(_DIGEST, "little")


def trailer_size(data_size: int) -> int:
    return (-(-data_size // CHUNK) + 1) * _DIGEST


def storage_rank(nbytes: int) -> int:
    """Tensors whose length has the largest power of two as a factor go first, so each is aligned without gaps."""
    return -math.gcd(nbytes, ALIGNMENT)


def header_for(ordered: Sequence[TensorInfo], record_size: int, metadata: Mapping[str, str]) -> bytes:
    """A file's bytes up to the data, for tensors in their stored order."""
    entries: dict[str, Any] = {"__metadata__": dict(sorted(metadata.items()))}
    size = 0
    for info in ordered:
        entries[info.key] = info.entry(size)
        size += info.nbytes
    length = record_size + trailer_size(size)
    entries[GRAPH_KEY] = {"dtype": "U8", "shape": [length], "data_offsets": [size, size + length]}
    text = json.dumps(entries, ensure_ascii=False, separators=(",", ":")).encode()
    text += b" " * (-(len(text) + 8) % ALIGNMENT)
    limits.check_header(len(text))
    return len(text).to_bytes(8, "little") + text


def pieces(tensors: Sequence[tuple[TensorInfo, Array]], tables: bytes, metadata: Mapping[str, str]) -> Iterator[Any]:
    """The file's bytes, piece by piece. Tensors are not copied."""
    ordered = sorted(tensors, key=lambda tensor: storage_rank(tensor[0].nbytes))
    size = sum(info.nbytes for info, _ in ordered)
    header = header_for([info for info, _ in ordered], len(tables), metadata)
    yield header
    digests, hasher, filled = bytearray(), xxhash.xxh3_64(), 0
    for _, array in ordered:
        data = raw_bytes(array).data
        while data:
            piece, data = data[: CHUNK - filled % CHUNK], data[CHUNK - filled % CHUNK :]
            hasher.update(piece)
            yield piece
            filled += len(piece)
            if filled % CHUNK == 0 or filled == size:
                digests += hasher.intdigest().to_bytes(_DIGEST, "little")
                hasher.reset()
    yield tables
    yield digests + _digest(header, tables, digests)


class Layout(NamedTuple):
    """A file's parts, apart from the tensors' bytes. `intact` says whether the digest over them is right."""

    entries: dict[str, Any]
    metadata: dict[str, str]
    start: int  # of the tensor data
    size: int  # of the tensor data
    tables: bytes
    digests: bytes
    intact: bool

    def digest_of(self, index: int) -> bytes:
        return self.digests[index * _DIGEST : (index + 1) * _DIGEST]


def data_check(layout: Layout) -> Callable[[Read], bool]:
    """A test of whether a file still has the tensor data that the digests describe."""
    bare = layout._replace(entries={}, metadata={}, tables=b"")  # the test lives as long as the model

    def is_intact(read: Read) -> bool:
        offsets = range(0, bare.size, CHUNK)
        chunks = (read(bare.start + offset, min(CHUNK, bare.size - offset)) for offset in offsets)
        return all(_digest(chunk) == bare.digest_of(index) for index, chunk in enumerate(chunks))

    return is_intact


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) != len(pairs):
        raise ValueError("a key is repeated")
    return found


def parse_header(source: Source) -> tuple[bytes, dict[str, Any], dict[str, str]]:
    """The header of any safetensors file: its bytes, its entries and its metadata."""
    length = int.from_bytes(source.read(0, 8), "little")
    limits.check_header(length)
    if 8 + length > source.size:
        raise CorruptFileError(f"it is cut short: it has {source.size:,} bytes, and its header alone needs more")
    header = source.read(0, 8 + length)
    try:
        entries = json.loads(header[8:].decode(), object_pairs_hook=_unique)
    except (ValueError, RecursionError) as error:
        raise CorruptFileError(f"it is damaged: its header is not valid JSON ({error})") from None
    metadata = entries.pop("__metadata__", None) or {}
    if type(metadata) is not dict or any(type(value) is not str for value in metadata.values()):
        raise CorruptFileError("it is damaged: its metadata is not a map of strings")
    return header, entries, metadata


def read_header(source: Source) -> tuple[bytes, dict[str, Any], dict[str, str]]:
    header, entries, metadata = parse_header(source)
    if VERSION_KEY not in metadata and GRAPH_KEY not in entries:
        raise FormatError(
            "it is a bare safetensors file, which has weights but no graph. Trace the model that they belong to"
        )
    return header, entries, metadata


def read_layout(source: Source) -> Layout:
    """Read all but the tensors of a source that starts as safetensors does. This is the same in every version."""
    header, entries, metadata = read_header(source)
    match entries.pop(GRAPH_KEY, None):
        case {"dtype": "U8", "shape": [int(length)], "data_offsets": [int(size), int(end)]} if (
            size >= 0 and length == end - size >= trailer_size(size)
        ):
            expected = len(header) + end
        case _:
            raise CorruptFileError(f"it is damaged: its {GRAPH_KEY} entry is missing or malformed")
    if source.size != expected:
        fault = "is cut short" if source.size < expected else "has bytes after its end"
        raise CorruptFileError(f"it {fault}: it has {source.size:,} bytes, and its header describes {expected:,}")
    split = length - trailer_size(size)
    limits.check_record(split)
    tables, trailer = source.read(len(header) + size, split), source.read(len(header) + size + split, length - split)
    digests = trailer[:-_DIGEST]
    intact = _digest(header, tables, digests) == trailer[-_DIGEST:]
    return Layout(entries, metadata, len(header), size, tables, digests, intact)


def tensor_starts(layout: Layout, infos: Sequence[TensorInfo]) -> list[int]:
    """Where each tensor starts in the data. The header must agree with the table, and cover the data exactly."""
    if len(infos) != len(layout.entries) or {info.key for info in infos} != layout.entries.keys():
        raise FormatError("the header and the tensor table list other tensors")
    starts = []
    for info in infos:
        entry = layout.entries[info.key]
        starts.append(start := entry["data_offsets"][0])
        if type(start) is not int or entry != info.entry(start):
            raise FormatError(f"the header's entry for the tensor {info.key!r} does not match its dtype and shape")
    end = 0
    for start, nbytes, info in sorted(zip(starts, [info.nbytes for info in infos], infos, strict=True)):
        if start != end or (layout.start + start) % min(info.dtype.itemsize, 8):
            raise FormatError(f"the tensor {info.key!r} overlaps another, follows a gap, or is not aligned")
        end += nbytes
    if end != layout.size:
        raise FormatError("the tensors do not cover the file's data exactly")
    return starts


@contextmanager
def checking_digests(
    layout: Layout, data: memoryview, infos: Sequence[TensorInfo], starts: Sequence[int]
) -> Iterator[None]:
    """Compare every chunk of the tensor data with its digest. Other cores start on that while the block runs."""
    count = len(layout.digests) // _DIGEST
    found: list[bytes] = [b""] * count
    pending = iter(range(count))

    def work() -> None:
        for index in pending:
            found[index] = _digest(data[index * CHUNK : (index + 1) * CHUNK])

    with started_meanwhile(work, count):
        yield
    for index, digest in enumerate(found):
        if digest != layout.digest_of(index):
            spans = zip(infos, starts, strict=True)
            keys = [info.key for info, start in spans if start // CHUNK <= index <= (start + info.nbytes - 1) // CHUNK]
            listed = ", ".join(map(repr, keys[:4])) + (f" and {len(keys) - 4} more" if len(keys) > 4 else "")
            raise CorruptFileError(f"it is damaged: a digest is wrong, for the data that holds {listed}")
