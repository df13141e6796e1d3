"""The three Exprs that call something. All have one form: a target, and specs of arguments and result."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self, TypeAlias, TypeVar

import numpy as np

from tracedmodule.errors import FormatError, GraphError, GuardError
from tracedmodule.graph import inference, pytree, serde
from tracedmodule.graph.expr import Expr, Kind
from tracedmodule.graph.module_base import Owner, as_traced
from tracedmodule.graph.nodes import ModuleNode, Node
from tracedmodule.graph.pytree import Slot, Spec
from tracedmodule.ops import dispatch, types
from tracedmodule.ops.methods import METHODS
from tracedmodule.ops.table import OPS, Op, OpDef, remembered, static_key
from tracedmodule.ops.types import ScalarType, Symbolic, Type, Value
from tracedmodule.ops.user_code import DEFINITIONS, UserFunction

if TYPE_CHECKING:
    from tracedmodule.graph.internal_graph import InternalGraph

Callee: TypeAlias = UserFunction | Owner  # a user's code
T = TypeVar("T")
_MODULE_FIRST = (Slot(0),)
_MODULE_KINDS = {"traced": Kind.GRAPH_CALL, "layer": Kind.LAYER_CALL}
_TYPE = operator.attrgetter("type")


class OtherVersion(NamedTuple):
    """The target of a call that was saved with an op or op version that is not today's, until `compat` upgrades it."""

    name: str
    version: int


