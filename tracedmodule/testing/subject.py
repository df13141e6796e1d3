"""An original model with its test inputs, against which traced modules are checked."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from tracedmodule.editing import diff
from tracedmodule.errors import TracedModuleError
from tracedmodule.graph.module_base import Owner, category_of
from tracedmodule.nn.weights import from_torch
from tracedmodule.runtime import comparison, state_store
from tracedmodule.runtime.state import from_first_state
from tracedmodule.runtime.traced_module import TracedModule
from tracedmodule.tracing import api, trace
from tracedmodule.tracing.leaves import map_leaves
from tracedmodule.utils.extras import import_extra

Call = tuple[Sequence[Any], Mapping[str, Any]]


class Subject:
    """`calls` has the example first. Each of `further` is `(args, kwargs)`, a dict of keywords, or a tuple of args."""

    def __init__(self, model: Any, example: Call, further: Iterable[Any], tolerance: float | None) -> None:
        self.model, self.tolerance = model, tolerance
        self.calls: list[Call] = [example, *map(_as_call, further)]
        self._stream: list[Any] | None = None  # the answers of an original with state, to the calls in order

    def _answers_in_order(self) -> list[Any]:
        """A copy of the original gives these, so that its own state stays as it is."""
        if self._stream is None:
            model = from_first_state(self.model) if isinstance(self.model, TracedModule) else copy.deepcopy(self.model)
            on_copy, self._stream = Subject(model, self.calls[0], (), self.tolerance), []
            for call in self.calls:
                self._stream.append(copy.deepcopy(on_copy._answer(call)))
                if api.is_torch(model, call):  # the tracer puts a torch model back after taking its answer
                    _call_torch(model, call)
        return self._stream

    def trace(self, call: Call | None = None) -> TracedModule:
        if isinstance(self.model, Owner) and category_of(self.model) == "traced":
            return self.model  # type: ignore[return-value]
        args, kwargs = call or self.calls[0]
        return trace(self.model, tuple(args), dict(kwargs), tolerance=self.tolerance)

    def check(self, traced: TracedModule, what: str) -> None:
        """Raise `AssertionError` unless `traced` gives the original's answer for every call.

        A model with state gets the calls in order, from its first state, and its own does not change.
        """
        __tracebackhide__ = True
        has_state, run = state_store.uses_state(traced), from_first_state(traced)
        for number, call in enumerate(self.calls):
            inputs = f"further input {number}" if number else "the example"
            args, kwargs = call
            try:
                got = run(*args, **kwargs)
            except TracedModuleError as error:
                raise AssertionError(f"{what} refuses {inputs}: {error}") from error
            want = (
                self._answers_in_order()[number]
                if has_state or isinstance(self.model, TracedModule)
                else self._answer(call)
            )
            if fault := comparison.difference(got, want, self.tolerance):
                raise AssertionError(
                    f"{what} disagrees with the original model on {inputs}: {fault}{self._blame(traced, call)}"
                )

    def _answer(self, call: Call) -> Any:
        """The original's result, less what a trace leaves out of it."""
        args, kwargs = call
        if api.is_torch(self.model, (args, kwargs)):
            from tracedmodule.tracing.torch.front_end import original_answer

            return original_answer(self.model, args, kwargs)
        return self.model(*args, **kwargs)

    def _blame(self, traced: TracedModule, call: Call) -> str:
        """Where `traced` departs from a fresh trace of the original on this very call."""
        with suppress(TracedModuleError):
            found = diff(traced, self.trace(call), *call[0], **call[1])
            if found.first_difference is not None:
                return f".\nThe first module that differs is {found.first_difference or 'the top one'}.\n{found}"
        return ""


def _call_torch(model: Any, call: Call) -> None:
    from tracedmodule.backends.torch.tensors import to_tensor

    args, kwargs = map_leaves(call, lambda tensor: to_tensor(np.array(from_torch(tensor))), comparison.is_tensor)
    with import_extra("torch").no_grad():
        model(*args, **kwargs)


def _as_call(inputs: Any) -> Call:
    if isinstance(inputs, Mapping):
        return (), inputs
    match inputs:
        case (tuple() | list() as args, Mapping() as kwargs) if type(inputs) is tuple:
            return args, kwargs
    return inputs if type(inputs) is tuple else (inputs,), {}
