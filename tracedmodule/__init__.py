"""Trace a PyTorch or NumPy model into one safe, versioned file that runs with NumPy alone.

Each public name is imported on first use, so a process that only loads and runs pays for nothing else.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    pass

__version__ = "0.1.0"

_SUBMODULES = ("compat", "functional", "nn", "testing")
_HOMES = {
    "errors": "TracedModuleError TraceError GuardError GraphError BackendError MissingDefinitionError FormatError "
    "CorruptFileError VersionError",
    "ops.table": "OpDef apply",
    "ops.user_code": "wrap register_supported_type",
    "graph.nodes": "Node TensorNode ModuleNode",
    "graph.expr": "Expr Input Constant GetAttr",
    "graph.calls": "CallMethod CallFunction Apply",
    "graph.internal_graph": "InternalGraph",
    "graph.search": "is_constant is_getattr is_input is_call_module is_call_tensor_method is_call_function is_apply_def",
    "backends.registry": "register_backend",
    "nn.module": "register_as_builtin",
    "runtime.traced_module": "TracedModule",
    "runtime.observers": "observe add_global_observer record",
    "runtime.profiler": "profile",
    "runtime.to_torch": "to_torch",
    "runtime.to_onnx": "to_onnx",
    "tracing": "trace trace_module add_trace disable_default_checker enable_expr_checker",
    "editing": "intervene edit extract optimize diff",
    "compat.loaders": "register_functional_loader register_module_loader register_opdef_loader "
    "register_tensor_method_loader",
    "serialization.saving": "save dumps",
    "serialization.loading": "load loads",
    "serialization.inspection": "inspect verify",
}
_HOME_OF = {name: home for home, names in _HOMES.items() for name in names.split()}
__all__ = [*_SUBMODULES, *_HOME_OF]


def _rebuild(*args: Any) -> Any:
    """The one function that our pickles name. It stays here for ever, so that every other file is free to move."""
    return import_module("tracedmodule.serialization.pickling").rebuild(*args)


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return import_module(f"tracedmodule.{name}")
    if name not in _HOME_OF:
        raise AttributeError(f"module 'tracedmodule' has no attribute {name!r}")
    import_module("tracedmodule.functional")  # fills the op table, which every public name relies on
    value = globals()[name] = getattr(import_module(f"tracedmodule.{_HOME_OF[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted({*__all__, "__version__"})
