"""Telling from its first bytes what a file is."""

from __future__ import annotations

from tracedmodule.errors import CorruptFileError, FormatError
from tracedmodule.serialization import limits
from tracedmodule.utils.byte_streams import Source

CHECKPOINT = (
    "a checkpoint from torch.save, which has weights and no graph. tm.compat.torch.load_weights reads its weights; "
    "to get a graph, load the model with torch and trace it"
)
_OLD_TORCH = b"\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19"  # the number that the older torch.save pickles first
_PREFIXES = {
    b"version https://git-lfs": "a Git LFS pointer, not the file that it points to. Run `git lfs pull`",
    b"\x93NUMPY": "a NumPy array (.npy), not a model",
    b"\x1f\x8b": "compressed with gzip. Unpack it first",
    b"\x28\xb5\x2f\xfd": "compressed with zstd. Unpack it first",
    b"\xfd7zXZ": "compressed with xz. Unpack it first",
    b"BZh": "compressed with bzip2. Unpack it first",
    b"\x89HDF": "an HDF5 file, which this library does not read",
    b"GGUF": "a GGUF file, which this library does not read",
}


def _foreign(head: bytes) -> str | None:
    text = head.removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    if text.startswith(b"<") and any(tag in text for tag in (b"<!doctype", b"<html", b"<head", b"<body", b"<?xml")):
        return "an HTML page, perhaps a server's error or login page. Download the file itself"
    # A ModelProto starts with its IR version, and goes on with another of its fields.
    if len(head) > 2 and head[0] == 0x08 and 0 < head[1] < 32 and head[2] in b"\x12\x1a\x22\x28\x32\x3a\x42":
        return "an ONNX model, which this library writes but does not read"
    return next((what for prefix, what in _PREFIXES.items() if head.startswith(prefix)), None)


def format_of(source: Source) -> str:
    """ "tm" for a safetensors container, "megengine" for a pickle, or "zip". All else is named in a `FormatError`."""
    head = source.read(0, 1024)
    rewind = f" The stream stands at byte {source.position:,}; call seek(0) first." if source.position else ""
    if not head:
        raise FormatError(f"it is empty.{rewind}")
    # No other format has the zeros that end a header's length, unless that is far over the limit.
    if head[8:9] == b"{" and (head[4:8] == bytes(4) or head[9:23] == b'"__metadata__"'):
        return "tm"
    if head.startswith(b"PK\x03\x04"):
        return "zip"
    if head[0] == 0x80 and _OLD_TORCH in head[:32]:
        raise FormatError(f"it is {CHECKPOINT}.")
    if what := _foreign(head):
        raise FormatError(f"it is {what}.")
    if head[0] == 0x80 and head[1:2] in (b"\2", b"\3", b"\4", b"\5") and head[2:8] != bytes(6):
        return "megengine"
    if b'__metadata__"' in head[8:32] or (len(head) <= 8 and int.from_bytes(head, "little") <= limits.MAX_HEADER):
        raise CorruptFileError("it is cut short." if len(head) <= 8 else "it is damaged: its header is malformed.")
    start = f"it starts with {head[:16]!r}"
    raise FormatError(f"it is neither a .tm file nor a MegEngine pickle nor a torch archive; {start}.{rewind}")
