"""All that the tracer needs of torch and that torch does not offer in public. A test checks each of these."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from importlib import import_module
from typing import Any, NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tracedmodule.tracing.reachable_state import Name

OpOverload, OpOverloadPacket = torch._ops.OpOverload, torch._ops.OpOverloadPacket
HigherOrderOperator = torch._ops.HigherOrderOperator


class DispatchMode(TorchDispatchMode):  # type: ignore[misc]
    """Sees each ATen op that runs in this thread."""

    supports_higher_order_operators = True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # which would import it, and that takes seconds


def no_dispatch_modes() -> AbstractContextManager[Any]:
    context: AbstractContextManager[Any] = torch._C._DisableTorchDispatch()
    return context


def no_function_modes() -> AbstractContextManager[Any]:
    context: AbstractContextManager[Any] = torch._C.DisableTorchFunction()
    return context


def is_transformed(tensor: torch.Tensor) -> bool:
    """Whether this is what a function under `torch.vmap` or `torch.func.grad` gets in place of a tensor."""
    return bool(torch._C._functorch.is_functorch_wrapped_tensor(tensor))


def is_inside_a_transform() -> bool:
    return torch._C._functorch.peek_interpreter_stack() is not None


def untransformed(tensor: torch.Tensor) -> torch.Tensor:
    while is_transformed(tensor):
        tensor = torch._C._functorch.get_unwrapped(tensor)
    return tensor


def is_same_generator(one: torch.Generator, other: torch.Generator) -> bool:
    """Compiled code hands a generator back as another Python object."""
    return bool(one._cdata == other._cdata)


# Ops


class Schema(NamedTuple):
    """An op's full name, such as "aten::add.Tensor", its parameters, and those of them that it writes to."""

    name: str
    parameters: tuple[str, ...]
    written: tuple[str, ...]
    is_random: bool


@functools.lru_cache(maxsize=4096)
def schema_of(op: Any) -> Schema:
    parameters = op._schema.arguments
    written = tuple(p.name for p in parameters if p.alias_info is not None and p.alias_info.is_write)
    is_random = torch.Tag.nondeterministic_seeded in op.tags
    return Schema(f"{op._schema.name}.{op._overloadname}", tuple(p.name for p in parameters), written, is_random)


def name_of(op: Any) -> str:
    """The name of an overload, or of a packet of them, with its namespace."""
    return schema_of(op).name if isinstance(op, OpOverload) else str(op._qualified_op_name)


def overloads_of(op: Any) -> list[Any]:
    """The overloads of a packet, or the one that is given."""
    return [op] if isinstance(op, OpOverload) else [getattr(op, name) for name in op.overloads()]


def decomposition_of(function: Any, ops: list[Any]) -> Callable[..., Any] | None:
    """torch's own Python code for a function of its API, or else for the first of these overloads that has any."""
    found: Callable[..., Any] | None = import_module("torch._prims.context").torch_to_refs_map().get(function)
    table = import_module("torch._decomp").decomposition_table
    return found or next((table[op] for op in ops if op in table), None)


def python_kernel(op: Any) -> Callable[..., Any] | None:
    """The function behind an op that `torch.library.custom_op` made."""
    definition = import_module("torch._library.custom_ops").OPDEFS.get(name_of(op).partition(".")[0])
    kernel: Callable[..., Any] | None = definition and definition._init_fn
    return None if definition is None or set(definition._backend_fns) - {None} else kernel


def bind_script_methods(module: torch.jit.ScriptModule) -> None:
    """torch keeps each method as an attribute from its first use on, which a trace would take for state."""
    for name in module._c._method_names():
        getattr(module, name)


def python_original(scripted: Any) -> Callable[..., Any] | None:
    """The function that `torch.jit.script` was given in this process."""
    return getattr(scripted, "_torchdynamo_inline", None)


