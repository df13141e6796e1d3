"""Nested values: MegEngine's TreeDefs, and plain data copied out of a pickle with a bound on its depth and size."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tracedmodule.compat.allowance import BYTES_PER_STEP, Allowance
from tracedmodule.compat.megengine.allowed import NUMPY_SCALARS
from tracedmodule.compat.megengine.errors import malformed
from tracedmodule.compat.megengine.placeholders import Device, Placeholder, StoredTree
from tracedmodule.compat.pickled_arrays import PickledArray, PickledDType
from tracedmodule.compat.unpickler import Global
from tracedmodule.graph.pytree import Packed

_DTYPE_CLASSES = {
    **{f"numpy.{name}": name.rstrip("_") for name in NUMPY_SCALARS.split()},
    "builtins.bool": "bool",
    "builtins.float": "float32",
    "builtins.int": "int32",
}
_MAPPINGS = ("builtins.dict", "collections.OrderedDict", "collections.defaultdict")
_QPARAMS = ("QParams", "LSQParams")


def mapped(value: Any, function: Callable[[Any], Any]) -> Any:
    """A checked nested value with `function` applied to each of its leaves, in order."""
    if type(value) in (tuple, list):
        return type(value)([mapped(item, function) for item in value])
    if type(value) is dict:
        return {key: mapped(item, function) for key, item in value.items()}
    if type(value) is slice:
        return slice(*mapped((value.start, value.stop, value.step), function))
    if type(value) is Packed:
        return value._replace(items=mapped(value.items, function))
    return function(value)


def leaves_of(value: Any) -> list[Any]:
    leaves: list[Any] = []
    mapped(value, leaves.append)
    return leaves


def _key(key: Any) -> Any:
    parts = key if type(key) is tuple else (key,)
    if not all(isinstance(part, str | int | float | bytes | None) for part in parts):
        raise malformed("a dict has a strange key")
    return key


class Structures:
    """Reads nested values from one pickle. What it returns is a tree within the limits, so it is safe to recurse in."""

    def __init__(self, allowance: Allowance) -> None:
        self.allowance = allowance

    def plain(self, value: Any, convert: Callable[[Placeholder], Any] = lambda found: found, depth: int = 0) -> Any:
        """A copy in which arrays, dtypes and slices are real. Each other placeholder goes through `convert`."""
        self.allowance.spend(1, depth)
        match value:
            case list() | tuple():
                return type(value)([self.plain(item, convert, depth + 1) for item in value])
            case dict():
                return {_key(key): self.plain(item, convert, depth + 1) for key, item in value.items()}
            case str() | bytes() | bytearray():
                self.allowance.spend(len(value) // BYTES_PER_STEP)
                return bytes(value) if isinstance(value, bytearray) else value
            case PickledArray():
                self.allowance.spend(value.array.nbytes // BYTES_PER_STEP)
                return value.array
            case PickledDType():
                return value.quantised or value.plain
            case Global(name=name) if name in _DTYPE_CLASSES:
                return np.dtype(_DTYPE_CLASSES[name])
            case Device():
                return None
            case Placeholder(name="builtins.slice", args=(_, _, _) as bounds):
                return slice(*self.plain(bounds, convert, depth + 1))
            case Placeholder(kind=kind) if kind in _QPARAMS:
                return self.plain(value.state, convert, depth + 1)
            case Placeholder():
                return convert(value)
        return value

    def filled(self, tree: StoredTree, leaves: list[Any]) -> Any:
        """The value that a TreeDef describes, with these leaves. A user's container class becomes a `Packed`."""
        remaining = iter(leaves)
        value = self._fill(tree, lambda leaf: _next(remaining), 0)
        if next(remaining, remaining) is not remaining:
            raise malformed("a call has more values than its TreeDef has leaves")
        return value

    def with_constants(self, tree: StoredTree, nodes: list[Any]) -> Any:
        """`filled` for a graph's own TreeDef, which holds the constants itself and has a leaf for each input."""
        remaining = iter(nodes)

        def leaf_value(leaf: StoredTree) -> Any:
            return _next(remaining) if _stands_for_node(leaf) else self.plain(leaf.state.get("const_val"))

        return self._fill(tree, leaf_value, 0)

    def key(self, tree: StoredTree) -> str:
        """Equal for the TreeDefs that MegEngine takes for equal when it looks for a module's graph."""

        def leaf_key(leaf: StoredTree) -> Any:
            return [] if _stands_for_node(leaf) else mapped(self.plain(leaf.state.get("const_val")), _comparable)

        return repr(self._fill(tree, leaf_key, 0))

    def _fill(self, tree: StoredTree, leaf: Callable[[StoredTree], Any], depth: int) -> Any:
        self.allowance.spend(1, depth)
        if tree.kind == "LeafDef":
            return leaf(tree)
        name = tree.field("type", Global).name
        children = [self._fill(child, leaf, depth + 1) for child in tree.items("children_defs", StoredTree)]
        if name in ("builtins.tuple", "builtins.list"):
            return children if name == "builtins.list" else tuple(children)
        if name == "builtins.slice" and len(children) == 3:
            return slice(*children)
        aux = self.plain(tree.state.get("aux_data"))
        if name not in _MAPPINGS and name.rpartition(".")[2] not in _QPARAMS:
            return Packed("registered", name, aux, tuple(children))
        if not (isinstance(aux, tuple | list) and len(aux) == len(children)):
            raise malformed("a TreeDef's keys do not match its children")
        return dict(zip(map(_key, aux), children, strict=True))


def _next(values: Iterator[Any]) -> Any:
    for value in values:
        return value
    raise malformed("a call has fewer values than its TreeDef has leaves")


def _stands_for_node(leaf: StoredTree) -> bool:
    kinds = leaf.field("type", tuple)[:4]
    return any(isinstance(kind, Global) and kind.name.endswith((".TensorNode", ".ModuleNode")) for kind in kinds)


def _comparable(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.shape, value.tobytes()
    return value.name if isinstance(value, Placeholder | Global) else value
