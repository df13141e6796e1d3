"""The attributes of a model's modules while one graph is built: its weights, its constants and its state.

An attribute is state once some call writes to it. If it holds containers or objects, it has one entry for their form,
`name{}`, and one for each tensor or number in them, `name[0]` and so on.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from tracedmodule.aten import Tensor, Unsupported
from tracedmodule.aten.script.source import ScriptClass, type_parts
from tracedmodule.aten.script.values import (
    IN_A_STACK,
    NUMBER_DTYPES,
    Dict,
    Instance,
    List,
    Mutable,
    PendingText,
    ScriptValue,
    as_row,
    children,
    number_kind,
    parts,
)
from tracedmodule.compat.torch.script import stored
from tracedmodule.compat.torch.script.merging import SHARED
from tracedmodule.compat.torch.script.recorder import Recorder, Weight
from tracedmodule.compat.torch.script.stored import Description, Stored
from tracedmodule.graph.module_base import Owner, join, named_arrays
from tracedmodule.graph.nodes import Node
from tracedmodule.ops import catalog as F
from tracedmodule.ops import dispatch
from tracedmodule.ops.types import SCALAR_TYPES, Symbolic
from tracedmodule.ops.views import Family
from tracedmodule.runtime import state
from tracedmodule.runtime.state_store import StateValue, store_of
from tracedmodule.runtime.traced_module import TracedModule
from tracedmodule.tracing.scope import Scope

Key = tuple[int, str]  # a module's id, and the name of an attribute
# After a branch or a loop, it is not known which of the values that are frozen for these reasons share memory.
_UNTRACKED = (SHARED, IN_A_STACK)
_ANY_TENSOR, _ANY_CONTAINER = object(), object()
_PLAIN_TYPES = frozenset({"Tensor", "int", "float", "bool", "str", "number", "NoneType"})
_KINDS = {kind.__name__: kind for kind in (Tensor, *NUMBER_DTYPES)}


class NewState(Exception):
    """These attributes have become state, so the graphs that took them for constants must be built again."""

    def __init__(self, keys: set[Key]) -> None:
        self.keys = keys


class ModuleValue(Instance):
    """A module, as the code sees it. `entries` has only the attributes that this call has assigned."""

    __slots__ = ("_attributes", "module", "path")

    def __init__(self, attributes: Attributes, module: Owner, path: str, script_class: ScriptClass | None) -> None:
        super().__init__(script_class)
        self._attributes, self.module, self.path, self.serial = attributes, module, path, 0

    def get(self, name: str) -> ScriptValue:
        return self.entries[name] if name in self.entries else self._attributes.first_value(self, name)

    def is_plain(self, name: str) -> bool:
        """Whether an attribute's type has no containers."""
        kind, arguments = type_parts(self.script_class.annotations.get(name) if self.script_class else None)
        kinds = {type_parts(argument)[0] for argument in arguments} if kind in ("Optional", "Union") else {kind}
        return kinds <= _PLAIN_TYPES

    def entry(self, name: str) -> str:
        return name if self.is_plain(name) else f"{name}{{}}"

    def is_state(self, name: str) -> bool:
        store = store_of(self.module)
        return store is not None and bool(store.first) and self.entry(name) in store.first


