"""Saving a model."""

from __future__ import annotations

import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from tracedmodule.compat import migrations
from tracedmodule.errors import FormatError
from tracedmodule.graph.module_base import all_modules
from tracedmodule.runtime.attachments import Assets, Example
from tracedmodule.runtime.state import from_first_state
from tracedmodule.runtime.traced_module import TracedModule, runtime_of
from tracedmodule.serialization import container, record
from tracedmodule.serialization.container import VERSION_KEY, WRITER_KEY
from tracedmodule.utils import byte_streams
from tracedmodule.utils.atomic_write import atomic_write

Examples = Iterable[tuple[Sequence[Any], Mapping[str, Any]]]


def _example(traced: TracedModule, call: object) -> Example:
    match call:
        case (tuple() | list() as args, Mapping() as kwargs):
            return Example.of(args, kwargs, traced(*args, **kwargs))
    raise TypeError("examples must be a list of (args, kwargs), such as [((x,), {})]")


def _checked_metadata(metadata: Mapping[str, str]) -> dict[str, str]:
    for key, value in metadata.items():
        if not (isinstance(key, str) and isinstance(value, str)):
            raise TypeError(f"metadata maps strings to strings, but {key!r} has a {type(value).__name__}")
        if key in (VERSION_KEY, WRITER_KEY):
            raise ValueError(f"the metadata key {key!r} is reserved")
        try:
            (key + value).encode()
        except UnicodeEncodeError:
            raise FormatError(f"the metadata at {key!r} is not valid Unicode") from None
    return dict(metadata)


def _pieces(
    traced: TracedModule, metadata: Mapping[str, str] | None, examples: Examples | None, assets: Assets | None
) -> Iterator[Any]:
    """The file's bytes. Whatever can fail for a reason of the model's does so before the first piece."""
    if not isinstance(traced, TracedModule):
        raise TypeError(f"only a TracedModule can be saved, not a {type(traced).__name__}; call tm.trace_module first")
    runtime_of(traced).prepare()
    attached = runtime_of(traced).attachments
    if assets is not None:
        attached = attached.with_assets(assets)
    ours = {VERSION_KEY: str(migrations.FORMAT_VERSION), WRITER_KEY: record.WRITER}
    metadata = _checked_metadata(attached.metadata if metadata is None else metadata) | ours
    plain = traced if examples is None else from_first_state(traced)
    embedded = attached.valid_examples() if examples is None else [_example(plain, call) for call in examples]
    if source := runtime_of(traced).source:
        source.before_saving()
    tables, tensors = record.pack(all_modules(traced), embedded, attached.extra)
    return container.pieces(tensors, tables, metadata)


def _write(stream: Any, pieces: Iterator[Any]) -> None:
    for piece in pieces:
        rest = memoryview(piece)
        while rest:  # a raw stream may take only a part, and a simple writer reports nothing
            written = stream.write(rest)
            rest = rest[len(rest) if written is None else written :]
    if hasattr(stream, "flush"):
        stream.flush()


def save(
    traced: TracedModule,
    f: byte_streams.File,
    *,
    metadata: Mapping[str, str] | None = None,
    examples: Examples | None = None,
    assets: Assets | None = None,
) -> None:
    """Write a model to a path or a binary stream. A failure leaves the file that was at the path whole.

    Each of the three options replaces what the model has. Where one is None, that is kept, except that an edit drops
    the examples.

    Args:
        traced: The model.
        f: A path or a binary stream.
        metadata: A mapping of strings to strings, which `tm.inspect` shows.
        examples: A list of `(args, kwargs)`, embedded with their results for `tm.verify` to replay. A model with state
            runs them in order from its first state, and its own state does not change.
        assets: A mapping of names to bytes, such as a tokenizer.

    >>> import io, numpy as np, tracedmodule as tm
    >>> x, stream = np.ones(3), io.BytesIO()
    >>> tm.save(tm.trace_module(lambda x: x * 2, x), stream, metadata={"task": "doubling"}, examples=[((x,), {})])
    >>> tm.loads(stream.getvalue())(np.ones(2))
    array([2., 2.])
    """
    with byte_streams.naming(byte_streams.name_of(f), "save"):
        pieces = _pieces(traced, metadata, examples, assets)
        if byte_streams.is_path(f, "write"):
            with atomic_write(f) as stream:  # type: ignore[arg-type]
                _write(stream, pieces)
        else:
            _write(f, pieces)


def dumps(
    traced: TracedModule,
    *,
    metadata: Mapping[str, str] | None = None,
    examples: Examples | None = None,
    assets: Assets | None = None,
) -> bytes:
    """The bytes that `save` writes."""
    stream = io.BytesIO()
    save(traced, stream, metadata=metadata, examples=examples, assets=assets)
    return stream.getvalue()