class Call(Expr):
    """The slots of `args_spec` and `kwargs_spec` number the inputs, and those of `result_spec` the outputs.

    For an op, `args_spec` has every parameter in the schema's order, and there is no `result_spec`. For a module, the
    target is None and the first argument is the module. Exprs may share specs, so an edit replaces them whole.
    """

    __all__: ClassVar[tuple[str, ...]] = ("args", "interpret", "kwargs", "named_args", "op", "return_val")
    __slots__ = ("_callee", "_method", "args_spec", "kwargs_spec", "result_spec", "target")
    _STATE = serde.CallState

    def __init__(
        self,
        target: Op | UserFunction | OtherVersion | None,
        inputs: Sequence[Node],
        args: tuple[Spec, ...],
        kwargs: dict[str, Spec] | None = None,
        result: Spec = None,
        *,
        method: str | None = None,
        source: tuple[str, int] | None = None,
    ) -> None:
        super().__init__(inputs, source)
        self.target, self._method = target, method
        self.args_spec, self.kwargs_spec, self.result_spec = args, kwargs or {}, result
        self._callee: InternalGraph | int | None = None  # a traced module's graph; its index, just after loading

    @property
    def op(self) -> Op | None:
        """The `tm.functional` op that runs, however it was spelled; None for a module or a wrapped function."""
        return self.target if isinstance(self.target, Op) else None

    @property
    def kind(self) -> Kind:
        return Kind.USER_CALL if isinstance(self.target, UserFunction) else Kind.OP_CALL

    @property
    def subgraphs(self) -> list[InternalGraph]:
        if type(self.target) is not Op or not self.target.has_subgraphs:
            return []
        return [graph for node in self._inputs if type(node) is ModuleNode for graph in node.owner._graphs[:1]]

    @property
    def is_pinned(self) -> bool:
        return self.kept or (type(self.target) is Op and self.target.kept)

    def bound_args(self, inputs: Sequence[object]) -> tuple[Any, ...]:
        """An op's arguments, with these values for the inputs."""
        return pytree.fill_tuples(self.args_spec, inputs)

    @property
    def args(self) -> tuple[Any, ...]:
        """The positional arguments, with Nodes in them: for an op, its tensors."""
        args: tuple[Any, ...] = pytree.fill(self.args_spec, self._inputs, registered=False)
        return args[: self.op.positional] if self.op else args

    @property
    def kwargs(self) -> dict[str, Any]:
        """The keyword arguments, with Nodes in them: for an op, its attributes."""
        if self.op:
            return dict(list(self.named_args.items())[self.op.positional :])
        kwargs: dict[str, Any] = pytree.fill(self.kwargs_spec, self._inputs, registered=False)
        return kwargs

    @property
    def named_args(self) -> dict[str, Any]:
        if self.op:
            return dict(zip(self.op.names, self.bound_args(self._inputs), strict=True))
        args = self.args
        names = [*self._parameter_names(), *(f"args_{i}" for i in range(len(args)))]
        return dict(zip(names, args, strict=False)) | self.kwargs

    def _parameter_names(self) -> Sequence[str]:
        """The names that the positional arguments of a wrapped function or a module take."""
        function = getattr(self.target, "function", None)
        return _positional_names(function) if function else ()

    @property
    def return_val(self) -> Any:
        return self.op.pack(self.outputs) if self.op else pytree.fill(self.result_spec, self._outputs, registered=False)

    def interpret(self, *inputs: object) -> list[Any]:
        if isinstance(self.target, Op):
            return list(self.target.unpack(self._apply(self.target, self.bound_args(inputs))))
        assert isinstance(self.target, UserFunction)
        return self._call_opaque(self.target, self.args_spec, inputs)

    def _apply(self, op: Op, args: tuple[object, ...]) -> Any:
        return dispatch.current().apply(op, args)

    def _call_opaque(self, callee: Callee, args: tuple[Spec, ...], inputs: Sequence[object]) -> list[Any]:
        """Call a user's code, whose result is known only from what the trace saw."""
        interpreter, outputs = dispatch.current(), [node.type for node in self._outputs]
        args, kwargs = pytree.fill((args, self.kwargs_spec), inputs)
        if isinstance(interpreter, dispatch.Recorder):
            return interpreter.call_opaque(callee, args, kwargs, self.result_spec, outputs)
        return checked_result(callee, callee(*args, **kwargs), self.result_spec, outputs)

    def infer_types(self) -> Sequence[Type]:
        if isinstance(self.target, Op):
            args = self.bound_args(self._inputs)
            if self.target.has_subgraphs:
                self._note_as_caller()
                return _checked_types((self.target, args))
            return remembered(_CHECKED, (self.target, static_key(args)), _checked_types, (self.target, args))
        if isinstance(self.target, OtherVersion):
            raise GraphError(f"version {self.target.version} of the op {self.target.name!r} has not been upgraded")
        self._values_only(self._inputs)
        return [node.type for node in self._outputs]

    def _typing(self) -> object:
        if type(self.target) is not Op or self.target.has_subgraphs:
            return None
        return type(self), self.target, self._method, id(self.args_spec), *map(_TYPE, self._inputs + self._outputs)

    @staticmethod
    def _values_only(nodes: Sequence[Node]) -> None:
        if ModuleNode in map(type, nodes):
            raise GraphError("a module cannot be passed as an argument")

    def __getstate__(self) -> dict[str, Any]:
        target, args, kwargs = self.target, self.args_spec, self.kwargs_spec
        if isinstance(target, Op):
            args, kwargs = (), dict(zip(target.names, args, strict=True))
        return Expr.__getstate__(self) | {
            "target": "module" if target is None else "function" if isinstance(target, UserFunction) else "op",
            "name": None if target is None else target.name,
            "target_version": None if target is None else target.version,
            "method": self._method,
            "graph": None,
            "args": serde.encode_each(args),
            "kwargs": serde.encode_named(kwargs),
            "result": serde.encode(self.result_spec),
        }

    def __setstate__(self, state: serde.CallState) -> None:
        Expr.__setstate__(self, state)
        self.target = target = _target_from(state)
        self._method, self._callee = state["method"], state["graph"]
        args, kwargs, result = state["args"], state["kwargs"], state["result"]
        if type(target) is not Op:
            self.args_spec, self.kwargs_spec = serde.decode_each(args), serde.decode_named(kwargs)
            self.result_spec = serde.decode(result)
        elif args or tuple(kwargs) != target.names or result is not None:
            raise FormatError(f"a call of {target.name} does not have the arguments of {target.schema}")
        else:
            self.args_spec, self.kwargs_spec, self.result_spec = serde.decode_each(kwargs.values()), {}, None
        self._check_form()

    def _copy(self) -> Self:
        copy = Expr._copy(self)
        copy.target, copy._method, copy._callee = self.target, self._method, self._callee
        copy.args_spec, copy.kwargs_spec, copy.result_spec = self.args_spec, self.kwargs_spec, self.result_spec
        return copy

    def _check_form(self) -> None:
        traced = self.target is None and self._callee is not None
        pytree.check_slots((self.args_spec, self.kwargs_spec), len(self._inputs), "a call", hidden=traced)
        if not isinstance(self.target, Op | OtherVersion):
            pytree.check_slots(self.result_spec, len(self._outputs), "a call's result", hidden=traced)
        if ModuleNode in map(type, self._outputs):
            raise GraphError("a call cannot give a module")


_CHECKED: dict[Any, Sequence[Type]] = {}


def _checked_types(call: tuple[Op, tuple[object, ...]]) -> Sequence[Type]:
    """An op's result types, for arguments that may have come from a file and must be just as binding leaves them."""
    op, args = call
    if static_key(op.bind(args, {})) != static_key(args):
        raise GraphError(f"the arguments are not of the kinds that {op.schema} takes")
    return op.infer(args)


