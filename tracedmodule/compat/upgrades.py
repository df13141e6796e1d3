"""Bringing the modules and calls of a loaded model to today's versions, through chains of loaders."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from tracedmodule.compat.loaders import LOADERS, Loader
from tracedmodule.errors import FormatError, VersionError
from tracedmodule.graph import pytree, serde
from tracedmodule.graph.builder import Builder
from tracedmodule.graph.calls import Apply, Call, CallMethod, OtherVersion
from tracedmodule.graph.module_base import Owner, graphs_of
from tracedmodule.graph.nodes import ModuleNode
from tracedmodule.graph.serde import ModuleState
from tracedmodule.nn.missing import MissingModule
from tracedmodule.nn.module import LAYERS, Module
from tracedmodule.ops import dispatch, types
from tracedmodule.ops.table import OPS
from tracedmodule.ops.user_code import DEFINITIONS, UserFunction
from tracedmodule.runtime.traced_module import TracedModule


def _chain(what: str, keys: Sequence[tuple[str, str]], saved: int, today: int | None) -> list[Loader]:
    """The loaders from the saved version to today's, or for something that is gone, all that there are.

    At each step, the first of `keys` that has a loader is used.
    """
    chain: list[Loader] = []
    while today is None or saved + len(chain) < today:
        version = saved + len(chain)
        loader = next((LOADERS[*key, version] for key in keys if (*key, version) in LOADERS), None)
        if loader is None and today is None and chain:
            break
        if loader is None and today is None:
            raise VersionError(f"it uses {what}, version {saved}, which this release does not have")
        if loader is None:
            register = "tm.register_module_loader" if keys[0][0] == "module" else "tm.register_functional_loader"
            raise VersionError(f"there is no loader from version {version} to {version + 1} of {what}; see {register}")
        chain.append(loader)
    if today is not None and saved > today:
        raise VersionError(f"it uses version {saved} of {what}, and the newest here is version {today}")
    return chain


def resolve_module(state: ModuleState, strict: bool) -> tuple[type[Module], ModuleState]:
    """The class that a module's state names, and the state as today's version of that class has it."""
    category, name, saved = state["category"], state["name"], state["type_version"]
    cls: type[Module]
    if category == "traced" and saved == 1:
        return TracedModule, state
    if category == "layer":
        if name not in LAYERS:
            raise VersionError(f"it uses the layer {name!r}, which this release does not have")
        cls, today = LAYERS[name], LAYERS[name]._version
    elif category != "user":
        raise FormatError(f"a module is of no known category and version: {category!r}")
    elif found := DEFINITIONS["module"].get(name):
        cls, today = found.value, found.version
    else:
        return MissingModule, state
    if saved == today:
        return cls, state
    try:
        chain = _chain(f"the module {name!r}", [("module", name)], saved, today)
    except VersionError:
        if strict or category == "layer":
            raise
        return MissingModule, state
    attributes = serde.decode_named(state["members"], state["refs"])
    for loader in chain:
        attributes = loader(attributes)
    refs: list[Any] = []
    members = serde.encode_named(attributes, refs)
    roles = {key: role for key, role in state["roles"].items() if key in members}
    return cls, {**state, "type_version": today, "members": members, "roles": roles, "refs": refs}


def _gone(*args: Any, **kwargs: Any) -> Any:
    raise VersionError("a loader calls the next version of an op that no longer exists")


def _op_upgrade(expr: Call, old: OtherVersion) -> tuple[list[Loader], Callable[..., Any]]:
    keys = [("function", old.name)]
    if isinstance(expr, CallMethod | Apply):
        keys.insert(0, ("method", expr.method) if isinstance(expr, CallMethod) else ("opdef", old.name))
    op = OPS.get(old.name)
    return _chain(f"the op {old.name!r}", keys, old.version, op.version if op else None), op or _gone


def _function_upgrade(expr: Call, old: UserFunction, builder: Builder) -> tuple[list[Loader], Callable[..., Any]]:
    name, version, function = DEFINITIONS["function"][old.name]

    def newest(*args: Any, **kwargs: Any) -> Any:
        """The old call's types stand for the new one's, so that loading need not run the function."""
        results = [node.type for node in expr.outputs]
        return pytree.fill(expr.result_spec, builder.call_opaque(function, args, kwargs, expr.result_spec, results))

    return _chain(f"the function {name!r}", [("function", name)], old.version, version), newest


def _replace(expr: Call, builder: Builder, chain: list[Loader], newest: Callable[..., Any]) -> None:
    """Trace the chain of loaders in the place of an old call."""
    call = functools.reduce(lambda newer, loader: functools.partial(loader, newer), reversed(chain), newest)
    for node in (node for node in expr.inputs if isinstance(node, ModuleNode)):
        node.type = types.ModuleType(node.owner)
    builder.source = expr.source
    with dispatch.interpreting(builder):
        results = pytree.flatten(call(*expr.args, **expr.kwargs))[1]
    nodes = [builder.node_for(result) for result in results]
    if len(nodes) != len(expr.outputs) or not all(
        types.compatible(new.type, old.type) for new, old in zip(nodes, expr.outputs, strict=True)
    ):
        raise FormatError(f"the loader for `{expr}` gives results of other types: {[str(n.type) for n in nodes]}")
    for new, old in zip(nodes, expr.outputs, strict=True):
        builder.graph.replace_all_uses(old, new)
    for added in builder.added:
        added.kept = expr.kept
    builder.graph.erase(expr)


def upgrade_calls(modules: Sequence[Owner], strict: bool) -> bool:
    """Rewrite every call of an old op or function. Returns whether there was any."""
    changed = False
    for graph in (graph for module in modules for graph in graphs_of(module)):
        for expr in (expr for expr in graph.body.snapshot() if isinstance(expr, Call)):
            old = expr.target
            if isinstance(old, OtherVersion):
                _replace(expr, Builder(graph, expr), *_op_upgrade(expr, old))
            elif isinstance(old, UserFunction) and old.function is None and old.name in DEFINITIONS["function"]:
                builder = Builder(graph, expr)
                try:
                    upgrade = _function_upgrade(expr, old, builder)
                except VersionError:
                    if strict:
                        raise
                    continue
                _replace(expr, builder, *upgrade)
            else:
                continue
            changed = True
    return changed
