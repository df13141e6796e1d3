"""From a model and an example to a TracedModule.

Its names are imported on first use, since the readers of archives need only `scope.py` from here.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tracedmodule.tracing.api import add_trace, trace, trace_module
    from tracedmodule.tracing.replay import disable_default_checker, enable_expr_checker

__all__ = ["add_trace", "disable_default_checker", "enable_expr_checker", "trace", "trace_module"]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{'replay' if name.endswith('_checker') else 'api'}"), name)
