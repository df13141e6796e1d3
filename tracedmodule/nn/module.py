"""Module, the base of every model and layer."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

import tracedmodule.functional  # noqa: F401  (a module's `forward` needs the ops' kernels)
from tracedmodule.errors import FormatError, GraphError
from tracedmodule.graph import module_base, serde
from tracedmodule.graph.module_base import Category, Owner, Revision, join
from tracedmodule.graph.pickled import Pickled
from tracedmodule.graph.printer import printable
from tracedmodule.nn import weights
from tracedmodule.ops import dispatch, dtypes, user_code
from tracedmodule.ops.dtypes import Array

ROLES = ("parameter", "buffer", "non_persistent")
LAYERS: dict[str, type[Layer]] = {}  # the built-in layers, by the names that files use

_set = object.__setattr__  # past any `__setattr__` of a subclass, and out of a tracer's sight


class Role(NamedTuple):
    """What a weight is for. One that is "non_persistent" is saved, but left out of `state_dict`."""

    name: str
    requires_grad: bool


_ALL_ROLES: dict[Any, Role] = {(name, grad): Role(name, grad) for name in ROLES for grad in (False, True)}


class Module(Owner):
    """A model in NumPy. Arrays among its attributes are its weights, and modules its children; so are those in
    lists, tuples and dicts. Calling it runs `forward`. There is no training mode.

    Attributes:
        training: Always False.

    >>> import numpy as np, tracedmodule as tm
    >>> class Scale(tm.nn.Module):
    ...     def __init__(self):
    ...         super().__init__()
    ...         self.gain = np.full(2, 3.0)
    ...
    ...     def forward(self, x):
    ...         return x * self.gain
    >>> Scale()(np.ones(2))
    array([3., 3.])
    """

    __slots__ = ("_roles",)
    _roles: dict[str, Role]
    training: ClassVar[bool] = False

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        module = super().__new__(cls)
        _set(module, "_graphs", [])
        _set(module, "_places", None)
        _set(module, "_revision", Revision())
        _set(module, "_roles", {})
        return module

    def __init__(self) -> None:
        pass

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """What a call computes. Each subclass defines it."""
        raise NotImplementedError(f"{type(self).__name__} has no forward method")

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        interpreter = dispatch.current()
        if interpreter is dispatch.EAGER and not self._graphs:  # a leaf of a loaded model, perhaps
            weights.check_files(value for value in vars(self).values() if type(value) is np.ndarray)
        return interpreter.call_module(self, args, kwargs)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _RESERVED:
            raise AttributeError(f"tm.nn.Module uses the name {name!r} itself; give the attribute another one")
        if name == "training" and module_base.category_of(self) in ("traced", "layer"):
            _require_eval_mode(self, value)
            return
        dispatch.current().write_member(self, name)
        self._revision.advance_members()
        object.__setattr__(self, name, value)

    def __delattr__(self, name: str) -> None:
        dispatch.current().write_member(self, name)
        self._revision.advance_members()
        object.__delattr__(self, name)
        self._roles.pop(name, None)

    def register_buffer(self, name: str, array: Array | None, persistent: bool = True) -> None:
        """Set a weight that training leaves alone. Unless `persistent`, it is left out of `state_dict`."""
        setattr(self, name, array)
        self._roles[name] = Role("buffer" if persistent else "non_persistent", False)

    def eval(self) -> Self:
        """The module itself, which always computes as a framework's does in eval mode."""
        return self

    def named_modules(self) -> Iterator[tuple[str, Any]]:
        """This module, under the path `""`, and all below it. A shared module comes once."""
        return module_base.named_modules(self)

    def named_children(self) -> Iterator[tuple[str, Any]]:
        """The modules directly below this one, with their names."""
        return ((name, member) for name, member in module_base.members(self) if isinstance(member, Owner))

    def get_submodule(self, path: str) -> Any:
        """The module at a dotted path, whatever its name hides or is hidden by. Raises `AttributeError`."""
        if not path:
            return self
        for name, child in Module.named_children(self):
            if path == name or path.startswith(f"{name}."):
                try:
                    return Module.get_submodule(child, path[len(name) + 1 :])
                except AttributeError:
                    continue
        raise AttributeError(f"{self._type_name()} has no module at {path!r}")

    def state_dict(self) -> dict[str, Array]:
        """The weights themselves, not copies, by path. A tied weight comes under each of its paths."""
        state = {
            join(path, name): member
            for path, module in module_base.named_modules(self, repeats=True)
            for name, member in module_base.members(module)
            if isinstance(member, np.ndarray) and role_of(module, name, member).name != "non_persistent"
        }
        weights.check_files(state.values())
        return state

    def load_state_dict(self, state: Mapping[str, Any], strict: bool = True) -> weights.IncompatibleKeys:
        """Replace the weights by copies of these arrays or torch tensors, keeping ties, shapes and dtypes.

        Unless `strict`, keys may be missing or unknown; the result lists them as `missing_keys` and `unexpected_keys`,
        and there is a warning if no key matches. A `GraphError` leaves every weight as it was.
        """
        current = Module.state_dict(self)
        keys = weights.compare_keys(current, state, strict)
        if new := weights.replacements(current, state):
            weights.replace(self, new)
            for module in module_base.all_modules(self):
                if isinstance(module, Module):
                    module._weights_loaded(new)  # noqa: SLF001  (a hook of this class)
        return keys

    def _weights_loaded(self, arrays: Mapping[int, Array]) -> None:
        """Told the new arrays, after `load_state_dict` of this module or of one above it."""

    def __sizeof__(self) -> int:
        """With the weights and constants, as for an array. Dask decides by this where a model should go."""
        held = (value for module in module_base.all_modules(self) for value in module_base.holdings(module))
        arrays = {id(value): value.nbytes for value in held if isinstance(value, np.ndarray)}
        return object.__sizeof__(self) + sum(arrays.values())

    def _category(self) -> Category:
        cls = type(self)
        return "user" if cls in user_code.MODULE_CLASSES else "layer" if LAYERS.get(cls.__name__) is cls else "plain"

    def _definition(self) -> tuple[str, int]:
        """The name and version under which a file holds this module's class."""
        found = user_code.MODULE_CLASSES.get(type(self))
        return (found.name, found.version) if found else (self._type_name(), getattr(type(self), "_version", 1))

    def __repr__(self) -> str:
        children = [f"({printable(name)}): {child!r}" for name, child in Module.named_children(self)]
        body = "".join(f"\n  {line}" for child in children for line in child.splitlines())
        return f"{printable(self._type_name())}({body}{chr(10) * bool(body)})"

    def __getstate__(self) -> serde.ModuleState:
        refs: list[Any] = list(self._graphs)
        name, version = self._definition()
        return {
            "version": serde.STATE_VERSION,
            "category": self._category(),
            "name": name,
            "type_version": version,
            "members": serde.encode_named(vars(self), refs),
            "roles": {key: list(role) for key, role in self._roles.items()},
            "graphs": list(range(len(self._graphs))),
            "refs": refs,
        }

    def __setstate__(self, state: serde.ModuleState) -> None:
        self._restore(serde.checked(serde.ModuleState, state))

    def _restore(self, state: serde.ModuleState) -> None:
        vars(self).update(serde.decode_named(state["members"], state["refs"]))
        for key, role in state["roles"].items():
            if type(role) is not list or tuple(role) not in _ALL_ROLES:
                raise FormatError(f"the role of the weight {key!r} is malformed")
            self._roles[key] = _ALL_ROLES[tuple(role)]
        self._revision.advance_members()


