"""The user code that a model cannot run without."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from tracedmodule.graph import pytree
from tracedmodule.graph.calls import CallFunction, CallMethod
from tracedmodule.graph.module_base import Owner
from tracedmodule.nn.missing import MissingModule
from tracedmodule.ops import user_code
from tracedmodule.ops.user_code import UserFunction


class Need(NamedTuple):
    kind: str  # "function", "module" or "type"
    name: str
    version: int
    registered: bool


def needs_of(modules: Sequence[Owner]) -> list[Need]:
    """What these modules, as `all_modules` orders them, need. A type that only passes between graphs is not."""
    needs: list[Need] = []
    templates: list[Any] = [(graph._signature.arguments, graph._signature.result) for graph in modules[-1]._graphs]
    users = [module for module in modules if module._category() == "user"]
    for module in users:
        name, version = module._definition()  # type: ignore[attr-defined]
        needs.append(Need("module", name, version, not isinstance(module, MissingModule)))
    for expr in [expr for module in modules for graph in module._graphs for expr in graph._exprs.snapshot()]:
        if type(expr) is CallFunction and isinstance(function := expr._target, UserFunction):
            needs.append(Need("function", function.name, function.version, function.function is not None))
            templates.append((expr._args, expr._kwargs, expr._result))
        elif users and type(expr) is CallMethod and expr.op is None and expr._called._category() == "user":
            templates.append((expr._args, expr._kwargs, expr._result))
    for part in pytree.parts(templates):
        if type(part) is pytree.Packed and part.kind == "registered":
            needs.append(Need("type", part.name, 1, part.name in user_code.DEFINITIONS["type"]))
    return sorted(set(needs))


def require_registered(modules: Sequence[Owner]) -> None:
    if absent := [(need.kind, need.name) for need in needs_of(modules) if not need.registered]:
        error = user_code.missing(absent)
        error.args = (f"{error}\nWith strict=False it opens for inspection and editing.",)
        raise error
