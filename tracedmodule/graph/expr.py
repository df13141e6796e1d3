"""The base of the six Exprs, and the three that compute nothing."""

from __future__ import annotations

import enum
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeAlias

import numpy as np

from tracedmodule.errors import FormatError, GraphError
from tracedmodule.graph import printer, serde
from tracedmodule.graph.module_base import MEMBER_TYPES, Owner, join
from tracedmodule.graph.nodes import ModuleNode, Node, node_from_state
from tracedmodule.graph.pickled import Pickled
from tracedmodule.ops import dispatch
from tracedmodule.ops.dtypes import Array
from tracedmodule.ops.types import ModuleType, Type, type_of

if TYPE_CHECKING:
    from tracedmodule.graph.internal_graph import InternalGraph


Member: TypeAlias = Array | Owner  # a weight or a child


def type_of_member(value: Member) -> Type:
    found: Type = ModuleType(value) if isinstance(value, Owner) else type_of(value)
    return found


class Kind(enum.Enum):
    """What an Expr does. Its class tells how that was written, which differs: `x + y` and `conv(x)` share one."""

    INPUT = enum.auto()
    CONSTANT = enum.auto()
    MEMBER = enum.auto()  # a `GetAttr`
    OP_CALL = enum.auto()  # as a function, a tensor's method or an `OpDef`
    GRAPH_CALL = enum.auto()  # of a traced module
    LAYER_CALL = enum.auto()  # of a built-in layer
    USER_CALL = enum.auto()  # of a wrapped function or a registered module, which we cannot look into
    RETURN = enum.auto()  # a graph's `return_expr`