_RESERVED = frozenset(name for name in dir(Module) if name.startswith("_") and not name.startswith("__"))


def _require_eval_mode(module: Module, training: object) -> None:
    if training:
        raise GraphError(
            f"{module_base.type_name(module)} has no training mode, and always computes as in eval mode. "
            "For gradients, use tm.to_torch"
        )


def set_member(module: Owner, name: str, value: object, role: str | None = None, requires_grad: bool = False) -> None:
    """Set an attribute of any name, out of any tracer's sight. An array gets `role`, where one is given."""
    vars(module)[name] = value
    if role is not None:
        roles_of(module)[name] = Role(role, requires_grad)
    module_base.revision_of(module).advance_members()


def roles_of(module: Owner) -> dict[str, Role]:
    """The module's own table of the weights whose role is not the default."""
    assert isinstance(module, Module)
    return module._roles


def role_of(module: Owner, name: str, array: Array) -> Role:
    return roles_of(module).get(name) or Role("parameter", dtypes.kind(array.dtype) in dtypes.INEXACT)


def definition_of(module: Owner) -> tuple[str, int]:
    """The name and version under which a file holds this module's class."""
    assert isinstance(module, Module)
    return module._definition()


class Layer(Pickled, Module):
    """The base of the built-in layers, which are leaves: a file holds one's name, version and attributes.

    A layer annotates its attributes in its class, and a loaded one must have them all. `forward` calls only ops,
    since it is also run on proxies. A change of either is a new `_version`, with a loader for the one before.
    """

    _version: ClassVar[int] = 1

    def __init_subclass__(cls) -> None:
        if cls.__module__.startswith("tracedmodule.nn.") and not cls.__name__.startswith("_"):
            LAYERS[cls.__name__] = cls

    @classmethod
    @functools.cache
    def _fields(cls) -> dict[str, str]:
        """The annotated attributes, with their annotations."""
        bases = [base for base in reversed(cls.__mro__) if issubclass(base, Layer)]
        notes = {name: str(note) for base in bases for name, note in inspect.get_annotations(base).items()}
        return {name: note for name, note in notes.items() if not note.startswith("ClassVar")}

    def __repr__(self) -> str:
        settings = {k: v for k, v in vars(self).items() if v is not None and not isinstance(v, np.ndarray)}
        return printable(f"{type(self).__name__}({', '.join(f'{k}={v!r}' for k, v in settings.items())})")

    def __getstate__(self) -> serde.ModuleState:
        self._check_fields()
        return super().__getstate__()

    def _restore(self, state: serde.ModuleState) -> None:
        super()._restore(state)
        self._check_fields()

    def _check_fields(self) -> None:
        if lacking := type(self)._fields().keys() - vars(self).keys():
            raise FormatError(f"a {type(self).__name__} lacks {sorted(lacking)}")


def register_as_builtin(cls: type | None = None, /, *, name: str | None = None, version: int = 1) -> Any:
    """Keep a `tm.nn.Module` subclass as a leaf: tracing does not look inside, and its own `forward` runs.

    A file holds the module's attributes, `name` (by default `module.qualname`) and `version`, so the process that
    loads it must register the class too. Works as a decorator.
    """
    if cls is None:
        return functools.partial(register_as_builtin, name=name, version=version)
    if not (isinstance(cls, type) and issubclass(cls, Module)):
        raise TypeError(f"tm.register_as_builtin takes a subclass of tm.nn.Module, not {cls!r}")
    if LAYERS.get(cls.__name__) is not cls:
        user_code.register_module_class(cls, name, version)
    return cls
