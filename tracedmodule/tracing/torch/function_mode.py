"""The mode that sees each call of torch's API. torch computes it, and then an adapter records it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import FunctionType
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from tracedmodule.tracing.reachable_state import package_of
from tracedmodule.tracing.torch import higher_order, private, python_api, reads
from tracedmodule.tracing.torch.op_recorder import OpRecorder
from tracedmodule.tracing.torch.python_functions import PythonFunctions
from tracedmodule.tracing.torch.tensors import identity, is_tensor, tensors_of, with_real_values
from tracedmodule.tracing.torch.tracer import TorchTracer

Route = Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]

_TENSOR_PROPERTIES = frozenset({"T", "mT", "H", "mH", "real", "imag", "data", "nbytes"})
_NO_GRADIENTS = "a graph is for inference, and has no gradients. Write the derivative out, or trace the function alone"
_RAW_MEMORY = "a graph cannot follow a tensor's raw memory. Use torch's own ops, or move this into a tm.wrap function"
_REFUSED = {
    **dict.fromkeys(("grad", "backward"), _NO_GRADIENTS),
    **dict.fromkeys(("apply_", "map_", "map2_", "__dlpack__", "__reduce_ex__", "frombuffer"), _RAW_MEMORY),
}


class CallWatcher(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, tracer: TorchTracer) -> None:
        super().__init__()
        self._tracer, self.recorder = tracer, OpRecorder(tracer, self)
        tracer.watching_torch, tracer.fix_arguments = lambda: self, self.recorder.fix
        tracer.record_call = self._record_call
        self._routes: dict[Any, Route] = {}
        self._python_functions = PythonFunctions()
        self._entered: list[Any] = []

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not self._tracer.is_watching():
            return _run(function, args, kwargs)
        if subclass := next(filter(_overrides_calls, types), None):  # its code is the model's, and calls torch again
            with self:
                return subclass.__torch_function__(function, types, args, kwargs)
        self.recorder.is_handling.append(True)
        try:
            return self._handle(function, args, kwargs)
        finally:
            self.recorder.is_handling.pop()

    def __enter__(self) -> Any:
        self.recorder.is_handling.append(False)
        return super().__enter__()

    def __exit__(self, *exception: Any) -> None:
        self.recorder.is_handling.pop()
        super().__exit__(*exception)

    def _record_call(self, name: str, adapter: python_api.Adapter, function: Any, args: Any) -> Any:
        """Handle a call that does not come through the mode."""
        self.recorder.is_handling.append(True)
        try:
            with private.no_function_modes():
                return self.recorder.record(name, adapter, function, args, {})
        finally:
            self.recorder.is_handling.pop()

    def _handle(self, function: Any, args: Any, kwargs: Any) -> Any:
        route = self._routes.get(function)
        if route is None:
            route = self._routes[function] = self._route(function)
        if route is not _run and any(map(private.is_transformed, tensors_of(args))):
            return self.recorder.record_ops(function, "a torch.func transform", args, kwargs)
        return route(function, args, kwargs)

    def _route(self, function: Any) -> Route:
        if isinstance(function, private.HigherOrderOperator):
            if body := higher_order.python_form(function):
                return self._in_python(body)
            message = f"torch's {function.name()} cannot be traced. Write it with tm.cond, tm.while_loop or tm.scan"
            return lambda *call: self._tracer.refuse(message)
        is_op = isinstance(function, private.OpOverload | private.OpOverloadPacket)
        name = private.name_of(function).removeprefix("aten::") if is_op else getattr(function, "__name__", "")
        if name in ("__get__", "__set__", "__delete__"):
            return self._property_route(function.__self__, name)
        short = name.partition(".")[0]
        if short in reads.STATIC or short.startswith("profiler::"):
            return _run
        if short in reads.READS and not (is_op and short == "size"):
            return self._read(reads.READS[short])
        if not is_op and name in _REFUSED:
            return lambda *call: self._tracer.refuse(f"the model calls {name}(), and {_REFUSED[name]}")
        if is_op:
            return functools.partial(self.recorder.record, name, python_api.for_op(name))
        if type(function) is FunctionType and name not in python_api.ADAPTERS:
            return self._enter
        adapter = python_api.find(name, is_method=hasattr(function, "__objclass__"))
        return functools.partial(self.recorder.record, name, adapter)

    def _property_route(self, descriptor: Any, access: str) -> Route:
        name = getattr(descriptor, "__name__", "")
        if access != "__get__" and name in _TENSOR_PROPERTIES:
            return functools.partial(self._assign, name)
        if name == "shape":
            return self._read(reads.READS[name])
        if access == "__get__" and name in _TENSOR_PROPERTIES:
            return functools.partial(self.recorder.record, name, python_api.find(name, is_method=False))
        return _run

    def _assign(self, name: str, function: Any, args: Any, kwargs: Any) -> None:
        """A weight is given its own elements again by `module.to(x.device)`, and by `weight.data *= mask`."""
        is_same = name == "data" and all(map(is_tensor, args)) and identity(args[0]) == identity(args[1])
        if not is_same or any(self._tracer.proxy_of(x)._type.shape != tuple(x.shape) for x in args):
            self._tracer.refuse(
                f"the model assigns to a tensor's .{name}, which a graph cannot follow. Use copy_() instead, "
                "and move or cast modules before tracing"
            )

    def _read(self, read: reads.Read) -> Route:
        return lambda function, args, kwargs: read(self._tracer, function, *args, **kwargs)

    def _in_python(self, body: Callable[..., Any]) -> Route:
        def route(function: Any, args: Any, kwargs: Any) -> Any:
            with self:
                return body(*args, **kwargs)

        return route

    def _enter(self, function: FunctionType, args: Any, kwargs: Any) -> Any:
        # One that calls itself once, as `einsum` does, is entered again. Any other has its own way to find the mode.
        if self._entered[-2:] == [function.__code__] * 2:
            return self.recorder.record_ops(function, f"{function.__name__}()", args, kwargs)
        self._entered.append(function.__code__)
        try:
            with self:
                return self._python_functions.entered(function)(*args, **kwargs)
        finally:
            self._entered.pop()


def _overrides_calls(cls: type) -> bool:
    """Whether a subclass of tensor has a `__torch_function__` of its own."""
    home = next(base for base in cls.__mro__ if "__torch_function__" in vars(base))
    return package_of(home.__module__) != "torch" and isinstance(vars(home)["__torch_function__"], classmethod)


def _run(function: Any, args: Any, kwargs: Any) -> Any:
    """Call torch, with the example's values for any proxies."""
    if any(type(arg) is not torch.Tensor for arg in args) or kwargs:
        args, kwargs = with_real_values((args, kwargs))
    return function(*args, **kwargs)
