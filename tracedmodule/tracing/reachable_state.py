"""What a model's code can reach: the names that it looks up, and the state that it could change."""

from __future__ import annotations

import dis
import functools
import inspect
import itertools
import os
import random
import sys
import sysconfig
import traceback
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from types import CodeType, FrameType, FunctionType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from tracedmodule.graph.printer import printable
from tracedmodule.nn.module import Module
from tracedmodule.ops.types import Symbolic
from tracedmodule.ops.user_code import UserFunction
from tracedmodule.runtime.state_store import store_of
from tracedmodule.tracing.attribute_tables import AttributeTable, Globals, counted_names

CONTAINERS = (dict, list, set, deque)
GENERATORS = (np.random.Generator, np.random.RandomState, np.random.BitGenerator, random.Random)
Spot = tuple[str, tuple[int | None, ...]]  # a file, and the lines and columns of one expression in it
_ATOMS = (type(None), bool, int, float, complex, str, bytes)
_MEMOISED = type(functools.cache(int))
_LIBRARIES = (sysconfig.get_path("stdlib"), os.path.dirname(np.__file__) + os.sep, "site-packages", "dist-packages")
_FRAMEWORKS = frozenset({"builtins", "numpy", "torch", "tracedmodule"})
_OURS: dict[int, Any] = {}  # the globals of our own modules, whose frames every traced call has to look past


class Line(NamedTuple):
    """A line of the user's code."""

    path: str
    number: int

    def __str__(self) -> str:
        return f"{self.file}:{self.number}"

    @property
    def file(self) -> str:
        return printable(os.path.basename(self.path))  # a name that is not UTF-8 could not be saved


class Name(NamedTuple):
    """A variable: an entry of a module's namespace, an attribute of a class, or a closure's cell, which has no key."""

    holder: Any
    key: str | None

    def get(self) -> Any:
        if self.key is not None:
            return (vars(self.holder) if isinstance(self.holder, type) else self.holder).get(self.key)
        try:
            return self.holder.cell_contents
        except ValueError:  # the variable has no value yet
            return None

    def set(self, value: Any) -> None:
        if self.key is None:
            self.holder.cell_contents = value
        elif isinstance(self.holder, type):
            setattr(self.holder, self.key, value)
        else:
            self.holder[self.key] = value


class Found(NamedTuple):
    """An object, what the model's code calls it, and whether it is part of a model or an input, or only in sight."""

    value: Any
    path: str
    owned: bool


def _counters(variables: Iterable[tuple[str, Name]]) -> Iterator[Found]:
    """Numbers outside the model's objects that its code counts with. They are state, as its attributes would be."""
    seen: Counter[str] = Counter()
    for name, (holder, key) in variables:
        seen[name] += 1
        path = "outside." if seen[name] == 1 else f"outside_{seen[name]}."
        attributes = Globals(holder) if isinstance(holder, dict) else holder
        yield Found(AttributeTable(attributes, [name], renamed="cell_contents" if key is None else None), path, True)


def package_of(name: Any) -> str:
    return str(name).partition(".")[0]


@functools.lru_cache(maxsize=1024)
def is_library(path: str) -> bool:
    return any(part in path for part in _LIBRARIES)


@functools.lru_cache(maxsize=1024)
def _handled_ranges(code: CodeType) -> list[range]:
    """The offsets of the instructions whose exceptions the code may catch. `finally` and most `with` blocks do not."""
    steps = [instruction.opname for instruction in dis.get_instructions(code)]
    has_except = "CHECK_EXC_MATCH" in steps or ("PUSH_EXC_INFO", "POP_TOP") in itertools.pairwise(steps)
    if not has_except and "suppress" not in code.co_names:
        return []
    return [range(entry.start, entry.end) for entry in dis.Bytecode(code).exception_entries]  # type: ignore[attr-defined]


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


