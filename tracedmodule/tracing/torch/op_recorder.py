"""Recording one call that torch has computed: by its adapter, by torch's decomposition, or op by op at fixed sizes."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch.overrides import TorchFunctionMode

from tracedmodule import aten
from tracedmodule.backends.torch.tensors import to_numpy_dtype
from tracedmodule.errors import OpError
from tracedmodule.ops import catalog as F
from tracedmodule.ops import dtypes, sizes, types
from tracedmodule.tracing.proxy import AS_LENGTH, Proxy
from tracedmodule.tracing.torch import copies, private, python_api
from tracedmodule.tracing.torch.dispatch_mode import OpCall, OpWatcher, written_tensors
from tracedmodule.tracing.torch.module_calls import is_autocasting
from tracedmodule.tracing.torch.reads import fix_sizes
from tracedmodule.tracing.torch.tensors import (
    is_tensor,
    leaves_of,
    map_arguments,
    storage_of,
    tensors_of,
    with_real_values,
)
from tracedmodule.tracing.torch.tracer import TorchTracer
from tracedmodule.tracing.torch.unsupported import UnsupportedOps

_FRESH = ("aten::lift_fresh.default", "aten::lift_fresh_copy.default")
_ALIASES = ("aten::detach.default", "aten::alias.default")  # as for `Variable(x)` and `Tensor(x)`, which read no size
_CASTS = ("aten::_to_copy.default", "aten::to.dtype")
_GROWN_IN_PLACE = (
    "the model makes a tensor larger in place, with resize_() or out=, which a graph cannot follow. "
    "Make a new tensor instead, as with torch.cat or new_zeros"
)


class _Call(NamedTuple):
    """A call that torch has computed, with the ATen ops that it ran for that."""

    function: Any
    name: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    result: Any
    ops: list[OpCall]


class OpRecorder:
    def __init__(self, tracer: TorchTracer, mode: TorchFunctionMode) -> None:
        self._tracer, self._mode = tracer, mode
        self.watcher = OpWatcher(tracer.backups, self._escaped)
        self.unsupported = UnsupportedOps(tracer)
        self.is_handling = [False]  # the last says whether our own code has the turn, and not the model's
        self._decomposing: list[str] = []

    def record(self, name: str, adapter: python_api.Adapter, function: Any, args: Any, kwargs: Any) -> Any:
        """Compute and record a call. Gives its result as the model gets it."""
        call = self._computed(function, name, args, kwargs)
        if call.result is NotImplemented or (name == "type" and isinstance(call.result, str)):
            return call.result
        return self._recorded(call, adapter)

    def _recorded(self, call: _Call, adapter: python_api.Adapter) -> Any:
        try:
            return self._adapted(call, adapter)
        except aten.Random as problem:
            return self._missing(call, problem)
        except aten.Unsupported as problem:
            return self._without_adapter(call, adapter, problem)

    def record_ops(self, function: Any, use: str, args: Any, kwargs: Any) -> Any:
        """Compute a call, and record the ATen ops that it ran, for the example's sizes alone."""
        return self._op_by_op(self._computed(function, use, args, kwargs), use)

    def _computed(self, function: Any, name: str, args: Any, kwargs: Any) -> _Call:
        tracer = self._tracer
        for tensor in tensors_of((args, kwargs)):  # before the call, which may write to them
            tracer.proxy_of(private.untransformed(tensor))
        swallowed = tracer.swallowed
        try:
            with self.watcher.logged() as ops, _casts_in_sight():
                result = tracer.run_for_real(function, *with_real_values((args, kwargs)))
        except TypeError:
            tracer.swallowed = swallowed  # that is about the kinds of the arguments, which no input changes
            raise
        except RuntimeError as error:
            if "storage that is not resizable" in str(error):  # an array of ours lies in it
                tracer.refuse(_GROWN_IN_PLACE)
            raise
        return _Call(function, name, args, kwargs, result, ops)

    # By an adapter

    def _adapted(self, call: _Call, adapter: python_api.Adapter) -> Any:
        """Raises `Unsupported`, which does not end the trace."""
        failure: aten.Unsupported | None = None
        tracer, start = self._tracer, len(self._tracer.scope.builder.added)
        with tracer.recording(), private.no_dispatch_modes(), tracer.adapting(_use_of(call.name)):
            handles: list[aten.Tensor] = []
            args, kwargs = map_arguments((call.args, call.kwargs), lambda value: self._argument(value, handles))
            families = [(handle.memory.family, handle.memory.family.writes) for handle in handles]
            try:
                if is_autocasting() and any(private.schema_of(ran.op).name in _CASTS for ran in call.ops[:-1]):
                    args, kwargs = _autocast((args, kwargs), call.result)
                recorded = adapter(call.result, *args, **kwargs)
                if tracer.expr_check and not any(family.writes != writes for family, writes in families):
                    tracer.compute_steps()
                result = self._bound(call.result, recorded, call.name)
                if _may_be_a_copy(recorded, handles) and is_tensor(call.args and call.args[0]):
                    copies.note_copy(tracer, call.name, call.args[0], result, recorded)
            except (aten.Unsupported, OpError) as problem:
                if any(str(problem) == family.frozen for family, _ in families):
                    raise
                failure = problem if isinstance(problem, aten.Unsupported) else aten.Unsupported(str(problem))
            else:
                tracer.note_if_tried(start)
            for family, writes in families:
                if family.writes != writes:
                    tracer.note_write(family)
        if failure is not None:
            raise failure
        return tracer.decided(result) if isinstance(result, Proxy) and result._type == types.BOOL else result

    def _argument(self, value: Any, handles: list[aten.Tensor]) -> Any:
        if type(value) is torch.dtype:
            with contextlib.suppress(OpError):  # no adapter takes any other dtype
                return to_numpy_dtype(value)
            return value
        converted = self._tracer.handle(value)
        if type(converted) is aten.Tensor:
            handles.append(converted)
        return converted

    def _bound(self, result: Any, recorded: Any, name: str) -> Any:
        """torch's result, with each tensor tied to what its adapter recorded, and a proxy for each dynamic number."""
        tracer = self._tracer
        if is_tensor(result):
            if not isinstance(recorded, aten.Tensor):
                raise aten.Unsupported("its adapter gives no tensor")
            if recorded.missing:
                return self.unsupported.substitute(result, name, recorded.missing)
            return tracer.follow(result, recorded, name)
        if isinstance(result, tuple | list):
            if not isinstance(recorded, tuple | list) or len(recorded) != len(result):
                raise aten.Unsupported("its adapter gives another number of results")
            return type(result)([self._bound(*pair, name) for pair in zip(result, recorded, strict=True)])
        if isinstance(recorded, aten.Tensor) and result is not None:
            recorded = F.item(recorded.value)
        if not isinstance(recorded, Proxy) or not recorded._origin:
            return result
        number = tracer.proxy(recorded._ref, recorded._type.kind(result), recorded._origin)
        number._text = recorded._text
        return number

    # Without one

    def _without_adapter(self, call: _Call, adapter: python_api.Adapter, problem: aten.Unsupported) -> Any:
        tracer, leaves = self._tracer, leaves_of((call.args, call.kwargs))
        writes = any(written_tensors(ran.op, ran.args, ran.kwargs) for ran in call.ops)
        if self._is_constant(call, leaves):
            with tracer.recording(), private.no_dispatch_modes():
                for tensor in tensors_of(call.result):
                    tracer.bind(tensor, tracer.constant(tensor))
            return call.result
        numbers = [leaf for leaf in leaves if isinstance(leaf, Proxy) and leaf._memory is None]
        if numbers and not isinstance(problem, aten.NoAdapter):  # an adapter may need to know such a number
            for number in numbers:
                tracer.concretize(number, _use_of(call.name))
            args, kwargs = with_real_values((call.args, call.kwargs))
            with contextlib.suppress(aten.Unsupported):
                return self._adapted(call._replace(args=args, kwargs=kwargs), adapter)
        if call.name.startswith("as_strided"):  # torch's own code for it would take any layout for C order
            return self._missing(call, problem)
        if (decomposed := self._decomposed(call)) is not None:
            return decomposed
        if not isinstance(problem, aten.NoAdapter) and not writes:  # or to know some sizes
            for first_axis in (1, 0):
                with contextlib.suppress(aten.Unsupported):
                    return self._with_static_sizes(call, adapter, first_axis)
        is_one_op = len(call.ops) == 1 and call.name.partition(".")[0] in private.name_of(call.ops[0].op)
        if is_one_op or not (call.ops or writes):
            return self._missing(call, problem)
        return self._op_by_op(call, f"torch's decomposition of {call.name}()")

    def _with_static_sizes(self, call: _Call, adapter: python_api.Adapter, first_axis: int) -> Any:
        """Try the adapter with each tensor's sizes fixed, by guards, from an axis on."""
        tracer = self._tracer

        def static(value: Any) -> Any:
            if isinstance(value, list | tuple):
                return [static(item) for item in value]
            if not isinstance(value, aten.Tensor):
                return value
            shape = [*sizes.shape_of(value.value)[:first_axis], *value.value._value.shape[first_axis:]]
            return value.view_or_copy(F.reshape(value.value, shape), contiguous=value.contiguous)

        def narrowed(result: Any, *args: Any, **kwargs: Any) -> Any:
            for tensor in tensors_of((call.args, call.kwargs)):  # before the reshapes, which rely on the guards
                fix_sizes(tracer, tensor, _use_of(call.name), first_axis)
            return adapter(result, *map(static, args), **{key: static(item) for key, item in kwargs.items()})

        return self._adapted(call, narrowed)

    def _is_constant(self, call: _Call, leaves: list[Any]) -> bool:
        """Whether the call gives new tensors that are the same in every run."""
        given = {storage_of(tensor) for tensor in filter(is_tensor, leaves)}
        if any(private.schema_of(ran.op).is_random for ran in call.ops) or call.result is None:
            return False
        with self._tracer.recording():
            is_traced = self._tracer.origin_of(list(map(self._tracer.current, leaves)))
        return not is_traced and given.isdisjoint(filter(None, map(storage_of, tensors_of(call.result))))

    def _decomposed(self, call: _Call) -> Any:
        """The result of tracing torch's own Python code for the call, if it has any that works on proxies."""
        name = call.name.partition(".")[0]
        is_op = isinstance(call.function, private.OpOverload | private.OpOverloadPacket)
        ops = [ran.op for ran in call.ops if private.name_of(ran.op).partition(".")[0] in (name, f"aten::{name}")]
        if name in self._decomposing or any(private.schema_of(op).written for op in ops) or name.endswith("_"):
            return None
        if is_op and (kernel := private.python_kernel(call.function)):
            with self._mode:
                return kernel(*call.args, **call.kwargs)
        with private.no_dispatch_modes():
            body = private.decomposition_of(call.function, ops)
        if body is None or "out" in call.kwargs:
            return None
        with self._attempt(name), self._mode:
            result = body(*call.args, **call.kwargs)
            got, wanted = tensors_of(result), tensors_of(call.result)
            with private.no_function_modes():
                if not got or [(x.dtype, x.shape) for x in got] != [(x.dtype, x.shape) for x in wanted]:
                    raise aten.Unsupported("torch's decomposition gives other types")
            self.unsupported.require_none_new()
            return type(call.result)(got) if isinstance(call.result, tuple | list) else result
        return None

    @contextlib.contextmanager
    def _attempt(self, name: str) -> Iterator[None]:
        """A context whose failure does not end the trace. What it has recorded by then is left unused."""
        tracer = self._tracer
        before = tracer.refusal, tracer.swallowed, tracer.is_decomposing
        self._decomposing.append(name)
        tracer.is_decomposing = True
        try:
            with self.unsupported.attempt():
                yield
        except Exception:
            tracer.refusal, tracer.swallowed = before[:2]
        finally:
            tracer.is_decomposing = before[2]
            self._decomposing.pop()

    def _op_by_op(self, call: _Call, use: str) -> Any:
        """torch's compiled code has read sizes and numbers unseen, so each becomes a guard."""
        self.fix((call.args, call.kwargs), use)
        for ran in call.ops:
            self._record_op(ran, use)
        return call.result

    def fix(self, arguments: Any, use: str) -> None:
        """Guard the numbers, and the sizes of the tensors, that compiled code is given."""
        for leaf in leaves_of(arguments):
            if is_tensor(leaf):
                fix_sizes(self._tracer, private.untransformed(leaf), use)
            else:
                self._tracer.concretize(leaf, use)

    def _record_op(self, ran: OpCall, use: str) -> None:
        tracer, name = self._tracer, private.name_of(ran.op)
        if name in _FRESH:  # as for `torch.Tensor([1, 2])`
            with tracer.recording(), private.no_dispatch_modes():
                tracer.shares_with_numpy(ran.result)
            return
        self.fix((ran.args, ran.kwargs), use)
        call = _Call(ran.op, name.removeprefix("aten::"), ran.args, ran.kwargs, ran.result, [ran])
        result = self._recorded(call, python_api.for_op(call.name))
        for given, made in zip(tensors_of(ran.result), tensors_of(result), strict=True):
            tracer.bind(given, tracer.proxy_of(made))
        self.fix(result, use)

    def _escaped(self, ran: OpCall) -> None:
        """An op that compiled code ran, with no call of torch's Python API round it."""
        if self.is_handling[-1] or not self._tracer.is_watching() or private.name_of(ran.op).startswith("profiler::"):
            return
        if private.name_of(ran.op).startswith(("aten::empty", "aten::new_empty")) and ran.result.numel():
            problem = aten.Unsupported("compiled code may fill its result unseen; call that code in a tm.wrap function")
            with self._tracer.recording():
                self.unsupported.substitute(ran.result, "empty", problem, is_static=True)
        elif private.name_of(ran.op) in _ALIASES:
            self._adapted(_Call(ran.op, "detach", ran.args, {}, ran.result, [ran]), python_api.for_op("detach"))
        else:
            self._record_op(ran, "compiled code")

    def _missing(self, call: _Call, problem: aten.Unsupported) -> Any:
        """Note an op that cannot be traced, and go on, so that the error can list all such ops."""
        tracer = self._tracer
        given = {id(tensor) for tensor in tensors_of((call.args, call.kwargs))}
        written = [x for ran in call.ops for x in written_tensors(ran.op, ran.args, ran.kwargs)]
        storages = set(map(storage_of, written))
        targets = [x for x in tensors_of((call.args, call.kwargs)) if storage_of(x) in storages]
        results = [tensor for tensor in tensors_of(call.result) if id(tensor) not in given]
        with tracer.recording(), private.no_dispatch_modes():
            if not targets and (not results or len(results) < _count(call.result)):
                self.unsupported.note(call.name, problem, None)
            for tensor in targets:
                self.unsupported.overwrite(tensor, call.name, problem)
            for tensor in results:
                self.unsupported.substitute(tensor, call.name, problem)
        return call.result


