"""Building one graph of a method, with a graph for each call of a child in it."""

from __future__ import annotations

import ast
import re
import warnings
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from tracedmodule import aten
from tracedmodule.aten import NoAdapter, Tensor, Unsupported
from tracedmodule.aten.script import containers, layouts, operators, tensor_ops
from tracedmodule.aten.script.evaluator import Evaluator, Loop, OverLimit, Variables
from tracedmodule.aten.script.old_meanings import Writer
from tracedmodule.aten.script.source import Code, Function
from tracedmodule.aten.script.values import (
    UNKNOWN,
    Instance,
    Mutable,
    Raised,
    ScalarConstant,
    ScriptValue,
    number_kind,
    parts,
)
from tracedmodule.compat.torch.script import stored
from tracedmodule.compat.torch.script.arguments import from_pytree, to_pytree
from tracedmodule.compat.torch.script.attributes import Attributes, ModuleValue
from tracedmodule.compat.torch.script.control_flow import ControlFlow
from tracedmodule.compat.torch.script.recorder import Recorder
from tracedmodule.compat.torch.script.stored import Description, Stored
from tracedmodule.errors import FormatError, GuardError, InputValueError, OpError, TraceError
from tracedmodule.graph import pytree
from tracedmodule.graph.internal_graph import InternalGraph
from tracedmodule.graph.module_base import join, type_name
from tracedmodule.graph.nodes import Node
from tracedmodule.graph.printer import printable
from tracedmodule.graph.signature import Signature
from tracedmodule.ops import dispatch, types
from tracedmodule.ops.dtypes import Array
from tracedmodule.ops.sizes import assume, compute
from tracedmodule.ops.types import Symbolic
from tracedmodule.ops.views import Family, Memory
from tracedmodule.runtime import state
from tracedmodule.runtime.state_store import StateValue
from tracedmodule.runtime.traced_module import TracedModule

_A_FORWARD = re.compile(r"forward(__)?\d*")  # also an overload of it, or a second trace of it
_HOOKS = ("__forward_hooks__", "__forward_pre_hooks__")
_PART_OF_PARENT = "this graph is a part of its parent's"
_CONSTANT = "the code writes to one of the archive's constants"
# What the evaluator meets in code that torch's own type check would not pass.
ILL_TYPED = (TypeError, AttributeError, LookupError, ValueError, ArithmeticError, RecursionError, MemoryError)


class Archive(NamedTuple):
    """All of an archive but its modules' weights. A constant's tensors are numbered in `arrays`."""

    code: Code
    writer: Writer
    constants: list[Stored]
    arrays: list[Array]
    descriptions: dict[int, Description]  # by the module's id

    def constant_reader(self, script: Callable[[], Evaluator]) -> Callable[[int], ScriptValue]:
        def tensor(leaf: list[Any]) -> Tensor:
            array = self.arrays[leaf[1]]
            if array.ndim == 0 and array.dtype.kind != "c":
                return ScalarConstant(array, array.item(), _CONSTANT)
            return Tensor(array, frozen=_CONSTANT, contiguous=array.flags.c_contiguous)

        return lambda number: stored.decode(self.constants[number], script(), tensor)


