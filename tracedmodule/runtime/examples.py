"""Giving a module the examples that a file of it will hold."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from tracedmodule.graph.module_base import Stamp, all_modules
from tracedmodule.runtime.attachments import Example
from tracedmodule.runtime.state import from_first_state
from tracedmodule.runtime.traced_module import TracedModule, runtime_of


def embed_examples(model: TracedModule, calls: Iterable[tuple[Sequence[object], Mapping[str, object]]]) -> None:
    """Make these calls in order from the first state, and keep them with their results in place of the model's own."""
    fresh, runtime = from_first_state(model), runtime_of(model)
    examples = tuple(Example.of(args, kwargs, fresh(*args, **kwargs)) for args, kwargs in calls)
    runtime.attachments = runtime.attachments._replace(examples=examples, stamp=Stamp(all_modules(model)))
