"""The user code that a model cannot run without."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tracedmodule.errors import FormatError
from tracedmodule.graph import pytree
from tracedmodule.graph.calls import CallFunction, CallMethod
from tracedmodule.graph.expr import Kind
from tracedmodule.graph.module_base import Owner, category_of, graphs_of
from tracedmodule.nn.missing import MissingModule
from tracedmodule.nn.module import definition_of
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
    specs: list[pytree.Spec] = [(graph.signature.arguments, graph.signature.result) for graph in graphs_of(modules[-1])]
    users = [module for module in modules if category_of(module) == "user"]
    for module in users:
        name, version = definition_of(module)
        needs.append(Need("module", name, version, not isinstance(module, MissingModule)))
    for expr in [expr for module in modules for graph in graphs_of(module) for expr in graph.body.snapshot()]:
        if type(expr) is CallFunction and isinstance(function := expr.target, UserFunction):
            needs.append(Need("function", function.name, function.version, function.function is not None))
            specs.append((expr.args_spec, expr.kwargs_spec, expr.result_spec))
        elif users and type(expr) is CallMethod and expr.kind is Kind.USER_CALL:
            specs.append((expr.args_spec, expr.kwargs_spec, expr.result_spec))
    for part in pytree.parts(specs):
        if type(part) is pytree.Packed and part.kind == "registered":
            needs.append(Need("type", part.name, 1, part.name in user_code.DEFINITIONS["type"]))
    return sorted(set(needs))


def unsupported_in(needs: Sequence[Need]) -> list[str]:
    """The calls that a reader could not convert, each with its reason and its place."""
    names = [need.name for need in needs if not need.registered]
    return [name.removeprefix(user_code.UNSUPPORTED) for name in names if name.startswith(user_code.UNSUPPORTED)]


def require_supported(modules: Sequence[Owner]) -> None:
    needs = needs_of(modules)
    if unsupported_in(needs):
        raise FormatError(str(user_code.missing([(need.kind, need.name) for need in needs])))


def require_registered(modules: Sequence[Owner]) -> None:
    if absent := [(need.kind, need.name) for need in needs_of(modules) if not need.registered]:
        error = user_code.missing(absent)
        error.args = (f"{error}\nWith strict=False it opens for inspection and editing.",)
        raise error