class Attributes:
    """`read_state(path)` gives the example's value of an entry."""

    def __init__(
        self, recorder: Recorder, descriptions: Mapping[int, Description], read_state: Callable[[str], StateValue]
    ) -> None:
        self._recorder, self._descriptions, self._read_state = recorder, descriptions, read_state
        self.top: Scope = recorder.scope
        self.changed: set[Mutable] = set()  # the containers of attributes that the code has written to
        self.reads: dict[str, Node] = {}
        self.expects: dict[str, Any] = {}
        self._modules: dict[int, ModuleValue] = {}
        self._weights: dict[int, Tensor] = {}
        self._first: dict[tuple[ModuleValue, str], ScriptValue] = {}

    def module(self, module: Owner, path: str) -> ModuleValue:
        if id(module) not in self._modules:
            description = self._descriptions.get(id(module))
            script_class = description and self._recorder.script.code.class_named(description.class_name)
            self._modules[id(module)] = ModuleValue(self, module, path, script_class)
        return self._modules[id(module)]

    def keys_read(self) -> set[Key]:
        return {(id(holder.module), name) for holder, name in self._first}

    # Reading

    def first_value(self, holder: ModuleValue, name: str) -> ScriptValue:
        """What an attribute holds when the call starts."""
        if (holder, name) not in self._first:
            value = self._from_state(holder, name) if holder.is_state(name) else self._constant(holder, name)
            if isinstance(value, List) and holder.script_class:
                value.annotate(holder.script_class.annotations.get(name))
            for part in () if type(value) in (Tensor, ModuleValue) else parts(value):
                if isinstance(part, Mutable):
                    part.serial = 0
            self._first[holder, name] = value
        return self._first[holder, name]

    def _constant(self, holder: ModuleValue, name: str) -> ScriptValue:
        members = vars(holder.module)
        if name in members:
            return self._member(members[name], join(holder.path, name))
        attributes = self._descriptions[id(holder.module)].attributes
        return stored.decode(attributes[name], self._recorder.script, lambda leaf: self._member(members[leaf[1]], name))

    def _member(self, value: Any, path: str) -> ScriptValue:
        """A weight, a child, or whatever the user has assigned."""
        if isinstance(value, Owner):
            return self.module(value, path)
        if isinstance(value, np.ndarray):
            if id(value) not in self._weights:
                self._weights[id(value)] = _from_outside(Weight(value), value.flags.c_contiguous)
            return self._weights[id(value)]
        if isinstance(value, list | tuple):
            items = [self._member(item, path) for item in value]
            return List(items) if isinstance(value, list) else tuple(items)
        if isinstance(value, dict):
            return Dict((key, self._member(item, path)) for key, item in value.items())
        return value.item() if isinstance(value, np.generic) else value

    def _from_state(self, holder: ModuleValue, name: str) -> ScriptValue:
        path = join(holder.path, name)
        if holder.is_plain(name):
            return self._input(path)

        def leaf(description: list[Any]) -> ScriptValue:
            value = self._input(f"{path}[{description[1]}]")
            return List.of_rows(value.value, _KINDS[description[2]]) if description[0] == "rows" else value

        return stored.decode(json.loads(self._input(f"{path}{{}}")), self._recorder.script, leaf)

    def _input(self, path: str) -> ScriptValue:
        example = self._read_state(path)
        if not isinstance(example, np.ndarray) and type(example) not in SCALAR_TYPES:
            self.expects[path] = example
            return example
        node = self.reads[path] = self._recorder.new_input(self.top, path, example)
        return _from_outside(node, True) if isinstance(example, np.ndarray) else node

    # Writing

    def _written(self) -> Iterator[tuple[ModuleValue, str]]:
        for holder in list(self._modules.values()):
            yield from ((holder, name) for name in holder.entries)
        for (holder, name), value in list(self._first.items()):
            if name not in holder.entries and self._has_changed(value):
                yield holder, name

    def _has_changed(self, value: ScriptValue) -> bool:
        return not isinstance(value, ModuleValue) and any(map(self._is_written, parts(value)))

    def _is_written(self, part: ScriptValue) -> bool:
        if isinstance(part, Tensor):
            return part.memory.family.writes > 0
        return isinstance(part, Mutable) and part in self.changed

    def writes(self, root: TracedModule) -> dict[str, Any]:
        """The new value of each entry that the call changes. Raises `NewState` after adding entries for more."""
        written = list(self._written())
        if new := [(holder, name) for holder, name in written if not holder.is_state(name)]:
            if clash := set.intersection(*self.memory_use()):  # the entries would be separate
                raise Unsupported(shared_write(clash))
            for holder, name in new:
                self._add_entries(root, holder, name)
            raise NewState({(id(holder.module), name) for holder, name in new})
        values = {
            path: ref for holder, name in written for path, ref in _entries(holder, name, holder.get(name)).items()
        }
        for path in values:
            state.add_entry(root, path, None)
        return {
            path: self._recorder.node_for(ref) if isinstance(ref, Symbolic) else ref for path, ref in values.items()
        }

    def _add_entries(self, root: TracedModule, holder: ModuleValue, name: str) -> None:
        array = vars(holder.module).get(name)
        if isinstance(array, np.ndarray) and self._has_changed(self._first.get((holder, name))):
            overlapping = [path for path, other in named_arrays(root) if np.may_share_memory(array, other)]
            if len(overlapping) > 1:
                raise Unsupported(f"the code writes in place to one of {overlapping[:2]}, which share memory")
        fresh = Attributes(self._recorder, self._descriptions, self._read_state)
        with dispatch.interpreting(dispatch.EAGER):
            entries = _entries(holder, name, fresh.first_value(fresh.module(holder.module, holder.path), name))
        for path, first in entries.items():
            state.add_entry(root, path, first.array if isinstance(first, Weight) else first)

    def memory_use(self) -> tuple[set[Key], set[Key]]:
        """The attributes that the call leaves sharing memory, also within one, and those that it writes to in place.

        `name` stands for an attribute's tensors, and `name{}` for its containers: an `append` changes no tensor.
        """
        holders: dict[object, list[Key]] = {}
        in_place: set[Key] = set()
        for holder, name in {*self._first, *self._written()}:
            if type(holder.get(name)) is type(self._first.get((holder, name))) is ModuleValue:
                continue
            tensors, containers = (id(holder.module), name), (id(holder.module), f"{name}{{}}")
            for part in _occurrences(holder.get(name)):
                if isinstance(part, Tensor):
                    family = part.memory.family
                    holders.setdefault(_ANY_TENSOR if family.frozen in _UNTRACKED else family, []).append(tensors)
                elif isinstance(part, Mutable) and not isinstance(part, ModuleValue):
                    holders.setdefault(_ANY_CONTAINER if part.frozen == SHARED else part, []).append(containers)
                    if isinstance(part, List) and part.known is None and part.kind is Tensor:
                        holders.setdefault(_ANY_TENSOR, []).append(tensors)
            for part in parts(self._first.get((holder, name))):
                if not isinstance(part, ModuleValue) and self._is_written(part):
                    in_place.add(tensors if isinstance(part, Tensor) else containers)
        return {key for keys in holders.values() if len(keys) > 1 for key in keys}, in_place


