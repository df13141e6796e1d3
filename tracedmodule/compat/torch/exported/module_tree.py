"""The modules of an exported program. It has one flat graph, so they follow from paths and from each node's notes."""

from __future__ import annotations

from typing import NamedTuple

from tracedmodule.compat.allowance import malformed, quoted
from tracedmodule.graph.pytree import MAX_NESTING
from tracedmodule.nn.module import set_member
from tracedmodule.ops.dtypes import Array
from tracedmodule.runtime.traced_module import TracedModule


class ModuleCall(NamedTuple):
    """One call of a module. Two calls of one module differ in `key`."""

    key: str
    path: str


Stack = tuple[ModuleCall, ...]  # from the outermost call below the model itself


class ModuleTree:
    """`notes` are the `nn_module_stack` of all nodes, and `paths` the modules that the program lists."""

    def __init__(self, paths: list[str], notes: list[str]) -> None:
        self._classes: dict[str, str] = {}
        self._calls: dict[str, ModuleCall | None] = {}
        self._listed = {path for path in paths if "@" not in path}  # "@" marks a later call
        self.stacks = {text: self._stack(text) for text in dict.fromkeys(notes)}
        self.root = TracedModule(self._classes.get("", "ExportedProgram"))
        self._modules = {"": self.root}
        for path in paths:
            if path in self._listed:
                self.module(path)

    def _stack(self, text: str) -> Stack:
        """The calls in a note such as "L__self__,,my.Net;L__self__fc,fc,torch.nn.Linear".

        A module that is called from outside its own parent is left out, so its ops count as those of its caller.
        """
        calls: list[ModuleCall] = []
        for entry in text.split(";"):
            call = self._calls[entry] if entry in self._calls else self._calls.setdefault(entry, self._call(entry))
            if call and (not calls or call.path.startswith(calls[-1].path + ".")):
                calls.append(call)
        return tuple(calls)

    def _call(self, entry: str) -> ModuleCall | None:
        match entry.split(","):
            case [key, path, class_name] if path in self._listed:
                self._classes.setdefault(path, class_name.rpartition(".")[2][:200])
                return ModuleCall(key, path) if path else None
        return None

    def module(self, path: str) -> TracedModule:
        if path not in self._modules:
            self._modules[path] = TracedModule(self._classes.get(path, "Module"))
            self._place(path, self._modules[path])
        return self._modules[path]

    def add_weight(self, path: str, array: Array, role: str) -> None:
        self._place(path, array, role)

    def _place(self, path: str, member: Array | TracedModule, role: str | None = None) -> None:
        if path.count(".") >= MAX_NESTING or len(path) > 2000 or not all(path.split(".")):
            raise malformed(f"the path {quoted(path)} is too long or too deep, or has an empty name")
        parent_path, _, name = path.rpartition(".")
        parent = self.module(parent_path)
        if name in vars(parent):
            raise malformed(f"two weights or modules have the path {quoted(path)}")
        set_member(parent, name, member, role, requires_grad=role == "parameter")
