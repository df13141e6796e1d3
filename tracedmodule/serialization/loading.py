"""Loading a model of any format. Each reader is imported when a file first needs it."""

from __future__ import annotations

import io
from collections.abc import Collection
from importlib import import_module
from typing import NamedTuple

from tracedmodule.backends.registry import get_backend
from tracedmodule.errors import FormatError
from tracedmodule.graph.module_base import all_modules
from tracedmodule.runtime.traced_module import TracedModule, runtime_of
from tracedmodule.serialization import requirements, sniffing
from tracedmodule.utils import byte_streams
from tracedmodule.utils.byte_streams import File, Source
from tracedmodule.utils.garbage_collection import collect_if_worthwhile, collector_paused, note_memory

_DESCRIPTIONS = {
    "tm": "a .tm file",
    "megengine": "a pickle, perhaps MegEngine's",
    "torchscript": "a TorchScript archive",
    "pt2": "a .pt2 archive",
}
FORMATS = tuple(_DESCRIPTIONS)
# For each kind of torch archive, the module whose `read(archive, *, strict)` gives its model.
_ARCHIVE_READERS = {
    "torchscript": "tracedmodule.compat.torch.script.reader",
    "pt2": "tracedmodule.compat.torch.exported.reader",
}
# The system can take back a mapped file's pages, so only a few dropped models together are worth a collection.
_MAPPED_COST = 12 * 2**20


class Loaded(NamedTuple):
    model: TracedModule
    format: str
    version: int | None = None
    writer: str | None = None


def _check_allowed(found: str, formats: Collection[str]) -> None:
    if found not in formats:
        raise FormatError(f"it is {_DESCRIPTIONS[found]}, and formats={tuple(formats)} does not allow {found!r}")


def _read_archive(source: Source, *, verify: bool, mmap: bool, strict: bool, formats: Collection[str]) -> Loaded:
    from tracedmodule.compat.torch.zip_archive import ZipArchive

    archive = ZipArchive(source, verify=verify, mmap=mmap)
    found = archive.kind()
    if found == "checkpoint":
        raise FormatError(f"it is {sniffing.CHECKPOINT}.")
    _check_allowed(found, formats)
    with archive.checking():
        return Loaded(import_module(_ARCHIVE_READERS[found]).read(archive, strict=strict), found)


def read(source: Source, *, verify: bool, mmap: bool | None, strict: bool, formats: Collection[str]) -> Loaded:
    """Load from a source. With `mmap` None, a .tm file's weights are not read, and zeros stand for them."""
    found = sniffing.format_of(source)
    if found == "zip":
        return _read_archive(source, verify=verify, mmap=mmap is not False, strict=strict, formats=formats)
    _check_allowed(found, formats)
    if found == "megengine":
        from tracedmodule.compat.megengine import reader

        reader.check_start(source.read(0, reader.START))
        model = reader.read(source.read(0, source.size), strict=strict)
        if strict:
            requirements.require_registered(all_modules(model))
        return Loaded(model, found)
    from tracedmodule.serialization import reading

    model, version, writer = reading.read(source, verify=verify, mmap=mmap, strict=strict)
    return Loaded(model, found, version, writer)


def load(
    f: File,
    *,
    backend: str = "numpy",
    verify: bool = True,
    mmap: bool = True,
    strict: bool = True,
    formats: Collection[str] = FORMATS,
) -> TracedModule:
    """Open a .tm file, a TorchScript or .pt2 archive, or a MegEngine pickle, from a path or a binary stream.

    Nothing that the file names is imported or run. Raises `FormatError` or `MissingDefinitionError`; the operating
    system's errors pass through.

    Args:
        f: A path or a binary stream. The content decides the format, and not the name.
        backend: What the model runs on: `"numpy"`, `"torch"`, `"onnxruntime"`, `"onnxruntime-frozen"`, or your own.
        verify: Whether to check the digests of the weights.
        mmap: Whether to map a large file into memory, instead of reading it.
        strict: With False, a model opens although user code is missing or another library's op is not supported. It
            raises when that part runs.
        formats: The formats that may be opened.
    """
    formats = (formats,) if isinstance(formats, str) else formats
    if unknown := set(formats) - set(FORMATS):
        raise ValueError(f"formats may name {FORMATS}, not {sorted(unknown)}")
    get_backend(backend)
    collect_if_worthwhile()
    with byte_streams.opened(f) as source, collector_paused():
        model = read(source, verify=verify, mmap=bool(mmap), strict=strict, formats=formats).model
    note_memory(model, _MAPPED_COST if source.is_mapped else source.size)
    runtime_of(model).backend = backend
    return model


def loads(
    data: bytes | bytearray | memoryview,
    *,
    backend: str = "numpy",
    verify: bool = True,
    strict: bool = True,
    formats: Collection[str] = FORMATS,
) -> TracedModule:
    """`load` from bytes. The weights are copied out of them."""
    stream = io.BytesIO(data)
    stream.name = "the data"
    return load(stream, backend=backend, verify=verify, strict=strict, formats=formats)
