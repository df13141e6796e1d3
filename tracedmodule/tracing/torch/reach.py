"""What a torch model's code can reach."""

from __future__ import annotations

import argparse
import inspect
import sys
from collections.abc import Iterable, Iterator
from types import CodeType, FrameType, ModuleType
from typing import Any

import torch

from tracedmodule.tracing.reachable_state import Found, Line, Name, Reach, is_library, package_of
from tracedmodule.tracing.torch import private
from tracedmodule.tracing.torch.tensors import is_tensor

_PLUMBING = frozenset({"torch", "tracedmodule", "numpy", *sys.stdlib_module_names})
_PATCHED_PACKAGES = ("numpy", "math")


class TorchReach(Reach):
    """Also finds the `tensors`, and goes through the helper objects that installed packages define.

    Of an installed package's code it takes only the files that define the model's modules: all that their functions
    name would be most of that package.
    """

    def __init__(self, model: Any, root: torch.nn.Module, arguments: Any) -> None:
        self.tensors: list[Found] = []
        self.exported_from: tuple[Line | None, str] = None, ""  # the line and module of an exported program's op
        self._root = root
        self._ranks: dict[CodeType, int] = {}
        self._classes: set[type] = set()
        super().__init__(model, arguments)

    def _starts(self, model: Any) -> list[Found]:
        return [Found(self._root, "self", True), *super()._starts(model)]

    def _own_packages(self, model: Any) -> set[str]:
        return set()

    def _enters(self, found: Found) -> bool:
        cls = type(found.value)
        if issubclass(cls, torch.nn.Module | argparse.Namespace) or super()._enters(found):
            return True
        return found.owned and package_of(cls.__module__) not in _PLUMBING and hasattr(found.value, "__dict__")

    def _visit(self, found: Found) -> Iterator[Found]:
        if is_tensor(found.value):
            self.tensors.append(found)
        elif issubclass(type(found.value), torch.nn.Module):
            yield from self._visit_module(found)
        else:
            yield from super()._visit(found)

    def _visit_module(self, found: Found) -> Iterator[Found]:
        module, path, _ = found
        self.state.append(Found(vars(module), f"{path}.", True))
        for name, value in list(vars(module).items()):
            if name in private.MEMBER_TABLES and isinstance(value, dict):
                self.seen[id(value)] = value
                self.state.append(Found(value, f"{path}.", True))
                yield from (Found(member, f"{path}.{key}", True) for key, member in value.items())
            elif not private.is_bookkeeping(name):
                yield Found(value, f"{path}.{name}", True)
            elif isinstance(value, dict) and "forward" in name:  # libraries add hooks of their own during a first call
                self.bookkeeping.add(id(value))
                self.state.append(Found(value, f"{path}.{name}", True))
                yield from (Found(hook, "a hook", False) for hook in value.values())
            elif name in private.OTHER_REGISTRIES:
                self.bookkeeping.add(id(value))
                self.state.append(Found(value, f"{path}.{name}", True))
        if isinstance(module, torch.jit.ScriptModule):  # its tables are not dicts
            held = {name: tensor for name, (tensor, _) in private.own_tensors(module).items()}
            members = held | private.children_of(module)
            yield from (Found(member, f"{path}.{key}", True) for key, member in members.items())
        if type(module) not in self._classes:
            self._classes.add(type(module))
            self._add_files_of(type(module))
            yield Found(type(module), type(module).__name__, False)

    def _add_files_of(self, cls: type) -> None:
        """Let the patcher see the calls in the installed files that define a module's `forward`."""
        for base in cls.__mro__:
            namespace = getattr(inspect.unwrap(vars(base).get("forward", id)), "__globals__", None)
            if not namespace or id(namespace) in self.namespaces or self.is_users(namespace):
                continue
            if package_of(namespace.get("__name__")) not in _PLUMBING:
                self.namespaces[id(namespace)] = namespace
                self.names += [Name(namespace, name) for name, value in namespace.items() if _may_be_patched(value)]

    def line(self, frames: Iterable[tuple[FrameType, int]] | None = None) -> Line:
        """The innermost line of the model that is not torch's, or failing that the innermost in one of its layers."""
        if self.exported_from[0] is not None:
            return self.exported_from[0]
        best, best_rank = Line("<unknown>", 0), 0
        for frame, number in _running(sys._getframe(1)) if frames is None else frames:
            rank = self._ranks.get(frame.f_code)
            if rank is None:
                rank = self._ranks[frame.f_code] = _rank(frame)
            if rank < 0 and best_rank:
                break
            if rank > best_rank:
                best, best_rank = Line(frame.f_code.co_filename, number), rank
            if rank == _MODELS:
                break
        return best


_ENTRY, _LAYERS, _MODELS = -1, 1, 2


def _running(frame: FrameType | None) -> Iterator[tuple[FrameType, int]]:
    while frame is not None:
        yield frame, frame.f_lineno
        frame = frame.f_back


def _rank(frame: FrameType) -> int:
    """How much a frame's line would tell the user. No frame beyond our own that calls the model is the model's."""
    module = str(frame.f_globals.get("__name__"))
    if module == "tracedmodule.tracing.session":
        return _ENTRY
    if module.startswith("torch.nn.modules.") and module != "torch.nn.modules.module":
        return _LAYERS
    is_plumbing = package_of(module) in _PLUMBING and (is_library(frame.f_code.co_filename) or "tracedmodule" in module)
    return 0 if is_plumbing or frame.f_code.co_filename.startswith(("<eval_with_key>", "<frozen")) else _MODELS


def _may_be_patched(value: Any) -> bool:
    if type(value) is ModuleType:
        return package_of(value.__name__) in _PATCHED_PACKAGES
    return inspect.isbuiltin(value) and value.__module__ in _PATCHED_PACKAGES
