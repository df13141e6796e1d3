"""The schema lock: a readable description of all that a file relies on, and what may not change in it.

Each entry is keyed by a name and a version, such as `op relu@1`, and stays in the lock for ever.
"""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Mapping
from typing import Any

import tracedmodule.nn  # noqa: F401  (declares the layers)
from tracedmodule.compat import migrations
from tracedmodule.compat.loaders import LOADERS
from tracedmodule.graph import serde
from tracedmodule.graph.graph_state import EXPR_CLASSES
from tracedmodule.graph.state_ports import StatePorts, Variant
from tracedmodule.nn.module import LAYERS, ROLES, Layer
from tracedmodule.ops import dtypes
from tracedmodule.ops.methods import METHODS
from tracedmodule.ops.scalars import SIZE_FUNCTIONS
from tracedmodule.ops.table import OPS, Op
from tracedmodule.runtime.state_store import StateStore

Lock = Mapping[str, Mapping[str, Any]]

_HOW_TO_CHANGE = {
    "op": "give it version={next} and register a loader from version {version} with register_functional_loader",
    "layer": "give it _version = {next} and register a loader from version {version} with register_module_loader",
    "feature": "give the changed feature a new name, and go on reading this one",
    "format": "make FORMAT_VERSION {next} and add MIGRATIONS[{version}] in compat/migrations.py",
}


def _format() -> dict[str, Any]:
    fields = {
        f"{cls.__name__}.{name}": inspect.formatannotation(declared).replace("typing.", "")
        for cls in serde.STATES
        for name, declared in cls.__annotations__.items()
    }
    return {
        "state version": serde.STATE_VERSION,
        **fields,
        "exprs": " ".join(EXPR_CLASSES),
        "dtypes": " ".join(dtypes.NAMES),
        "roles": " ".join(ROLES),
        **{f"method {method}": op for method, op in sorted(METHODS.items())},
    }


def _op(op: Op) -> dict[str, Any]:
    entry = {"schema": op.schema, "dtype kinds": op.accepts}
    return entry | {"functions": " ".join(sorted(SIZE_FUNCTIONS))} if op.name == "size_math" else entry


def _layer(cls: type[Layer]) -> dict[str, Any]:
    def parameters(function: Any) -> str:
        listed = list(inspect.signature(function).parameters.values())[1:]
        return ", ".join(str(parameter.replace(annotation=parameter.empty)) for parameter in listed)

    return {"new": parameters(cls.__init__), "call": parameters(cls.forward), "attributes": " ".join(cls._fields())}


def describe() -> dict[str, dict[str, Any]]:
    """Today's entries."""
    return {
        f"format .tm@{migrations.FORMAT_VERSION}": _format(),
        "feature state@1": {"graph": " ".join(StatePorts().encoded()), "module": " ".join(StateStore().encoded([]))},
        "feature variant@1": {"graph": " ".join(Variant._fields)},
        **{f"op {name}@{op.version}": _op(op) for name, op in sorted(OPS.items())},
        **{f"layer {name}@{cls._version}": _layer(cls) for name, cls in sorted(LAYERS.items())},
    }


def _has_shim(kind: str, name: str, version: int) -> bool:
    if kind == "feature":
        return False
    if kind == "format":
        return version in migrations.MIGRATIONS
    return ({"op": "function", "layer": "module"}[kind], name, version) in LOADERS


def breaches(locked: Lock) -> Iterator[str]:
    """Each way in which today's code would fail a file that relied on `locked`, with what to do about it."""
    today = describe()
    for key, entry in locked.items():
        kind, name, version = key.replace("@", " ").split()
        remedy = _HOW_TO_CHANGE[kind].format(version=version, next=int(version) + 1)
        if key not in today:
            if not _has_shim(kind, name, int(version)):
                yield f"{key} is gone, and files that use it would not open. Restore it, or {remedy}"
        elif today[key] != entry:
            fields = sorted(field for field in {*entry, *today[key]} if entry.get(field) != today[key].get(field))
            changes = "; ".join(f"{field} was {entry.get(field)!r}, now {today[key].get(field)!r}" for field in fields)
            yield f"{key} has changed without a new version ({changes}). Undo that, or {remedy}"


def problems(locked: Lock) -> list[str]:
    """`breaches`, and all that is not locked yet."""
    unlocked = [f"{key} is not in the lock. Add it with `make fixtures`" for key in describe() if key not in locked]
    return [*breaches(locked), *unlocked]
