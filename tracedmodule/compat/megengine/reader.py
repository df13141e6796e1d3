"""From the bytes of a MegEngine pickle to a TracedModule."""

from __future__ import annotations

import numpy as np

from tracedmodule.compat import upgrades
from tracedmodule.compat.megengine.converter import Converter
from tracedmodule.compat.megengine.errors import REFUSALS, malformed, quoted
from tracedmodule.compat.megengine.stand_ins import StoredModule
from tracedmodule.compat.megengine.unpickler import unpickle
from tracedmodule.errors import FormatError
from tracedmodule.graph import finalize
from tracedmodule.graph.module_base import all_modules
from tracedmodule.graph.printer import printable
from tracedmodule.runtime.traced_module import TracedModule


def read(data: bytes, *, strict: bool) -> TracedModule:
    """The model in a traced-module pickle of MegEngine 1.6 to 1.13. Nothing that the pickle names is imported or run.

    One `FormatError` lists everything that is not supported. User code that is not registered is left for the caller
    to report; with `strict`, a registered version that no loader reaches is a `VersionError`.
    """
    root, allowance = unpickle(data)
    if not (isinstance(root, StoredModule) and root.is_traced):
        what = f"the untraced module {quoted(root.name)}" if isinstance(root, StoredModule) else "no traced module"
        raise FormatError(
            f"this pickle holds {what}, so there is no graph to run. "
            "tm.compat.megengine.load_weights reads the weights of a MegEngine checkpoint or untraced module"
        )
    converter = Converter(allowance, strict)
    try:
        with np.errstate(all="ignore"):
            model = converter.convert(root)
        if converter.problems:
            listed = "".join(f"\n  {printable(problem)}" for problem in converter.problems)
            raise FormatError(f"this MegEngine model uses what is not supported:{listed}")
        assert isinstance(model, TracedModule)
        upgrades.upgrade_calls(all_modules(model), strict)
        finalize.finish_model(model)
    except REFUSALS as error:
        raise malformed(quoted(str(error))) from error
    except RecursionError:  # each kind of nesting is within the limit, but they are nested in one another
        raise malformed("its calls, modules and containers together nest too deeply") from None
    return model
