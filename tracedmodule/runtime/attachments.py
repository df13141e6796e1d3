"""What a file holds besides the model, and a loaded module keeps for when it is saved again."""

from __future__ import annotations

from typing import Any, NamedTuple

from tracedmodule.graph.module_base import Stamp
from tracedmodule.graph.pytree import Spec
from tracedmodule.ops.dtypes import Array


class Example(NamedTuple):
    """The template of `(args, kwargs, result)` for one call, and its tensors."""

    template: Spec
    tensors: tuple[Array, ...]


class Attachments(NamedTuple):
    """`extra` is the file's optional data, kept unread. The examples count only while `stamp` holds."""

    metadata: dict[str, str]
    extra: dict[Any, Any]
    examples: tuple[Example, ...] = ()
    stamp: Stamp | None = None

    def valid_examples(self) -> tuple[Example, ...]:
        return self.examples if self.stamp and self.stamp.holds() else ()
