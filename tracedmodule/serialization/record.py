"""The graph record: a model's states as msgpack tables, in which every reference is an index."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, cast

import msgpack
import numpy as np

from tracedmodule import __version__
from tracedmodule.compat import migrations
from tracedmodule.errors import FormatError, VersionError
from tracedmodule.graph import pytree, serde
from tracedmodule.graph.finalize import content_key
from tracedmodule.graph.internal_graph import InternalGraph
from tracedmodule.graph.module_base import Owner, category_of, members, named_arrays, type_name
from tracedmodule.graph.serde import RecordState
from tracedmodule.ops import dtypes
from tracedmodule.ops.dtypes import Array
from tracedmodule.runtime import state_store
from tracedmodule.runtime.attachments import Example
from tracedmodule.serialization import limits
from tracedmodule.serialization.container import TensorInfo
from tracedmodule.utils.garbage_collection import collector_paused

WRITER = f"tracedmodule {__version__}"
FEATURES = frozenset[str]().union(*serde.FEATURE_FIELDS.values())  # what a record may list in `requires`


def packed(plain: object) -> bytes:
    try:
        return cast(bytes, msgpack.packb(plain))
    except (ValueError, OverflowError) as error:
        raise FormatError(f"it holds a value that msgpack cannot: {error}") from None


@lru_cache(maxsize=256)
def check_attributes(cls: type, /, *names: str) -> None:
    """A file may give a leaf data, but must not change which code runs."""
    for name in names:
        if name.startswith("__") or callable(getattr(cls, name, None)):
            raise FormatError(f"an attribute of a {cls.__name__} would replace its method {name!r}")


class _Tables:
    """Gives each tensor, Expr state, graph and module its index, in an order that depends on nothing but the model."""

    def __init__(self, modules: Sequence[Owner]) -> None:
        self.tensors: list[tuple[TensorInfo, Array]] = []
        self.exprs: list[dict[str, Any]] = []
        self.graphs: list[serde.GraphState] = []
        self._modules = {id(module): index for index, module in enumerate(modules)}
        self._weights = {id(member) for module in modules for _, member in members(module)}
        self._indices: dict[Any, int] = {}
        self._expr_indices: dict[bytes, int] = {}
        keys = set()
        for path, array in named_arrays(modules[-1]):
            if not path.startswith("__") and path not in keys:
                keys.add(path)
                self.tensor(array, path)

    def tensor(self, array: Array, key: str | None = None, label: str = "constant") -> int:
        """Weights are one tensor only if they are one object; other tensors, if they are equal."""
        identity = id(array) if id(array) in self._weights else content_key(array)
        if identity not in self._indices:
            self._indices[identity] = index = len(self.tensors)
            self.tensors.append((TensorInfo.of(key or f"__{label}.{index}", array), array))
        return self._indices[identity]

    def _reference(self, value: object, holder: str) -> list[Any]:
        if isinstance(value, np.ndarray):
            return ["tensor", self.tensor(value)]
        if isinstance(value, Owner) and id(value) in self._modules:
            return ["module", self._modules[id(value)]]
        if not isinstance(value, InternalGraph):
            raise FormatError(
                f"{holder} has an attribute that holds a {type(value).__qualname__}. A file can hold arrays, "
                "modules, numbers, strings, and tuples, lists and dicts of these"
            )
        state = value.__getstate__()
        state["exprs"] = [self._expr(expr, holder) for expr in state["exprs"]]
        self.graphs.append(state)
        return ["graph", len(self.graphs) - 1]

    def _expr(self, state: dict[str, Any], holder: str) -> int:
        if "refs" in state:
            state["refs"] = [self._reference(held, holder) for held in state["refs"]]
        key = packed(state)  # which tells 1 from 1.0 and True
        if key not in self._expr_indices or len(key) > limits.MAX_SHARED:
            self._expr_indices[key] = len(self.exprs)
            self.exprs.append(state)
        return self._expr_indices[key]

    def module(self, module: Owner) -> dict[str, Any]:
        name = type_name(module)
        if category_of(module) == "plain":
            raise FormatError(f"the module {name} is not traced. Trace it, or register it with tm.register_as_builtin")
        state: Any = module.__getstate__()
        if state["category"] != "traced":
            check_attributes(cast(Any, type(module)), *state["members"])
        return {**state, "refs": [self._reference(value, name) for value in state["refs"]]}


def _features_of(held: Sequence[object]) -> list[str]:
    """The features whose fields these states of graphs and modules have."""
    return sorted(name for name in FEATURES if any(type(state) is dict and name in state for state in held))


@collector_paused()
def pack(
    modules: Sequence[Owner], examples: Sequence[Example], extra: dict[Any, Any]
) -> tuple[bytes, list[tuple[TensorInfo, Array]]]:
    """The record of a model's modules, as `all_modules` orders them, and the tensors that it refers to."""
    with state_store.held_still(modules):
        tables = _Tables(modules)
        module_states = [tables.module(module) for module in modules]
    example_rows = [
        [serde.encode(spec), [tables.tensor(array, label="example") for array in tensors]] for spec, tensors in examples
    ]
    record = RecordState(
        version=serde.STATE_VERSION,
        requires=_features_of([*tables.graphs, *module_states]),
        extra=extra,
        tensors=[[info.key, dtypes.name_of(info.dtype), list(info.shape)] for info, _ in tables.tensors],
        exprs=tables.exprs,
        graphs=tables.graphs,
        modules=module_states,
        examples=example_rows,
    )
    data = packed(record)
    limits.check_record(len(data))
    return data, tables.tensors


def unpack(data: bytes, version: int) -> RecordState:
    """The record of a file of this format version, migrated to today's."""
    limits.check_record(len(data))
    # Skipping through it first shows that every length it claims is real, before anything is allocated for one.
    scanner = msgpack.Unpacker(max_buffer_size=max(1, len(data)))
    try:
        scanner.feed(data)
        scanner.skip()
        plain = msgpack.unpackb(data, strict_map_key=False)
    except (ValueError, TypeError, msgpack.UnpackException) as error:
        raise FormatError(f"its graph record is not valid msgpack ({type(error).__name__})") from None
    required = plain.get("requires") if type(plain) is dict else None
    if type(required) is list and (
        unknown := [name for name in required if type(name) is str and name not in FEATURES]
    ):
        raise VersionError(f"it requires the features {unknown}, which this release lacks")
    record = serde.checked(RecordState, migrations.migrate(plain, version))
    if unlisted := set(_features_of([*record["graphs"], *record["modules"]])) - set(record["requires"]):
        raise FormatError(f"it uses the features {sorted(unlisted)}, but does not require them")
    return record


def example_from(row: object, tensors: Sequence[Array]) -> Example:
    match row:
        case [data, list(indices)] if all(type(index) is int and 0 <= index < len(tensors) for index in indices):
            match spec := serde.decode(data):
                case (tuple(args), dict(kwargs), _) if (
                    type(spec) is type(args) is tuple
                    and all(type(name) is str for name in kwargs)
                    and sorted(pytree.slot_numbers(spec)) == list(range(len(indices)))
                ):
                    return Example(spec, tuple(tensors[index] for index in indices))
    raise FormatError("an embedded example is malformed")
