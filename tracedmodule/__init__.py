"""Trace a PyTorch or NumPy model into one safe, versioned file that runs with NumPy alone.

Each public name is imported on first use, so a process that only loads and runs pays for nothing else.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tracedmodule import compat, functional, nn, testing
    from tracedmodule.backends.registry import register_backend
    from tracedmodule.compat.loaders import (
        register_functional_loader,
        register_module_loader,
        register_opdef_loader,
        register_tensor_method_loader,
    )
    from tracedmodule.editing import diff, edit, extract, intervene, optimize, quantize
    from tracedmodule.errors import (
        BackendError,
        CorruptFileError,
        FormatError,
        GraphError,
        GuardError,
        MissingDefinitionError,
        TracedModuleError,
        TraceError,
        VersionError,
    )
    from tracedmodule.export.to_onnx import to_onnx
    from tracedmodule.export.to_torch import to_torch
    from tracedmodule.generation.api import generate, stream, trace_generation
    from tracedmodule.generation.preprocessing.inputs import preprocess
    from tracedmodule.graph.calls import Apply, CallFunction, CallMethod
    from tracedmodule.graph.expr import Constant, Expr, GetAttr, Input
    from tracedmodule.graph.internal_graph import InternalGraph
    from tracedmodule.graph.nodes import ModuleNode, Node, TensorNode
    from tracedmodule.graph.search import (
        is_apply_def,
        is_call_function,
        is_call_module,
        is_call_tensor_method,
        is_constant,
        is_getattr,
        is_input,
    )
    from tracedmodule.nn.module import register_as_builtin
    from tracedmodule.ops.table import OpDef, apply
    from tracedmodule.ops.user_code import register_supported_type, wrap
    from tracedmodule.runtime.attachments import assets, metadata
    from tracedmodule.runtime.control_flow import cond, scan, while_loop
    from tracedmodule.runtime.observers import add_global_observer, observe, record
    from tracedmodule.runtime.profiler import profile
    from tracedmodule.runtime.seeding import seed
    from tracedmodule.runtime.state import fork, reset_state
    from tracedmodule.runtime.traced_module import TracedModule
    from tracedmodule.serialization.inspection import inspect, verify
    from tracedmodule.serialization.loading import load, loads
    from tracedmodule.serialization.saving import dumps, save
    from tracedmodule.tracing import add_trace, disable_default_checker, enable_expr_checker, trace, trace_module

__version__ = "1.1.0"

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
    "graph.search": "is_constant is_getattr is_input is_call_module is_call_tensor_method is_call_function "
    "is_apply_def",
    "backends.registry": "register_backend",
    "nn.module": "register_as_builtin",
    "runtime.traced_module": "TracedModule",
    "runtime.attachments": "assets metadata",
    "runtime.seeding": "seed",
    "runtime.state": "reset_state fork",
    "runtime.observers": "observe add_global_observer record",
    "runtime.control_flow": "cond while_loop scan",
    "runtime.profiler": "profile",
    "export.to_torch": "to_torch",
    "export.to_onnx": "to_onnx",
    "tracing": "trace trace_module add_trace disable_default_checker enable_expr_checker",
    "editing": "intervene edit extract optimize quantize diff",
    "generation.api": "trace_generation generate stream",
    "generation.preprocessing.inputs": "preprocess",
    "compat.loaders": "register_functional_loader register_module_loader register_opdef_loader "
    "register_tensor_method_loader",
    "serialization.saving": "save dumps",
    "serialization.loading": "load loads",
    "serialization.inspection": "inspect verify",
}
_HOME_OF = {name: home for home, names in _HOMES.items() for name in names.split()}
__all__ = [
    "Apply", "BackendError", "CallFunction", "CallMethod", "Constant", "CorruptFileError", "Expr", "FormatError",
    "GetAttr", "GraphError", "GuardError", "Input", "InternalGraph", "MissingDefinitionError", "ModuleNode", "Node",
    "OpDef", "TensorNode", "TraceError", "TracedModule", "TracedModuleError", "VersionError", "add_global_observer",
    "add_trace", "apply", "assets", "compat", "cond", "diff", "disable_default_checker", "dumps", "edit",
    "enable_expr_checker", "extract", "fork", "functional", "generate", "inspect", "intervene", "is_apply_def",
    "is_call_function", "is_call_module", "is_call_tensor_method", "is_constant", "is_getattr", "is_input", "load",
    "loads", "metadata", "nn", "observe", "optimize", "preprocess", "profile", "quantize", "record",
    "register_as_builtin", "register_backend", "register_functional_loader", "register_module_loader",
    "register_opdef_loader", "register_supported_type", "register_tensor_method_loader", "reset_state", "save", "scan",
    "seed", "stream", "testing", "to_onnx", "to_torch", "trace", "trace_generation", "trace_module", "verify",
    "while_loop", "wrap",
]  # fmt: skip


def _rebuild(*args: Any) -> Any:
    """The one function that our pickles name. It stays here for ever, so that every other file is free to move."""
    import_module("tracedmodule.functional")  # fills the op table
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
