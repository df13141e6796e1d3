"""The tracer of a torch model, and the proxy that it keeps for each real tensor."""

from __future__ import annotations

import contextlib
import sys
import weakref
from collections import deque
from collections.abc import Callable, Container, Iterator
from typing import Any

import attrs
import numpy as np
import torch

from tracedmodule import aten
from tracedmodule.backends.torch.tensors import to_tensor
from tracedmodule.graph import pytree
from tracedmodule.graph.finalize import content_key
from tracedmodule.graph.nodes import Node
from tracedmodule.graph.signature import Signature
from tracedmodule.ops import catalog as F
from tracedmodule.ops import types
from tracedmodule.ops.types import TensorType, type_of
from tracedmodule.ops.user_code import UserFunction
from tracedmodule.ops.views import Family
from tracedmodule.runtime.comparison import array_difference
from tracedmodule.tracing.guards import Assumption
from tracedmodule.tracing.module_calls import ModelTracer
from tracedmodule.tracing.proxy import FROM_VALUES, FROM_WEIGHTS, Proxy, real
from tracedmodule.tracing.reachable_state import Found, Line
from tracedmodule.tracing.torch import guard_wording, module_calls, private, proxies
from tracedmodule.tracing.torch.dispatch_mode import Backups
from tracedmodule.tracing.torch.module_copy import TorchMirror
from tracedmodule.tracing.torch.proxies import TorchTensorProxy
from tracedmodule.tracing.torch.reach import TorchReach
from tracedmodule.tracing.torch.tensors import example_of, identity, is_tensor, map_arguments, storage_of
from tracedmodule.tracing.torch.transformers_cache import is_cache, without_caches

_KEPT_ALIVE = 32  # of the latest tensors, so that `nn.Parameter(x * 2)` can still be matched with its memory
_CONTROL_FLOW = frozenset({"cond", "while_loop"})


@attrs.define
class Departures:
    """The ways in which a trace may depart from what the model's code would see, to give a more general graph.

    A tensor that a module is given twice arrives as two, so that each can be edited alone. And the model is told that
    it is being exported, on which libraries leave out their shortcuts on values, such as dropping a mask of all ones.
    """

    allowed: bool = True
    taken: bool = False

    def take(self) -> bool:
        self.taken |= self.allowed
        return self.allowed


