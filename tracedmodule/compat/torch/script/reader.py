"""Reading a TorchScript archive into a tree of modules that have no graphs yet."""

from __future__ import annotations

import io
import re
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from tracedmodule.aten.script.limits import MAX_CODE
from tracedmodule.aten.script.old_meanings import Writer
from tracedmodule.aten.script.source import Code
from tracedmodule.compat.allowance import Allowance, malformed, quoted
from tracedmodule.compat.torch.pickles import Device, StoredEnum, StoredObject, read_pickle
from tracedmodule.compat.torch.script.building import Archive
from tracedmodule.compat.torch.script.model import ScriptModel
from tracedmodule.compat.torch.script.stored import ATOMS, SAVED_STATE, Description, Stored
from tracedmodule.compat.torch.tensors import QuantizedTensor
from tracedmodule.compat.torch.zip_archive import ZipArchive
from tracedmodule.errors import FormatError, GraphError, VersionError
from tracedmodule.graph.module_base import all_modules
from tracedmodule.nn.module import set_member
from tracedmodule.ops import dtypes
from tracedmodule.ops.dtypes import Array
from tracedmodule.runtime.attachments import attach
from tracedmodule.runtime.traced_module import TracedModule
from tracedmodule.utils import byte_streams

_VERSIONS = range(2, 11)
_NATIVE = "__torch__.torch.classes."
_USES_TRAINING = re.compile(rb"\.training\b|dropout_?\(|batch_norm\(")
_TRAINING = (
    "the archive was saved in training mode, so dropout is random and batch norms use each batch, as in torch. "
    "For inference, call .eval() on a scripted model; a traced one has to be traced again in eval mode"
)
Keep = Callable[[Array, str], Stored]  # stores an array, for which it is given a name


def read(zipped: ZipArchive, *, strict: bool = True) -> TracedModule:
    """An op that is not supported is found by the call that reaches it, whatever `strict` is."""
    code, writer = _code(zipped), _writer(zipped)
    constants, allowance = read_pickle(zipped, "constants")
    if type(constants) is not tuple:
        raise malformed("its constants are not a tuple")
    arrays: list[Array] = []

    def keep(array: Array, name: str) -> Stored:
        arrays.append(array)
        return ["tensor", len(arrays) - 1]

    encoder = _Encoder(code, allowance, keep)
    archive = Archive(code, writer, [encoder.encode(value, "constant", 0) for value in constants], arrays, {})
    top, allowance = read_pickle(zipped, "data")
    tree = _Tree(archive, allowance)
    if not tree.is_module(top):
        raise malformed("it holds no module")
    root = tree.module(top, 0)
    try:
        all_modules(root)
    except GraphError as error:
        raise malformed(str(error)) from None
    ScriptModel(archive, list(tree.modules.values()))
    attach(root, assets=zipped.files("extra/"))
    is_training = any(description.attributes.get("training") for description in archive.descriptions.values())
    if is_training and any(map(_USES_TRAINING.search, code.files.values())):
        warnings.warn(_TRAINING, stacklevel=5)
    return root


def read_bytes(data: bytes) -> TracedModule:
    with byte_streams.opened(io.BytesIO(data)) as source:
        return read(ZipArchive(source, verify=False))


def _code(zipped: ZipArchive) -> Code:
    names = [name for name in zipped.names("code/") if name.endswith(".py")]
    if (size := sum(map(zipped.size_of, names))) > MAX_CODE:
        raise FormatError(f"its code has {size:,} bytes, which is over the limit of {MAX_CODE:,}")
    return Code({name[len("code/") : -len(".py")].replace("/", "."): zipped.read(name) for name in names})


def _writer(zipped: ZipArchive) -> Writer:
    text = zipped.read(".data/version" if ".data/version" in zipped else "version", 64).strip()
    if not text.isdigit():
        raise malformed("its version is not a number")
    version = int(text)
    if version not in _VERSIONS:
        raise VersionError(f"it is TorchScript of version {version}, and 2 (torch 1.5) to {_VERSIONS[-1]} are read")
    return Writer(version, _floors(zipped, version))


def _floors(zipped: ZipArchive, version: int) -> bool | None:
    """`floor_divide` changed in torch 1.13 with no new version, so other marks of the release have to tell."""
    if version < 3:
        return False
    if "byteorder" in zipped or ".data/serialization_id" in zipped:
        return True
    records = [name for name in zipped.names("code/") if name.endswith(".debug_pkl")]
    return b"FORMAT_WITH_STRING_TABLE" in zipped.read(min(records, key=zipped.size_of)) if records else None


