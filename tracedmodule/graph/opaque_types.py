"""The result types of a user's code, where there are no values to run it on: in an edit of a loaded file."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from tracedmodule.errors import GraphError, MissingDefinitionError
from tracedmodule.graph import pytree
from tracedmodule.graph.calls import Callee, callee_name
from tracedmodule.graph.nodes import Node
from tracedmodule.ops import dispatch
from tracedmodule.ops.types import Symbolic, TensorType, Type, Value, is_value, type_of

_SOME_SIZE = 2


def is_result(value: object) -> bool:
    """Whether a user's code may give another value here on the next run: a tensor or a real number."""
    return is_value(value) or type(value) in (bool, int, float)


def result_types(result: object) -> tuple[pytree.Spec, list[Type]]:
    """The spec of what a user's code returned, and its leaves' types, with every size left dynamic."""
    spec, leaves = pytree.flatten(result, is_result)
    found = [type_of(leaf) for leaf in leaves]
    return spec, [t.with_shape([None] * t.rank) if isinstance(t, TensorType) else t for t in found]


def _example_shape(node: Node) -> tuple[int, ...]:
    """The shape that the trace saw, or for a later Node that of the nearest earlier one that fits."""
    shape, earlier = node.type.shape, node
    while earlier._example is None:
        fitting = [n for n in earlier.expr._inputs if isinstance(n.type, TensorType) and n.type.rank == len(shape)]
        if not fitting:
            break
        earlier = fitting[0]
    seen = earlier._example or earlier.type.shape
    return tuple(next(s for s in (*sizes, _SOME_SIZE) if s is not None) for sizes in zip(shape, seen, strict=True))


def _made_up(value: Value) -> object:
    if not isinstance(value, Symbolic):
        return value
    assert isinstance(value, Node)
    if not isinstance(value.type, TensorType):
        return value.type.kind(_SOME_SIZE if value._example is None else value._example)
    return np.random.default_rng(0).uniform(0.1, 0.9, _example_shape(value)).astype(value.type.dtype)


def result_of(callee: Callee, args: Sequence[object], kwargs: Mapping[str, object]) -> tuple[pytree.Spec, list[Type]]:
    """`result_types` of one run on made-up arrays. Every later run checks them again."""
    spec, leaves = pytree.flatten((tuple(args), kwargs))
    args, kwargs = pytree.fill(spec, [_made_up(leaf) for leaf in leaves])
    try:
        with dispatch.interpreting(dispatch.EAGER), np.errstate(all="ignore"):
            result = callee(*args, **kwargs)
    except MissingDefinitionError:
        raise
    except Exception as error:
        raise GraphError(f"{callee_name(callee)} failed on the made-up arrays that find its result's types") from error
    return result_types(result)