def _positional_names(function: Callable[..., object]) -> list[str]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # a C function that does not describe itself
        return []
    return [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


def _target_from(state: serde.CallState) -> Op | UserFunction | OtherVersion | None:
    """Look a state's target up in the registries."""
    kind, target, name, version = state["kind"], state["target"], state["name"], state["target_version"]
    if (state["method"] is not None) == (kind == "CallMethod"):
        if target == "module" and kind == "CallMethod" and name is None and version is None:
            return None
        if name is not None and version is not None and state["graph"] is None:
            if target == "op":
                op = OPS.get(name)
                return op if op and op.version == version else OtherVersion(name, version)
            if target == "function" and kind == "CallFunction":
                found = DEFINITIONS["function"].get(name)
                return found.value if found and found.version == version else UserFunction(name, version)
    raise FormatError(f"a {kind} has a target that it cannot call")


def callee_name(callee: Callee) -> str:
    return callee._type_name() if isinstance(callee, Owner) else str(callee.name)


def checked_result(callee: Callee, result: object, spec: Spec, declared: Sequence[Type]) -> list[Value]:
    """The leaves of what a user's code returned, which must be as the trace saw it but for dynamic sizes."""
    name = f"the result of {callee_name(callee)}"
    found: dict[int, Any] = {}
    pytree.match(spec, result, name, found)
    leaves = [found[number] for number in range(len(declared))]
    for leaf, type_ in zip(leaves, declared, strict=True):
        if not (types.is_value(leaf) or type(leaf) in types.SCALAR_TYPES):
            raise GuardError(f"{name} is {pytree.describe(leaf)}, but the trace assumed {type_}")
        inference.admit(name, type_, leaf)
    return [
        leaf if isinstance(leaf, Symbolic) or isinstance(type_, ScalarType) else np.asarray(leaf, type_.dtype)  # type: ignore[union-attr]
        for leaf, type_ in zip(leaves, declared, strict=True)
    ]


class CallFunction(Call):
    """A call of a `tm.functional` op, or of a function registered with `tm.wrap`."""

    __all__ = ("func",)
    __slots__ = ()

    @property
    def func(self) -> Any:
        """The op or the wrapped function that it calls."""
        return self.target


class Apply(Call):
    """An `OpDef` applied to tensors."""

    __all__ = ("opdef",)
    __slots__ = ()

    @property
    def opdef(self) -> OpDef:
        """The op with its attributes."""
        assert self.op is not None
        return OpDef(self.op, **self.kwargs)

    def _apply(self, op: Op, args: tuple[object, ...]) -> Any:
        return dispatch.current().apply_def(self.opdef, args)

    def infer_types(self) -> Sequence[Type]:
        if self.op and pytree.slot_count(self.args_spec[self.op.positional :]):
            raise GraphError("the attributes of an OpDef must be constants")
        return super().infer_types()


class CallMethod(Call):
    """A call of a module, or a method or operator of a tensor, whose arguments are those of the op that it runs."""

    __all__ = ("graph", "interpret", "method")
    __slots__ = ()

    @property
    def method(self) -> str:
        """`"__call__"`, the name of another traced method, or a tensor's method such as `"__add__"`."""
        assert self._method is not None
        return self._method

    @property
    def called_module(self) -> Any:
        """The module that is called, or None for a tensor's method."""
        if self.target is not None:
            return None
        if not self._inputs or type(self._inputs[0]) is not ModuleNode or self.args_spec[:1] != _MODULE_FIRST:
            raise GraphError("a call of a module must have the module as its first argument")
        return self._inputs[0].expr.member()

    @property
    def graph(self) -> InternalGraph | None:
        """The graph that the call runs, or None unless it calls a traced module."""
        return self._graph_of(self.called_module)

    def set_graph(self, graph: InternalGraph) -> None:
        """Call this one of the traced module's graphs."""
        self._callee = graph
        graph._add_caller(self)

    @property
    def calls_module(self) -> bool:
        return self.target is None

    @property
    def kind(self) -> Kind:
        module = self.called_module
        return Kind.OP_CALL if module is None else _MODULE_KINDS.get(module._category(), Kind.USER_CALL)

    @property
    def subgraphs(self) -> list[InternalGraph]:
        graph = self._graph_of(self.called_module)
        return [graph] if graph else []

    def _graph_of(self, module: Owner | None) -> InternalGraph | None:
        if module is None or (not module._graphs and module._category() != "traced"):
            return None
        callee = self._callee
        if isinstance(callee, int):
            if not 0 <= callee < len(module._graphs):
                raise GraphError(f"{module._type_name()} has no graph number {callee}")
            callee = self._callee = module._graphs[callee]
        if callee is None or callee.owner._graphs is not module._graphs:  # the child was replaced
            method = "forward" if self.method == "__call__" else self.method
            callee = as_traced(module)._graph_for(method, self.args[1:], self.kwargs)
            if not callee.bypassed:
                self._require_no_bypass()
            self._callee = callee
        return callee

    def _require_no_bypass(self) -> None:
        """The caller of a bypassed graph was traced for the memory that just this graph shares."""
        old = self._callee
        if old is not None and not isinstance(old, int) and old.bypassed:
            raise GraphError(
                f"{old.qualname} cannot be replaced, since its result shares memory with an argument, and one of the "
                "two is written in place. Replace it in the original model, and trace that again"
            )

    def graph_inputs(self, graph: InternalGraph, inputs: Sequence[T]) -> list[T]:
        """`inputs`, after the module, in the order of the called graph's; hidden ones come last."""
        call = self.args_spec[1:], self.kwargs_spec
        if not self.kwargs_spec and graph.signature.takes_in_order(call[0]):
            ports = list(inputs[1:])
        else:
            ports = graph.signature.bind(*pytree.fill(call, inputs, registered=False))
            ports += inputs[1 + pytree.slot_count(call) :]
        if len(ports) != len(graph._inputs) - 1:
            raise GraphError(f"{graph.qualname} takes {len(graph._inputs) - 1} inputs, but is given {len(ports)}")
        return ports

    def input_slots(self) -> list[int]:
        """Where each of the module's inputs is among the call's: in the order of the parameters, hidden ones last."""
        slots, graph = range(len(self._inputs)), self.graph
        return self.graph_inputs(graph, slots) if graph else list(slots[1:])

    def flat_results(self, result: object, hidden: Sequence[object] = ()) -> list[Any]:
        """A value for each output, from what the module returned and its graph's captured outputs."""
        if type(self.result_spec) is Slot:
            return [result, *hidden]
        found: dict[int, Any] = {}
        pytree.match(self.result_spec, result, "the module's result", found)
        return [*(found[number] for number in range(len(found))), *hidden]

    def graph_results(self, graph: InternalGraph, outputs: Sequence[T]) -> list[T]:
        spec = graph.signature.result
        if type(spec) is Slot and spec == self.result_spec:
            return list(outputs)
        return self.flat_results(pytree.fill(spec, outputs, registered=False), outputs[pytree.slot_count(spec) :])

    def _parameter_names(self) -> Sequence[str]:
        graph = self.graph
        return ["self", *(graph.signature.positional if graph else _positional_names(self.called_module.forward))]

    def interpret(self, *inputs: Any) -> list[Any]:
        if self.target is not None:
            with dispatch.spelled_as(self.method):
                return super().interpret(*inputs)
        if graph := self.graph:
            return self.graph_results(graph, graph.interpret(inputs[0], *self.graph_inputs(graph, inputs)))
        if self.called_module._category() != "layer":
            return self._call_opaque(inputs[0], self.args_spec[1:], inputs)
        args, kwargs = pytree.fill((self.args_spec[1:], self.kwargs_spec), inputs)
        return self.flat_results(dispatch.current().call_module(inputs[0], args, kwargs))

    def infer_types(self) -> Sequence[Type]:
        module = self.called_module
        if module is None:
            if self.op and METHODS.get(self.method) != self.op.name:
                raise GraphError(f"the tensor method {self.method!r} does not run {self.op.name}")
            return super().infer_types()
        self._values_only(self._inputs[1:])
        try:
            results = self._module_results(module)
        except GuardError as error:
            raise GraphError(f"the call does not fit {module._type_name()}: {error}") from None
        if not all(map(types.is_value, results)):
            raise GraphError(f"{module._type_name()} does not return what the call expects")
        return list(map(types.type_of, results))

    def _module_results(self, module: Owner) -> Sequence[object]:
        if graph := self._graph_of(module):
            graph._add_caller(self)
            for port, node in zip(self.graph_inputs(graph, self._inputs), graph._inputs[1:], strict=True):
                if not isinstance(port, Node) or not types.compatible(node.type, port.type):
                    raise GuardError(f"{node.name} is {getattr(port, 'type', port)}, but the trace assumed {node.type}")
            return self.graph_results(graph, graph.outputs)
        self._require_no_bypass()
        if self.method != "__call__" or len(self._inputs) != pytree.slot_count((self.args_spec, self.kwargs_spec)):
            raise GuardError("only a traced module has other methods, or hidden inputs")
        if module._category() != "layer":
            if len(self._outputs) != pytree.slot_count(self.result_spec):
                raise GuardError("only a traced module has hidden outputs")
            return self._outputs
        inputs = list(map(_TYPE, self._inputs))
        return self.flat_results(inference.layer_result(module, (self.args_spec[1:], self.kwargs_spec), inputs))

    def __getstate__(self) -> dict[str, Any]:
        return Call.__getstate__(self) | {"graph": self._graph_number()}

    def _graph_number(self) -> int | None:
        """The index of the called graph among its module's."""
        graph = self.graph if hasattr(self.parent, "owner") else self._callee  # one just restored has no module
        return graph if graph is None or isinstance(graph, int) else graph.owner._graphs.index(graph)
