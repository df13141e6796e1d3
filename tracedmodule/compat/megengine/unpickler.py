"""A pickle machine that imports nothing, calls only what `allowed` lists, and never recurses.

Python's own unpickler would hash whatever a file uses as a key, which overflows the C stack for a deep tuple and takes
for ever for one that shares its parts, and it allocates its memo by the largest index that a file names.
"""

from __future__ import annotations

import pickletools
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from tracedmodule.compat.megengine import allowed
from tracedmodule.compat.megengine.arrays import PickledArray, PickledDType
from tracedmodule.compat.megengine.errors import BYTES_PER_STEP, Allowance, malformed, quoted
from tracedmodule.compat.megengine.stand_ins import Global, StandIn, StoredExpr, StoredModule, StoredNode, StoredTree
from tracedmodule.errors import FormatError

START = 2**20  # bytes
_LITERALS = frozenset(
    [
        "BININT",
        "BININT1",
        "BININT2",
        "BINFLOAT",
        "SHORT_BINUNICODE",
        "BINUNICODE",
        "BINUNICODE8",
        "SHORT_BINBYTES",
        "BINBYTES",
        "BINBYTES8",
        "BYTEARRAY8",
    ]
)
_EMPTY: dict[str, Callable[[], Any]] = {
    "NONE": lambda: None,
    "NEWTRUE": lambda: True,
    "NEWFALSE": lambda: False,
    "EMPTY_TUPLE": tuple,
    "EMPTY_LIST": list,
    "EMPTY_DICT": dict,
    "EMPTY_SET": lambda: StandIn("builtins.set"),
}
_ATOMS = (str, int, float, bool, bytes, type(None))
_MAX_TUPLE_KEYS = 2000  # their hashes can be made to collide
# The one field of each stand-in in which the name of a user's class or function is expected.
_USERS_NAMES = {StoredExpr: "func", StoredNode: "module_type", StoredTree: "type"}


class Unpickled(NamedTuple):
    value: Any
    allowance: Allowance  # for all that is then done with the value, in proportion to the pickle's size