class Reach:
    """One walk from a model, through attributes, containers, closures and the globals that its functions name.

    It stays out of libraries: the standard one, and installed packages other than those that define the model.
    """

    def __init__(self, model: Any, arguments: Any) -> None:
        self.names: list[Name] = []
        self.namespaces: dict[int, dict[str, Any]] = {}
        self.state: list[Found] = []
        self.tables: list[dict[Any, Any]] = []  # dicts and attributes that are only in sight
        self.memoised: list[Any] = []
        self.code: list[CodeType] = []  # of the user's functions
        self.iterators: dict[int, str] = {}  # the paths of those that are part of the model
        self._counted: set[str] = set()
        self._numbers: dict[tuple[int, str], tuple[str, Name]] = {}  # the variables that hold one, with their names
        self.bookkeeping: set[int] = set()  # the ids of containers that a framework changes for itself
        self.seen: dict[int, Any] = {}
        self._packages = self._own_packages(model)
        self._walk([Found(value, name, True) for name, value in arguments.items()])
        self.of_arguments = set(self.seen)
        self._walk(self._starts(model))
        self.state += _counters(entry for entry in self._numbers.values() if entry[0] in self._counted)

    def _own_packages(self, model: Any) -> set[str]:
        """The installed packages whose code counts as the user's."""
        package = package_of(getattr(getattr(model, "func", model), "__module__", None))
        return {package} - {"numpy", *sys.stdlib_module_names}

    def _starts(self, model: Any) -> list[Found]:
        return [Found(model, "self", True)]

    def _walk(self, queue: list[Found]) -> None:
        for found in queue:
            if id(found.value) not in self.seen:
                self.seen[id(found.value)] = found.value
                queue += [child for child in self._visit(found) if type(child.value) not in _ATOMS]

    def is_users(self, namespace: dict[str, Any]) -> bool:
        """Whether code with these globals is the user's own."""
        if id(namespace) in _OURS:
            return False
        package = package_of(namespace.get("__name__"))
        if package == "tracedmodule":  # our own modules never are, but the examples in their docstrings are
            if namespace is getattr(sys.modules.get(namespace["__name__"]), "__dict__", None):
                _OURS[id(namespace)] = namespace
            return id(namespace) not in _OURS
        if package in self._packages:
            return True
        return package not in sys.builtin_module_names and not is_library(str(namespace.get("__file__")))

    def line(self, frames: Iterable[tuple[FrameType, int]] | None = None) -> Line:
        """The first of `frames` that is the user's; by default, the line of theirs that is running."""
        for frame, number in traceback.walk_stack(sys._getframe(1)) if frames is None else frames:
            if self.is_users(frame.f_globals):
                return Line(frame.f_code.co_filename, number)
        return Line("<unknown>", 0)

    def spot(self) -> Spot:
        """The expression of the user's that is running."""
        for frame, _ in traceback.walk_stack(sys._getframe(1)):
            if self.is_users(frame.f_globals):
                positions = itertools.islice(frame.f_code.co_positions(), frame.f_lasti // 2, None)
                return frame.f_code.co_filename, next(positions)
        return "<unknown>", ()

    def may_catch(self, outermost: FrameType | None) -> bool:
        """Whether code of the user's, called from the frame `outermost`, might catch an exception raised here."""
        frame: FrameType | None = sys._getframe(1)
        while frame is not None and frame is not outermost:
            handled = frame.f_code.co_exceptiontable and self.is_users(frame.f_globals)
            if handled and any(frame.f_lasti in offsets for offsets in _handled_ranges(frame.f_code)):
                return True
            frame = frame.f_back
        return False

    def names_used_by(self, methods: set[str]) -> set[str]:
        """The names and strings in these methods of the model's classes, and in the methods that those may call."""
        classes = {base for value in self.seen.values() for base in type(value).__mro__}
        tables = [vars(cls) for cls in classes if package_of(cls.__module__) not in _FRAMEWORKS]
        found, pending = set(methods), list(methods)
        for name in pending:
            for member in (table[name] for table in tables if name in table):
                function = inspect.unwrap(getattr(member, "fget", None) or getattr(member, "__func__", member))
                if code := getattr(function, "__code__", None):
                    new = {*_names_in(code), "__call__", *(x for x in code.co_consts if type(x) is str)} - found
                    found |= new
                    pending += new
        return found

    def _defines(self, cls: type) -> bool:
        home = sys.modules.get(cls.__module__)
        return home is None or self.is_users(vars(home))

    def _enters(self, found: Found) -> bool:
        """Whether the walk goes through this object's attributes."""
        return issubclass(type(found.value), Module | SimpleNamespace) or self._defines(type(found.value))

    def _visit(self, found: Found) -> Iterator[Found]:
        value, path, owned = found
        cls = type(value)  # not `isinstance`, which a stand-in or a lazy object would answer with code of its own
        if issubclass(cls, Symbolic | UserFunction | ModuleType):
            return
        if owned and issubclass(cls, Iterator):
            self.iterators[id(value)] = path
        if issubclass(cls, (np.ndarray, *GENERATORS)):
            self.state.append(found)
        elif issubclass(cls, (tuple, frozenset, *CONTAINERS)):
            if owned and issubclass(cls, CONTAINERS):
                self.state.append(found)
            elif issubclass(cls, dict):
                self._add_table(value)
            for key, item in list(dict.items(value) if issubclass(cls, dict) else enumerate(value)):
                if type(item) not in _ATOMS:
                    yield Found(item, f"{path}[{key!r}]" if type(key) in _ATOMS else f"{path}[...]", owned)
        elif cls is FunctionType:
            yield from self._visit_function(value)
        elif issubclass(cls, type):
            for base in filter(self._defines, value.__mro__):
                yield from (Found(item, f"{base.__name__}.{name}", False) for name, item in list(vars(base).items()))
                for name in list(vars(base)):
                    self._note_number(name, Name(base, name))
        elif self._enters(found):
            yield from self._visit_instance(found)
        elif issubclass(cls, functools.partial):
            yield from (Found(part, path, False) for part in (value.func, value.args, value.keywords))
        elif issubclass(cls, property | functools.cached_property):
            yield Found(value.fget if issubclass(cls, property) else value.func, path, False)
        elif callable(value) or issubclass(cls, classmethod):
            if cls is _MEMOISED:
                self.memoised.append(value)
            for name in ("__self__", "__func__", "__wrapped__"):
                yield Found(getattr(value, name, None), path, owned and name == "__self__")

    def _visit_instance(self, found: Found) -> Iterator[Found]:
        value, path, owned = found
        cls = type(value)
        if issubclass(cls, Module):
            self._packages.add(package_of(cls.__module__))
            owned = True
            if (store := store_of(value)) and store.inner:
                yield Found(store.inner, f"{path}.", True)
        attributes = getattr(value, "__dict__", {})
        if owned:
            self.state.append(Found(attributes, f"{path}.", True))
        else:
            self._add_table(attributes)
            for name in (name for name, default in vars(cls).items() if type(default) in (int, float)):
                self._numbers[id(attributes), name] = name, Name(attributes, name)  # its first count makes it its own
        slots = [name for base in cls.__mro__ if self._defines(base) for name in vars(base).get("__slots__", ())]
        in_slots = AttributeTable(value, (name for name in slots if not name.startswith("__")))
        if owned and slots:
            self.state.append(Found(in_slots, f"{path}.", True))
        named = dict(in_slots) | dict(attributes)
        yield from (Found(item, f"{path}.{name}", owned) for name, item in named.items())
        yield Found(cls, cls.__name__, False)

    def _add_table(self, table: dict[Any, Any]) -> None:
        self.tables.append(table)
        for key in list(table) if type(table) is dict else ():
            if type(key) is str:
                self._note_number(key, Name(table, key))

    def _note_number(self, name: str, variable: Name) -> None:
        if type(variable.get()) in (int, float):
            self._numbers[id(variable.holder), name] = name, variable

    def _visit_function(self, function: FunctionType) -> Iterator[Found]:
        yield Found(getattr(function, "__wrapped__", None), function.__name__, False)
        if not self.is_users(function.__globals__):
            return
        self.namespaces[id(function.__globals__)] = function.__globals__
        yield from (Found(part, "a default", False) for part in (function.__defaults__, function.__kwdefaults__))
        used = dict.fromkeys(_names_in(function.__code__))
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        variables = [(name, Name(cell, None)) for name, cell in cells]
        variables += [(name, Name(function.__globals__, name)) for name in used if name in function.__globals__]
        self.code.append(function.__code__)
        self._counted |= counted_names(function.__code__)
        for name, variable in variables:
            self._note_number(name, variable)
        entered: set[int] = set()
        for path, variable in variables:
            value = variable.get()
            if variable.key is None or self.is_users(variable.holder):
                self.names.append(variable)
            yield Found(value, path, False)
            if issubclass(type(value), ModuleType) and id(value) not in entered:
                entered.add(id(value))
                variables += [(f"{path}.{name}", Name(vars(value), name)) for name in used if name in vars(value)]
