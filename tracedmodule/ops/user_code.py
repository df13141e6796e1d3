"""The registries in which a file's names are looked up. A name that is not here is never imported or called."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any, NamedTuple, overload

from tracedmodule.errors import MissingDefinitionError, VersionError
from tracedmodule.ops import dispatch

HOW_TO_REGISTER = {"function": "tm.wrap", "module": "tm.register_as_builtin", "type": "tm.register_supported_type"}
# A reader keeps a call that it cannot convert as one of a missing function. Its name is this, then the reason.
UNSUPPORTED = "unsupported: "


class Definition(NamedTuple):
    """Something registered: a function, a module's class, or a container type's `Container`."""

    name: str
    version: int
    value: Any


class Container(NamedTuple):
    cls: type
    flatten: Callable[[Any], tuple[Any, Any]]
    unflatten: Callable[[Any, Any], Any]


# Registering a name again replaces it, as re-running a notebook's cell does.
DEFINITIONS: dict[str, dict[str, Definition]] = {kind: {} for kind in HOW_TO_REGISTER}
MODULE_CLASSES: dict[type, Definition] = {}
CONTAINER_CLASSES: dict[type, Definition] = {}


def _register(kind: str, subject: Any, value: Any, name: str | None, version: int) -> Definition:
    if name is None:
        qualname = getattr(subject, "__qualname__", None) or getattr(subject, "__name__", "<unnamed>")
        if qualname.endswith(("<lambda>", "<unnamed>")):
            raise ValueError(f"{subject!r} has no name of its own, so give {HOW_TO_REGISTER[kind]} a name=")
        name = f"{getattr(subject, '__module__', type(subject).__module__)}.{qualname}"
    if not (isinstance(name, str) and name and type(version) is int and version >= 1):
        raise ValueError("name must be a string, and version an integer from 1 up")
    DEFINITIONS[kind][name] = Definition(name, version, value)
    return DEFINITIONS[kind][name]


def missing(needs: list[tuple[str, str]]) -> MissingDefinitionError:
    """The error for a list of (kind, name) that are not registered."""
    if unsupported := [name for _, name in needs if name.startswith(UNSUPPORTED)]:
        lines = "".join(f"\n  {repr(name.removeprefix(UNSUPPORTED))[1:-1]}" for name in unsupported)
        return MissingDefinitionError(f"the model uses what is not supported. Edit these calls out of it:{lines}")
    lines = "".join(f"\n  the {kind} {name!r}: register it with {HOW_TO_REGISTER[kind]}" for kind, name in needs)
    return MissingDefinitionError(f"the model needs code that is not registered:{lines}")


def find(kind: str, name: str) -> Definition:
    if name not in DEFINITIONS[kind]:
        raise missing([(kind, name)])
    return DEFINITIONS[kind][name]


class UserFunction:
    """A function registered with `tm.wrap`, or the name and version of one that a loaded file needs."""

    def __init__(self, name: str, version: int, function: Callable[..., Any] | None = None) -> None:
        if function is not None:
            functools.update_wrapper(self, function, updated=())
        self.name, self.version, self.function = name, version, function

    def definition(self) -> Callable[..., Any]:
        """The Python function. One that was missing when its file was loaded is looked up now."""
        if self.function is not None:
            return self.function
        found = find("function", self.name)
        if found.version != self.version:
            raise VersionError(
                f"the model calls version {self.version} of {self.name!r}, but version {found.version} "
                "was registered after it was loaded; load it again"
            )
        function: Callable[..., Any] = found.value.function
        return function

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return dispatch.current().call_function(self, args, kwargs)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else functools.partial(self, instance)

    def __reduce__(self) -> Any:
        """By name where a module holds it, as a plain function pickles."""
        place = getattr(self, "__qualname__", "").split(".")
        found: object = sys.modules.get(self.__module__)
        for name in place:
            found = getattr(found, name, None)
        if found is self:
            return ".".join(place)
        return functools.partial(wrap, name=self.name, version=self.version), (self.definition(),)

    def __repr__(self) -> str:
        return f"<wrapped function {self.name}>"


@overload
def wrap(function: Callable[..., Any], /, *, name: str | None = None, version: int = 1) -> UserFunction: ...
@overload
def wrap(*, name: str | None = None, version: int = 1) -> Callable[[Callable[..., Any]], UserFunction]: ...
def wrap(function: Callable[..., Any] | None = None, /, *, name: str | None = None, version: int = 1) -> Any:
    """Keep a function on arrays as one Expr, which runs the function itself.

    A file holds only `name`, by default `module.qualname`, and `version`, so the process that loads it must
    register the function too. The function must not write to its arguments.

    >>> import numpy as np, tracedmodule as tm
    >>> @tm.wrap(name="example.sinc")
    ... def sinc(x):
    ...     return np.sinc(x)
    >>> sinc(np.zeros(2))
    array([1., 1.])
    """
    if function is None:
        return functools.partial(wrap, name=name, version=version)
    if isinstance(function, UserFunction):
        function = function.definition()
    if not callable(function):
        raise TypeError(f"tm.wrap takes a function, not a {type(function).__name__}")
    wrapped = UserFunction("", version, function)
    wrapped.name = _register("function", function, wrapped, name, version).name
    return wrapped


def register_module_class(cls: type, name: str | None, version: int) -> None:
    MODULE_CLASSES[cls] = _register("module", cls, cls, name, version)


def _flatten_fields(value: Any) -> tuple[Any, Any]:
    names = getattr(value, "_fields", None) or getattr(value, "__dataclass_fields__", None) or vars(value)
    return [getattr(value, name) for name in names], tuple(names)


def _unflatten_fields(cls: Any, children: Any, names: Any) -> Any:
    if issubclass(cls, tuple):
        return tuple.__new__(cls, children)
    value = cls.__new__(cls)
    for name, child in zip(names, children, strict=True):
        object.__setattr__(value, name, child)
    return value


def register_supported_type(
    cls: type | None = None,
    flatten: Callable[[Any], tuple[Any, Any]] | None = None,
    unflatten: Callable[[Any, Any], Any] | None = None,
    *,
    name: str | None = None,
) -> Any:
    """Let instances of a class be arguments and results, and come back as that class.

    `flatten(value)` gives `(children, aux)`, where `aux` is plain data, and `unflatten(children, aux)` is its
    inverse. By default the children are the instance's fields or attributes. Works as a decorator.
    """
    if cls is None:
        return functools.partial(register_supported_type, flatten=flatten, unflatten=unflatten, name=name)
    if (flatten is None) != (unflatten is None):
        raise ValueError("give both flatten and unflatten, or neither")
    container = Container(cls, flatten or _flatten_fields, unflatten or functools.partial(_unflatten_fields, cls))
    CONTAINER_CLASSES[cls] = _register("type", cls, container, name, 1)
    return cls