def _check_protocol(data: bytes) -> None:
    if data[:2] not in (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"):
        raise FormatError("this is not a pickle of protocol 2 to 5")


def unpickle(data: bytes) -> Unpickled:
    """The value of a pickle of protocol 2 to 5, with a stand-in for each object. Raises only `FormatError`."""
    _check_protocol(data)
    try:
        return _Machine(data).run()
    except (IndexError, KeyError):
        raise malformed("it refers to a value that it has not made") from None
    except (ValueError, TypeError, OverflowError, DeprecationWarning) as error:  # pickletools warns of a bad escape
        raise malformed(f"it is damaged or cut short ({quoted(str(error))})") from None


def check_start(start: bytes) -> None:
    """Refuse another library's pickle by its first `START` bytes, before gigabytes are read for nothing."""
    _check_protocol(start)
    if len(start) < START:
        return
    machine = _Machine(start)
    with suppress(ValueError, TypeError, LookupError, OverflowError, DeprecationWarning):  # cut short, of course
        machine.run()
    unknown = [name for name in machine.globals if not allowed.is_known(name)]
    if unknown and b"megengine" not in start and b"_forward_hooks" not in start:  # as a user's own module has
        raise _unknown(unknown[0])


def _unknown(name: str) -> FormatError:
    return FormatError(
        f"the pickle names {quoted(name)}, which is not part of a MegEngine model; it was neither imported nor called"
    )


class _Machine:
    def __init__(self, data: bytes) -> None:
        self.data = data
        self.stack: list[Any] = []
        self.marks: list[list[Any]] = []
        self.memo: dict[int, Any] = {}
        self.globals: dict[str, Global] = {}
        self.objects: list[StandIn] = []
        self.copying = Allowance(4 * len(data))
        self.tuple_keys = Allowance(_MAX_TUPLE_KEYS)

    def run(self) -> Unpickled:
        count = 0
        for opcode, argument, _ in pickletools.genops(self.data):
            count += 1
            name = opcode.name
            if name == "MEMOIZE":
                self.memo[len(self.memo)] = self.stack[-1]
            elif name in ("BINGET", "LONG_BINGET"):
                self.stack.append(self.memo[argument])  # type: ignore[index]
            elif name in _LITERALS:
                self.stack.append(argument)
            elif name in _EMPTY:
                self.stack.append(_EMPTY[name]())
            else:
                self._step(name, argument)
        self._check_globals()
        return Unpickled(self.stack.pop(), Allowance(5000 + 2 * count + 4 * len(self.data) // BYTES_PER_STEP))

    def _step(self, name: str, argument: Any) -> None:
        stack = self.stack
        match name:
            case "BINPUT" | "LONG_BINPUT":
                self.memo[argument] = stack[-1]
            case "MARK":
                self.marks.append(stack)
                self.stack = []
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                stack.append(tuple(self._pop(int(name[-1]))))
            case "TUPLE":
                items = self._pop_mark()
                self.stack.append(tuple(items))
            case "APPEND" | "APPENDS":
                items = self._pop(1) if name == "APPEND" else self._pop_mark()
                self._top(list).extend(items)
            case "SETITEM" | "SETITEMS":
                items = self._pop(2) if name == "SETITEM" else self._pop_mark()
                self._top(dict).update(zip(map(self._key, items[::2]), items[1::2], strict=True))
            case "BUILD":
                self._build(stack.pop())
            case "NEWOBJ":
                stack.append(self._instance(*self._call_parts()))
            case "REDUCE":
                stack.append(self._call(*self._call_parts()))
            case "STACK_GLOBAL":
                stack.append(self._global(*self._pop(2)))
            case "GLOBAL":
                stack.append(self._global(*argument.split(" ")))
            case "LONG1" if argument.bit_length() <= 64:
                stack.append(argument)
            case "POP" if stack:
                stack.pop()
            case "POP" | "POP_MARK" | "ADDITEMS":  # no set's members matter to a model
                self._pop_mark()
            case "PROTO" | "FRAME" | "STOP":
                pass
            case _:
                raise malformed(f"it uses the opcode {name} in a way that MegEngine's files do not")

    def _pop(self, count: int) -> list[Any]:
        return [self.stack.pop() for _ in range(count)][::-1]

    def _pop_mark(self) -> list[Any]:
        items, self.stack = self.stack, self.marks.pop()
        return items

    def _top(self, kind: type) -> Any:
        if not isinstance(self.stack[-1], kind):
            raise malformed(f"it adds items to something that is not a {kind.__name__}")
        return self.stack[-1]

    def _key(self, key: Any) -> Any:
        """A key that is safe to hash."""
        if type(key) is tuple and len(key) <= 8 and all(type(part) in _ATOMS for part in key):
            self.tuple_keys.spend()
        elif not (type(key) in _ATOMS or isinstance(key, StandIn | Global)):
            raise malformed("a dict has a key that is nested or mutable")
        elif isinstance(key, str | bytes):
            self.copying.spend(len(key) // 64)
        return key

    def _global(self, module: Any, qualname: Any) -> Any:
        if not (type(module) is type(qualname) is str and len(module) + len(qualname) < 1000):
            raise malformed("a global has a strange name")
        name = allowed.canonical(module, qualname)
        return ... if name == "builtins.Ellipsis" else self.globals.setdefault(name, Global(name))

    def _call_parts(self) -> tuple[str, tuple[Any, ...]]:
        target, args = self._pop(2)
        if not (type(target) is Global and type(args) is tuple):
            raise malformed("it calls something that is not a global")
        self._count_copies(args)
        return target.name, args

    def _count_copies(self, parts: Sequence[Any]) -> None:
        """Account for the data that a call is given, since the memo can hand the same data to any number of calls."""
        self.copying.spend(len(parts))
        for part in parts:
            if isinstance(part, str | bytes | bytearray):
                self.copying.spend(len(part))
            elif type(part) is PickledArray:
                self.copying.spend(part.array.nbytes)

    def _call(self, name: str, args: tuple[Any, ...]) -> Any:
        if name not in allowed.CALLS:
            raise _unknown(name)
        return allowed.CALLS[name](*args)

    def _instance(self, name: str, args: tuple[Any, ...]) -> StandIn:
        if name not in allowed.CLASSES and args:
            raise _unknown(name)
        self.objects.append(allowed.CLASSES.get(name, StoredModule)(name, args))
        return self.objects[-1]

    def _build(self, state: Any) -> None:
        target = self.stack[-1]
        if isinstance(target, StandIn | PickledArray | PickledDType):
            if isinstance(state, tuple | list):
                self._count_copies(state)
            target.__setstate__(state)
        elif not isinstance(target, dict):  # an OrderedDict may have attributes, which do not matter
            raise malformed("it gives a state to something that has none")

    def _check_globals(self) -> None:
        """Refuse every unknown global but the names of a user's modules, functions and containers."""
        expected = set()
        for found in self.objects:
            if type(found) is StoredModule:
                if "_forward_hooks" not in found.state:
                    raise _unknown(found.name) if found.is_users else malformed(f"a {found.kind} is not a module")
                expected.add(found.name)
            elif type(name := found.state.get(_USERS_NAMES.get(type(found)))) is Global:
                expected.add(name.name)
        for name in self.globals:
            if not (allowed.is_known(name) or name in expected):
                raise _unknown(name)
