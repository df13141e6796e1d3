"""A model as the plain data that the page draws.

Each graph becomes a list of boxes in run order. A box's `from` has one `[box, its port, own port]` for each value
that it takes. Where a box opens into the graph `inside`, its ports are those of that graph's inputs and outputs.
In a loop, `again` has the same for the values that later passes take.
Weights, constants and arithmetic on sizes get no box: they are written into the arguments of the boxes that use them.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from tracedmodule.export.to_onnx import output_names
from tracedmodule.graph import printer, pytree
from tracedmodule.graph.calls import Call, CallMethod
from tracedmodule.graph.expr import Constant, Expr, GetAttr
from tracedmodule.graph.internal_graph import InternalGraph
from tracedmodule.graph.module_base import (
    Owner,
    all_modules,
    category_of,
    graphs_of,
    holdings,
    join,
    members,
    named_arrays,
    named_modules,
    type_name,
)
from tracedmodule.graph.nodes import ModuleNode, Node, SizeNode, TensorNode
from tracedmodule.graph.printer import printable
from tracedmodule.graph.size_names import NamedSignature
from tracedmodule.ops import catalog as F
from tracedmodule.ops.control_flow import LOOPS
from tracedmodule.ops.dtypes import Array
from tracedmodule.runtime import state
from tracedmodule.runtime.traced_module import TracedModule, runtime_of
from tracedmodule.viewer.grouping import Plain, grouped
from tracedmodule.viewer.weights import quantised_forms, weight_rows

_LONGEST_FORMULA = 80  # a longer one goes by its Node's name, or a chain of sums would grow without bound
_LONGEST_TEXT = 2000
_CONTROL_FLOW = {
    "cond": "Runs if_true or if_false, as the condition says.",
    "while_loop": "Runs step while test holds. Each pass gives the carried values to the next.",
    "scan": "Runs step on each row of xs, and stacks the results. Each pass gives the carried values to the next.",
}


def describe(model: TracedModule, file_name: str = "") -> Plain:
    """The model's name, metadata and graphs. `tops` lists those of its own methods."""
    if graphs_of(model):
        runtime_of(model).prepare()  # brings the types up to date with any edit
    whole = _Model(model)
    tops = [whole.top(graph) for graph in graphs_of(model)]
    if not tops and (source := runtime_of(model).source):
        methods = "; ".join(f"{name}({', '.join(parameters)})" for name, parameters in source.methods().items())
        tops = [whole.tree(type_name(model), model) | {"signature": _text(methods)}]
    while whole.pending:
        graph = whole.pending.pop()
        whole.graphs[whole.numbers[graph]] = _Graph(whole, graph).plain()
    return {
        "name": _text(type_name(model)),
        "file": _text(file_name),
        "metadata": _rows(runtime_of(model).attachments.metadata.items()),
        "state": _rows(
            (entry["path"], entry["present"], f"at first {entry['first']}") for entry in state.describe(model)
        ),
        "exprs": sum(len(graph.body) for graph in whole.numbers),
        "tops": tops,
        "graphs": whole.graphs,
    }


def assumption(message: str) -> str:
    """What a guard checks and where that came from, without the advice that its message goes on to give."""
    return re.sub(
        r"^the trace assumed (that )?|(\. To run|\. Trace again|; trace again).*", "", message, flags=re.DOTALL
    )


def _text(text: str) -> str:
    return printable(text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}…")


def _rows(rows: Iterable[Sequence[str]]) -> list[list[str]]:
    return [[_text(cell) for cell in row] for row in rows]


def _box(kind: str, label: str, **details: object) -> Plain:
    """Empty details are left out, which keeps a large graph's page small."""
    kept = {key: value for key, value in details.items() if value not in (None, "", [])}
    return {"kind": kind, "label": _text(label), **kept}


def _arrays(named: Iterable[tuple[str, object]]) -> dict[str, Array]:
    return {name: value for name, value in named if isinstance(value, np.ndarray)}


def _typed(name: str, node: Node) -> list[str]:
    """A row with a name, a type and, where that has dynamic sizes, those that the trace saw."""
    if isinstance(node, TensorNode) and None in node.type.shape and node.example:
        return [name, str(node.type), f"traced as {list(node.example)}"]
    return [name, str(node.type)]


def _state_ports(entries: Sequence[str], count: int) -> dict[int, str]:
    """The names of the last of `count` ports, which are for entries of the state, by their numbers."""
    return {port: f"state {path}" for port, path in enumerate(entries, count - len(entries))}


