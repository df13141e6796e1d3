"""The zip container that all of torch's files share, read within limits."""

from __future__ import annotations

import io
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property, partial
from typing import NamedTuple, Protocol

import numpy as np

from tracedmodule.compat.allowance import malformed, quoted
from tracedmodule.errors import CorruptFileError, FormatError
from tracedmodule.utils.mapped_file import Read
from tracedmodule.utils.threads import started_meanwhile

MAX_ENTRIES = 200_000
MAX_DIRECTORY = 64 * 2**20  # bytes of the list of entries
MAX_TEXT = 256 * 2**20  # bytes of one entry that is not a tensor's data
# All entries together may unpack to UNPACKED_BASE bytes, and UNPACKED_RATIO more for each byte of the file.
UNPACKED_BASE, UNPACKED_RATIO = 256 * 2**20, 20
_LOCAL_HEADER = struct.Struct("<4s22xHH")  # the signature, then the lengths of the name and the extra field
_PIECE, _LARGE = 2**22, 2**16


class Bytes(Protocol):
    """What an archive is read from."""

    @property
    def size(self) -> int: ...
    def read(self, offset: int, length: int) -> bytes: ...
    def data(self, offset: int, length: int, mmap: bool, is_intact: Callable[[Read], bool]) -> memoryview: ...


class _Nested(NamedTuple):
    """An entry that is an archive itself."""

    content: memoryview

    @property
    def size(self) -> int:
        return len(self.content)

    def read(self, offset: int, length: int) -> bytes:
        return bytes(self.content[offset : offset + length])

    def data(self, offset: int, length: int, mmap: bool, is_intact: Callable[[Read], bool]) -> memoryview:
        return self.content[offset : offset + length]


class _DirectoryStream(io.RawIOBase):
    """What `zipfile` lists the entries from. It reads the whole list at once, so that read has a limit."""

    def __init__(self, source: Bytes) -> None:
        self.source, self.position = source, 0

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self.position, self.source.size)[whence]
        if position < 0:
            raise OSError("the position is before the start")
        self.position = position
        return position

    def read(self, size: int = -1) -> bytes:
        length = self.source.size - self.position if size < 0 else min(size, self.source.size - self.position)
        if length > MAX_DIRECTORY:
            raise FormatError(f"its list of entries has {length:,} bytes, which is over the limit of {MAX_DIRECTORY:,}")
        data = self.source.read(self.position, length) if length > 0 else b""
        self.position += len(data)
        return data


class _Span(NamedTuple):
    """Where a plainly stored entry lies in the file."""

    start: int
    size: int
    crc: int


def _is_intact(spans: Mapping[str, _Span], read: Read) -> bool:
    """Whether the file still has the bytes of the entries that were mapped."""
    for span in spans.values():
        crc = 0
        for offset in range(0, span.size, _PIECE):
            crc = zlib.crc32(read(span.start + offset, min(_PIECE, span.size - offset)), crc)
        if crc != span.crc:
            return False
    return True


def _listed(source: Bytes) -> list[zipfile.ZipInfo]:
    try:
        entries = zipfile.ZipFile(_DirectoryStream(source)).infolist()
    except (zipfile.BadZipFile, NotImplementedError, ValueError, OverflowError, struct.error):
        raise CorruptFileError("it is a zip archive that is damaged or cut short") from None
    if len(entries) > MAX_ENTRIES:
        raise FormatError(f"it has {len(entries):,} entries, which is over the limit of {MAX_ENTRIES:,}")
    if sum(entry.compress_size for entry in entries) > source.size:
        raise CorruptFileError("it is damaged: its entries overlap, or are larger than the file")
    unpacked, limit = sum(entry.file_size for entry in entries), UNPACKED_BASE + UNPACKED_RATIO * source.size
    if unpacked > limit:
        raise FormatError(f"it unpacks to {unpacked:,} bytes, which is over the limit of {limit:,} for its size")
    return [entry for entry in entries if not entry.filename.endswith("/")]


def _by_name(entries: list[zipfile.ZipInfo]) -> dict[str, zipfile.ZipInfo]:
    """The entries by their names under the one folder that holds them all, if there is one."""
    folders = {"".join(entry.filename.partition("/")[:2]) for entry in entries}
    root = folders.pop() if len(folders) == 1 else ""
    named = {entry.filename.removeprefix(root if root.endswith("/") else ""): entry for entry in entries}
    if len(named) != len(entries):
        raise malformed("two of its entries have one name")
    return named


