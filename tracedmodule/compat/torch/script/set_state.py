"""Running the `__setstate__` methods of an archive. No code runs while it loads, so the first call does this."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tracedmodule.aten import Tensor
from tracedmodule.aten.script.evaluator import Evaluator
from tracedmodule.aten.script.values import Instance, ScriptValue
from tracedmodule.compat.torch.script import stored
from tracedmodule.compat.torch.script.building import ILL_TYPED, Archive
from tracedmodule.compat.torch.script.stored import SAVED_STATE, Description, Stored
from tracedmodule.errors import FormatError, GuardError, TraceError
from tracedmodule.graph.module_base import Owner, type_name
from tracedmodule.graph.printer import printable
from tracedmodule.nn.module import set_member
from tracedmodule.ops import dispatch


def run_pending(archive: Archive, modules: Sequence[Owner]) -> None:
    script: Evaluator = Evaluator(archive.code, archive.writer, archive.constant_reader(lambda: script))
    for module in modules:
        if archive.descriptions[id(module)].is_pending:
            try:
                with dispatch.interpreting(dispatch.EAGER):
                    archive.descriptions[id(module)] = _restored(module, archive.descriptions[id(module)], script)
            except (TraceError, GuardError, *ILL_TYPED) as error:
                raise FormatError(printable(f"the __setstate__ in {type_name(module)} fails: {error!r:.200}")) from None


def _restored(module: Owner, description: Description, script: Evaluator) -> Description:
    members, script_class = vars(module), script.code.class_named(description.class_name)
    values = {
        name: stored.decode(part, script, lambda leaf: Tensor(members[leaf[1]]))
        for name, part in description.attributes.items()
    }
    if "__setstate__" in script_class.methods:
        made = Instance(script_class)
        script.call(script_class.methods["__setstate__"], [made, values[SAVED_STATE]], {})
        values = made.entries
    listed = {"parameter": script_class.listed("__parameters__"), "buffer": script_class.listed("__buffers__")}
    for name in [name for name, value in values.items() if isinstance(value, Tensor)]:
        role = next((role for role, names in listed.items() if name in (names or ())), "non_persistent")
        set_member(module, name, np.asarray(values.pop(name).value), role)

    def tensor(value: ScriptValue) -> Stored | None:
        if not isinstance(value, Tensor):
            return None
        name = next((name for name, member in members.items() if member is value.value), f"restored_{len(members)}")
        set_member(module, name, np.asarray(value.value), "non_persistent")
        return ["tensor", name]

    return Description(description.class_name, {name: stored.encode(value, tensor) for name, value in values.items()})