class Expr(Pickled):
    """One step of a graph: what torch.fx and ONNX call a node.

    Attributes:
        id: A number that no other Expr of the model has.
        source: The file's base name and the line of the code that made it, or None.
    """

    __all__: ClassVar[tuple[str, ...]] = (
        "args", "disable_remove", "enable_remove", "id", "inputs", "interpret", "kwargs", "named_args", "outputs",
        "replace_inputs", "return_val", "set_arg", "set_args_kwargs", "source", "top_graph",
    )  # fmt: skip
    __slots__ = (
        "__weakref__",
        "_inputs",
        "_outputs",
        "id",
        "kept",
        "next",
        "order",
        "parent",
        "previous",
        "source",
    )
    _KIND: ClassVar[Kind] = Kind.RETURN
    _STATE: ClassVar[type] = serde.ExprState
    next: Expr
    previous: Expr

    def __init__(self, inputs: Sequence[Node] = (), source: tuple[str, int] | None = None) -> None:
        self._inputs: list[Node] = list(inputs)  # they count this Expr as a user only while it is in a graph
        self._outputs: list[Node] = []
        self.parent: InternalGraph | None = None
        self.kept, self.order, self.id, self.source = False, 0, -1, source

    @property
    def inputs(self) -> list[Node]:
        """A copy; `replace_inputs` changes them."""
        return list(self._inputs)

    @property
    def outputs(self) -> list[Node]:
        """The Nodes that it computes, as a new list."""
        return list(self._outputs)

    @property
    def top_graph(self) -> InternalGraph:
        """The graph that holds this Expr."""
        if self.parent is None:
            raise GraphError(f"`{self}` is no longer in a graph")
        return self.parent

    @property
    def kind(self) -> Kind:
        return self._KIND

    @property
    def calls_module(self) -> bool:
        """Whether this calls a traced module, a layer or a user's module, which is then its first input."""
        return False

    @property
    def subgraphs(self) -> list[InternalGraph]:
        """The graphs that this runs: that of a graph call, or those that an op takes, in the order of its inputs."""
        return []

    @property
    def is_pinned(self) -> bool:
        """Whether this stays even if nothing uses it: a guard, or one kept with `disable_remove`."""
        return self.kept

    @property
    def args(self) -> tuple[Any, ...]:
        """The positional arguments: Nodes, and plain values as they are."""
        return tuple(self._inputs)

    @property
    def kwargs(self) -> dict[str, Any]:
        """The keyword arguments, as a new dict."""
        return {}

    @property
    def named_args(self) -> dict[str, Any]:
        """Every argument of a call, by its parameter's name."""
        return {}

    @property
    def return_val(self) -> Any:
        """The outputs, nested as the call returns them."""
        return self._outputs[0]

    def interpret(self, *inputs: object) -> list[Any]:
        """The values of the outputs, from those of the inputs."""
        raise NotImplementedError

    def replace_inputs(self, replacements: Mapping[Node, Node]) -> None:
        """Take other Nodes as inputs. Raises `GraphError`, and changes nothing, if that would break the graph."""
        from tracedmodule.graph.edit import surgery

        surgery.replace_inputs(self, replacements)

    def set_arg(self, name: str | int, value: object) -> None:
        """Change one argument of a call, given by name or position."""
        from tracedmodule.graph.edit import surgery

        surgery.set_arg(self, name, value)

    def set_args_kwargs(self, *args: object, **kwargs: object) -> None:
        """Replace all the arguments of a call."""
        from tracedmodule.graph.edit import surgery

        surgery.set_args_kwargs(self, args, kwargs)

    def disable_remove(self) -> None:
        """Keep this Expr even if nothing uses it."""
        self.top_graph.mark_edited()
        self.kept = True

    def enable_remove(self) -> None:
        """Undo `disable_remove`. A guard stays all the same."""
        self.top_graph.mark_edited()
        self.kept = False

    def set_input(self, slot: int, node: Node) -> None:
        """Rewire one edge, with no check."""
        del self._inputs[slot]._uses[self, slot]
        self._inputs[slot] = node
        node._uses[self, slot] = None
        self.top_graph.mark_edited()

    def set_inputs(self, nodes: Sequence[Node]) -> None:
        self._unlink()
        self._inputs = list(nodes)
        self._link()
        self.top_graph.mark_edited()

    def clone(self, inputs: Sequence[Node]) -> Self:
        """The same step on other inputs, in no graph and without outputs."""
        copy = self._copy()
        copy._inputs, copy._outputs = list(inputs), []
        copy.parent, copy.order, copy.id = None, 0, -1
        return copy

    def _note_as_caller(self) -> None:
        for graph in self.subgraphs:
            graph._add_caller(self)

    def _link(self) -> None:
        for slot, node in enumerate(self._inputs):
            node._uses[self, slot] = None

    def _unlink(self) -> None:
        for slot, node in enumerate(self._inputs):
            del node._uses[self, slot]

    def infer_types(self) -> Sequence[Type]:
        """The types of the outputs, from those of the inputs. Raises `GraphError` if these do not fit."""
        raise NotImplementedError

    def _typing(self) -> object:
        """A key that is equal for Exprs which are all well typed if one is, or None."""
        return None

    def member(self) -> Any:
        """The module that a `ModuleNode` among the outputs stands for."""
        raise GraphError(f"`{self}` cannot give a module")

    def path_of(self, node: Node) -> str:
        return node.name

    def __repr__(self) -> str:
        return printer.format_expr(self)

    def __getstate__(self) -> dict[str, Any]:
        file, line = self.source or (None, 0)
        return {
            "version": serde.STATE_VERSION,
            "kind": type(self).__name__,
            "inputs": len(self._inputs),
            "outputs": [node._state() for node in self._outputs],
            "file": file,
            "line": line,
            "kept": self.kept,
        }

    def __setstate__(self, state: Any) -> None:
        """The Expr is in no graph: its outputs have no names, and its inputs are only counted."""
        serde.checked(self._STATE, state)
        Expr.__init__(self, (), None if state["file"] is None else (state["file"], state["line"]))
        if not 0 <= state["inputs"] < 2**32:
            raise FormatError("an Expr has an impossible number of inputs")
        self._inputs, self.kept = range(state["inputs"]), state["kept"]  # type: ignore[assignment]
        self._outputs = [node_from_state(self, output) for output in state["outputs"]]

    def _copy(self) -> Self:
        """Another that does the same, whose place and Nodes are still to be set."""
        copy = object.__new__(type(self))
        copy.source, copy.kept = self.source, self.kept
        return copy

    def _check_form(self) -> None:
        """Raise `GraphError` for any fault that shows without looking at types or at other Exprs."""


