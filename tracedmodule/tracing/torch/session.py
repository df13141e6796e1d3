"""The session of a torch model: a module, a method of one, or a function on tensors."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from tracedmodule import aten
from tracedmodule.backends.torch.tensors import to_numpy, to_numpy_dtype, to_tensor
from tracedmodule.errors import TraceError
from tracedmodule.graph import pytree
from tracedmodule.graph.module_base import type_name
from tracedmodule.ops.dtypes import Array
from tracedmodule.ops.types import is_value
from tracedmodule.runtime.state import first_values
from tracedmodule.runtime.traced_module import TracedModule
from tracedmodule.tracing.leaves import map_leaves
from tracedmodule.tracing.module_calls import ModelTracer
from tracedmodule.tracing.patcher import patched, substituting
from tracedmodule.tracing.proxy import Proxy
from tracedmodule.tracing.reachable_state import Name, Spot
from tracedmodule.tracing.session import Arguments, Options, Original, Recording, Session
from tracedmodule.tracing.state_values import Place
from tracedmodule.tracing.torch import constructors, draws, patches, private
from tracedmodule.tracing.torch.dispatch_mode import Backups, OpWatcher
from tracedmodule.tracing.torch.function_mode import CallWatcher
from tracedmodule.tracing.torch.module_copy import TorchMirror
from tracedmodule.tracing.torch.reach import TorchReach
from tracedmodule.tracing.torch.tensors import identity, is_tensor, require_dense, tensors_of
from tracedmodule.tracing.torch.tracer import Departures, TorchTracer
from tracedmodule.tracing.torch.transformers_cache import CacheCall, caches_in, with_records, without_caches
from tracedmodule.tracing.tracer import idle_tracer


class LayersDiffer(TraceError):
    """Some modules were copied as built-in layers, and the model uses them in a way that those cannot repeat."""


class TorchSession(Session):
    reach: TorchReach
    drops_unused_ops = True

    def __init__(self, model: Any, call: Arguments, options: Options) -> None:
        self.root = _root_of(model)
        _require_ready(self.root)
        self._device = next((weight.device for weight in self.root.parameters()), torch.device("cpu"))
        is_whole = model is self.root or model == self.root.__call__
        is_method = inspect.ismethod(model) and not is_whole
        described, method = self.root.forward if is_whole else model, model.__name__ if is_method else "forward"
        function = self.root if is_whole else model
        if caches_in(call):
            function, call = CacheCall(function, call), with_records(call)
        super().__init__(Original(self.root, function, described, method, type(self.root).__name__), call, options)
        self.departures, self.misfits = Departures(), set[int]()
        self._weights: dict[Any, tuple[torch.Tensor, Array]] = {}
        self.explained: set[int] = set()  # the tensors from out of reach that proved to be constants, by their ids
        self._backups = Backups()
        self._outer = {identity(found.value): found for found in reversed(self.reach.tensors)}
        for found in self.reach.tensors:
            if id(found.value) not in self.reach.of_arguments:
                self._backups.protect(found.value)
        self._watchers: dict[ModelTracer, CallWatcher] = {}
        if isinstance(function, CacheCall):  # its first call shows which of a cache's integers are inputs
            with self.leaving_no_mark():
                self.run_original()

    def is_tensor(self, value: Any) -> bool:
        return is_tensor(value) or is_value(value)

    def own_copy(self, example: Any) -> Any:
        if isinstance(example, Proxy):
            return example._real("use outside its trace")
        if not is_tensor(example):
            return to_tensor(np.array(example, order="C")).to(self._device)
        return require_dense(example, "an example input").detach().clone(memory_format=torch.contiguous_format)

    def arrays(self, value: Any) -> Any:
        spec, leaves, _ = without_caches(value, self.is_tensor)
        arrays = [to_numpy(require_dense(leaf, "a result")) if is_tensor(leaf) else leaf for leaf in leaves]
        return pytree.fill(spec, [array.copy() for array in arrays])

    def _with_dynamic_scalars(self, tracer: ModelTracer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
        call, function = super()._with_dynamic_scalars(tracer, args, kwargs), self.original.function
        return function.with_dynamic_counters(call, tracer.unconnected) if isinstance(function, CacheCall) else call

    def new_reach(self, arguments: Mapping[str, Any]) -> TorchReach:
        return TorchReach(self.original.function, self.root, arguments)

    def start(self, into: TracedModule | None) -> None:
        self._adds = into is not None
        self.mirror = TorchMirror(self._weights, self.misfits)
        if into is None:
            traced = self.mirror.copy(self.root, self.original.name, is_root=True)
            assert isinstance(traced, TracedModule)
            self.traced = traced
        else:
            self.traced = into
            self.mirror.match(self.root, into, type_name(into), first_values(into))

    def new_tracer(self) -> TorchTracer:
        tracer = TorchTracer(
            self.reach,
            self.mirror,
            outer=self._outer,
            backups=self._backups,
            departures=self.departures,
            expr_check=self.options.expr_check,
            tolerance=self.options.tolerance,
        )
        tracer.handlers, tracer.constructors = patches.handlers(), constructors.handlers(self.reach)
        return tracer

    @contextmanager
    def intercepting(self, tracer: ModelTracer) -> Iterator[None]:
        assert isinstance(tracer, TorchTracer)
        mode = self._watchers[tracer] = CallWatcher(tracer)
        default = aten.default_dtype(to_numpy_dtype(torch.get_default_dtype()))
        names = [*patches.names(), *draws.SEEDERS]
        with (
            _evaluating(),
            default,
            draws.refusing_seeds(self.reach),
            patched(tracer, names),
            mode.recorder.watcher,
            mode,
        ):
            yield

    def run_original(self, examples: Arguments | None = None) -> Any:
        copies = self.copied(examples or self.examples)
        names = [*patches.substituted_names(), *draws.SEEDERS]
        with (
            _evaluating(),
            draws.listing_draws(self.reach) as note,
            patched(idle_tracer(self.reach), names),
            OpWatcher(self._backups, note),
        ):
            return super().run_original(copies)

    def doubtful_examples(self) -> list[Arguments]:
        """A library drops a mask of all ones unless it is being exported, and that can change a model's answer."""
        masks = {id(x) for x in tensors_of(self.examples) if _hides_something(x)} if self.departures.taken else set()
        unmasked = map_leaves(self.examples, lambda x: torch.ones_like(x) if id(x) in masks else x, is_tensor)
        return [unmasked] if masks else []

    def restore(self) -> None:
        super().restore()
        self._backups.restore()

    def record(
        self, examples: Arguments | None = None, state: Sequence[Place] = (), unguarded: Collection[Spot] = ()
    ) -> Recording:
        count, is_first_call = len(self.recordings), self.is_restored
        try:
            recording = super().record(examples, state, unguarded)
        except TraceError:
            self._require_leaves_fit(self.recordings[count].tracer, state)
            raise
        finally:
            mode = self._watchers.pop(self.recordings[count].tracer, None)
        self._require_leaves_fit(recording.tracer, state)
        assert mode is not None
        mode.recorder.unsupported.require_unused(recording.state_nodes())
        if is_first_call:
            self._require_writes_recorded(recording.tracer)
        return recording

    def _require_writes_recorded(self, tracer: ModelTracer) -> None:
        """An adapter may leave out a write that changes nothing, as that of an observer which is switched off."""
        for found in self.reach.tensors:
            weight = tracer.weight_for(found.value) if self._backups.has_changed(found.value) else None
            if weight is not None and weight._memory is not None and not weight._memory.family.writes:
                raise TraceError(
                    f"an op of the model changes {found.path} in a way that a graph cannot follow. If only its first "
                    "call does, call the model once before tracing"
                )

    def may_hold_a_cache(self, recording: Recording) -> bool:
        """Whether the model has used a tensor of its own that is not a parameter."""
        plain = (found.value for found in self.reach.tensors if not isinstance(found.value, torch.nn.Parameter))
        return any(recording.tracer.weight_for(tensor) is not None for tensor in plain)

    def _require_leaves_fit(self, tracer: Any, state: Sequence[Place]) -> None:
        """A model that is being added to keeps its leaves, and such a call stays part of its caller's graph."""
        holders = {id(place.holder) for place in state}
        for module in self.root.modules() if state else ():
            if id(module) in self.mirror.leaf_members and holders & set(
                map(id, [vars(module), *vars(module).values()])
            ):
                tracer.misfits.add(id(module))  # only a traced module has state
        if not self._adds and not tracer.misfits <= self.misfits:
            self.misfits |= tracer.misfits
            raise LayersDiffer