class ZipArchive:
    """The entries of a torch archive, named without their root folder. Read all that you need while the file is open.

    With `verify` off, the CRCs of plainly stored tensors are skipped.
    """

    def __init__(self, source: Bytes, *, verify: bool = True, mmap: bool = True) -> None:
        self._source, self._verify, self._mmap = source, verify, mmap
        self._entries = _by_name(_listed(source))
        self._has_crcs = any(entry.CRC for entry in self._entries.values())  # torch can be told to write none
        self._mapped: dict[str, _Span] = {}
        self._checked: set[str] = set()  # or being checked
        self.size = source.size

    def __contains__(self, name: str) -> bool:
        return name in self._entries

    def names(self, folder: str = "") -> list[str]:
        """The whole names of the entries under a folder, such as "code/"."""
        return [name for name in self._entries if name.startswith(folder)]

    def size_of(self, name: str) -> int:
        return self._entry(name).file_size

    def kind(self) -> str:
        """ "torchscript", "pt2" or "checkpoint". Any other zip is named in a `FormatError`."""
        if "serialized_exported_program.json" in self or "archive_format" in self:
            return "pt2"
        if ".data/extern_modules" in self:
            raise FormatError("it is a torch.package, which holds Python code. Load it with torch, then trace it.")
        if "data.pkl" in self:
            return "torchscript" if "constants.pkl" in self else "checkpoint"
        if "model.json" in self:
            raise FormatError("it is TorchScript of 2019, and archives from torch 1.5 on are read. Save it again.")
        raise FormatError("it is a zip archive, such as an .npz file, and holds neither TorchScript nor a .pt2 model.")

    def read(self, name: str, limit: int = MAX_TEXT) -> bytes:
        """A copy of an entry that may have `limit` bytes at most."""
        entry = self._entry(name)
        if entry.file_size > limit:
            raise FormatError(f"{quoted(name)} has {entry.file_size:,} bytes, which is over the limit of {limit:,}")
        return self._unpacked(entry)

    def data(self, name: str) -> memoryview:
        """An entry as writable memory: the file's own pages, where the file is large and stores the entry plainly."""
        entry = self._entry(name)
        if entry.compress_type != zipfile.ZIP_STORED:
            return np.frombuffer(self._unpacked(entry), np.uint8).copy().data
        content = self._stored(name)
        if self._verify and name not in self._checked:
            self._check(entry, content)
        return content

    @contextmanager
    def checking(self) -> Iterator[None]:
        """Check the CRCs of the large, plainly stored entries. Other cores start on that while the block runs."""
        stored = (name for name, entry in self._entries.items() if entry.compress_type == zipfile.ZIP_STORED)
        large = [name for name in stored if self._verify and self.size_of(name) >= _LARGE]
        large.sort(key=self.size_of, reverse=True)  # a helper waits for Python's lock after each entry
        pending = iter([(self._entries[name], self._stored(name)) for name in large])
        self._checked.update(large)
        damaged: list[zipfile.ZipInfo] = []

        def work() -> None:
            damaged.extend(entry for entry, content in pending if not self._is_sound(entry, content))

        try:
            with started_meanwhile(work, len(large)):
                yield
        finally:  # damage may be the cause of the block's own error
            if damaged:
                raise _damaged(damaged[0])

    def nested(self, name: str) -> ZipArchive:
        """An entry that is an archive. The entry's own CRC covers its tensors."""
        return ZipArchive(_Nested(self.data(name)), verify=False)

    def files(self, folder: str) -> dict[str, bytes]:
        """The entries under a folder, by their names inside it."""
        return {name.removeprefix(folder): self.read(name) for name in self.names(folder)}

    def _stored(self, name: str) -> memoryview:
        if name not in self._mapped:
            entry = self._entries[name]
            self._mapped[name] = _Span(self._start(entry), entry.compress_size, entry.CRC)
        start, size, _ = self._mapped[name]
        return self._whole[start : start + size]

    @cached_property
    def _whole(self) -> memoryview:
        # Without CRCs, a later change of the file could not be told from a `touch`.
        return self._source.data(0, self.size, self._mmap and self._has_crcs, partial(_is_intact, self._mapped))

    def _entry(self, name: str) -> zipfile.ZipInfo:
        if name not in self._entries:
            raise malformed(f"it lacks the entry {quoted(name)}")
        return self._entries[name]

    def _start(self, entry: zipfile.ZipInfo) -> int:
        """Where an entry's data begins."""
        if entry.flag_bits & 1 or entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise FormatError(f"{quoted(entry.filename)} is encrypted, or compressed in a way that torch does not use")
        if not 0 <= entry.header_offset <= self.size - _LOCAL_HEADER.size:
            raise _damaged(entry)
        signature, name_length, extra_length = _LOCAL_HEADER.unpack_from(self._whole, entry.header_offset)
        start: int = entry.header_offset + _LOCAL_HEADER.size + name_length + extra_length
        if signature != b"PK\x03\x04" or start + entry.compress_size > self.size:
            raise _damaged(entry)
        return start

    def _unpacked(self, entry: zipfile.ZipInfo) -> bytes:
        start = self._start(entry)
        content = bytes(self._whole[start : start + entry.compress_size])
        if entry.compress_type == zipfile.ZIP_DEFLATED:
            try:
                content = zlib.decompressobj(-zlib.MAX_WBITS).decompress(content, entry.file_size + 1)
            except zlib.error:
                raise _damaged(entry) from None
        self._check(entry, content)
        return content

    def _check(self, entry: zipfile.ZipInfo, content: bytes | memoryview) -> None:
        if not self._is_sound(entry, content):
            raise _damaged(entry)

    def _is_sound(self, entry: zipfile.ZipInfo, content: bytes | memoryview) -> bool:
        return len(content) == entry.file_size and (not self._has_crcs or zlib.crc32(content) == entry.CRC)


def _damaged(entry: zipfile.ZipInfo) -> CorruptFileError:
    return CorruptFileError(f"it is damaged: the entry {quoted(entry.filename)} has a wrong CRC, size or place")
