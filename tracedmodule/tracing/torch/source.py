"""The model and its example, behind one function on a flat list of tensors."""

from __future__ import annotations

import copy
import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch

from tracedmodule.backends.torch.tensors import to_numpy, to_tensor
from tracedmodule.errors import TraceError
from tracedmodule.graph import pytree
from tracedmodule.graph.module_base import join
from tracedmodule.graph.signature import Signature
from tracedmodule.ops import dtypes
from tracedmodule.ops.types import is_value
from tracedmodule.tracing.state import write_refusal
from tracedmodule.tracing.torch import state
from tracedmodule.tracing.torch.lines import line_that_causes, refusal
from tracedmodule.tracing.torch.values import Replacer, has_cache, is_tensor, without_caches


class Source:
    """`root` is the module whose tree the trace mirrors, and `tensors` are the example's, in the signature's order."""

    def __init__(self, model: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        self.function, self.root = model, _root_of(model)
        is_method = inspect.ismethod(model) and model.__name__ not in ("__call__", "_wrapped_call_impl")
        self.method: str = model.__name__ if is_method else "forward"
        _require_ready(self.root)
        if has_cache((tuple(args), kwargs)):
            raise TraceError("a key-value cache cannot be an argument; trace the model on whole sequences, without one")
        # Copies, since export takes one tensor that is given twice for one input.
        self._call = Replacer(self._copy, lambda item: is_tensor(item) or is_value(item))((tuple(args), dict(kwargs)))
        described = self.root.forward if model in (self.root, self.root.__call__) else model
        args, kwargs = self._call
        self.signature, self.tensors = Signature.of(described, args, kwargs, is_tensor)
        self.names = self.signature.input_names()
        self.notes: dict[str, None] = {}

    def _copy(self, value: Any) -> torch.Tensor:
        if not is_tensor(value):
            device = next((weight.device for weight in self.root.parameters()), "cpu")
            return to_tensor(np.array(value, order="C")).to(device)
        require_dense(value, "an example input")
        return value.detach().clone(memory_format=torch.contiguous_format)

    def call_model(self, tensors: Sequence[Any]) -> Any:
        """The model's own result, with these tensors in the place of the example's."""
        given = {id(old): new for old, new in zip(self.tensors, tensors, strict=True)}
        args, kwargs = Replacer(lambda old: given[id(old)])(self._call)
        return self.function(*args, **kwargs)

    def answer(self, tensors: Sequence[torch.Tensor]) -> Any:
        """The result on real tensors, as a traced module gives it. The model is left as it was."""
        with state.restored(self.root):
            return self._run(tensors)

    def checked_answer(self) -> Any:
        """`answer` for the example, or a `TraceError` if calls draw random numbers or leave a mark on the model."""
        run = functools.partial(self._run, self.tensors)
        generators = state.generators(self.root)
        with state.restored(self.root) as before:
            result = run()
            if drawn := next((generator for generator in generators if generator.changed()), None):
                drawn.restore()
                line = line_that_causes(drawn.changed, run)
                drawn.restore()
                raise refusal(drawn.refusal(), line)
            if attribute := self._unsteady_attribute(before):
                before.restore()
                line = line_that_causes(lambda: before.has_changed(*attribute), run)
                raise refusal(write_refusal(f"its attribute {join(*attribute)}"), line)
        return result

    def _unsteady_attribute(self, before: state.Snapshot) -> tuple[str, str] | None:
        """After one run: an attribute that depends on earlier calls or on the inputs' values. A mere cache does not."""
        once = state.Snapshot(self.root)
        if not once.difference(before):
            return None
        self._run(self.tensors)
        if attribute := once.difference(state.Snapshot(self.root)):
            return attribute
        before.restore()
        with suppress(Exception):  # the model may not take those values
            self._run([_varied(tensor) for tensor in self.tensors])
            return once.difference(state.Snapshot(self.root))
        return None

    def depends_on_order(self, is_expected: Callable[[Any], bool]) -> bool:
        """Whether the answer changes when the keys of each mapping among the arguments come in reverse."""
        arguments = self.signature.arguments
        mappings = [part for part in pytree.parts(list(arguments.values())) if type(part) is dict]
        if all(len(keys) < 2 for keys in (self.signature.unnamed, *mappings)):
            return False
        backwards = copy.copy(self)
        backwards._call = _reversed(self._call)
        try:
            return not is_expected(backwards.answer(self.tensors))
        except Exception:  # the model's way of saying that the order matters
            return True

    def _run(self, tensors: Sequence[torch.Tensor]) -> Any:
        weights = (*self.root.named_parameters(), *self.root.named_buffers())
        names = {f"its weight {name}": weight for name, weight in weights}
        names |= {f"its input {name}": tensor for name, tensor in zip(self.names, tensors, strict=True)}
        # Any function mode turns off the fast path of torch's transformer layers, as export does.
        mode = torch.overrides.BaseTorchFunctionMode()
        with torch.no_grad(), torch.random.fork_rng(devices=[]), mode, state.ReadOnly(names) as watch:
            result = self.call_model(tensors)
        if watch.refusal:
            raise watch.refusal
        if has_cache(result):
            self.notes["the model's key-value cache is left out: its place in the result holds None"] = None
        template, leaves = without_caches(result, is_tensor)
        return pytree.fill(template, [to_numpy(require_dense(leaf, "a result")) for leaf in leaves])


def _reversed(value: Any) -> Any:
    if isinstance(value, Mapping) and not dataclasses.is_dataclass(value):
        return {key: _reversed(value[key]) for key in reversed(list(value))}
    return type(value)(map(_reversed, value)) if type(value) in (tuple, list) else value


def _varied(tensor: torch.Tensor) -> torch.Tensor:
    """Other values of the same range, which the model is likely to take as well."""
    return (tensor * 0.75 if tensor.is_floating_point() else tensor).flip(list(range(tensor.dim())))


def require_dense(tensor: torch.Tensor, what: str) -> torch.Tensor:
    if tensor.is_meta:
        raise TraceError(f"{what} is on the meta device, so it has no values; load or initialise it first")
    special = tensor.is_nested or tensor.is_quantized or hasattr(tensor, "__tensor_flatten__")
    if special or tensor.layout != torch.strided:
        raise TraceError(f"{what} is sparse, nested, quantized or of a wrapper class; only dense tensors can be traced")
    if str(tensor.dtype).removeprefix("torch.") not in dtypes.NAMES:
        raise TraceError(f"{what} is of {tensor.dtype}; the dtypes that can be traced are {', '.join(dtypes.NAMES)}")
    return tensor


def _require_ready(root: torch.nn.Module) -> None:
    for path, module in root.named_modules():
        what = f"the module {path!r}" if path else "the model"
        if isinstance(module, torch.jit.ScriptModule):
            raise TraceError(f"{what} is TorchScript, which torch.export cannot capture; trace the original module")
        if module.training:
            raise TraceError(f"{what} ({type(module).__name__}) is in training mode; call model.eval() before tracing")
        if any(map(torch.nn.parameter.is_lazy, (*module._parameters.values(), *module._buffers.values()))):
            raise TraceError(f"{what} is lazy and has no weights yet; call the model once before tracing")


def _root_of(model: Any) -> torch.nn.Module:
    """The module itself, or the one that a method belongs to or a function uses. Several get a common parent."""
    if isinstance(model, torch.nn.Module):
        return model
    if isinstance(model, functools.partial):
        return _root_of(model.func)
    if inspect.isfunction(model):
        found = inspect.getclosurevars(model)
        within_reach = {**found.globals, **found.nonlocals}
    elif isinstance(holder := getattr(model, "__self__", model), torch.nn.Module):
        return holder
    else:
        within_reach = getattr(holder, "__dict__", {})
    modules = {name: value for name, value in sorted(within_reach.items()) if isinstance(value, torch.nn.Module)}
    if len(modules) == 1:
        return modules.popitem()[1]
    parent = type(getattr(model, "__name__", type(model).__name__), (torch.nn.Module,), {})().eval()
    parent._modules.update(modules)
    return parent