def _may_be_a_copy(recorded: Any, arguments: list[aten.Tensor]) -> bool:
    """Whether a result is the start of a new Memory in its first argument's family."""
    if not isinstance(recorded, aten.Tensor) or any(recorded.memory is given.memory for given in arguments):
        return False
    return bool(arguments) and recorded.memory.family is arguments[0].memory.family


def _count(result: Any) -> int:
    """How many results a call has."""
    return sum(map(_count, result)) if isinstance(result, tuple | list) else result is not None


def _use_of(name: str) -> str:
    return AS_LENGTH if name == "unbind" else "indexing" if name.endswith("etitem__") else f"{name}()"


@contextlib.contextmanager
def _casts_in_sight() -> Iterator[None]:
    """Autocast would cast each weight only once."""
    is_cached = is_autocasting() and torch.is_autocast_cache_enabled()
    if is_cached:
        torch.set_autocast_cache_enabled(False)
    try:
        yield
    finally:
        if is_cached:
            torch.set_autocast_cache_enabled(True)


def _autocast(arguments: Any, result: Any) -> Any:
    """Autocast gives an op's tensors one dtype, which is that of its result, and leaves float64 alone."""
    floats = [tensor.dtype for tensor in tensors_of(result) if tensor.is_floating_point()]

    def cast(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return type(value)(map(cast, value))
        if isinstance(value, dict):
            return {key: cast(item) for key, item in value.items()}
        is_float = type(value) is aten.Tensor and value.rank and dtypes.kind(value.type.dtype) == "f"
        if not is_float or value.type.dtype == dtypes.FLOAT64:
            return value
        return aten.call("to.dtype", (value, to_numpy_dtype(floats[0])))

    return cast(arguments) if floats else arguments
