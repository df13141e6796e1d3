"""The values of TorchScript. A number is a Python number or a symbolic scalar, and a tensor an `aten.Tensor`."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

from tracedmodule.aten.errors import Unsupported
from tracedmodule.aten.script.source import ScriptClass, type_parts
from tracedmodule.aten.tensor import Tensor
from tracedmodule.errors import InputValueError
from tracedmodule.ops import catalog as F
from tracedmodule.ops import dtypes
from tracedmodule.ops.sizes import dim
from tracedmodule.ops.types import ScalarType, Symbolic
from tracedmodule.ops.views import Family

ScriptValue: TypeAlias = Any  # TorchScript's own types are not kept, so the evaluator goes by the values

# torch's numbers for its dtypes. Those in between are for dtypes that we do not have.
DTYPES = dict(enumerate(("uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64")))
DTYPES |= {9: "complex64", 10: "complex128", 11: "bool", 15: "bfloat16", 27: "uint16", 28: "uint32", 29: "uint64"}
DTYPE_NUMBERS = {name: number for number, name in DTYPES.items()}
NUMBER_DTYPES = {bool: dtypes.BOOL, int: dtypes.INT64, float: dtypes.FLOAT64}
IN_A_STACK = "the code writes to a tensor that is in a list whose length depends on the input"


class Raised(InputValueError):
    """The model's code raises an exception."""


class Marker:
    def __init__(self, text: str) -> None:
        self.text = text

    def __repr__(self) -> str:
        return self.text


UNINITIALIZED = Marker("<uninitialized>")  # fills a variable that is not read on this path
UNKNOWN = Marker("<unknown>")  # comes from an unsupported op; the evaluator goes on only to find the other such ops


@dataclass(frozen=True)
class Device:
    """Everything runs on the CPU, whatever device the code asks for."""

    name: str = "cpu"

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class EnumMember:
    class_name: str
    value: int | float | str


@dataclass(frozen=True, eq=False)
class PendingText:
    """The result of `format` on symbolic values. Most are messages that nothing reads, and so need no guard."""

    spec: str
    arguments: tuple[ScriptValue, ...]


@dataclass(frozen=True, eq=False)
class NestedTensor:
    """A padded batch of sequences, and which of its steps are real. Only torch's transformer encoder makes one."""

    padded: Tensor
    mask: Tensor


class NumberTensor(Tensor):
    """A tensor of rank 0 that holds `number` until it is written to. Traces keep their sizes in these."""

    __slots__ = ("number",)

    def __init__(self, value: Any, number: ScriptValue, frozen: str | None = None) -> None:
        super().__init__(value, frozen=frozen, contiguous=True)
        self.number = number


class ScalarConstant(NumberTensor):
    """A constant of rank 0. A trace writes each Python number of `x * 0.5` and the like as one."""

    __slots__ = ()


class Fields(tuple[ScriptValue, ...]):
    """A NamedTuple."""

    script_class: ScriptClass

    @classmethod
    def of(cls, script_class: ScriptClass, items: Iterable[ScriptValue]) -> Fields:
        fields = cls(items)
        fields.script_class = script_class
        return fields


class Mutable:
    """A value that the code can change. Its `serial` orders it among the tensors' families; an attribute's is 0."""

    __slots__ = ("frozen", "serial")

    def __init__(self) -> None:
        self.serial = Family().serial
        self.frozen: str | None = None  # why it may not be changed


