"""Changes of meaning: each loader takes one version of a function, op or module to the next."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from tracedmodule.nn.module import LAYERS
from tracedmodule.ops import user_code
from tracedmodule.ops.table import Op, OpDef
from tracedmodule.ops.user_code import UserFunction

Loader = Callable[..., Any]
L = TypeVar("L", bound=Loader)

# By (kind, name, the version that the loader takes). Registering one again replaces it.
LOADERS: dict[tuple[str, str, int], Loader] = {}


def _registrar(kind: str, name: Any, version: int) -> Callable[[L], L]:
    if not isinstance(name, str) or type(version) is not int or version < 1:
        raise TypeError(f"a loader needs a registered {kind} or its name, and a version from 1 up; got {name!r}")

    def register(loader: L) -> L:
        LOADERS[kind, name, version] = loader
        return loader

    return register


def register_functional_loader(function: UserFunction | Op | str, /, *, version: int = 1) -> Callable[[L], L]:
    """Let files that call this `version` of a wrapped function or an op open now that it has a later one.

    The loader is traced in place of each old call. It gets the next version as a function, then the old
    call's arguments, with Nodes for tensors; an op's arguments all come by name. Loaders chain, so none is rewritten.

    >>> import tracedmodule as tm
    >>> @tm.register_functional_loader("example.scale", version=1)
    ... def _(newer, x, percent):
    ...     return newer(x, factor=percent / 100)
    """
    return _registrar("function", getattr(function, "name", function), version)


def register_opdef_loader(op: OpDef | Op | str, /, *, version: int = 1) -> Callable[[L], L]:
    """As `register_functional_loader`, for `Apply` alone, which otherwise uses the op's functional loader."""
    target = op.op if isinstance(op, OpDef) else op
    return _registrar("opdef", getattr(target, "name", target), version)


def register_tensor_method_loader(method: str, /, *, version: int = 1) -> Callable[[L], L]:
    """As `register_functional_loader`, for one tensor method, such as `"__add__"`, and this version of its op."""
    return _registrar("method", method, version)


def register_module_loader(module: type | str, /, *, version: int = 1) -> Callable[[L], L]:
    """Let files that hold this `version` of a registered module open now that it has a later one.

    The loader takes the dict of the old module's attributes, and returns those of the next version.

    >>> import tracedmodule as tm
    >>> @tm.register_module_loader("example.Scale", version=1)
    ... def _(attributes):
    ...     return {"gain": attributes["percent"] / 100}
    """
    name: Any = module
    if module in user_code.MODULE_CLASSES:
        name = user_code.MODULE_CLASSES[module].name
    elif isinstance(module, type) and module in LAYERS.values():
        name = module.__name__
    return _registrar("module", name, version)
