"""From a record to a verified model. Names are looked up in registries, and nothing that they name is run."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, cast

from tracedmodule.compat import upgrades
from tracedmodule.errors import FormatError, GraphError, GuardError, VersionError
from tracedmodule.graph import finalize, verifier
from tracedmodule.graph.expr import Expr
from tracedmodule.graph.graph_state import expr_from_state, read_bypasses
from tracedmodule.graph.internal_graph import InternalGraph
from tracedmodule.graph.module_base import all_modules
from tracedmodule.graph.printer import printable
from tracedmodule.graph.serde import RecordState
from tracedmodule.nn.module import Module
from tracedmodule.ops.dtypes import Array
from tracedmodule.runtime.attachments import Attachments
from tracedmodule.runtime.copying import from_state
from tracedmodule.runtime.traced_module import TracedModule, runtime_of
from tracedmodule.serialization import limits, record, requirements
from tracedmodule.serialization.record import WRITER


@contextmanager
def checking(writer: str) -> Iterator[None]:
    """Report a malformed record as a `FormatError`, and say who wrote one that is too new.

    The states' fields and the graph are checked one by one. What is left for Python's own exceptions is a value
    of a kind that its place cannot take, such as a list as a key or text as a layer's stride.
    """
    try:
        yield
    except VersionError as error:
        error.args = (f"{error}. It was written by {printable(writer)}, and this is {WRITER}",)
        raise
    except (GraphError, GuardError) as error:
        raise FormatError(f"its graph is not valid: {error}") from error
    except (TypeError, ValueError, LookupError, AttributeError, ArithmeticError, RecursionError) as error:
        raise FormatError(f"its graph record is malformed: {type(error).__name__}: {printable(str(error))}") from error


def _refers_to(members: dict[str, Any], places: set[int]) -> bool:
    """Whether these encoded values name one of these items of their state's `refs`."""
    pending = list(members.values())
    while pending:
        value = pending.pop()
        if type(value) is list:
            if len(value) == 2 and value[0] == "ref" and isinstance(value[1], int) and value[1] in places:
                return True
            pending += value
    return False


class _Rebuilder:
    def __init__(self, state: RecordState, tensors: Sequence[Array], strict: bool) -> None:
        self.tensors, self.strict = tensors, strict
        self.graphs = dict(enumerate(state["graphs"]))  # each is taken once
        self.exprs = dict(enumerate(state["exprs"]))  # likewise, and a small one then goes into `shared`
        self.shared: dict[int, Expr] = {}
        self.modules: list[Module] = []

    def _resolved(self, state: Any, graphs: bool = False) -> Any:
        """The state with the objects that its `refs` name."""
        refs: list[Any] = []
        for table, index in state["refs"]:
            if table == "graph" and graphs and index in self.graphs:
                refs.append(self._graph(self.graphs.pop(index)))
            elif table == "tensor" and type(index) is int and 0 <= index < len(self.tensors):
                refs.append(self.tensors[index])
            elif table == "module" and type(index) is int and 0 <= index < len(self.modules):
                refs.append(self.modules[index])
            elif table == "module":
                raise FormatError(f"module {len(self.modules)} refers to a later one or to none: a cycle, perhaps")
            else:
                raise FormatError("a state refers to a tensor or graph that is not there")
        return {**state, "refs": refs}

    def _expr(self, index: Any) -> Expr:
        """The Expr that all those with this state are copies of."""
        if type(index) is int and index in self.shared:
            return self.shared[index]
        if type(index) is not int or index not in self.exprs:
            raise FormatError("a graph refers to an Expr that is not there, or is too large to be shared")
        state = self.exprs.pop(index)
        expr = expr_from_state(self._resolved(state) if "refs" in state else state)
        if len(record.packed(state)) <= limits.MAX_SHARED:
            self.shared[index] = expr
        return expr

    def _graph(self, state: Any) -> InternalGraph:
        return from_state(InternalGraph, {**state, "exprs": list(map(self._expr, state["exprs"]))})

    def add_module(self, state: Any) -> None:
        traced = state["category"] == "traced"
        state = self._resolved(state, traced)
        graphs = [index for index, value in enumerate(state["refs"]) if isinstance(value, InternalGraph)]
        if state["graphs"] != graphs:
            raise FormatError("a module does not list its graphs, each once")
        if graphs and _refers_to(state["members"], set(graphs)):
            raise FormatError("an attribute of a module is one of its graphs")
        if "state" in state and not traced:
            raise FormatError("a module that is not traced has state")
        cls, state = upgrades.resolve_module(state, self.strict)
        if not traced:
            record.check_attributes(cast(Any, cls), *state["members"])
        self.modules.append(from_state(cls, state))


def rebuild(state: RecordState, tensors: Sequence[Array], metadata: dict[str, str], strict: bool) -> TracedModule:
    """The record's last module. Unless `strict`, user code may be missing. Call this under `checking`."""
    rebuilder = _Rebuilder(state, tensors, strict)
    for module_state in state["modules"]:
        rebuilder.add_module(module_state)
    root = rebuilder.modules[-1] if rebuilder.modules else None
    if not isinstance(root, TracedModule):
        raise FormatError("it holds no module, or its last one is not traced")
    modules = all_modules(root)
    finalize.share_ids(modules)
    verifier.verify_form(modules)
    if upgrades.upgrade_calls(modules, strict):
        modules = all_modules(root)
    verifier.verify_types(modules)
    read_bypasses(modules)
    if strict:
        requirements.require_registered(modules)
    examples = tuple(record.example_from(row, tensors) for row in state["examples"])
    runtime_of(root).attachments = Attachments(
        metadata, state["extra"], examples, runtime_of(root).mark_verified(modules, tensors).stamp
    )
    return root