class Input(Expr):
    """An argument of the graph. The first is the module itself."""

    __all__ = ("interpret",)
    __slots__ = ()
    _KIND = Kind.INPUT

    def interpret(self, *inputs: object) -> list[Any]:
        return list(inputs)

    def infer_types(self) -> Sequence[Type]:
        return [ModuleType(self.member()) if isinstance(node, ModuleNode) else node.type for node in self._outputs]

    def member(self) -> Any:
        return self.top_graph.owner

    def path_of(self, node: Node) -> str:
        return "" if isinstance(node, ModuleNode) else node.name


class Constant(Expr):
    """A tensor or module that is not an attribute at or below the graph's module."""

    __all__ = ("interpret", "value")
    __slots__ = ("_value",)
    _KIND = Kind.CONSTANT
    _STATE = serde.ConstantState

    def __init__(self, value: Member, source: tuple[str, int] | None = None) -> None:
        super().__init__((), source)
        self._value = value

    @property
    def value(self) -> Any:
        """The array or the module. An array is not copied."""
        return self._value

    def set_value(self, value: Any) -> None:
        """Hold another array or module. The type of the output follows when the graph is next verified."""
        self._value = value

    def interpret(self, *inputs: object) -> list[Any]:
        return [self._value]

    def infer_types(self) -> Sequence[Type]:
        return [type_of_member(self._value)]

    def member(self) -> Any:
        return self._value

    def __getstate__(self) -> dict[str, Any]:
        return Expr.__getstate__(self) | {"refs": [self._value]}

    def __setstate__(self, state: serde.ConstantState) -> None:
        Expr.__setstate__(self, state)
        if len(state["refs"]) != 1 or not isinstance(state["refs"][0], np.ndarray | Owner) or state["inputs"]:
            raise FormatError("a Constant must hold one tensor or module, and have no inputs")
        self._value = state["refs"][0]

    def _copy(self) -> Self:
        copy = Expr._copy(self)
        copy._value = self._value
        return copy


class GetAttr(Expr):
    """A weight or child of a module."""

    __all__ = ("interpret", "name")
    __slots__ = ("_name",)
    _KIND = Kind.MEMBER
    _STATE = serde.GetAttrState

    def __init__(self, module: Node, name: str, source: tuple[str, int] | None = None) -> None:
        super().__init__([module], source)
        self._name = name

    @property
    def name(self) -> str:
        """The name of the child or the weight that it reads."""
        return self._name

    def _member(self, module: Owner) -> Member:
        value = module.__dict__.get(self._name)
        if not isinstance(value, MEMBER_TYPES):
            raise GraphError(f"{module._type_name()} has no weight or child called {self._name!r}")
        return value

    def interpret(self, *inputs: Any) -> list[Any]:
        value = self._member(inputs[0])
        return [value if isinstance(value, Owner) else dispatch.current().read_member(inputs[0], self._name, value)]

    def infer_types(self) -> Sequence[Type]:
        return [type_of_member(self.member())]

    def member(self) -> Any:
        inputs = self._inputs
        if len(inputs) != 1 or type(inputs[0]) is not ModuleNode:
            raise GraphError("an attribute can be read only from a module")
        return self._member(inputs[0].expr.member())

    def path_of(self, node: Node) -> str:
        return join(self._inputs[0].expr.path_of(self._inputs[0]), self._name)

    def __getstate__(self) -> dict[str, Any]:
        return Expr.__getstate__(self) | {"name": self._name}

    def __setstate__(self, state: serde.GetAttrState) -> None:
        Expr.__setstate__(self, state)
        self._name = state["name"]

    def _copy(self) -> Self:
        copy = Expr._copy(self)
        copy._name = self._name
        return copy
