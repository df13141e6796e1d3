"""The weights and children of a module that the subgraphs of its branches and loops use.

A subgraph belongs to a module of its own, so it holds them in Constants. Each of those holds a direct member of the
enclosing module, so replacing that member can reach them, and anything deeper is read from there by `GetAttr`.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from tracedmodule.errors import GraphError
from tracedmodule.graph.builder import Builder
from tracedmodule.graph.expr import Constant, Member
from tracedmodule.graph.module_base import Owner, all_modules, place_of, type_name
from tracedmodule.graph.nodes import Node


def _captured(module: Owner) -> list[Constant]:
    """The Constants of the subgraphs in a module's own graphs, at any depth."""
    found: list[Constant] = []
    holders, seen = [module], {id(module)}
    for holder in holders:
        for constant in (constant for graph in holder._graphs for constant in graph.constants()):
            if holder is not module:
                found.append(constant)
            if is_subgraph(constant) and id(constant.value) not in seen:
                seen.add(id(constant.value))
                holders.append(constant.value)
    return found


def is_subgraph(constant: Constant) -> bool:
    """Whether it holds the module of a branch or of a loop's body."""
    ops = (getattr(user, "op", None) for user in constant.outputs[0].users)
    return isinstance(constant.value, Owner) and any(op and op.has_subgraphs for op in ops)


def captured_places(module: Owner) -> Iterator[tuple[Constant, Owner, str]]:
    """Each Constant by which its subgraphs use a module's member, with each attribute on the way to that member."""
    for constant in _captured(module):
        value = constant.value
        while place := place_of(module, value):
            yield constant, *place
            value = place[0]


def anchor_captured(root: Owner) -> None:
    """Make subgraphs read what lies deeper in their enclosing module from the direct member that holds it."""
    for module in all_modules(root):
        for constant in _captured(module):
            place = place_of(module, constant.value)
            if place and place[0] is not module:
                graph = constant.top_graph
                graph.replace_all_uses(constant.outputs[0], _read(Builder(graph, constant), module, constant.value))
                graph.erase(constant)


def _read(builder: Builder, module: Owner, value: Member) -> Node:
    holder, name = place_of(module, value) or (module, "")
    return builder.constant(value) if holder is module else builder.member(_read(builder, module, holder), name)


def replace_captured(module: Owner, name: str, new: object) -> None:
    """Before `module.name` is set: make the subgraphs that use the old member use the new one."""
    old = vars(module).get(name)
    constants = (
        [constant for constant in _captured(module) if constant.value is old]
        if isinstance(old, np.ndarray | Owner)
        else []
    )
    if not constants or place_of(module, old) != (module, name):  # of two names for one member, they use the first
        return
    if not isinstance(new, Owner if isinstance(old, Owner) else np.ndarray):
        raise GraphError(
            f"a branch or loop of {type_name(module)} uses {name!r}, so it cannot become a {type(new).__name__}"
        )
    for constant in constants:
        constant.set_value(new)
        constant.top_graph.owner._revision.advance_members()