class _Model:
    """What the graphs have in common: their numbers, and what is known of each module."""

    def __init__(self, root: Owner) -> None:
        self.graphs: list[Plain] = []
        self.numbers: dict[InternalGraph, int] = {}
        self.pending: list[InternalGraph] = []
        self.paths = {id(module): path for path, module in named_modules(root)}
        self._details: dict[int, Plain] = {}

    def add(self, boxes: list[Plain]) -> int:
        self.graphs.append({"boxes": boxes})
        return len(self.graphs) - 1

    def number(self, graph: InternalGraph) -> int:
        if graph not in self.numbers:
            self.numbers[graph] = self.add([])
            self.pending.append(graph)
        return self.numbers[graph]

    def top(self, graph: InternalGraph) -> Plain:
        signature = _text(NamedSignature(graph).text)
        box = _box("module", graph.name, inside=self.number(graph), signature=signature, **self.details(graph.owner))
        if ports := graph.signature.state:
            box["when"] = _text(", ".join(f"{path} is {value!r}" for path, value in ports.expects.items()))
            box["sets"] = _rows((path, repr(value)) for path, value in ports.sets.items())
        return box

    def tree(self, name: str, module: Owner) -> Plain:
        """A module that has no graph yet, which opens into its children."""
        children = [self.tree(key, child) for key, child in members(module) if isinstance(child, Owner)]
        if not children and self.paths[id(module)]:
            return _box("layer", name, **self.details(module))
        return _box("module", name, inside=self.add(children), **self.details(module))

    def details(self, module: Owner) -> Plain:
        if id(module) not in self._details:
            parts = all_modules(module)
            held = (value for part in parts for value in holdings(part))
            arrays = {id(value): value for value in held if isinstance(value, np.ndarray)}.values()
            own = _arrays(members(module) if category_of(module) == "traced" else named_arrays(module))
            # The attributes of a user's module may be anything, lists of weights included.
            settings = vars(module).items() if category_of(module) == "layer" else ()
            self._details[id(module)] = {
                "type": _text(type_name(module)),
                "path": _text(self.paths.get(id(module), "")),
                "elements": sum(array.size for array in arrays),
                "bytes": sum(array.nbytes for array in arrays),
                "weights": _rows(weight_rows(own)),
                "stored": ", ".join(quantised_forms(own)),
                "quantised": any(quantised_forms(_arrays(members(part))) for part in parts) or None,
                "settings": _rows((k, repr(v)) for k, v in settings if not isinstance(v, np.ndarray | Owner | None)),
            }
        return self._details[id(module)]

    def subgraphs(self, call: Call) -> int:
        """A graph of the modules that a `cond` or a loop calls. Each takes all the operands, in order."""
        boxes, operands, modules = list[Plain](), list[int](), dict[str, Owner]()
        for name, argument in call.named_args.items():
            if isinstance(argument, ModuleNode):
                modules[name] = argument.owner
            elif type(argument) is tuple:
                operands += range(len(boxes), len(boxes) + len(argument))
                boxes += [_box("input", f"{name}[{number}]") for number in range(len(argument))]
            else:
                boxes.append(_box("input", name))
        boxes = [box | {"port": port} for port, box in enumerate(boxes)]
        giving = []
        for name, module in modules.items():
            giving += [] if name == "test" else [len(boxes)]
            box = _box("module", name, inside=self.number(graphs_of(module)[0]), **self.details(module))
            boxes.append(box | {"from": [[source, 0, port] for port, source in enumerate(operands)]})
        if call.op in LOOPS:
            (step,) = giving
            boxes[step]["repeats"] = True
            for function in boxes[-len(modules) :]:
                function["again"] = [[step, port, port] for port in range(len(call.named_args["carried"]))]
        for port, node in enumerate(call.outputs):
            boxes.append(_box("output", node.name, port=port) | {"from": [[source, port, 0] for source in giving]})
        return self.add(boxes)