class GraphBuilder(Evaluator):
    """Builds one graph. `after` an attempt that failed, the example decides every branch and loop, under guards."""

    def __init__(self, archive: Archive, read_state: Callable[[str], StateValue], after: GraphBuilder | None) -> None:
        super().__init__(archive.code, archive.writer, archive.constant_reader(lambda: self))
        self._archive, self._read_state, self._unrolled = archive, read_state, after is not None
        self._decides_layouts = after is not None and after.depends_on_layouts
        self._ordered: set[Memory] = set()  # those that are known to be in C order
        self._maybe_copied: list[Family] = []
        self._recorder = Recorder(self)
        self._flow = ControlFlow(self._recorder)
        self._unsupported: dict[str, dict[str, None]] = {}  # for each problem, the modules that have it
        self._has_open_lists = False
        self._name = self._path = ""  # of the top module, and of the running one below it
        self.attributes: Attributes

    @property
    def has_guessed(self) -> bool:
        """Whether an unrolled graph might serve where this one fails."""
        return self._flow.has_guessed or self._has_open_lists or self.depends_on_layouts

    @property
    def depends_on_layouts(self) -> bool:
        return any(family.writes for family in self._maybe_copied)

    def build(self, module: TracedModule, method: str, arguments: Mapping[str, Any]) -> InternalGraph:
        """Raises only our errors, or `NewState`. Either way, it may leave graphs in the modules that nothing calls."""
        self._name = self._path = type_name(module)
        title = f"{self._name}.{method}"
        try:
            with dispatch.interpreting(self._recorder), aten.allow_random():
                writes = self._record(module, method, arguments)
        except (TraceError, GuardError, FormatError, *ILL_TYPED) as error:
            raise self._explained(error, title) from None
        graph = self.attributes.top.graph
        for scope in reversed(self._recorder.scopes.values()):
            scope.drop_unused(every_op=True)
        graph.return_expr.set_inputs(graph.outputs[: pytree.slot_count(graph.signature.result)])
        state.declare(graph, reads=self.attributes.reads, writes=writes, expects=self.attributes.expects)
        return graph

    def _explained(self, error: Exception, title: str) -> Exception:
        place = f"in {self._path} ({self.file}:{self.line})"
        if self._unsupported:
            found = "".join(f"\n  {problem}, in {', '.join(paths)}" for problem, paths in self._unsupported.items())
            text = "\n".join(map(printable, f"{title} needs ops that are not supported:{found}".splitlines()))
            return TraceError(text)
        if isinstance(error, Raised):
            return InputValueError(printable(f"{title}: the model raises {error}, {place}"))
        if isinstance(error, GuardError | OpError | ArithmeticError):
            return InputValueError(printable(f"{title} cannot take these inputs: {error}, {place}"))
        if isinstance(error, TraceError):
            return (OverLimit if isinstance(error, OverLimit) else TraceError)(printable(f"{title}: {error}, {place}"))
        reason = error if isinstance(error, FormatError) else f"its code is not valid TorchScript ({error!r:.200})"
        return FormatError(printable(f"{title}: {reason}, {place}"))

    def _record(self, module: TracedModule, method: str, arguments: Mapping[str, Any]) -> dict[str, Any]:
        recorder = self._recorder
        scope = recorder.enter(module, method)
        self.attributes = Attributes(recorder, self._archive.descriptions, self._read_state)
        top = self.attributes.module(module, "")
        function = top.script_class.methods[method]  # type: ignore[union-attr]
        if method == "forward" and any(map(top.script_class.listed, _HOOKS)):  # type: ignore[union-attr]
            raise Unsupported("it has forward hooks, which are supported only on its children")
        spec, examples = pytree.flatten(
            arguments, lambda part: types.is_value(part) or type(part) in types.SCALAR_TYPES
        )
        signature = self._signature(function, spec)
        names = signature.input_names()
        nodes = [recorder.new_input(scope, name, example) for name, example in zip(names, examples, strict=True)]
        inputs = [Tensor(node, contiguous=True) if isinstance(node.type, types.TensorType) else node for node in nodes]
        given = {name: from_pytree(value) for name, value in pytree.fill(spec, inputs).items()}
        result = self.call(function, [top], given)
        if self._unsupported:
            raise Unsupported
        result = to_pytree(result, self._node)
        writes = self.attributes.writes(module)
        scope.builder.finish(signature, result, [ref for ref in writes.values() if isinstance(ref, Node)])
        for name, value in zip(names, inputs, strict=True):
            if isinstance(value, Tensor) and value.memory.family.writes:
                message = f"{self._name}.{method} writes to {name}. The result is right, but your array stays as it is"
                warnings.warn(printable(message), stacklevel=2)
        return writes

    def _signature(self, function: Function, arguments: dict[str, Any]) -> Signature:
        defaults: dict[str, Any] = {}
        for name, node in function.defaults.items():
            spec, _ = pytree.flatten(to_pytree(self.value(node, {}), _token, opaque=True))
            if not pytree.tokens(spec):
                defaults[name] = spec
        names = tuple(parameter.arg for parameter in function.parameters[1:])
        return Signature(names, arguments, defaults, ordered=True)

    def _node(self, value: Tensor | Symbolic) -> Node:
        if isinstance(value, Tensor):
            self._flow.note(value)
            return self._recorder.node_for(value.value)
        return self._recorder.node_for(value)

    # Ops

    def before_write(self, target: Mutable) -> None:
        super().before_write(target)
        self._flow.note(target)
        if target.serial == 0:
            self.attributes.changed.add(target)

    def call_op(self, name: str, args: list[ScriptValue], kwargs: Variables) -> ScriptValue:
        walked = (*containers.walked_by(name, args), *kwargs.values())
        if self._unsupported and any(part is UNKNOWN for part in parts(walked)):
            self.spend_on(walked)  # as the op itself would
            return UNKNOWN if operators.is_known(name) else self._unknown(name, "")
        if self._recorder.bodies:
            for part in parts(walked):
                if isinstance(part, Tensor):
                    self._flow.note(part)
        try:
            if name == "unbind" and not self._unrolled:
                rows = tensor_ops.unbind_lazily(*args, **kwargs)
                self._has_open_lists |= rows.known is None
                return rows
            if name in ("__is__", "__isnot__") and self._flow.may_be_one(*args):
                raise Unsupported("whether two tensors are one depends on the input")
            result = super().call_op(name, args, kwargs)
            if name == "mul" and isinstance(result, Symbolic) and number_kind(result) is int:
                self._forbid_overflow(args, result)
            return self._with_layout(name, args, result)
        except NoAdapter as error:
            if self._recorder.bodies:
                raise
            return self._unknown(name, f" ({error})" if operators.is_known(name) else "")
        except Unsupported as error:
            raise error if name.startswith("quantized_") else type(error)(f"{name}: {error}") from None

    def _forbid_overflow(self, factors: list[ScriptValue], product: Symbolic) -> None:
        """Torch's ints wrap around, and a graph's do not. Only loops and large factors take them that far."""
        if self._flow.in_loop or any(type(factor) is int and abs(factor) >= 2**30 for factor in factors):
            assume(compute("le", compute("abs", product), 2**63 - 1), "a product of ints needs more than 64 bits")

    def _with_layout(self, name: str, args: list[ScriptValue], result: ScriptValue) -> ScriptValue:
        x = args[0] if args else None
        if self._decides_layouts and isinstance(x, Tensor) and x.view is None and x.contiguous:
            self._ordered.add(x.memory)
        if name not in layouts.OPS or not isinstance(x, Tensor) or result.memory is x.memory:
            return result
        self._maybe_copied.append(x.memory.family)
        return layouts.decided(name, x, result) if x.memory in self._ordered else result

    def _unknown(self, name: str, detail: str) -> ScriptValue:
        self._unsupported.setdefault(f"{name if '::' in name else 'aten::' + name}{detail}", {})[self._path] = None
        return UNKNOWN

    # Control flow

    def branch(self, statement: ast.If, test: ScriptValue, variables: Variables) -> None:
        if test is UNKNOWN or (self._unsupported and isinstance(test, Symbolic)):
            self._explore([statement.body, statement.orelse], variables)
        elif isinstance(test, Node) and not self._unrolled:
            self._flow.branch(statement, test, variables)
        else:
            super().branch(statement, test, variables)

    def loop(self, loop: Loop) -> None:
        if self._unsupported and type(loop.count) is not int:
            if isinstance(loop.statement, ast.For):
                self.assign(loop.statement.target, UNKNOWN, loop.variables)
            self._explore([loop.statement.body], loop.variables)
        elif self._unrolled or self._unsupported:
            super().loop(loop)
        else:
            self._flow.loop(loop)

    def _explore(self, blocks: list[list[ast.stmt]], variables: Variables) -> None:
        """After an unsupported op, go through code only to find more of them."""
        before, scope = dict(variables), self._recorder.scope
        for block in blocks:
            try:
                self.run(block, variables)
            except (Unsupported, GuardError):
                self._recorder.scope = scope
        variables |= {name: UNKNOWN for name, value in variables.items() if before.get(name) is not value}

    # Modules

    def call_method(
        self, target: Instance, method: Function, args: list[ScriptValue], kwargs: Variables
    ) -> ScriptValue:
        scopes = self._recorder.scope.open_scopes()
        if not isinstance(target, ModuleValue) or any(scope.graph.owner is target.module for scope in scopes):
            return super().call_method(target, method, args, kwargs)
        path, self._path = self._path, join(self._name, target.path)
        if self._unsupported:
            result = super().call_method(target, method, args, kwargs)
        else:
            names = [parameter.arg for parameter in method.parameters[1:]]
            given = dict(zip(names[: len(args)], args, strict=True)) | kwargs
            result = self._call_child(target, method, given, len(args))
        self._path = path
        return result

    def _call_child(self, target: ModuleValue, method: Function, given: Variables, positional: int) -> ScriptValue:
        recorder, parent, name = self._recorder, self._recorder.scope, method.node.name
        self.spend_on(given.values())
        spec, outer = pytree.flatten({key: to_pytree(value, self._node, opaque=True) for key, value in given.items()})
        signature = self._signature(method, spec)
        scope = recorder.enter(target.module, "forward" if _A_FORWARD.fullmatch(name) else name, self._path)
        try:
            ports = [scope.add_input(*pair) for pair in zip(signature.input_names(), outer, strict=True)]
            inner = {key: self._through(value, spec[key], ports) for key, value in given.items()}
            result = self.call(method, [target], inner)
            if self._unsupported:
                return result
            self.spend_on([result])
            returned = to_pytree(result, self._node, opaque=True)
        finally:
            recorder.scope = parent
        scope.builder.finish(signature, returned)
        is_whole = name == "forward" and not pytree.tokens((spec, scope.graph.signature.result))
        is_whole &= len(set(outer)) == len(outer) or all(isinstance(value, Tensor) for value in given.values())
        if not is_whole:
            scope.graph.signature = scope.graph.signature.replace(refusal=_PART_OF_PARENT)
        parent.builder.source = self.file, self.line
        called = parent.node_for(target.module)
        parent.builder.add_graph_call(called, scope.graph, *signature.call(outer, positional), scope.hidden)
        return self._through(result, scope.graph.signature.result, scope.close(parent.builder.added[-1]))

    def _through(self, value: ScriptValue, spec: Any, ports: list[Node]) -> ScriptValue:
        """An argument or a result as it is on the other side of a call, where an edit of its port has to reach it."""
        if type(value) is tuple:
            return tuple(self._through(item, part, ports) for item, part in zip(value, spec, strict=True))
        if not isinstance(value, Tensor):
            return value
        port, ref = ports[spec.number], value.value
        if isinstance(ref, Node) and type(value) is Tensor and self._leads_to(ref, port):
            return value
        alias = value.alias()
        alias.value = port
        return alias

    def _leads_to(self, ref: Node, port: Node) -> bool:
        scopes = self._recorder.scopes
        if scopes[port.top_graph].outside.get(port) is ref:
            return scopes[port.top_graph].inside.get(ref) is port
        return scopes[ref.top_graph].outside.get(ref) is port

    def call_foreign(self, target: ScriptValue, name: str, args: list[ScriptValue], kwargs: Variables) -> ScriptValue:
        """A child that the user has put in the place of one of the archive's."""
        if not isinstance(target, ModuleValue) or not _A_FORWARD.fullmatch(name):
            return super().call_foreign(target, name, args, kwargs)
        given = to_pytree(tuple(args), self._node), {key: to_pytree(item, self._node) for key, item in kwargs.items()}
        spec, nodes = pytree.flatten(self._recorder.scope.builder.call_module(target.module, *given))
        return from_pytree(pytree.fill(spec, [Tensor(n) if isinstance(n.type, types.TensorType) else n for n in nodes]))


def _token(value: object) -> pytree.Token:
    return pytree.Token("<Tensor>", False)
