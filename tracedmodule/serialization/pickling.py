"""pickle and copy, on the same record as a file. A pickle names `tracedmodule._rebuild` and nothing else of ours."""

from __future__ import annotations

import pickle
from typing import Any

import numpy as np

import tracedmodule
from tracedmodule.compat import migrations, upgrades
from tracedmodule.errors import FormatError, VersionError
from tracedmodule.graph.expr import Expr
from tracedmodule.graph.internal_graph import InternalGraph
from tracedmodule.graph.module_base import all_modules, category_of, graphs_of
from tracedmodule.graph.nodes import Node
from tracedmodule.graph.results import Named, Record, absent_fields, name_of, named_tuple
from tracedmodule.nn import weights
from tracedmodule.ops.dtypes import Array
from tracedmodule.ops.table import OPS, OpDef
from tracedmodule.runtime.copying import from_state
from tracedmodule.runtime.traced_module import TracedModule, runtime_of
from tracedmodule.serialization import container, rebuilding, record, requirements
from tracedmodule.serialization.container import TensorInfo
from tracedmodule.utils.garbage_collection import collect_if_worthwhile, collector_paused, note_memory


def _reduce_module(module: TracedModule, protocol: int) -> tuple[Any, ...]:
    runtime_of(module).prepare()
    attached = runtime_of(module).attachments
    modules = all_modules(module)
    tables, tensors = record.pack(modules, attached.valid_examples(), attached.extra)
    wrap = pickle.PickleBuffer if protocol >= 5 else bytes
    options = {
        "writer": record.WRITER,
        "metadata": attached.metadata,
        "backend": runtime_of(module).backend,
        "strict": all(need.registered for need in requirements.needs_of(modules)),
    }
    if source := runtime_of(module).source:
        options["script"] = source.as_plain()
    buffers = [wrap(container.raw_bytes(array).data) for _, array in tensors]
    return "module", migrations.FORMAT_VERSION, tables, buffers, options


def reduce(value: Any, protocol: int) -> Any:
    """What `__reduce_ex__` returns. A lone graph, Expr or Node pickles as its module and an index."""
    if isinstance(value, InternalGraph):
        return tracedmodule._rebuild, ("graph", value.owner, graphs_of(value.owner).index(value))
    if isinstance(value, Expr):
        first = value.outputs[0].name if value.outputs else None
        return tracedmodule._rebuild, ("expr", value.top_graph, value.id, first)
    if isinstance(value, Node):
        return tracedmodule._rebuild, ("node", value.top_graph, value.name)
    if isinstance(value, Record):
        return tracedmodule._rebuild, ("record", dict(value), name_of(value), absent_fields(value))
    if isinstance(value, Named):
        return tracedmodule._rebuild, ("namedtuple", name_of(value), value._fields, tuple(value))
    if isinstance(value, TracedModule):
        return tracedmodule._rebuild, _reduce_module(value, protocol)
    if category_of(value) == "layer":  # its arrays are left to pickle, which keeps their ties with its siblings'
        weights.check_files(vars(value).values())
        return tracedmodule._rebuild, ("layer", value.__getstate__())
    return object.__reduce_ex__(value, max(protocol, 2))  # a user's subclass of one of our layers


def _tensor(info: TensorInfo, buffer: Any) -> Array:
    """A buffer that came out of band is used as it is."""
    data = np.frombuffer(buffer, np.uint8)
    if data.size != info.nbytes:
        raise FormatError(f"the tensor {info.key!r} has {data.size:,} bytes, not {info.nbytes:,}")
    array = info.view(data)
    return array.copy() if isinstance(buffer, bytes) or not array.flags.aligned else array


@collector_paused()
def _rebuild_module(version: int, tables: bytes, buffers: list[Any], options: dict[str, Any]) -> TracedModule:
    with rebuilding.checking(options["writer"]):
        state = record.unpack(tables, version)
        tensors = [_tensor(TensorInfo.checked(row), data) for row, data in zip(state["tensors"], buffers, strict=True)]
        module = rebuilding.rebuild(state, tensors, dict(options["metadata"]), options["strict"])
    runtime_of(module).backend = options["backend"]
    if "script" in options:
        from tracedmodule.compat.torch.script.model import restore

        restore(module, options["script"])
    note_memory(module, sum(tensor.nbytes for tensor in tensors))
    return module


def rebuild(kind: str, *args: Any) -> Any:
    match kind, args:
        case "module", _:
            collect_if_worthwhile()
            return _rebuild_module(*args)
        case "layer", (state,):
            return from_state(*upgrades.resolve_module(state, strict=True))
        case "record", _:
            return Record(*args)
        case "namedtuple", _:
            return named_tuple(*args)
        case "op", (name, version, attributes):
            if name not in OPS or OPS[name].version != version:
                raise VersionError(f"{record.WRITER} lacks version {version} of the pickled op {name!r}")
            return OPS[name] if attributes is None else OpDef(name, **attributes)
        case "graph", (module, index):
            return graphs_of(module)[index]
        case "node", (graph, name):
            return graph.names[name]
        case "expr", (graph, id, first):
            return graph.names[first].expr if first in graph.names else next(e for e in graph.body if e.id == id)
    raise VersionError(f"the pickle holds a {kind!r}, which {record.WRITER} does not know")