class TorchTracer(ModelTracer):
    mirror: TorchMirror
    reach: TorchReach
    escape_advice = (
        "Keep it in torch calls, or write tensor.numpy() and go on with NumPy calls in the model's own file. "
        "Move any other such code into a tm.wrap function"
    )

    def __init__(self, *args: Any, outer: dict[Any, Found], backups: Backups, departures: Departures, **kwargs: Any):
        """`outer` has the tensors in the model's reach, by their `identity`."""
        super().__init__(*args, **kwargs)
        self.departures, self.backups, self._outer = departures, backups, outer
        self.misfits: set[int] = set()  # the ids of the modules that were made leaves, but cannot be
        self.unexplained: list[tuple[torch.Tensor, Line]] = []  # neither in reach, nor made before our eyes
        self.use: str | None = None  # what guards name as their cause while an adapter runs
        self.is_decomposing = False  # torch's own Python code for an op is running
        self.fix_arguments: Callable[[Any, str], None]  # guards the sizes and numbers that compiled code gets
        self.record_call: Callable[[str, Any, Any, Any], Any]  # takes a name, an adapter, a function and its arguments
        self.watching_torch: Callable[[], Any]  # a context in which torch's calls are recorded
        self._known: dict[int, tuple[weakref.ref[torch.Tensor], TorchTensorProxy]] = {}
        self._latest: deque[torch.Tensor] = deque(maxlen=_KEPT_ALIVE)
        self._shared_with_numpy: dict[int, Any] = {}  # the contents of such a tensor, when we last looked
        self._weight_families: dict[int, Family] = {}

    # Real tensors and their proxies

    def is_leaf(self, value: Any) -> bool:
        return issubclass(type(value), torch.Tensor | Proxy)

    def proxy_class(self, type_: Any, value: Any) -> type[Proxy]:
        if type(type_) is not TensorType:
            return proxies.SCALAR_CLASSES[type_.kind]
        is_number = issubclass(type(value), np.generic)
        return proxies.NUMPY_SCALAR_CLASSES.get(type_.dtype.kind, TorchTensorProxy) if is_number else TorchTensorProxy

    def bind(self, tensor: torch.Tensor, proxy: Any) -> torch.Tensor:
        """Let a proxy stand for a real tensor, for as long as that lives."""
        known, key = self._known, id(tensor)
        known[key] = weakref.ref(tensor, lambda _: known.pop(key, None)), proxy
        self._latest.append(tensor)
        return tensor

    def proxy_of(self, value: Any) -> Any:
        if not is_tensor(value):
            return value
        if id(value) not in self._known:
            with self.recording(), private.no_dispatch_modes(), private.no_function_modes():
                self.bind(value, self._first_proxy(value))
        elif id(value) in self._shared_with_numpy and self._numpy_has_written(value):
            with self.recording(), private.no_dispatch_modes(), private.no_function_modes():
                self.shares_with_numpy(value)
        return self._known[id(value)][1]

    def _first_proxy(self, tensor: torch.Tensor) -> Proxy:
        """The proxy for a tensor that no recorded call has made."""
        key = identity(tensor)
        if found := self._outer.get(key):
            array = self.mirror.weight(tensor, found.path)
            if id(array) not in self.weights:
                family = self._weight_families.setdefault(storage_of(tensor) or id(tensor), Family(serial=0))
                self.weights[id(array)] = self._housed_tensor(array, tensor, FROM_WEIGHTS, family)
            return self.weights[id(array)]
        for other, proxy in self._live_tensors():  # as `nn.Parameter(x)` and `x.as_subclass(...)` make
            if identity(other) == key and id(other) not in self._shared_with_numpy:
                return proxy
        self.unexplained.append((tensor, self.reach.line()))
        self.backups.protect(tensor)
        constant = self.constant(tensor)
        self.weights[id(constant)] = constant  # so that a write to it is noticed
        return constant

    def _live_tensors(self) -> list[tuple[torch.Tensor, Proxy]]:
        entries = [(reference(), proxy) for reference, proxy in list(self._known.values())]
        return [(tensor, proxy) for tensor, proxy in entries if tensor is not None]

    def traced_survivors(self) -> list[torch.Tensor]:
        """After the run: the tensors that something still holds, and that the inputs' values went into."""
        self._latest.clear()
        return [tensor for tensor, proxy in self._live_tensors() if proxy._origin & FROM_VALUES]

    def constant(self, tensor: torch.Tensor) -> Proxy:
        """A proxy for what a real tensor holds now."""
        proxy: Proxy = self._housed_tensor(self.mirror.constant(example_of(tensor, "a tensor")), tensor, 0, Family())
        return proxy

    def _housed_tensor(self, ref: Any, tensor: torch.Tensor, origin: int, family: Family) -> Any:
        proxy: Any = self.housed(self.proxy(ref, example_of(tensor, "a tensor"), origin), family)
        proxy._handle = aten.Tensor.on(proxy._memory, value=proxy._memory.whole, contiguous=tensor.is_contiguous())
        return proxy

    def shares_with_numpy(self, tensor: torch.Tensor) -> None:
        """Bind a tensor on the memory of a real array, to which NumPy may write unseen."""
        self.bind(tensor, self.constant(tensor))
        self._shared_with_numpy[id(tensor)] = tensor, content_key(example_of(tensor, "an array"))

    def _numpy_has_written(self, tensor: torch.Tensor) -> bool:
        proxy = self._known[id(tensor)][1]
        is_ours_alone = proxy._memory is not None and proxy._memory.family.writes > 0
        return not is_ours_alone and self._shared_with_numpy[id(tensor)][1] != content_key(proxy._value)

    def weight_for(self, value: Any) -> Proxy | None:
        found = self._outer.get(identity(value)) if is_tensor(value) else None
        if found is not None:
            return self.weights.get(id(self.mirror.known_weight(value)))
        entry = self._known.get(id(value))
        return self.weights.get(id(entry[1])) if entry else super().weight_for(value)

    def example_of(self, value: Any) -> Any:
        with private.no_dispatch_modes(), private.no_function_modes():
            return example_of(value, "the model's state") if is_tensor(value) else real(value)

    def real_like(self, example: Any, like: Any) -> Any:
        if not is_tensor(like):
            return super().real_like(example, like)
        with private.no_dispatch_modes(), private.no_function_modes():
            return to_tensor(np.array(example, order="C")).to(like.device)

    def new_value(self, example: Any, node: Node, origin: int, family: Family) -> Any:
        if not is_tensor(example):
            return super().new_value(example, node, origin, family)
        with private.no_dispatch_modes(), private.no_function_modes():
            proxy = self._housed_tensor(node, example, origin, family)
            proxy._handle.contiguous = False  # the code that made it may lay it out by its inputs
            return self.bind(example.detach() if id(example) in self._known else example, proxy)

    def unconnected(self, example: Any) -> Any:
        if not is_tensor(example):
            return super().unconnected(example)
        with private.no_dispatch_modes(), private.no_function_modes():
            return self.bind(example, super().unconnected(example_of(example, "an example input")))

    def connect(self, proxy: Any, name: str, dynamic_axes: Container[int], origin: int, family: Family) -> None:
        super().connect(proxy, name, dynamic_axes, origin, family)
        if proxy._memory is not None:  # the model gets a contiguous copy of each input
            proxy._handle = aten.Tensor.on(proxy._memory, value=proxy._memory.whole, contiguous=True)

    def exposed(self, proxy: Any, like: Any) -> Any:
        if not is_tensor(like):
            return proxy
        handle = self.proxy_of(like)._handle
        if handle is not None and handle.memory is proxy._memory:
            handle.value = self.step(proxy)
            proxy._handle = handle.alias()
        with private.no_dispatch_modes(), private.no_function_modes():
            return self.bind(like.detach(), proxy)

    def as_arrays(self, arguments: Any) -> Any:
        return map_arguments(arguments, lambda value: value.numpy(force=True) if is_tensor(value) else value)

    def length(self, value: Any) -> Any:
        return value.size(0) if is_tensor(value) and value.dim() else super().length(value)

    # What ATen works on

    def step(self, proxy: Proxy) -> Proxy:
        """A proxy for what another holds now, which no later write changes."""
        step = type(proxy)(self, proxy._type, proxy._ref, proxy._value, proxy._origin)
        step._text = proxy._text
        return step

    def handle(self, value: Any) -> Any:
        """The handle for a tensor, or for a NumPy proxy, with its present value. Call this while recording."""
        proxy: Any = self.proxy_of(value)
        if proxy._tracer is not self:
            return proxy._real("use in another trace")
        if proxy._memory is None:
            return F.item(proxy) if type(proxy._type) is TensorType else proxy
        if proxy._is_constant:
            self.settle(proxy._memory)
        step = self.step(self.current(proxy))
        if proxy._handle is None:
            proxy._handle = aten.Tensor.on(proxy._memory, proxy._view, value=step)
        proxy._handle.value = step
        return proxy._handle

    def follow(self, tensor: torch.Tensor, handle: aten.Tensor, name: str) -> torch.Tensor:
        """What the model gets for a real result, for which the adapter of `name` has made this handle."""
        step, example = self.current(handle.value), example_of(tensor, f"the result of {name}")
        if not types.compatible(step._type, type_of(example)):
            raise aten.Unsupported(f"torch gives {type_of(example)} here, and our ops would give {step._type}")
        if self.expr_check:
            self._compare(step, example, name)
        known: Any = self._known.get(id(tensor), (None, None))[1]
        if known is not None and known._handle is handle:  # the op worked in place
            known._ref, known._type, known._origin, known._value = step._ref, step._type, step._origin, example
            known._text = None
            known._lives_in(handle.memory, handle.view)
            return tensor
        if known is not None and (known._memory, known._view) == (handle.memory, handle.view):
            return tensor
        proxy: Any = self.proxy(step._ref, example, step._origin, step._type)._lives_in(handle.memory, handle.view)
        proxy._handle = handle
        # torch gave an argument back, which for other inputs it may copy.
        return self.bind(tensor if known is None else tensor.detach(), proxy)

    def _compare(self, step: Proxy, example: Any, name: str) -> None:
        if step._value is not None and (phrase := array_difference(step._value, example, self.tolerance)):
            self.refuse(f"the result of `{getattr(step._ref, 'expr', 'a constant')}`, for {name}, {phrase}")

    # Guards

    def decided(self, test: Proxy) -> Any:
        """A comparison as the model gets it: a real bool with a guard, since torch takes no proxy for a bool.

        Code that calls `cond` or `while_loop` gets the proxy, so that the graph can keep both sides.
        """
        frame: Any = sys._getframe(1)
        while str(frame.f_globals.get("__name__")).startswith("tracedmodule."):
            frame = frame.f_back
        if self.keeps_tests or not _CONTROL_FLOW.isdisjoint(frame.f_code.co_names):
            return test
        return bool(test)

    def _pin(self, proxy: Proxy, use: str) -> None:
        if proxy._origin or proxy._value is None:  # a constant is the same in every run
            super()._pin(proxy, self.use or use)

    def guard_message(self, assumption: Assumption) -> str:
        return guard_wording.message(assumption)

    @contextlib.contextmanager
    def adapting(self, use: str) -> Iterator[None]:
        """A context for an adapter, whose guards are there because of `use`."""
        before, self.use, self.in_adapter = (self.use, self.in_adapter), use, True
        try:
            yield
        finally:
            self.use, self.in_adapter = before

    # The ends of graphs

    def flatten(self, value: Any) -> tuple[Any, list[Any]]:
        return without_caches(value, self.is_leaf)[:2]

    def finish(self, signature: Signature, result: Any) -> None:
        spec, leaves, had_cache = without_caches(result, lambda item: self.is_leaf(item) or types.is_value(item))
        if had_cache:
            self.notes["the model's key-value cache is left out: its place in the result holds None"] = None
        if any(not token.exact for token in pytree.tokens(spec)):
            pytree.flatten(result, lambda item: self.is_leaf(item) or types.is_value(item) or is_cache(item))
        super().finish(signature, pytree.fill(spec, list(map(self.proxy_of, leaves)), registered=False))

    def separates_repeats(self) -> bool:
        return self.departures.take()

    # Calls

    def call_function(self, function: UserFunction, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self.is_watching() and any(map(is_tensor, self.flatten((args, kwargs))[1])):
            return module_calls.call_wrapped(self, function, args, kwargs)
        return super().call_function(function, args, kwargs)

    def from_numpy(self, array: Proxy) -> torch.Tensor:
        """`torch.from_numpy` of a traced array, with which the tensor shares its memory."""
        with self.recording(), private.no_dispatch_modes():
            tensor = torch.from_numpy(array._value)
            assert array._memory is not None
            self.settle(array._memory)
            return self.bind(tensor, array)
