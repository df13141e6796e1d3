"""Reading a file that a safetensors library has written again, with its tensors and its header in another order."""

from __future__ import annotations

import bisect
import io
import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from tracedmodule.compat import migrations
from tracedmodule.errors import CorruptFileError, FormatError
from tracedmodule.serialization import container, limits, record
from tracedmodule.serialization.container import GRAPH_KEY, VERSION_KEY, Layout, TensorInfo
from tracedmodule.utils.byte_streams import Source

_CHANGED = (
    "it was written again by another tool, such as the safetensors library, and its tensors or metadata are no longer "
    "those that were saved. To change them, open the original with tm.load, and use load_state_dict and tm.save"
)


class _Span(NamedTuple):
    start: int
    length: int


class _Original(io.RawIOBase):
    """The bytes that were saved: our header, then spans of the rewritten file in our order."""

    def __init__(self, header: bytes, source: Source, spans: list[_Span]) -> None:
        self._header, self._source, self._spans, self._position = header, source, spans, 0
        self._starts = list(itertools.accumulate((span.length for span in spans), initial=len(header)))

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._starts[-1])[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        index = bisect.bisect_right(self._starts, self._position) - 1
        if index < 0:
            piece = self._header[self._position : self._position + size]
        elif index < len(self._spans):
            span, within = self._spans[index], self._position - self._starts[index]
            piece = self._source.read(span.start + within, min(size, span.length - within))
        else:
            piece = b""
        self._position += len(piece)
        return piece


def _spans(entries: dict[str, Any], start: int, end: int) -> dict[str, _Span] | None:
    """Where each entry lies, if together they cover the data exactly, as in any whole safetensors file."""
    spans = {}
    for key, entry in entries.items():
        match entry:
            case {"data_offsets": [int(first), int(last)]} if first <= last:
                spans[key] = _Span(start + first, last - first)
            case _:
                return None
    for span in sorted(spans.values()):
        if span.start != start:
            return None
        start += span.length
    return spans if start == end else None


def _restored(source: Source, entries: dict[str, Any], spans: dict[str, _Span], metadata: dict[str, str]) -> Source:
    graph = spans[GRAPH_KEY]
    if entries[GRAPH_KEY].get("dtype") != "U8" or entries[GRAPH_KEY].get("shape") != [graph.length]:
        raise FormatError("the record is not a vector of bytes")
    record_size = graph.length - container.trailer_size(sum(span.length for span in spans.values()) - graph.length)
    limits.check_record(record_size)
    state = record.unpack(source.read(graph.start, record_size), migrations.FORMAT_VERSION)
    infos = sorted(map(TensorInfo.checked, state["tensors"]), key=lambda info: container.storage_rank(info.nbytes))
    for info in infos:
        if entries[info.key] != info.entry(entries[info.key]["data_offsets"][0]):
            raise FormatError(f"the tensor {info.key!r} has changed")
    header = container.header_for(infos, record_size, metadata)
    return Source(_Original(header, source, [*(spans[info.key] for info in infos), graph]), None)


def _looks_foreign(header: bytes, spans: dict[str, _Span], metadata: dict[str, str]) -> bool:
    """Whether a whole safetensors file is laid out as we would not, in a way that damage does not explain."""
    ranks = [container.storage_rank(span.length) for key, span in spans.items() if key != GRAPH_KEY]
    lacks_ours = VERSION_KEY not in metadata and container.WRITER_KEY not in metadata
    graph_is_last = list(spans)[-1:] == [GRAPH_KEY] or GRAPH_KEY not in spans
    return bool(len(header) % container.ALIGNMENT) or lacks_ours or not graph_is_last or ranks != sorted(ranks)


def read_layout(source: Source) -> tuple[Source, Layout]:
    """The layout of a file, and what to read its data from. The digests decide whether a rewritten one is the same."""
    try:
        layout = container.read_layout(source)
        if layout.intact:
            return source, layout
    except CorruptFileError:
        pass
    header, entries, metadata = container.read_header(source)
    spans = _spans(entries, len(header), source.size)
    if spans is not None:
        try:
            original = _restored(source, entries, spans, metadata)
            layout = container.read_layout(original)
            if layout.intact and layout.entries.keys() == entries.keys() - {GRAPH_KEY}:
                return original, layout
        except (FormatError, LookupError, ValueError):
            pass
        if _looks_foreign(header, spans, metadata):
            raise FormatError(_CHANGED)
    return source, container.read_layout(source)


@contextmanager
def blamed() -> Iterator[None]:
    """In a rewritten file, a tensor with a wrong digest was more likely edited than damaged."""
    try:
        yield
    except CorruptFileError as error:
        raise FormatError(_CHANGED) from error
