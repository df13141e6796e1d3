"""Reading a .tm file: check the bytes, migrate the states, rebuild, upgrade and verify."""

from __future__ import annotations

from contextlib import ExitStack, nullcontext

import numpy as np

from tracedmodule.compat import migrations
from tracedmodule.errors import CorruptFileError, FormatError, VersionError
from tracedmodule.runtime.traced_module import TracedModule
from tracedmodule.serialization import container, rebuilding, record, rewritten
from tracedmodule.serialization.container import VERSION_KEY, WRITER_KEY, Layout, TensorInfo
from tracedmodule.utils.byte_streams import Source


def _format_version(layout: Layout) -> int:
    text = layout.metadata.get(VERSION_KEY, "")
    version = int(text) if text.isascii() and text.isdecimal() and len(text) < 10 else 0
    if version > migrations.FORMAT_VERSION:
        doubt = "" if layout.intact else " (or is damaged, since its digest is wrong too)"
        raise VersionError(f"it has format {version}{doubt}, and this release reads up to {migrations.FORMAT_VERSION}")
    if not layout.intact:
        raise CorruptFileError("it is damaged: the digest of its header and graph record is wrong")
    if not version:
        raise FormatError("its format version is missing or malformed")
    return version


def read(source: Source, *, verify: bool, mmap: bool | None, strict: bool) -> tuple[TracedModule, int, str]:
    """The model, the format's version, and the release that wrote the file. The options are as in `loading.read`."""
    original, layout = rewritten.read_layout(source)
    metadata = {key: value for key, value in layout.metadata.items() if key not in (VERSION_KEY, WRITER_KEY)}
    writer = layout.metadata.get(WRITER_KEY, "an unknown release")
    with rebuilding.checking(writer):
        version = _format_version(layout)
        state = record.unpack(layout.tables, version)
        infos = [TensorInfo.checked(row) for row in state["tensors"]]
        starts = container.tensor_starts(layout, infos)
    with ExitStack() as checks:
        if mmap is None:
            tensors = [np.broadcast_to(np.zeros((), info.dtype), info.shape) for info in infos]
        else:
            data = original.data(layout.start, layout.size, mmap, container.data_check(layout))
            tensors = [info.view(data, start) for info, start in zip(infos, starts, strict=True)]
            if verify:
                checks.enter_context(nullcontext() if original is source else rewritten.blamed())
                checks.enter_context(container.checking_digests(layout, data, infos, starts))
        with rebuilding.checking(writer):
            return rebuilding.rebuild(state, tensors, metadata, strict), version, writer
