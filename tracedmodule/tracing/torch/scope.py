"""One graph under construction: which of its Nodes stands for each exported value, and its ports and guards."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np
import sympy
import torch
from torch.fx.node import map_arg

from tracedmodule.backends.torch.tensors import to_numpy_dtype
from tracedmodule.graph.builder import Builder
from tracedmodule.graph.calls import Call
from tracedmodule.graph.internal_graph import InternalGraph
from tracedmodule.graph.nodes import Node, TensorNode
from tracedmodule.ops import catalog as F
from tracedmodule.ops import sizes, types
from tracedmodule.ops.dtypes import Array
from tracedmodule.tracing.reachable_state import Line
from tracedmodule.tracing.torch import guards
from tracedmodule.tracing.torch.aten_calls import static_shape
from tracedmodule.tracing.torch.guards import Assumption
from tracedmodule.tracing.torch.sizes import Sizes, expression, hint
from tracedmodule.tracing.torch.values import is_tensor

_SCALARS = {torch.SymInt: types.INT, torch.SymFloat: types.FLOAT, torch.SymBool: types.BOOL} | types.SCALAR_TYPES


def type_of_fake(fake: Any) -> types.Type:
    """Our type for what export computed in the place of a value. A size in sympy's form is an int."""
    if isinstance(fake, torch.Tensor):
        return types.TensorType(to_numpy_dtype(fake.dtype), static_shape(fake))
    return types.BOOL if isinstance(fake, sympy.logic.boolalg.BooleanFunction) else _SCALARS.get(type(fake), types.INT)


def fake_of(port: Any) -> Any:
    return port.meta.get("val") if isinstance(port, torch.fx.Node) else port