def shared_write(clash: set[Key]) -> str:
    name = min(clash)[1].removesuffix("{}")
    return f"the code writes in place to the attribute {name}, which shares memory with another"


def _occurrences(value: ScriptValue) -> Iterator[ScriptValue]:
    """A value and all that is in it, once for each place that holds it."""
    yield value
    for part in parts(value):
        yield from children(part)


def _from_outside(value: Any, contiguous: bool) -> Tensor:
    tensor = Tensor(value, contiguous=contiguous)
    tensor.memory.family = Family(serial=0)
    return tensor


def _entries(holder: ModuleValue, name: str, value: ScriptValue) -> dict[str, Any]:
    """The entries of the state that hold a value of an attribute."""
    path = join(holder.path, name)
    if holder.is_plain(name):
        if not isinstance(value, (Tensor, Symbolic, PendingText, *stored.ATOMS)):
            raise Unsupported(f"the attribute {path} cannot keep a {type(value).__name__}")
        return {path: value.value if isinstance(value, Tensor) else stored.encode(value, _symbolic)}
    refs: list[Any] = []

    def leaf(part: ScriptValue) -> Stored | None:
        if isinstance(part, Tensor) or number_kind(part):
            refs.append(part.value if isinstance(part, Tensor) else part)
            return ["leaf", len(refs) - 1]
        if isinstance(part, List) and (stack := _stack(part)):
            refs.append(stack[0])
            return ["rows", len(refs) - 1, stack[1].__name__]
        return None

    form = json.dumps(stored.encode(value, leaf))
    return {f"{path}{{}}": form, **{f"{path}[{number}]": ref for number, ref in enumerate(refs)}}


def _symbolic(value: ScriptValue) -> Symbolic | None:
    return value if isinstance(value, Symbolic) else None


def _stack(items: List) -> tuple[Any, type] | None:
    """A list of numbers as one tensor, so that one graph serves for all its lengths."""
    if items.known is None:
        return items.stacked, items.kind
    kinds = set(map(number_kind, items.known))
    if len(kinds) != 1 or (kind := kinds.pop()) not in NUMBER_DTYPES:
        return None
    return F.stack([as_row(item) for item in items.known]), kind
