"""The limits on a file's parts, which hold for saving and loading alike. The graph's own are in the verifier."""

from __future__ import annotations

from tracedmodule.errors import FormatError

MAX_HEADER = 100_000_000  # the limit of the safetensors libraries
MAX_RECORD = 256_000_000
MAX_SHARED = 1024  # bytes of a state that several Exprs use; it bounds the work that one more use can ask for


def check_header(size: int) -> None:
    if size > MAX_HEADER:
        raise FormatError(f"its header has {size:,} bytes, which is over the limit of {MAX_HEADER:,}")


def check_record(size: int) -> None:
    if size > MAX_RECORD:
        raise FormatError(f"its graph record has {size:,} bytes, which is over the limit of {MAX_RECORD:,}")
