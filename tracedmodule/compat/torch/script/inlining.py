"""Evaluating a method of an archive as one step of another trace, whose interpreter records its ops and guards."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from tracedmodule.aten import Tensor, Unsupported
from tracedmodule.aten.script.evaluator import Evaluator
from tracedmodule.aten.script.values import Instance, Mutable, ScriptValue, parts
from tracedmodule.compat.torch.script import set_state, stored
from tracedmodule.compat.torch.script.arguments import from_pytree, to_pytree
from tracedmodule.compat.torch.script.model import ScriptSource
from tracedmodule.errors import TraceError
from tracedmodule.graph.module_base import Owner, join
from tracedmodule.runtime.traced_module import runtime_of

_PRIVATE = "the code writes to a tensor that the trace cannot follow"


class KeepsState(TraceError):
    """The code changes an attribute, other than by writing into its tensor."""


class _Inliner(Evaluator):
    def before_write(self, target: Mutable) -> None:
        if target.serial == 0:
            raise KeepsState(
                "a TorchScript module inside the model keeps state in its attributes. Trace that module on its own"
            )
        super().before_write(target)


def inline(root: Owner, method: str, args: Any, kwargs: Mapping[str, Any], weights: Mapping[str, Tensor]) -> Any:
    """A method's result as a pytree of handles. `weights` has the trace's own handles for the module's, by path."""
    source = runtime_of(root).source
    assert isinstance(source, ScriptSource)
    archive = source.model.archive
    set_state.run_pending(archive, source.model.modules)
    script: Evaluator = _Inliner(archive.code, archive.writer, archive.constant_reader(lambda: script))

    def instance(module: Owner, path: str) -> Instance:
        entries: dict[str, ScriptValue] = {}
        for name, member in vars(module).items():
            if isinstance(member, np.ndarray):
                entries[name] = weights.get(join(path, name)) or Tensor(member, frozen=_PRIVATE)
            elif isinstance(member, Owner):
                entries[name] = instance(member, join(path, name))
        description = archive.descriptions[id(module)]
        for name, value in description.attributes.items():
            entries[name] = stored.decode(value, script, lambda leaf: entries[leaf[1]])
        return Instance(archive.code.class_named(description.class_name), entries)

    top = instance(root, "")
    for part in parts(top):
        if isinstance(part, Mutable):
            part.serial = 0
    if top.script_class is None or method not in top.script_class.methods:
        raise Unsupported(f"the saved code has no method {method}")
    given = {name: from_pytree(value) for name, value in kwargs.items()}
    result = script.call(top.script_class.methods[method], [top, *map(from_pytree, args)], given)
    return to_pytree(result, lambda leaf: leaf)