class _Graph:
    """One graph's boxes."""

    def __init__(self, model: _Model, graph: InternalGraph) -> None:
        self._model, self._graph = model, graph
        self._boxes: list[Plain] = []
        self._guards: dict[str, None] = {}
        self._calls = Counter[tuple[int, str]]()  # of each method of each module, so far
        self._makers: dict[Node, tuple[int, int]] = {}  # the box and the port of each value that is drawn
        self._formulas: dict[Node, str] = {}  # what is written for each that is not

    def plain(self) -> Plain:
        graph, signature = self._graph, self._graph.signature
        self._formulas[graph.inputs[0]] = ""
        states = _state_ports(list(graph.state_inputs()), len(graph.inputs) - 1)
        names = dict(enumerate(signature.input_names())) | states
        for port, node in enumerate(graph.inputs[1:]):
            if port in names or not isinstance(node, SizeNode):
                name, rows = names.get(port, node.name), _rows([_typed(node.name, node)])
                self._add(_box("input", name, port=port, outputs=rows, state=port in states or None), [], {node: 0})
        for expr in graph.body.snapshot():
            self._visit(expr)
        states = _state_ports(list(graph.state_outputs()), len(graph.outputs))
        names = dict(enumerate(output_names(signature.result))) | states
        for port, node in enumerate(graph.outputs):
            if port in names or node in self._makers:
                name, rows = names.get(port, node.name), _rows([_typed(self._name(node), node)])
                self._add(_box("output", name, port=port, outputs=rows, state=port in states or None), [(node, 0)], {})
        boxes = grouped(self._boxes, self._model.add)
        return {"boxes": boxes, "guards": list(self._guards), "notes": list(map(_text, signature.notes))}

    def _name(self, node: Node) -> str:
        return self._formulas.get(node, node.name)

    def _add(self, box: Plain, taken: Iterable[tuple[object, int]], made: dict[Node, int]) -> None:
        edges = [[*self._makers[node], port] for node, port in taken if isinstance(node, Node) and node in self._makers]
        self._makers.update({node: (len(self._boxes), port) for node, port in made.items()})
        self._boxes.append(box | {"from": edges} if edges else box)

    def _visit(self, expr: Expr) -> None:
        if isinstance(expr, GetAttr):
            self._formulas[expr.outputs[0]] = join(self._name(expr.inputs[0]), expr.name)
        elif isinstance(expr, Constant):
            if isinstance(expr.value, np.ndarray) and expr.value.ndim == 0:  # a literal, where an array may be a weight
                self._formulas[expr.outputs[0]] = str(expr.value)
        elif isinstance(expr, Call):
            if expr.op is F.guard:
                self._guards[_text(assumption(expr.named_args["message"]))] = None
            elif expr.op is F.size or (expr.op is F.size_math and not any(n in self._makers for n in expr.inputs)):
                self._formulas[expr.outputs[0]] = self._formula(expr)
            else:
                self._add_call(expr)

    def _formula(self, call: Call) -> str:
        names = list(map(self._name, call.inputs))
        if call.op is F.size:
            text = f"{names[0]}.shape[{call.named_args['axis']}]"
        else:
            text = f"({printer.format_computation(call, names)})"
        return text if len(text) <= _LONGEST_FORMULA else call.outputs[0].name

    def _add_call(self, call: Call) -> None:
        taken = [(node, 0) for node in call.inputs]
        ports: Sequence[int] = range(len(call.outputs))
        details: Plain = {}
        if isinstance(call, CallMethod) and call.op is None:
            module = call.called_module
            kind = "module" if call.graph else "layer" if category_of(module) == "layer" else "user"
            named = isinstance(call.inputs[0].expr, GetAttr)
            label = self._name(call.inputs[0]) if named else type_name(module)
            label += "" if call.method == "__call__" else f".{call.method}"
            details = dict(self._model.details(module))
            self._calls[id(module), call.method] += 1
            if (number := self._calls[id(module), call.method]) > 1:
                details["call"] = number
            if graph := call.graph:
                details["inside"] = self._model.number(graph)
                taken = [(node, port) for port, node in enumerate(call.graph_inputs(graph, call.inputs))]
                ports = call.graph_results(graph, range(len(graph.outputs)))
        elif call.op and call.op.has_subgraphs:
            kind, label = "control", call.op.name
            details = {"type": "loop" if call.op in LOOPS else "branch", "inside": self._model.subgraphs(call)}
            details["about"] = _CONTROL_FLOW.get(label)
            arguments = (value for value in call.named_args.values() if not isinstance(value, ModuleNode))
            values = [item for value in arguments for item in (value if type(value) is tuple else [value])]
            taken = [(node, port) for port, node in enumerate(values)]
        else:
            kind, label = "op" if call.op else "user", call.target.name  # type: ignore[union-attr]
            if call.op is F.size_math:
                label = call.named_args["function"]
        box = _box(
            kind,
            label,
            id=call.id,
            source=call.source and _text(f"{call.source[0]}:{call.source[1]}"),
            arguments=_rows(self._arguments(call)),
            outputs=_rows(_typed(node.name, node) for node in call.outputs),
            **details,
        )
        made = dict(zip(call.outputs, ports, strict=True))
        if kind == "module":  # the sizes that a module hands to its parent are not drawn, inside or out
            made = {node: port for node, port in made.items() if isinstance(node, TensorNode)}
        self._add(box, taken, made)

    def _arguments(self, call: Call) -> Iterable[Sequence[str]]:
        for name, value in call.named_args.items():
            if isinstance(value, TensorNode):
                yield name, str(value.type), self._name(value)
            elif not isinstance(value, ModuleNode | None):
                spec, nodes = pytree.flatten(value, lambda item: isinstance(item, Node), opaque=True)
                yield name, printer.format_spec(spec, list(map(self._name, nodes)))
