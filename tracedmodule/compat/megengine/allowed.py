"""The allow-list: what each global that a pickle may call or instantiate gives instead."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable
from typing import Any

from tracedmodule.compat.megengine.placeholders import (
    Device,
    Placeholder,
    StoredExpr,
    StoredGraph,
    StoredModule,
    StoredNode,
    StoredTensor,
    StoredTree,
)
from tracedmodule.compat.pickled_arrays import ARRAY_CALLS
from tracedmodule.compat.unpickler import Global


def _under(prefix: str, names: str) -> list[str]:
    return [f"{prefix}.{name}" for name in names.split()]


def _record(name: str) -> Callable[..., Placeholder]:
    return lambda *args: Placeholder(name, args)


# What a pickle may call.
CALLS: dict[str, Callable[..., Any]] = {
    **ARRAY_CALLS,
    "builtins.type": lambda value: Global("builtins.type"),  # of None or Ellipsis, as the type of a leaf
    "collections.OrderedDict": lambda: OrderedDict(),
    "collections.defaultdict": lambda factory=None: {},
    "numpy.core._DType_reconstruct": lambda scalar_type: Global("numpy.dtype"),
    **{
        name: _record(name)
        for name in ("builtins.set", "builtins.slice", "builtins.range", "megengine.quantization.utils.QuantMode")
    },
}

_TRACED = "megengine.traced_module"
# What a pickle may instantiate, other than modules, which may be of any class.
CLASSES: dict[str, type[Placeholder]] = {
    **dict.fromkeys(_under("megengine.tensor", "Tensor Parameter"), StoredTensor),
    **dict.fromkeys(_under(f"{_TRACED}.expr", "Input Constant GetAttr CallMethod CallFunction Apply"), StoredExpr),
    **dict.fromkeys(_under(f"{_TRACED}.node", "TensorNode ModuleNode"), StoredNode),
    **dict.fromkeys(_under(f"{_TRACED}.pytree", "TreeDef LeafDef"), StoredTree),
    **dict.fromkeys(_under("megengine.quantization.utils", "QParams LSQParams"), Placeholder),
    **dict.fromkeys(_under("megengine.core", "_imperative_rt.common.CompNode _wrap.Device"), Device),
    f"{_TRACED}.traced_module.InternalGraph": StoredGraph,
    f"{_TRACED}.traced_module.NameSpace": Placeholder,
    f"{_TRACED}.traced_module.TracedModule": StoredModule,
    f"{_TRACED}.serialization._ModuleState": StoredModule,
    "megengine.core.tensor.dtype.QuantDtypeMeta": Placeholder,
    "megengine.distributed.group.Group": Placeholder,
    "inspect.FullArgSpec": Placeholder,
}

NUMPY_SCALARS = "bool bool_ int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64 complex64"
# What a pickle may merely mention.
_NAMES = {
    *CALLS,
    *CLASSES,
    *_under("builtins", "bool int long float str unicode bytearray tuple list dict Ellipsis"),
    *_under("numpy", f"ndarray {NUMPY_SCALARS}"),
    *_under(_TRACED, "pytree.ArgsIndex node.NodeMixin"),
    "abc.ABCMeta",
}
_PACKAGES = ("megengine.functional.", "megengine.module.", "megengine.core._imperative_rt.ops.")


def is_known(name: str) -> bool:
    return name in _NAMES or name.startswith(_PACKAGES)
