"""From a model and an example to a TracedModule."""

from tracedmodule.tracing.api import add_trace, trace, trace_module
from tracedmodule.tracing.replay import disable_default_checker, enable_expr_checker

__all__ = ["add_trace", "disable_default_checker", "enable_expr_checker", "trace", "trace_module"]
