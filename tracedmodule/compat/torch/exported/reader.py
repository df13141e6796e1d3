"""From a .pt2 archive to a TracedModule."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

from tracedmodule import aten
from tracedmodule.compat.allowance import malformed, quoted
from tracedmodule.compat.torch.exported import constraints, containers, entries
from tracedmodule.compat.torch.exported.constraints import InputSize
from tracedmodule.compat.torch.exported.module_tree import ModuleTree
from tracedmodule.compat.torch.exported.nesting import Nesting, has_static_inputs
from tracedmodule.compat.torch.exported.recording import Recorder, Session, handle, remove_unused
from tracedmodule.compat.torch.exported.schema import Graph, Json, Name, Size, tagged, typed
from tracedmodule.compat.torch.zip_archive import ZipArchive
from tracedmodule.errors import FormatError, GraphError, GuardError, TraceError
from tracedmodule.graph import finalize, pytree
from tracedmodule.graph.internal_graph import InternalGraph
from tracedmodule.graph.nodes import Node, TensorNode
from tracedmodule.graph.printer import printable
from tracedmodule.graph.signature import Signature
from tracedmodule.graph.size_simplification import simplify_sizes
from tracedmodule.ops import dispatch, types
from tracedmodule.ops.dtypes import Array
from tracedmodule.ops.sizes import dim
from tracedmodule.runtime import attachments, state
from tracedmodule.runtime.traced_module import TracedModule

_PLACES_SHOWN = 3
_WRITTEN_INPUT = "the model writes to its input, which a graph cannot do. Export it with a clone() of the input"
_PATH_KEYS = {"parameter": "parameter_name", "buffer": "buffer_name", "tensor_constant": "tensor_constant_name"}
# What any part of the reader may raise for JSON that torch would not have written.
_STRANGE = (
    *(GraphError, GuardError, TraceError),
    *(TypeError, ValueError, LookupError, AttributeError, ArithmeticError, RecursionError, MemoryError),
)


def read(archive: ZipArchive, *, strict: bool) -> TracedModule:
    """The program in a .pt2 archive. Nothing that the archive holds is imported or evaluated.

    With `strict`, one `FormatError` lists all that is not supported. Otherwise such a call raises when it runs.
    """
    try:
        with np.errstate(all="ignore"), aten.allow_random():
            contents = entries.read_contents(archive)
            program = _Program(contents)
            program.record()
            if strict and program.session.problems:
                raise FormatError(_report(program.session.problems))
            model = program.assemble()
    except _STRANGE as error:
        raise malformed(f"{type(error).__name__}: {quoted(str(error))}") from error
    attachments.attach(model, assets=contents.extra_files)
    if program.session.trains:
        warnings.warn("the archive was exported in training mode, so it runs in training mode", stacklevel=5)
    return model


def _report(problems: dict[str, dict[str, None]]) -> str:
    lines = ["this .pt2 archive uses what is not supported:"]
    for problem, places in problems.items():
        more = f" and {len(places) - _PLACES_SHOWN} more" if len(places) > _PLACES_SHOWN else ""
        lines.append(printable(f"  {problem} (in {', '.join(list(places)[:_PLACES_SHOWN])}{more})"))
    lines.append("Where torch is installed, `tracedmodule trace model.pt2 -o model.tm` can decompose more ops.")
    return "\n".join([*lines, "With strict=False it opens for inspection and editing."])


class _Program:
    """One program. `record` makes a flat graph whose inputs include the weights, and `assemble` the model."""

    def __init__(self, contents: entries.Contents) -> None:
        self._contents, self._module = contents, contents.program["graph_module"]
        self._graph = Graph(self._module["graph"])
        calls = self._module["module_call_graph"]
        self._call = calls[0]["signature"]
        self._tree = ModuleTree([typed(call["fqn"], str) for call in calls], [n.modules for n in self._graph.nodes])
        self.session = Session(self._tree)
        self._flat = Recorder(self.session, InternalGraph(TracedModule()))
        self._arrays: dict[str, Array] = {}  # by their paths
        self._weights: dict[int, tuple[Node, aten.Tensor]] = {}  # by the id of the array, so tied ones are one
        self._arguments: list[Node] = []
        self._written: list[str] = []
        self._signature = Signature()

    def record(self) -> None:
        specs = self._module["signature"]
        inputs = [tagged(spec) for spec in specs["input_specs"]]
        self._add_weights(inputs)
        with dispatch.interpreting(self._flat):
            given = [self._input(*spec, name) for spec, name in zip(inputs, self._graph.inputs, strict=True)]
            ports = zip(self._graph.inputs, given, strict=True)
            self._open([(name, value) for name, value in ports if not isinstance(value, aten.Tensor)])
            handles = [handle(value, _WRITTEN_INPUT, contiguous=True) for value in given]
            outputs = self._flat.run(self._graph, handles)
            self._close([tagged(spec) for spec in specs["output_specs"]], outputs)

    def _add_weights(self, inputs: list[tuple[str, Json]]) -> None:
        kinds = {typed(spec[_PATH_KEYS[kind]], str): kind for kind, spec in inputs if kind in _PATH_KEYS}
        hidden = {spec["buffer_name"] for kind, spec in inputs if kind == "buffer" and not spec["persistent"]}
        parameters = {id(array) for path, array in self._contents.weights.items() if kinds.get(path) == "parameter"}
        for path, array in self._contents.weights.items():
            is_parameter = kinds.get(path) != "buffer" and (id(array) in parameters or path not in kinds)
            role = "non_persistent" if path in hidden else "parameter" if is_parameter else "buffer"
            self._tree.add_weight(path, array, role)
            self._arrays[path] = array
        for path in [path for path in kinds if path not in self._arrays]:
            if path not in self._contents.constants:
                raise malformed(f"it lacks the weight {quoted(path)}")
            self._arrays[path] = self._contents.constants[path]
            self._tree.add_weight(path, self._arrays[path], "non_persistent")

    def _input(self, kind: str, spec: Json, name: Any) -> Any:
        """A handle for a weight, a Node for an argument, and the value of one that is fixed."""
        if kind in _PATH_KEYS:
            return self._weight(spec[_PATH_KEYS[kind]])
        if kind not in ("user_input", "constant_input"):
            raise FormatError(f"its graph takes an input of the kind {quoted(kind)}, which is not supported")
        if type(name) is Name:
            return self._flat.input(name.text, self._graph.type_of(name))
        if type(name) not in pytree.ATOMS:
            raise FormatError("its graph takes an argument that is neither a tensor, a number nor a string")
        return name

    def _weight(self, path: str) -> aten.Tensor:
        array = self._arrays[path]
        if id(array) not in self._weights:
            node = self._flat.input(path.rpartition(".")[2], types.type_of(array))
            self._weights[id(array)] = node, aten.Tensor(node, contiguous=array.flags.c_contiguous)
        return self._weights[id(array)][1]

    def _unflatten(self, key: str, leaves: list[Any]) -> Any:
        return containers.unflatten(self._call[key], leaves, self._module.get("treespec_namedtuple_fields", {}))

    def _open(self, arguments: list[tuple[Any, Any]]) -> None:
        """Make the signature and the guards, from the name and the value of each leaf of the arguments."""
        leaves = [value for _, value in arguments]
        args, kwargs = self._unflatten("in_spec", leaves)
        known = self._call.get("forward_arg_names") or []  # not in torch 2.4
        guessed = [value.name if isinstance(value, Node) else f"args_{number}" for number, value in enumerate(args)]
        positional = tuple(typed(name, str) for name in [*known, *guessed[len(known) :]][: len(args)])
        named = dict(zip(positional, args, strict=True)) | {typed(key, str): value for key, value in kwargs.items()}
        if len(named) != len(args) + len(kwargs):
            raise malformed("two of its arguments have one name")
        specs, self._arguments = pytree.flatten(named)
        self._signature = Signature(positional, specs)
        labels = dict(zip(self._arguments, self._signature.input_names(), strict=True))
        sizes = [
            InputSize(f"{labels[node]}.shape[{axis}]", dim(node, axis), size.text)
            if isinstance(node, TensorNode)
            else InputSize(labels[node], node, size.text)
            for name, node in arguments
            if isinstance(node, Node)
            for axis, size in enumerate(self._graph.sizes(name))
            if isinstance(size, Size)
        ]
        constraints.guard_sizes(sizes, self._contents.program["range_constraints"])
        constraints.guard_code(self._contents.program.get("guards_code", []), named, leaves)

    def _close(self, specs: list[tuple[str, Json]], outputs: list[Any]) -> None:
        """Finish the flat graph. After its results, it gives the new value of each weight that is written."""
        values = [self._value(output) for output in outputs]
        results = []
        for (kind, spec), value in zip(specs, values, strict=True):
            if kind in ("user_output", "loss_output"):
                results.append(value)
            elif kind in ("buffer_mutation", "parameter_mutation"):
                aten.call("copy_", [self._weight(spec[_PATH_KEYS[kind.removesuffix("_mutation")]]), handle(value)])
            else:
                problem = _WRITTEN_INPUT if kind == "user_input_mutation" else f"an output of the kind {quoted(kind)}"
                self._flat.unsupported(problem, [value], [])
        written = {key for key, (_, tensor) in self._weights.items() if tensor.memory.family.writes}
        self._written = [path for path, array in self._arrays.items() if id(array) in written]
        for path in self._written:
            self._require_own_memory(path)
        new_values = [self._value(self._weight(path)) for path in self._written]
        self._flat.finish(self._signature, self._unflatten("out_spec", results), new_values)

    def _value(self, output: Any) -> Any:
        if not isinstance(output, aten.Tensor):
            return output
        try:
            return output.value
        except aten.Unsupported as problem:
            return self._flat.unsupported(f"a result: {problem}", [], [output.type or types.FLOAT])[0]

    def _require_own_memory(self, path: str) -> None:
        array = self._arrays[path]
        for other_path, other in self._arrays.items():
            if other is not array and np.may_share_memory(array, other):
                self._flat.unsupported(f"a write to {path}, which shares its memory with {other_path}", [], [])
                return

    def assemble(self) -> TracedModule:
        flat, root = self._flat.graph, self._tree.root
        if not has_static_inputs(flat):
            simplify_sizes(flat.owner)
        remove_unused(flat)
        reads = {self._weights[id(self._arrays[path])][0]: path for path in reversed(self._written)}
        nodes = {key: node for key, (node, _) in self._weights.items() if node not in reads}
        weights: dict[Node, list[str]] = {node: [] for node in nodes.values()}
        for path, array in self._arrays.items():
            if id(array) in nodes:
                weights[nodes[id(array)]].append(path)
        for path in self._written:
            state.add_entry(root, path, self._arrays[path])
        nesting = Nesting(flat, self._flat.stacks, self._tree, weights, list(reads))
        builder, inputs, outputs = nesting.build([*self._arguments, *reads])
        count = len(outputs) - len(self._written)
        builder.finish(self._signature, pytree.fill(flat.signature.result, outputs))
        state.declare(
            builder.graph,
            reads=dict(zip(reads.values(), inputs[len(self._arguments) :], strict=True)),
            writes=dict(zip(self._written, outputs[count:], strict=True)),
        )
        finalize.renumber(root)  # each Expr was checked as it was made, and the first call verifies the whole
        return root
