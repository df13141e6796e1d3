"""From the bytes of a MegEngine pickle to a TracedModule."""

from __future__ import annotations

import numpy as np

from tracedmodule.compat import upgrades
from tracedmodule.compat.allowance import quoted
from tracedmodule.compat.megengine import unpickler
from tracedmodule.compat.megengine.converter import Converter
from tracedmodule.compat.megengine.errors import REFUSALS, malformed
from tracedmodule.compat.megengine.placeholders import StoredModule
from tracedmodule.compat.megengine.unpickler import unpickle
from tracedmodule.errors import FormatError
from tracedmodule.graph import finalize
from tracedmodule.graph.module_base import all_modules
from tracedmodule.graph.printer import printable
from tracedmodule.runtime.traced_module import TracedModule

START = unpickler.START
_WEIGHTS_ONLY = "tm.compat.megengine.load_weights reads the weights of a MegEngine checkpoint or untraced module"


def check_start(start: bytes) -> None:
    """Refuse a large pickle by its first `START` bytes, unless it begins by naming the class of a traced module."""
    unpickler.check_start(start)
    if len(start) == START and b"megengine.traced_module.traced_module" not in start[:1024]:
        raise FormatError(f"this pickle holds no traced module, so there is no graph to run. {_WEIGHTS_ONLY}")


def read(data: bytes, *, strict: bool) -> TracedModule:
    """The model in a traced-module pickle of MegEngine 1.6 to 1.13. Nothing that the pickle names is imported or run.

    With `strict`, one `FormatError` lists everything that is not supported, and a registered version that no loader
    reaches is a `VersionError`. Otherwise such a call becomes one that raises when it runs. User code that is not
    registered is left for the caller to report.
    """
    root, allowance = unpickle(data)
    if not (isinstance(root, StoredModule) and root.is_traced):
        what = f"the untraced module {quoted(root.name)}" if isinstance(root, StoredModule) else "no traced module"
        raise FormatError(f"this pickle holds {what}, so there is no graph to run. {_WEIGHTS_ONLY}")
    converter = Converter(allowance, strict)
    try:
        with np.errstate(all="ignore"):
            model = converter.convert(root)
        if converter.problems and strict:
            listed = "".join(f"\n  {printable(_placed(*problem))}" for problem in converter.problems.items())
            advice = "With strict=False it opens for inspection and editing."
            raise FormatError(f"this MegEngine model uses what is not supported:{listed}\n{advice}")
        assert isinstance(model, TracedModule)
        upgrades.upgrade_calls(all_modules(model), strict)
        finalize.finish_model(model, simplifies=False)
    except REFUSALS as error:
        raise malformed(quoted(str(error))) from error
    except RecursionError:  # each kind of nesting is within the limit, but they are nested in one another
        raise malformed("its calls, modules and containers together nest too deeply") from None
    return model


def _placed(problem: str, places: list[str]) -> str:
    more = f" and {len(places) - 1} more" if len(places) > 1 else ""
    return f"{problem} (at {places[0]}{more})"
