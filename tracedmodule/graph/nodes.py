"""Nodes: the values of a graph. Each is made by one Expr."""

from __future__ import annotations

from collections.abc import KeysView
from functools import lru_cache
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

import numpy as np

from tracedmodule.errors import FormatError, GraphError
from tracedmodule.graph.module_base import Owner, join
from tracedmodule.graph.pickled import Pickled
from tracedmodule.ops import dispatch, dtypes, types
from tracedmodule.ops.operators import ScalarLike, TensorLike
from tracedmodule.ops.types import ModuleType, ScalarType, Symbolic, TensorType, Type

if TYPE_CHECKING:
    from tracedmodule.graph.expr import Expr
    from tracedmodule.graph.internal_graph import InternalGraph


Example: TypeAlias = tuple[int | None, ...] | bool | int | float | None
Use = tuple["Expr", int]


class MemberReader(dispatch.Recorder):
    """A recorder under which a `ModuleNode` has its module's attributes."""

    runs_user_code = False  # if so, a module's attributes also go before the IR's own names

    def node_for(self, value: object) -> Node:
        raise NotImplementedError


def _recording() -> bool:
    return isinstance(dispatch.current(), dispatch.Recorder)


class Node(Pickled, Symbolic):
    """A value, and not an operation as in torch.fx and ONNX.

    Inside `insert_exprs` it acts as that value; elsewhere it is only equal to itself.

    Attributes:
        id: A number that no other Node of the model has.
        expr: The Expr that computes it.
    """

    __all__: ClassVar[tuple[str, ...]] = ("expr", "id", "name", "qualname", "top_graph", "users")
    __slots__ = ("_example", "_name", "_uses", "expr", "id", "type")

    def __init__(self, expr: Expr, type: Type, name: str = "", id: int = -1, example: Example = None) -> None:
        self.expr, self.type, self._name, self.id = expr, type, name, id
        self._uses: dict[tuple[Expr, int], None] = {}
        self._example: Any = example

    @property
    def name(self) -> str:
        """Unique in its graph."""
        return self._name

    @name.setter
    def name(self, name: str) -> None:
        self.top_graph._rename(self, name)

    @property
    def qualname(self) -> str:
        """The dotted path from the top module to the attribute that this is, or to this Node in its graph."""
        return join(self.top_graph.qualname, self.expr.path_of(self))

    @property
    def users(self) -> list[Expr]:
        """The Exprs that take this Node, each once."""
        return [expr for expr in {expr: None for expr, _ in self._uses} if expr is not self.top_graph.return_expr]

    @property
    def uses(self) -> KeysView[Use]:
        """A live view of each Expr and slot that takes this Node, the graph's `return_expr` included."""
        return self._uses.keys()

    @property
    def example(self) -> Any:
        """The shape, or a scalar's value, that the trace saw. It is never relied on."""
        return self._example

    @example.setter
    def example(self, example: Example) -> None:
        self._example = example

    @property
    def top_graph(self) -> InternalGraph:
        """The graph that holds this Node."""
        return self.expr.top_graph

    def __eq__(self, other: object) -> Any:
        return super().__eq__(other) if _recording() else self is other

    def __ne__(self, other: object) -> Any:
        return super().__ne__(other) if _recording() else self is not other

    __hash__ = object.__hash__

    def __bool__(self) -> bool:
        return bool(dispatch.current().concretize(self, "bool()")) if _recording() else True

    def __str__(self) -> str:
        return self._name

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._name}: {self.type}>"

    def _state(self) -> list[object]:
        """The type and the example. The name and the id are in the graph's state."""
        if type(self.type) is not TensorType:
            fits = type(self._example) is not int or abs(self._example) < 2**63
            return [str(self.type), None, self._example if fits else None]
        example = None if self._example is None or None not in self.type.shape else list(self._example)
        return [dtypes.name_of(self.type.dtype), list(self.type.shape), example]


class TensorNode(Node, TensorLike):
    """A tensor, with a static dtype and rank."""

    __slots__ = ()
    type: TensorType

    @property
    def shape(self) -> tuple[Any, ...]:
        """An int for each static size, and None for each dynamic one, which inside `insert_exprs` is a Node."""
        shape: tuple[Any, ...] = super().shape if _recording() else self.type.shape
        return shape


class SizeNode(Node, ScalarLike):
    """A size, or another Python scalar that is known only during a run."""

    __slots__ = ()
    type: ScalarType


class ModuleNode(Node):
    """A module. Inside `insert_exprs` it can be called, and has the module's attributes."""

    __all__ = ("module_type", "owner")
    __slots__ = ()

    # Inside `insert_exprs`, the IR's own names must not hide a module's attributes.

    @property
    def uses(self) -> Any:
        return self.__getattr__("uses") if self._offers("uses") else self._uses.keys()

    @property
    def example(self) -> Any:
        return self.__getattr__("example") if self._offers("example") else None

    @example.setter
    def example(self, example: Example) -> None:
        """A module has none."""

    def _offers(self, name: str) -> bool:
        reader = dispatch.current()
        return isinstance(reader, MemberReader) and reader.runs_user_code and hasattr(self.owner, name)

    @property
    def owner(self) -> Any:
        """The module itself."""
        return self.expr.member()

    @property
    def module_type(self) -> type:
        """The class of the module."""
        return type(self.owner)

    def __getattr__(self, name: str) -> Any:
        reader = dispatch.current()
        if name.startswith("_") or name in Node.__all__ or name == "type" or not isinstance(reader, MemberReader):
            raise AttributeError(name)
        value = getattr(self.owner, name)
        return reader.node_for(value) if isinstance(value, np.ndarray | Owner) else value

    def __call__(self, *args: object, **kwargs: object) -> Any:
        if not _recording():
            raise GraphError(f"{self!r} can be called only inside `with graph.insert_exprs():`")
        return dispatch.current().call_module(self, args, kwargs)


_CLASSES = {TensorType: TensorNode, ScalarType: SizeNode, ModuleType: ModuleNode}
_SCALARS = {str(scalar): scalar for scalar in types.SCALAR_TYPES.values()}
_SOME_MODULE = ModuleType(None)


def new_node(expr: Expr, type_: Type, name: str, id: int = -1) -> Node:
    node: Node = _CLASSES[type(type_)](expr, type_, name, id)
    return node


@lru_cache(maxsize=4096, typed=True)
def _tensor_type(dtype: str, /, *shape: int | None) -> TensorType:
    """Nodes of one type share it, which saves time in loading and in every later comparison."""
    sizes_fit = len(shape) <= types.MAX_RANK and all(n is None or (type(n) is int and 0 <= n < 2**63) for n in shape)
    if dtype not in dtypes.NAMES or not sizes_fit:
        raise FormatError("the type of a Node is malformed")
    return TensorType(dtypes.from_name(dtype), shape)


def node_from_state(expr: Expr, state: object) -> Node:
    if type(state) is not list or len(state) != 3:
        raise FormatError("the state of a Node is malformed")
    kind, shape, example = state
    node: Node
    if type(shape) is list:
        node = TensorNode(expr, _tensor_type(kind, *shape))
        if example is not None:
            node._example = _tensor_type(kind, *example).shape
            if len(example) != len(shape) or None in example:
                raise FormatError("the example of a Node is malformed")
    elif shape is None and kind == "module":
        node = ModuleNode(expr, _SOME_MODULE)  # the verifier finds which one it is
    elif shape is None and kind in _SCALARS:
        node = SizeNode(expr, _SCALARS[kind])
        node._example = None if example is None else node.type.kind(example)
    else:
        raise FormatError("the type of a Node is malformed")
    return node
