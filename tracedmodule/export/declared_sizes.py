"""The shapes that an ONNX model declares for a program, and which of its guards those shapes stand for."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from tracedmodule.backends.program import Program, Step, Var
from tracedmodule.errors import GuardError, OpError
from tracedmodule.graph.dimension_analysis import Description, DimensionAnalysis
from tracedmodule.graph.size_names import NamedShape, input_shape, output_shape
from tracedmodule.ops import scalars
from tracedmodule.ops.dimensions import Symbol, atom_of
from tracedmodule.ops.table import Op
from tracedmodule.ops.types import TensorType


class _ProgramAnalysis(DimensionAnalysis):
    """`unproved` has the guards that say more than the inputs' descriptions and the steps before them do."""

    def __init__(self) -> None:
        super().__init__()
        self.unproved: list[Step] = []
        self._by_id: dict[int, Description] = {}

    def run_program(self, program: Program, inputs: Sequence[Description]) -> list[Description]:
        self._by_id |= {id(var): var.type for var in program.constants}
        self._by_id.update(zip(map(id, program.inputs), inputs, strict=True))
        for step in program.steps:
            self._by_id.update(zip(map(id, step.outputs), self._run_step(step), strict=True))
        return [self._described(var) for var in program.outputs]

    def _described(self, value: object) -> Description:
        return self._by_id.get(id(value), value.type) if isinstance(value, Var) else value

    def _run_step(self, step: Step) -> list[Description]:
        for inner in step.subgraphs():
            self.unproved += [each for each in inner.all_steps() if each.op is scalars.guard]
        if isinstance(step.op, Op) and not step.op.has_subgraphs:
            args = step.op.map_values(step.args, self._described)
            if step.op is scalars.guard and not self.decide(args[0]):
                self.unproved.append(step)
            with suppress(GuardError, OpError):  # no run gets further, so any description is true
                return self.apply(step.op, args)[: len(step.outputs)]
        return [self.unknown(var.type, var.name) for var in step.outputs]


class DeclaredSizes:
    """Each dynamic size of an input has a name, and those that must be equal share the first one's.

    `unchecked` has the guards that say more than those shapes and the guards before them do.
    """

    def __init__(self, program: Program, names: Sequence[str]) -> None:
        self._analysis = analysis = _ProgramAnalysis()
        self._inputs = {name: analysis.input(name, var.type) for name, var in zip(names, program.inputs, strict=True)}
        self._outputs = analysis.run_program(program, list(self._inputs.values()))
        declared = _ProgramAnalysis()
        declared.run_program(program, [self._declared(found) for found in self._inputs.values()])
        self.unchecked = declared.unproved

    def _declared(self, found: Description) -> Description:
        """An input as its declared shape describes it. That can say a number or an equality, but no formula."""

        def size(own: Description) -> Description:
            simplest = self._analysis.value(own)
            atom = atom_of(simplest)
            return simplest if isinstance(simplest, int) or (isinstance(atom, Symbol) and atom.is_size) else own

        return found.with_shape(map(size, found.shape)) if isinstance(found, TensorType) else found

    def shapes(self) -> dict[str, NamedShape]:
        """The shape of each input that is a tensor."""
        shapes = {name: input_shape(self._analysis, found) for name, found in self._inputs.items()}
        return {name: shape for name, shape in shapes.items() if shape is not None}

    def output_shapes(self) -> list[NamedShape]:
        """The shape of each output, with None for each size that the inputs' sizes do not tell."""
        return [output_shape(self._analysis, found) or [] for found in self._outputs]
