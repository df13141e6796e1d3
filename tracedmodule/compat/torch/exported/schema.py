"""The JSON of an exported program, as records. What is not where it should be raises `LookupError` or `TypeError`."""

from __future__ import annotations

import json
from typing import Any, NamedTuple, TypeAlias, TypeVar

from tracedmodule.compat.allowance import malformed, quoted
from tracedmodule.compat.torch.tensors import MAX_RANK, dtype_named
from tracedmodule.errors import FormatError, VersionError
from tracedmodule.ops import types
from tracedmodule.ops.dtypes import DType
from tracedmodule.ops.types import TensorType, Type

T = TypeVar("T")
Json: TypeAlias = Any

OLDEST_SCHEMA, NEWEST_SCHEMA = 5, 8  # major versions
STRIDED = 7  # the layout of a dense tensor
_DTYPES = {
    **dict(enumerate(["uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"], 1)),
    9: "complex32",
    10: "complex64",
    11: "complex128",
    12: "bool",
    13: "bfloat16",
    28: "uint16",
    **dict.fromkeys(range(29, 34), "float8"),
    34: "uint32",
    35: "uint64",
}
_SCALARS = {"int": types.INT, "float": types.FLOAT, "bool": types.BOOL}


def parse(text: str | bytes) -> Json:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        raise malformed("its JSON is damaged, or nested too deeply") from None


def typed(value: object, kind: type[T]) -> T:
    if type(value) is not kind:
        raise TypeError(f"a {type(value).__name__} stands where a {kind.__name__} belongs")
    return value


def tagged(union: Json) -> tuple[str, Json]:
    """The one key of a union, and its value."""
    [(tag, value)] = typed(union, dict).items()
    return tag, value


def dtype_of(code: Json) -> DType:
    return dtype_named(_DTYPES.get(code, "an unknown dtype"))


class Size(NamedTuple):
    """A size that is not fixed: sympy's text for it, and its value in the example, if it had one."""

    text: str
    example: int | float | None


def _size(union: Json) -> int | Size:
    if type(union) is dict and len(union) == 1 and type(size := union.get("as_int")) is int:
        return size
    tag, value = tagged(union)
    if tag != "as_expr":
        return typed(value, int)
    example = tagged(value["hint"])[1] if value.get("hint") else None
    return Size(typed(value["expr_str"], str), example if isinstance(example, int | float) else None)


class Name(NamedTuple):
    """A value of a graph. `kind` is "tensor", "int", "float" or "bool"."""

    kind: str
    text: str


class Graph:
    """A graph or a subgraph. Each has its own names."""

    def __init__(self, plain: Json) -> None:
        self._plain = plain
        self.inputs: list[Any] = [argument(item) for item in plain["inputs"]]
        self.outputs: list[Any] = [argument(item) for item in plain["outputs"]]
        self.nodes = [_node(node) for node in plain["nodes"]]

    def sizes(self, name: Name) -> list[int | Size]:
        """A tensor's shape, or a scalar as a list of one."""
        if name.kind == "tensor":
            return [_size(size) for size in self._plain["tensor_values"][name.text]["sizes"]]
        recorded = self._plain.get(f"sym_{name.kind}_values", {}).get(name.text, {})
        return [_size(recorded)] if "as_expr" in recorded else []

    def type_of(self, name: Name) -> Type:
        """Raises `FormatError` for a tensor that our types cannot describe."""
        if name.kind != "tensor":
            return _SCALARS[name.kind]
        recorded = self._plain["tensor_values"][name.text]
        shape = tuple([size if type(size) is int else None for size in map(_size, recorded["sizes"])])
        if recorded["layout"] != STRIDED:
            raise FormatError("it holds a tensor that is sparse, or has another layout than the dense one")
        if len(shape) > MAX_RANK or not all(0 <= (size or 0) < 2**62 for size in shape):
            raise malformed("a tensor has a strange shape")
        return TensorType(dtype_of(recorded["dtype"]), shape)


class Node(NamedTuple):
    target: str
    args: list[Any]
    kwargs: dict[str, Any]
    outputs: list[Any]
    names: list[str]  # of `args`
    modules: str  # the stack of module calls, in torch's notation
    stack_trace: str


def _node(plain: Json) -> Node:
    target = typed(plain["target"], str)
    args, names, kwargs = [], [], {}
    for item in plain["inputs"]:
        name, value = typed(item["name"], str), argument(item["arg"])
        # Before torch 2.7 there is no kind, and an operator's arguments may skip some of its parameters.
        by_position = item["kind"] == 1 if item.get("kind") else not (name and target.startswith("torch.ops."))
        if by_position:
            args.append(value)
            names.append(name)
        else:
            kwargs[name] = value
    metadata = plain["metadata"]
    notes = [typed(metadata.get(key, ""), str) for key in ("nn_module_stack", "stack_trace")]
    return Node(target, args, kwargs, [argument(item) for item in plain["outputs"]], names, *notes)


class Foreign(NamedTuple):
    """An argument that our ops have no value for."""

    what: str


_MEMORY_FORMATS = {1: "contiguous_format", 2: "channels_last", 3: "channels_last_3d", 4: "preserve_format"}
_LISTS = {
    "as_tensors": "as_tensor",
    "as_nested_tensors": "as_tensors",
    "as_optional_tensors": "as_optional_tensor",
    **{f"as_{kind}s": f"as_{kind}" for kind in ("int", "float", "bool", "string", "sym_int", "sym_float", "sym_bool")},
    **{f"as_{kind}_lists": f"as_{kind}s" for kind in ("int", "float")},
}


def argument(union: Json) -> Any:
    """A `Name`, a `Graph`, a `Foreign`, a constant as `aten.call` takes it, or a list of these."""
    return _argument(*tagged(union))


def _argument(tag: str, value: Json) -> Any:
    match tag:
        case "as_tensor":
            return Name("tensor", typed(value["name"], str))
        case "as_none":
            return None
        case "as_int":
            return int(value) if type(value) is bool else typed(value, int)
        case "as_bool":
            return typed(value, bool)
        case "as_string":
            return typed(value, str)
        case "as_float":
            return float(value)  # an infinity or a NaN may be a string
        case "as_complex":
            return complex(float(value["real"]), float(value["imag"]))
        case "as_sym_int" | "as_sym_float" | "as_sym_bool" if "as_name" in value:
            return Name(tag.removeprefix("as_sym_"), typed(value["as_name"], str))
        case "as_sym_int" | "as_sym_float" | "as_sym_bool" | "as_optional_tensor":
            return argument(value)
        case "as_scalar_type":
            try:
                return dtype_of(value)
            except FormatError:
                return Foreign(f"the dtype {_DTYPES.get(value, 'that it names')}")
        case "as_memory_format":
            return _MEMORY_FORMATS[value]
        case "as_layout":
            return "strided" if value == STRIDED else Foreign("a layout other than the dense one")
        case "as_device":
            return typed(value["type"], str)
        case "as_graph":
            return Graph(value["graph"])
    if tag in _LISTS:
        return [_argument(_LISTS[tag], item) for item in typed(value, list)]
    return Foreign(f"an argument of the kind {quoted(tag)}")


def check_version(program: Json) -> None:
    major = typed(program["schema_version"]["major"], int)
    if not OLDEST_SCHEMA <= major <= NEWEST_SCHEMA:
        raise VersionError(
            f"it has version {major} of torch.export's schema, and this release reads {OLDEST_SCHEMA} to "
            f"{NEWEST_SCHEMA}, which torch writes from 2.4 on"
        )
