"""A pickle machine that imports nothing, calls nothing, and never recurses. A subclass says what each name means.

Python's own unpickler would hash whatever a file uses as a key, which overflows the C stack for a deep tuple and takes
for ever for one that shares its parts, and it allocates its memo by the largest index that a file names.
"""

from __future__ import annotations

import pickletools
from collections.abc import Callable, Sequence
from typing import IO, Any, NamedTuple

from tracedmodule.compat.allowance import BYTES_PER_STEP, Allowance, malformed, quoted
from tracedmodule.errors import FormatError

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
        "SHORT_BINSTRING",
        "BINSTRING",
    ]
)
_EMPTY: dict[str, Callable[[], Any]] = {
    "NONE": lambda: None,
    "NEWTRUE": lambda: True,
    "NEWFALSE": lambda: False,
    "EMPTY_TUPLE": tuple,
    "EMPTY_LIST": list,
    "EMPTY_DICT": dict,
}
_ATOMS = (str, int, float, bool, bytes, type(None))
_TEXTS = (str, bytes, bytearray)
_MAX_TUPLE_KEYS = 2000  # their hashes can be made to collide


class Global:
    """The dotted name of a class or function. It is never imported."""

    def __init__(self, name: str) -> None:
        self.name = name


class Unpickled(NamedTuple):
    value: Any
    allowance: Allowance  # for all that is then done with the value, in proportion to the pickle's size


class Unpickler:
    """Reads plain data. The methods from `find` to `persistent` are the allow-list, and refuse all by default.

    `size` is the number of bytes that `data` may have.
    """

    key_types: tuple[type, ...] = (Global,)  # besides plain data; they must be hashed by identity

    def __init__(self, data: bytes | IO[bytes], size: int) -> None:
        self.data, self.size = data, size
        self.stack: list[Any] = []
        self.marks: list[list[Any]] = []
        self.memo: dict[int, Any] = {}
        self.globals: dict[str, Global] = {}
        self.copying = Allowance(4 * size)
        self.tuple_keys = Allowance(_MAX_TUPLE_KEYS)

    def find(self, module: str, qualname: str) -> Any:
        """The value that stands for a global."""
        package = "builtins" if module == "__builtin__" else module.replace("numpy._core", "numpy.core")
        name = f"{package}.{qualname}"
        return ... if name == "builtins.Ellipsis" else self.globals.setdefault(name, Global(name))

    def call(self, name: str, args: tuple[Any, ...]) -> Any:
        raise self.unknown(name)

    def call_on_value(self, name: str, value: Any) -> Any:
        """A call with one bare value for its arguments, which is how TorchScript writes a member of an Enum."""
        raise self.unknown(name)

    def instance(self, name: str, args: tuple[Any, ...]) -> Any:
        raise self.unknown(name)

    def build(self, target: Any, state: Any) -> None:
        if not isinstance(target, dict):  # an OrderedDict may have attributes, which do not matter
            raise malformed("it gives a state to something that has none")

    def new_set(self) -> Any:
        return set()

    def add_to_set(self, target: Any, items: list[Any]) -> None:
        self._top(set).update(map(self.key, items))

    def persistent(self, identity: Any) -> Any:
        raise malformed("it refers to data outside itself")

    def unknown(self, name: str) -> FormatError:
        return FormatError(f"the pickle names {quoted(name)}, which is not data; it was neither imported nor called")

    def load(self) -> Unpickled:
        """The value of a pickle of protocol 2 to 5. Raises only `FormatError`."""
        try:
            return self.run()
        except (IndexError, KeyError):
            raise malformed("it refers to a value that it has not made") from None
        except (ValueError, TypeError, OverflowError, DeprecationWarning) as error:  # a bad escape warns
            raise malformed(f"it is damaged or cut short ({quoted(str(error))})") from None

    def run(self) -> Unpickled:
        count = 0
        for opcode, argument, _ in pickletools.genops(self.data):
            count += 1
            name = opcode.name
            if name in _LITERALS:
                self.stack.append(argument)
            elif name in {"BINGET", "LONG_BINGET"}:
                self.stack.append(self.memo[argument])  # type: ignore[index]
            elif name in {"BINPUT", "LONG_BINPUT"}:
                self.memo[argument] = self.stack[-1]  # type: ignore[index]
            elif name == "MEMOIZE":
                self.memo[len(self.memo)] = self.stack[-1]
            elif name in _EMPTY:
                self.stack.append(_EMPTY[name]())
            else:
                self._step(name, argument)
        return Unpickled(self.stack.pop(), Allowance(5000 + 2 * count + 4 * self.size // BYTES_PER_STEP))

    def _step(self, name: str, argument: Any) -> None:
        stack = self.stack
        match name:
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
                self._top(dict).update(zip(map(self.key, items[::2]), items[1::2], strict=True))
            case "BUILD":
                state = stack.pop()
                self.build(stack[-1], state)
            case "NEWOBJ":
                callee, args = self._call_parts()
                stack.append(self.instance(callee, args if type(args) is tuple else (args,)))
            case "REDUCE":
                callee, args = self._call_parts()
                stack.append(self.call(callee, args) if type(args) is tuple else self.call_on_value(callee, args))
            case "BINPERSID":
                stack.append(self.persistent(stack.pop()))
            case "EMPTY_SET":
                stack.append(self.new_set())
            case "ADDITEMS":
                items = self._pop_mark()
                self.add_to_set(self.stack[-1], items)
            case "STACK_GLOBAL":
                stack.append(self._global(*self._pop(2)))
            case "GLOBAL":
                stack.append(self._global(*argument.split(" ")))
            case "LONG1" if argument.bit_length() <= 64:
                stack.append(argument)
            case "POP" if stack:
                stack.pop()
            case "POP" | "POP_MARK":
                self._pop_mark()
            case "PROTO" | "FRAME" | "STOP":
                pass
            case _:
                raise malformed(f"it uses the opcode {name} in a way that model files do not")

    def _pop(self, count: int) -> list[Any]:
        if len(self.stack) < count:
            raise IndexError
        items, self.stack[-count:] = self.stack[-count:], ()
        return items

    def _pop_mark(self) -> list[Any]:
        items, self.stack = self.stack, self.marks.pop()
        return items

    def _top(self, kind: type) -> Any:
        if not isinstance(self.stack[-1], kind):
            raise malformed(f"it adds items to something that is not a {kind.__name__}")
        return self.stack[-1]

    def key(self, key: Any) -> Any:
        """A key that is safe to hash."""
        if type(key) is tuple and len(key) <= 8 and all(type(part) in _ATOMS for part in key):
            self.tuple_keys.spend()
        elif not (type(key) in _ATOMS or isinstance(key, self.key_types)):
            raise malformed("a dict has a key that is nested or mutable")
        elif isinstance(key, str | bytes):
            self.copying.spend(len(key) // 64)
        return key

    def _global(self, module: Any, qualname: Any) -> Any:
        if not (type(module) is type(qualname) is str and len(module) + len(qualname) < 1000):
            raise malformed("a global has a strange name")
        return self.find(module, qualname)

    def _call_parts(self) -> tuple[str, Any]:
        target, args = self._pop(2)
        if type(target) is not Global:
            raise malformed("it calls something that is not a global")
        self.count_copies(args if type(args) is tuple else (args,))
        return target.name, args

    def count_copies(self, parts: Sequence[Any]) -> None:
        """Account for the data that a call is given, since the memo can hand the same data to any number of calls."""
        self.copying.spend(len(parts))
        for part in parts:
            if isinstance(part, _TEXTS):
                self.copying.spend(len(part))