@contextmanager
def _evaluating() -> Iterator[None]:
    with torch.no_grad(), substituting(patches.substitutes()):
        yield


def _hides_something(tensor: torch.Tensor) -> bool:
    """Whether this may be a mask, with both zeros and ones."""
    zeros, ones = tensor == 0, tensor == 1
    return bool(zeros.any() and ones.any() and (zeros | ones).all())


def _require_ready(root: torch.nn.Module) -> None:
    for path, module in root.named_modules():
        what = f"the module {path!r}" if path else "the model"
        if isinstance(module, torch.jit.ScriptModule):
            private.bind_script_methods(module)
        if getattr(module, "training", False):  # a frozen TorchScript module has no mode
            raise TraceError(f"{what} ({type(module).__name__}) is in training mode; call model.eval() before tracing")
        if any(torch.nn.parameter.is_lazy(tensor) for tensor, _ in private.own_tensors(module).values()):
            raise TraceError(f"{what} is lazy and has no weights yet; call the model once before tracing")


def _root_of(model: Any) -> torch.nn.Module:
    """The module itself, or the one that a method belongs to or a function uses. Several get a common parent."""
    if isinstance(model, torch.nn.Module):
        return model
    if isinstance(model, functools.partial):
        return _root_of(model.func)
    if inspect.isfunction(model):
        code, cells = model.__code__, [Name(cell, None).get() for cell in model.__closure__ or ()]
        within_reach = {name: model.__globals__.get(name) for name in code.co_names}
        within_reach.update(zip(code.co_freevars, cells, strict=True))
    elif isinstance(holder := getattr(model, "__self__", model), torch.nn.Module):
        return holder
    else:
        within_reach = getattr(holder, "__dict__", {})
    modules = {name: value for name, value in sorted(within_reach.items()) if isinstance(value, torch.nn.Module)}
    if len(modules) == 1:
        return modules.popitem()[1]
    parent = type(getattr(model, "__name__", type(model).__name__), (torch.nn.Module,), {})().eval()
    private.add_children(parent, modules)
    return parent
