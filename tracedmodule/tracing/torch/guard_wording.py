"""What the guards of a torch trace say: a condition on the model's inputs, its line, and a way out."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tracedmodule.graph.calls import Call
from tracedmodule.graph.dimension_analysis import Description, DimensionAnalysis, describe_inputs
from tracedmodule.graph.expr import Expr
from tracedmodule.ops import dimensions, scalars
from tracedmodule.ops.dimensions import Expression, Formula, Term
from tracedmodule.tracing import guards
from tracedmodule.tracing.guards import Assumption
from tracedmodule.tracing.proxy import FROM_VALUES
from tracedmodule.tracing.session import Recording

_LONGEST_CLAIM = 120


def _advice(assumption: Assumption) -> str:
    if assumption.use in ("int()", "float()"):
        kept = "tensor.item()" if assumption.origin & FROM_VALUES else "the size itself, or torch.sym_int"
        return f", or leave out {assumption.use} and use {kept}, which stays dynamic"
    if guards.is_loop_length(assumption):
        return f"; {guards.LOOP_ADVICE}"
    return ", or write the branch with torch.where or tm.cond" if assumption.use == "a branch" else ""


def reason(assumption: Assumption) -> str:
    """All of a guard's message that comes after its condition."""
    return (
        f"at {assumption.line}, because of {assumption.use}; trace again with an input like this one "
        f"(tm.add_trace keeps both){_advice(assumption)}"
    )


def message(assumption: Assumption) -> str:
    return f"the trace assumed that {assumption.claim} {reason(assumption)}"


def _claim(condition: Term) -> str:
    """A limit is written as the last size that passes: `n >= 5`, and not `n > 4`."""
    if isinstance(condition, Formula) and condition.function in ("gt", "lt"):
        left, right = condition.operands
        if type(right) is int and dimensions.kind_of(left) is int:
            is_above = condition.function == "gt"
            condition = Formula("ge" if is_above else "le", (left, right + 1 if is_above else right - 1), bool)
    return dimensions.text(condition)


class Rewording(DimensionAnalysis):
    """An analysis that puts each guard that it passes in terms of the top graph's inputs, where it can.

    `causes` then has, for each size of an input that a guard has fixed, the assumption behind that guard.
    `compared` has the sizes that go into a guard of the form `a == number`.
    """

    def __init__(self, assumptions: Mapping[Expr, Assumption]) -> None:
        super().__init__()
        self.assumptions = assumptions
        self.conditions: dict[Call, Term] = {}  # of the guards, given all that comes before each
        self.compared: set[tuple[str, int | None]] = set()
        self.causes: dict[tuple[str, int | None], Assumption] = {}

    def run_op(self, call: Call, inputs: list[Description]) -> Sequence[Description]:
        assumption = self.assumptions.get(call)
        if assumption is None:
            return super().run_op(call, inputs)
        condition = self.value(inputs[0])
        places = (self.input_sizes(condition) if isinstance(condition, Expression) else None) or []
        if places and len(claim := _claim(condition)) <= _LONGEST_CLAIM:
            call.args_spec = (call.args_spec[0], message(assumption._replace(claim=claim)))
        if isinstance(condition, Formula) and condition.function == "eq" and int in map(type, condition.operands):
            self.compared.update(places)
        self.conditions[call] = condition
        results = super().run_op(call, inputs)
        for place in places:
            if place in self.inputs and type(self.value(self.inputs[place])) is int:
                self.causes.setdefault(place, assumption)
        return results

    def drop_looser_limits(self) -> None:
        """Of the guards `n <= 9` and then `n <= 6` in one graph, keep the second. The analysis looks only forward."""
        latest: dict[tuple[object, ...], Call] = {}
        for guard, condition in self.conditions.items():
            test = guard.inputs[0].expr
            is_limit = isinstance(condition, Formula) and condition.function in ("lt", "le", "gt", "ge")
            if is_limit and isinstance(test, Call) and test.op is scalars.size_math and len(test.inputs) == 1:
                function, operands = test.named_args.values()
                key = function, type(operands[0]), test.inputs[0]
                if key in latest and function != "not":  # had the first been the tighter, this one would be proved
                    guard.top_graph.erase(latest[key])
                latest[key] = guard


def reworded(recording: Recording) -> Rewording:
    """Reword the guards of a recording. Gives the analysis behind that."""
    analysis = Rewording(recording.tracer.assumptions)
    analysis.run(recording.graph, describe_inputs(analysis, recording.graph))
    return analysis