class _Encoder:
    """Turns what a pickle holds into the plain data of `stored`."""

    def __init__(self, code: Code, allowance: Allowance, keep: Keep) -> None:
        self._code, self._allowance, self._keep = code, allowance, keep
        self.has_pending = False

    def encode(self, value: Any, name: str, depth: int) -> Stored:
        self._allowance.spend(1, depth)
        if type(value) in ATOMS:
            return value
        match value:
            case np.ndarray():
                return self._keep(value, name)
            case list() | tuple():
                items = [self.encode(item, f"{name}_{index}", depth + 1) for index, item in enumerate(value)]
                return ["list" if isinstance(value, list) else "tuple", items]
            case dict() if all(type(key) in ATOMS for key in value):
                items = [self.encode(item, f"{name}_{index}", depth + 1) for index, item in enumerate(value.values())]
                return ["dict", [list(pair) for pair in zip(value, items, strict=True)]]
            case Device():
                return ["device", "cpu"]
            case StoredEnum():
                return ["enum", value.class_name, value.value]
            case QuantizedTensor() if not value.axis:
                entries = {"integers": value.integers, "scale": value.scale, "zero": value.zero}
                return self._object(None, entries, name, depth)
            case StoredObject() if value.class_name.startswith(_NATIVE):
                return self._object(None, _native_entries(value), name, depth)
            case StoredObject() if "__setstate__" in self._code.class_named(value.class_name).methods:
                self.has_pending = True
                return ["pending", value.class_name, self.encode(value.state, name, depth + 1)]
            case StoredObject():
                return self._object(value.class_name, _attributes(value), name, depth)
        raise FormatError(f"its attribute {quoted(name)} holds a {type(value).__name__}, which is not supported")

    def _object(self, class_name: str | None, entries: dict[str, Any], name: str, depth: int) -> Stored:
        return ["object", class_name, {k: self.encode(item, f"{name}_{k}", depth + 1) for k, item in entries.items()}]


def _attributes(value: StoredObject) -> dict[str, Any]:
    if not isinstance(value.state, dict) or not all(type(name) is str for name in value.state):
        raise malformed(f"the attributes of a {quoted(value.class_name)} are not a dict of names")
    return value.state


def _native_entries(value: StoredObject) -> dict[str, Any]:
    """The parts of the packed weights of a dynamically quantised layer. No op takes any other class of torch's."""
    match value.class_name.rpartition(".")[2], value.state:
        case "LinearPackedParamsBase", (weight, bias):
            return {"weight": weight, "bias": bias}
        case "EmbeddingPackedParamsBase", (_, [weight], *_):
            return {"weight": weight}
        case "CellParamsBase", ("quantized_dynamic" | "quantized_fp16", _, _, [*flags], [of_input, of_hidden]):
            return {"of_input": of_input, "of_hidden": of_hidden, "reduce_range": flags == [1]}
    return {}


class _Tree:
    def __init__(self, archive: Archive, allowance: Allowance) -> None:
        self._archive, self._allowance = archive, allowance
        self.modules: dict[int, TracedModule] = {}  # by the id of the stored object

    def is_module(self, value: Any) -> bool:
        if not isinstance(value, StoredObject) or value.class_name.startswith(_NATIVE):
            return False
        return self._archive.code.class_named(value.class_name).base == "Module"

    def module(self, value: StoredObject, depth: int) -> TracedModule:
        self._allowance.spend(1, depth)
        if id(value) not in self.modules:
            self.modules[id(value)] = self._new_module(value, depth)
        return self.modules[id(value)]

    def _new_module(self, value: StoredObject, depth: int) -> TracedModule:
        script_class = self._archive.code.class_named(value.class_name)
        module, is_pending = TracedModule(script_class.short_name), "__setstate__" in script_class.methods
        given = {SAVED_STATE: value.state} if is_pending else _attributes(value)
        parameters, buffers = set(script_class.listed("__parameters__") or ()), script_class.listed("__buffers__")
        names: dict[int, str] = {}
        for name, member in given.items():
            self._allowance.spend()
            if is_pending:
                continue
            if isinstance(member, np.ndarray):
                is_buffer = buffers is None or name in buffers
                role = "parameter" if name in parameters else "buffer" if is_buffer else "non_persistent"
                learns = role == "parameter" and dtypes.kind(member.dtype) in dtypes.INEXACT
                set_member(module, name, member, role, learns)
                names.setdefault(id(member), name)
            elif self.is_module(member):
                set_member(module, name, self.module(member, depth + 1))

        def keep(array: Array, name: str) -> Stored:
            if id(array) not in names:
                names[id(array)] = name if name not in given and name not in vars(module) else f"{name}#{len(names)}"
                set_member(module, names[id(array)], array, "non_persistent")
            return ["tensor", names[id(array)]]

        encoder, others = _Encoder(self._archive.code, self._allowance, keep), given.keys() - vars(module).keys()
        attributes = {name: encoder.encode(given[name], name, depth) for name in given if name in others}
        description = Description(value.class_name, attributes, is_pending or encoder.has_pending)
        self._archive.descriptions[id(module)] = description
        return module