def control_flow_functions() -> Iterator[tuple[str, Name]]:
    """Each name under which torch offers `cond`, `while_loop` or `scan`."""
    for function in ("cond", "while_loop", "scan"):
        for home in ("torch", "torch._higher_order_ops", f"torch._higher_order_ops.{function}"):
            namespace = vars(sys.modules[home]) if home in sys.modules else {}
            if callable(namespace.get(function)):
                yield function, Name(namespace, function)


def compiler_switches() -> list[Name]:
    """The functions by which a function that `torch.compile` has wrapped turns the compiler on in its thread."""
    namespace = getattr(sys.modules.get("torch._dynamo.eval_frame"), "__dict__", {})
    return [Name(namespace, name) for name in ("set_eval_frame", "_maybe_set_eval_frame") if name in namespace]


def causal_mask_test() -> Name:
    """The function by which the transformer layers find out, from its values, whether a mask is the causal one."""
    return Name(vars(torch.nn.modules.transformer), "_detect_is_causal_mask")


# Compiled helpers of `torch.nn.functional` that take no proxies. A loss asks this one for the shape of its weights.
SIZE_HELPERS = {"_infer_size": lambda target, weight: target}


# Modules


def run_module(module: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Any:
    """Call a module with its hooks, and without what `torch.compile` has made of it."""
    if issubclass(type(module), getattr(sys.modules.get("torch._dynamo.eval_frame"), "OptimizedModule", ())):
        return module.get_submodule("_orig_mod")(*args, **kwargs)
    return module._call_impl(*args, **kwargs)


def has_hooks(module: torch.nn.Module) -> bool:
    everywhere = torch.nn.modules.module
    hooks = module._forward_hooks, module._forward_pre_hooks
    return any((*hooks, everywhere._global_forward_hooks, everywhere._global_forward_pre_hooks))


def is_bookkeeping(attribute: str) -> bool:
    """Whether a module's attribute is torch's own, and holds neither weights nor children."""
    return attribute.endswith(("_hooks", "_hooks_with_kwargs", "_always_called", "_buffers_set", "_compiled_call_impl"))


MEMBER_TABLES = ("_parameters", "_buffers", "_modules")
OTHER_REGISTRIES = ("_non_persistent_buffers_set", "_backward_hooks")  # that a call may add to


def children_of(module: torch.nn.Module) -> dict[str, torch.nn.Module]:
    """Each child under each of its names."""
    return {name: child for name, child in module._modules.items() if child is not None}


def add_children(module: torch.nn.Module, children: dict[str, torch.nn.Module]) -> None:
    """Add children under any names, also those that `add_module` refuses."""
    module._modules.update(children)


def own_tensors(module: torch.nn.Module) -> dict[str, tuple[torch.Tensor, str]]:
    """A module's parameters and buffers, each with its role."""
    found = {name: (tensor, "parameter") for name, tensor in module._parameters.items()}
    for name, tensor in module._buffers.items():
        found[name] = tensor, "non_persistent" if name in module._non_persistent_buffers_set else "buffer"
    return {name: entry for name, entry in found.items() if entry[0] is not None}


def share_tensors(module: torch.nn.Module, other: torch.nn.Module) -> None:
    """Give a module the parameters and buffers of another."""
    for table in ("_parameters", "_buffers", "_non_persistent_buffers_set"):
        setattr(module, table, getattr(other, table))


# Exported programs


def positional_count(unlifted: torch.nn.Module) -> int:
    """How many arguments of an exported program were given by position."""
    args, _ = unlifted._in_spec.unflatten([None] * unlifted._in_spec.num_leaves)
    return len(args)


def flat_arguments(unlifted: torch.nn.Module, arguments: Any) -> list[Any]:
    return list(import_module("torch.fx._pytree").tree_flatten_spec(arguments, unlifted._in_spec))


def size_expression(size: Any) -> Any:
    """A size of one of a program's inputs, as an int or a sympy expression."""
    return size.node.expr if isinstance(size, torch.SymInt) else size