class Scope:
    """A value from outside that no argument brings in becomes a hidden input, and is listed in `hidden`."""

    def __init__(self, graph: InternalGraph, constants: dict[torch.fx.Node, Array], plain: set[torch.fx.Node]) -> None:
        self.builder = Builder(graph)
        self.hidden: list[Any] = []
        self.sizes = Sizes(self._hidden_input)
        self._constants, self._plain = constants, plain
        self._values: dict[torch.fx.Node, Any] = {}
        self._names: dict[Any, str] = {}
        self._unmeasured: Collection[Any] = ()

    def locate(self, line: Line | None) -> None:
        """Say where the next Exprs come from."""
        self.builder.source = (line.file, line.number) if line else None

    def value(self, port: Any) -> Any:
        """What stands for an exported node, a size in sympy's form, or a constant."""
        if isinstance(port, sympy.Basic):
            return self.sizes.value(port)
        if not isinstance(port, torch.fx.Node):
            return port
        if port in self._plain:
            return self.sizes.value(expression(port.meta["val"]))
        if port in self._constants:
            return self._constants[port]
        if port.op == "get_attr":  # a branch
            return getattr(port.graph.owning_module, port.target)
        if port not in self._values:
            self.define(port, self._hidden_input(port))
        return self._values[port]

    def tensor_or_size(self, port: Any) -> Any:
        """As `value`, but fit for an edge of the graph even where it is a number known in advance."""
        value = self.value(port)
        return value if types.is_value(value) else F.item(np.array(value))

    def prefer(self, ports: Iterable[Any]) -> None:
        """Read the next sizes from the tensors among these, where they have them."""
        self.sizes.prefer((self.value(port), fake_of(port)) for port in ports if self._is_measured(port))

    def _is_measured(self, port: Any) -> bool:
        return is_tensor(fake_of(port)) and port not in self._unmeasured

    def arguments(self, node: torch.fx.Node) -> tuple[Any, Any]:
        """The `args` and `kwargs` of an exported node, as values."""
        self.prefer(node.all_input_nodes)
        return map_arg(node.args, self.value), map_arg(node.kwargs, self.value)

    def define(self, port: Any, value: Any) -> None:
        """Let `value` stand for a port from here on, and tell it all that export knows of its type."""
        fake = fake_of(port)
        if isinstance(value, TensorNode):
            value.type, value.example = types.narrowed(type_of_fake(fake), value.type), hint(fake)
            if self._is_measured(port):
                self.sizes.add_tensor(value, fake)
        if isinstance(port, torch.fx.Node):
            self._values.setdefault(port, value)
        else:
            self.sizes.add_scalar(value, port)

    def _hidden_input(self, port: Any) -> Node:
        self.hidden.append(port)
        fake = fake_of(port)
        return self.builder.input("hidden", type_of_fake(fake), hint(fake))

    def open(
        self, names: Sequence[str], ports: Sequence[Any], *, guarded: bool, unmeasured: Collection[Any] = ()
    ) -> None:
        """Add the inputs. If `guarded`, check that their sizes are related as export found them to be.

        No size is read from the `unmeasured` ports, so those need no check.
        """
        self._unmeasured = unmeasured
        inputs = [
            self.builder.input(name, type_of_fake(fake_of(port)), hint(fake_of(port)))
            for name, port in zip(names, ports, strict=True)
        ]
        found: list[tuple[Any, str, Node, int | None]] = []
        for name, port, node in zip(names, ports, inputs, strict=True):
            fake = fake_of(port)
            if self._is_measured(port):
                found += [(expression(size), f"{name}.shape[{i}]", node, i) for i, size in enumerate(fake.shape)]
            elif isinstance(fake, torch.SymInt | sympy.Expr):
                found.append((expression(fake), name, node, None))
        for expr, name, node, axis in sorted(found, key=lambda size: not size[0].is_Symbol):
            if expr.free_symbols:
                self._take_size(expr, name, node, axis, guarded=guarded)
        for port, node in zip(ports, inputs, strict=True):
            self.define(port, node)

    def _take_size(self, expr: Any, name: str, node: Node, axis: int | None, *, guarded: bool) -> None:
        def size() -> Any:
            return node if axis is None else sizes.dim(node, axis)

        if self.sizes.knows(expr):
            if guarded:
                claim = f"{name} == {guards.as_python(expr, self._names)}"
                sizes.assume(size() == self.sizes.value(expr), guards.message(claim, None))
            return
        self._names[expr] = name
        if axis is None:
            self.sizes.add_scalar(node, expr)
        else:
            self.sizes.add_axis(node, axis, expr)
        offset, rest = expr.as_coeff_Add()
        factor, core = rest.as_coeff_Mul()
        self._names.setdefault(core, f"(({name} - {offset}) // {factor})" if offset else f"({name} // {factor})")
        if guarded and factor.is_Integer and factor > 1:
            claim = f"{name} % {factor} == {offset % factor}"
            sizes.assume(size() % int(factor) == int(offset % factor), guards.message(claim, None))

    def guard(self, assumptions: Iterable[Assumption], *, everything: bool = False) -> list[Assumption]:
        """Check the assumptions that are only about the inputs' sizes, or all. Returns those that are out of reach."""
        symbols = {symbol for expr in self._names for symbol in expr.free_symbols}
        unsettled = []
        for condition, line in (each for each in assumptions if everything or each.condition.free_symbols <= symbols):
            if self.sizes.knows(condition):
                self.locate(line)
                sizes.assume(self.sizes.value(condition), guards.message(self.describe(condition), line))
            else:
                unsettled.append(Assumption(condition, line))
        self.sizes.forget()
        return unsettled

    def require_nonempty(self) -> None:
        """Check that no size of the inputs is 0."""
        for expr in (expr for expr in self._names if expr.is_positive and not expr.is_Add):
            sizes.assume(self.sizes.value(expr) >= 1, guards.message(f"{self.describe(expr)} >= 1", None))

    def describe(self, condition: Any) -> str:
        return guards.as_python(condition, self._names)

    def sweep(self) -> None:
        """Drop what adapters made in vain. Calls of modules stay, since an edit may look at their outputs."""
        graph = self.builder.graph
        for expr in reversed(graph.body.snapshot()):
            kept = isinstance(expr, Call) and (expr.op is None or expr.op.kept)
            if not kept and not any(node.uses for node in expr.outputs):
                graph.erase(expr)
