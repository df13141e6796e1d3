"""MegEngine's pickles: what `allowed` lists becomes a placeholder, and all else is refused."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from tracedmodule.compat.allowance import quoted
from tracedmodule.compat.megengine import allowed
from tracedmodule.compat.megengine.errors import malformed
from tracedmodule.compat.megengine.placeholders import Placeholder, StoredExpr, StoredModule, StoredNode, StoredTree
from tracedmodule.compat.pickled_arrays import PickledArray, PickledDType
from tracedmodule.compat.unpickler import Global, Unpickled, Unpickler
from tracedmodule.errors import FormatError

START = 2**20  # bytes
# The one field of each placeholder in which the name of a user's class or function is expected.
_USERS_NAMES = {StoredExpr: "func", StoredNode: "module_type", StoredTree: "type"}


def _check_protocol(data: bytes) -> None:
    if data[:2] not in (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"):
        raise FormatError("this is not a pickle of protocol 2 to 5")


def unpickle(data: bytes) -> Unpickled:
    """The value of a pickle of protocol 2 to 5, with a placeholder for each object. Raises only `FormatError`."""
    _check_protocol(data)
    return _Machine(data).load()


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


class _Machine(Unpickler):
    key_types = (Placeholder, Global)

    def __init__(self, data: bytes) -> None:
        super().__init__(data, len(data))
        self.objects: list[Placeholder] = []

    def run(self) -> Unpickled:
        unpickled = super().run()
        self._check_globals()
        return unpickled

    def unknown(self, name: str) -> FormatError:
        return _unknown(name)

    def new_set(self) -> Placeholder:
        return Placeholder("builtins.set")

    def add_to_set(self, target: Any, items: list[Any]) -> None:
        """No set's members matter to a model."""

    def count_copies(self, parts: Sequence[Any]) -> None:
        super().count_copies(parts)
        self.copying.spend(sum(part.array.nbytes for part in parts if type(part) is PickledArray))

    def call(self, name: str, args: tuple[Any, ...]) -> Any:
        if name not in allowed.CALLS:
            raise _unknown(name)
        return allowed.CALLS[name](*args)

    def instance(self, name: str, args: tuple[Any, ...]) -> Placeholder:
        if name not in allowed.CLASSES and args:
            raise _unknown(name)
        self.objects.append(allowed.CLASSES.get(name, StoredModule)(name, args))
        return self.objects[-1]

    def build(self, target: Any, state: Any) -> None:
        if not isinstance(target, Placeholder | PickledArray | PickledDType):
            return super().build(target, state)
        if isinstance(state, tuple | list):
            self.count_copies(state)
        target.__setstate__(state)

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