class List(Mutable):
    """A list. If its length depends on the input, `known` is None and its items are the rows of `stacked`.

    They are then numbers of one `kind`, or tensors of one shape if that is `Tensor`. A list that may be empty also has
    the `kind` of its annotation.
    """

    __slots__ = ("kind", "known", "stacked")

    def __init__(self, items: Iterable[ScriptValue] = ()) -> None:
        super().__init__()
        self.known: list[ScriptValue] | None = list(items)
        self.stacked: Any = None
        self.kind: type = Tensor

    @classmethod
    def of_rows(cls, stacked: Any, kind: type) -> List:
        made = cls()
        made.known, made.stacked, made.kind = None, stacked, kind
        return made

    def annotate(self, annotation: ast.expr | None) -> None:
        names = [type_parts(argument)[0] for argument in type_parts(annotation)[1]]
        self.kind = next((kind for kind in NUMBER_DTYPES if [kind.__name__] == names), self.kind)

    def kind_of_numbers(self) -> type:
        kind = number_kind(self.known[0]) if self.known else self.kind
        if kind is None or kind is Tensor:
            raise Unsupported("the type of the items of a list is not known")
        return kind

    def length(self) -> ScriptValue:
        return dim(self.stacked, 0) if self.known is None else len(self.known)

    def row(self, index: ScriptValue) -> ScriptValue:
        row = F.select(self.stacked, 0, index)
        return Tensor(row, frozen=IN_A_STACK) if self.kind is Tensor else F.item(row)

    def items(self) -> list[ScriptValue]:
        """The items, which adds a guard if their number depends on the input."""
        return self.known if self.known is not None else [self.row(index) for index in range(int(self.length()))]

    def editable(self) -> list[ScriptValue]:
        self.known = self.items()
        return self.known


class Dict(Mutable):
    __slots__ = ("entries",)

    def __init__(self, entries: Iterable[tuple[ScriptValue, ScriptValue]] = ()) -> None:
        super().__init__()
        self.entries = dict(entries)


class Instance(Mutable):
    """An object of a class of the archive's. Without a `script_class` it is torch's own, as packed weights are."""

    __slots__ = ("entries", "script_class")

    def __init__(self, script_class: ScriptClass | None, entries: dict[str, ScriptValue] | None = None) -> None:
        super().__init__()
        self.script_class, self.entries = script_class, entries or {}

    def get(self, name: str) -> ScriptValue:
        """An attribute. Raises `KeyError`."""
        return self.entries[name]


def number_kind(value: ScriptValue) -> type | None:
    """bool, int, float or complex for a number, and None for anything else."""
    if isinstance(value, Symbolic):
        return value.type.kind if isinstance(value.type, ScalarType) else None
    return type(value) if type(value) in (bool, int, float, complex) else None


def concrete(value: ScriptValue) -> ScriptValue:
    """A number as Python's own, which adds a guard if it depends on the input. Anything else stays as it is."""
    return value.type.kind(value) if isinstance(value, Symbolic) else value


def items_of(value: ScriptValue) -> list[ScriptValue]:
    if not isinstance(value, List | tuple | str):
        raise TypeError(f"a {type(value).__name__} is not a sequence")
    return value.items() if isinstance(value, List) else list(value)


def parts(value: ScriptValue) -> Iterator[ScriptValue]:
    """A value and all that is in it, each object once."""
    pending, seen = [value], set()
    while pending:
        part = pending.pop()
        if id(part) in seen:
            continue
        seen.add(id(part))
        yield part
        pending += children(part)


def children(value: ScriptValue) -> Collection[ScriptValue]:
    """What a container holds directly."""
    if isinstance(value, List):
        return value.known or ()
    if type(value) is Dict or type(value) is Instance:
        return value.entries.values()
    if isinstance(value, NestedTensor):
        return value.padded, value.mask
    return value if isinstance(value, tuple) else ()


def as_row(item: ScriptValue) -> Any:
    """A number or a tensor as a row of a list's stack. A later write to the tensor would not reach that copy."""
    if isinstance(item, Tensor):
        item.memory.family.frozen = item.memory.family.frozen or IN_A_STACK
        return item.value
    kind = number_kind(item)
    if kind not in NUMBER_DTYPES:
        raise Unsupported("only tensors and numbers can be in a list whose length depends on the input")
    return F.full((), item, NUMBER_DTYPES[kind])


def dtype_numbered(number: ScriptValue) -> dtypes.DType:
    number = concrete(number)
    if number not in DTYPES:
        raise Unsupported(f"torch's dtype number {number} is not supported")
    return dtypes.from_name(DTYPES[number])
