"""The signatures of the ATen ops that have an adapter, in torch's own notation.

`signatures.txt` is written by `python -m tests.aten.write_signatures`. `other_signatures.txt` is kept by hand, for ops
that a plain installation of torch does not have.
"""

from __future__ import annotations

import ast
import functools
import re
from pathlib import Path
from typing import Any, NamedTuple

from tracedmodule.ops.table import REQUIRED

_KINDS = {"SymInt": "int", "SymBool": "bool", "ScalarType": "dtype", "Any": "data"}
_PLACEMENT_TYPES = frozenset({"Layout", "Device", "MemoryFormat", "Generator"})
_PLACEMENT_NAMES = frozenset({"pin_memory", "non_blocking", "requires_grad"})
_PARAMETER = re.compile(
    r"\*|(?P<type>\w+)(\([^)]*\))?(?P<holes>\?(?=\[))?(?P<list>\[(?P<length>\d*)\])?(?P<optional>\?)? (?P<name>\w+)"
    r"(=(?P<default>\[[^]]*\]|[^,]+))?"
)


class Parameter(NamedTuple):
    """One parameter of an overload.

    `kind` is "Tensor", "Scalar", "int", "float", "bool", "str", "dtype", "placement", or "data" for nested lists of
    numbers. For a list, it is that of the items. A list with a `length` also takes one item for all.
    """

    name: str
    kind: str
    is_list: bool
    length: int | None
    optional: bool
    default: Any
    keyword_only: bool

    @property
    def required(self) -> bool:
        return self.default is REQUIRED


class Signature(NamedTuple):
    """One overload, such as "Tensor", of an op, such as "aten::add". The one without a name is "default"."""

    name: str
    overload: str
    parameters: tuple[Parameter, ...]

    @property
    def full_name(self) -> str:
        return f"{self.name}.{self.overload}"


def split_name(name: str) -> tuple[str, str]:
    """An op's name with its namespace, and its overload or ""."""
    op, _, overload = name.partition(".")
    return op if "::" in op else f"aten::{op}", overload


def parse(line: str) -> Signature:
    """Read a schema such as `add.Tensor(Tensor self, Tensor other, *, Scalar alpha=1)`."""
    head, _, rest = line.partition("(")
    name, overload = split_name(head)
    parameters, keyword_only = [], False
    for match in _PARAMETER.finditer(rest.removesuffix(")")):
        if match[0] == "*":
            keyword_only = True
        else:
            parameters.append(_parameter(match, keyword_only))
    return Signature(name, overload or "default", tuple(parameters))


def _parameter(match: re.Match[str], keyword_only: bool) -> Parameter:
    is_placement = match["type"] in _PLACEMENT_TYPES or match["name"] in _PLACEMENT_NAMES
    kind = "placement" if is_placement else _KINDS.get(match["type"], match["type"])
    length = int(match["length"]) if match["length"] else None
    default = ast.literal_eval(match["default"]) if match["default"] else REQUIRED
    if length and type(default) is int:
        default = [default] * length
    if kind == "dtype" and type(default) is int:  # torch's number for a dtype, which the adapter knows
        default = None
    optional = bool(match["optional"]) or default is None
    return Parameter(match["name"], kind, bool(match["list"]), length, optional, default, keyword_only)


@functools.cache
def _lines() -> dict[str, list[str]]:
    by_op: dict[str, list[str]] = {}
    for file in ("signatures.txt", "other_signatures.txt"):
        for line in Path(__file__).with_name(file).read_text("utf-8").splitlines():
            by_op.setdefault(split_name(line.partition("(")[0])[0], []).append(line)
    return by_op


def is_listed(op: str) -> bool:
    return op in _lines()


@functools.lru_cache(maxsize=4096)
def of(op: str) -> tuple[Signature, ...]:
    """The overloads of an op, which is named with its namespace."""
    return tuple(map(parse, _lines().get(op, ())))
