"""The ops that cannot be traced. Each result gets a placeholder, and those that turn out to be used are one error."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch

from tracedmodule import aten
from tracedmodule.errors import TraceError
from tracedmodule.graph.calls import Call
from tracedmodule.graph.module_base import join
from tracedmodule.graph.nodes import Node
from tracedmodule.ops import catalog as F
from tracedmodule.tracing.proxy import FROM_VALUES, SIZED_BY_VALUES, Proxy
from tracedmodule.tracing.torch.tensors import example_of
from tracedmodule.tracing.torch.tracer import TorchTracer

_PLACES_SHOWN = 3


class _Problem(NamedTuple):
    what: str
    where: str
    placeholder: Node | None


class UnsupportedOps:
    def __init__(self, tracer: TorchTracer) -> None:
        self._tracer = tracer
        self._problems: list[_Problem] = []
        self._attempts: list[int] = []

    def note(self, name: str, problem: aten.Unsupported, placeholder: Node | None) -> None:
        what = f"{name}: {problem}"
        if isinstance(problem, aten.NoAdapter) and "::" in name and not name.startswith("prims::"):
            function = name.partition(".")[0].replace("::", ".")
            what += (
                f". To keep it as one step, call it through a function that also takes arrays: "
                f'tm.wrap(function, name="{function}")'
            )
        reach = self._tracer.reach
        where = f"in {join(self._tracer.scope.graph.qualname, reach.exported_from[1]).rstrip('.')} at {reach.line()}"
        self._problems.append(_Problem(what, where, placeholder))

    def _placeholder(self, tensor: torch.Tensor, name: str, problem: aten.Unsupported, is_static: bool) -> Proxy:
        example = example_of(tensor, f"the result of {name}")
        value: Proxy = F.full(example.shape, False, example.dtype)
        if not is_static:
            value._type = value._ref.type = value._type.with_shape([None] * example.ndim)
        value._origin, value._value = FROM_VALUES | SIZED_BY_VALUES, example
        self.note(name, problem, value._ref)
        return value

    def substitute(
        self, tensor: torch.Tensor, name: str, problem: aten.Unsupported, *, is_static: bool = False
    ) -> torch.Tensor:
        """Tie a result to a placeholder. Call this while recording."""
        return self._tracer.follow(tensor, aten.Tensor(self._placeholder(tensor, name, problem, is_static)), name)

    def overwrite(self, tensor: torch.Tensor, name: str, problem: aten.Unsupported) -> None:
        """Write a placeholder to a tensor. Call this while recording."""
        handle = self._tracer.handle(tensor)
        handle.write(self._placeholder(tensor, name, problem, False))
        self._tracer.follow(tensor, handle, name)

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """A context whose problems are forgotten if it fails."""
        self._attempts.append(len(self._problems))
        try:
            yield
        except Exception:
            del self._problems[self._attempts[-1] :]
            raise
        finally:
            self._attempts.pop()

    def require_none_new(self) -> None:
        """Fail the present attempt if it has met an op that cannot be traced."""
        if len(self._problems) > self._attempts[-1]:
            raise aten.Unsupported(self._problems[-1].what)

    def require_unused(self, state: Collection[Node]) -> None:
        """Raise for all the ops on which a result, a guard or the new `state` depends."""
        places: dict[str, dict[str, None]] = {}
        for what, where, placeholder in self._problems:
            if placeholder is None or _is_used(placeholder, state):
                places.setdefault(what, {})[where] = None
        lines = []
        for what, found in places.items():
            lines += [f"  {what}", *(f"    {where}" for where in list(found)[:_PLACES_SHOWN])]
            if len(found) > _PLACES_SHOWN:
                lines.append(f"    and in {len(found) - _PLACES_SHOWN} more places")
        if lines:
            advice = "write those steps with other ops, or move them into tm.wrap functions"
            raise TraceError("\n".join([f"the model uses ops that cannot be traced; {advice}:", *lines]))


def _is_used(placeholder: Node, state: Collection[Node]) -> bool:
    reached = {placeholder}
    for node in (pending := [placeholder]):
        if any(node is leaf for leaf in state):
            return True
        for user, _ in node.uses:
            if not isinstance(user, Call) or user.op is None or user.op.kept:
                return True
            pending += [output for output in user.outputs if output not in reached]
            reached.update(user.outputs)
    return False
