"""One model with its example: running it on proxies to record a graph, and for real to get its answer.

Each front end has a subclass of `Session`. A trace may record several times, as for a model with state.
"""

from __future__ import annotations

import inspect
import sys
import traceback
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any, NoReturn, TypeAlias

import attrs
import numpy as np

from tracedmodule.errors import TraceError
from tracedmodule.graph import pytree
from tracedmodule.graph.internal_graph import InternalGraph
from tracedmodule.graph.nodes import Node
from tracedmodule.graph.signature import Signature
from tracedmodule.ops import dispatch, dtypes, types
from tracedmodule.ops.views import Family
from tracedmodule.runtime.traced_module import TracedModule
from tracedmodule.tracing import draws
from tracedmodule.tracing.dynamic_shapes import dynamic_axes, relate_sizes
from tracedmodule.tracing.leaves import has_free_order, is_number, map_leaves
from tracedmodule.tracing.module_calls import ModelTracer
from tracedmodule.tracing.proxy import FROM_VALUES, Proxy, input_bit
from tracedmodule.tracing.proxy_cleanup import Leftovers
from tracedmodule.tracing.reachable_state import CONTAINERS, Found, Reach, Spot
from tracedmodule.tracing.snapshot import SavedContainer, Snapshot, located, write_refusal
from tracedmodule.tracing.state_ports import state_after, take_state
from tracedmodule.tracing.state_values import Place, StateValue
from tracedmodule.tracing.tracer import watching

Arguments: TypeAlias = tuple[tuple[Any, ...], dict[str, Any]]


@attrs.frozen
class Options:
    """The options of `tm.trace`."""

    dynamic_shapes: Any = None
    dynamic_scalars: Sequence[str] = ()
    check: bool = True
    tolerance: float | None = None
    expr_check: bool = False
    random: bool = False
    usual_scalars: frozenset[str] = frozenset()  # as `dynamic_scalars`, for those of them that this call has as numbers


@attrs.frozen
class Original:
    """What is traced: `function`, which becomes `method` of a model that is called `name` and copies `holder`.

    `described` is the function whose parameters give the arguments their names.
    """

    holder: Any
    function: Callable[..., Any]
    described: Callable[..., Any]
    method: str
    name: str


class NeedsRealValues(TraceError):
    """The model runs on real values, and fails on proxies."""


@attrs.define
class Recording:
    """One run on proxies. `before` is the state that it took as inputs, and `after` all that it left changed."""

    tracer: ModelTracer
    graph: InternalGraph
    examples: Arguments
    before: dict[Place, StateValue] = attrs.Factory(dict)
    after: dict[Place, StateValue] = attrs.Factory(dict)
    markers: dict[str, dict[int, Any]] = attrs.Factory(dict)  # what `dynamic_shapes` says of each input's axes

    def state_after(self) -> dict[Place, StateValue]:
        return {place: self.after[place] for place in self.before}

    def state_nodes(self) -> list[Node]:
        """The Nodes of the new state, which become outputs."""
        leaves = [leaf for value in self.state_after().values() for leaf in value.leaves.values()]
        return [leaf for leaf in leaves if isinstance(leaf, Node)]


class _WatchedDict(dict[Any, Any]):
    """An argument that notices if the model could see the order of its keys."""

    order_was_seen = False


def _noticing(name: str) -> Callable[[_WatchedDict], Any]:
    def method(self: _WatchedDict) -> Any:
        self.order_was_seen |= len(self) > 1 and watching() is not None
        return getattr(dict, name)(self)

    return method


for _name in ("__iter__", "__reversed__", "keys", "values", "items"):
    setattr(_WatchedDict, _name, _noticing(_name))


class Session:
    """One trace, with its own copies of the examples, and all that it must leave as it was."""

    traced: TracedModule  # the model that gets the graphs; `start` sets it
    drops_unused_ops = False  # also those that might raise
    dynamic_rank = types.MAX_RANK  # only an input's axes before this one may be dynamic

    def __init__(self, original: Original, call: Arguments, options: Options) -> None:
        self.original, self.options = original, options
        self.examples: Arguments = self.copied(call)
        args, kwargs = self.examples
        signature, _ = self.signature(args, kwargs)
        self.reach = self.new_reach(dict(zip(signature.positional, args, strict=False)) | kwargs)
        self.snapshot, self.leftovers = Snapshot(self.reach), Leftovers(self.reach)
        self.recordings: list[Recording] = []
        self.drawn: list[Any] = []  # the results of the latest real run's random draws
        self.is_restored = True

    # What a front end provides

    def is_tensor(self, value: Any) -> bool:
        """Whether this is a real tensor of the model's framework, or a proxy."""
        raise NotImplementedError

    def own_copy(self, example: Any) -> Any:
        """A copy. The model gets one for each place, so it can neither change one nor find that two are one."""
        raise NotImplementedError

    def as_array(self, tensor: Any) -> Any:
        return tensor

    def new_reach(self, arguments: Mapping[str, Any]) -> Reach:
        return Reach(self.original.function, arguments)

    def start(self, into: TracedModule | None) -> None:
        """Copy the model's modules and weights into `traced`, or match them with those of `into`."""
        raise NotImplementedError

    def new_tracer(self) -> ModelTracer:
        raise NotImplementedError

    def intercepting(self, tracer: ModelTracer) -> AbstractContextManager[Any]:
        """A context in which the model's calls reach the tracer."""
        raise NotImplementedError

    def run_original(self, examples: Arguments | None = None) -> Any:
        """Call the model for real. This may change its state."""
        args, kwargs = examples or self.examples
        self.is_restored = False
        with draws.real_run(self.reach) as self.drawn:
            return self.original.function(*args, **kwargs)

    # Real runs

    def copied(self, value: Any) -> Any:
        return map_leaves(value, self.own_copy, self.is_tensor)

    def arrays(self, value: Any) -> Any:
        """Arguments or a result as a traced module has them. They are copies, which no later run can change."""
        return map_leaves(value, lambda tensor: self.as_array(self.own_copy(tensor)), self.is_tensor)

    def answer(self, examples: Arguments | None = None) -> Any:
        """The original model's answer, as a traced module gives it."""
        return self.arrays(self.run_original(examples))

    def doubtful_examples(self) -> list[Arguments]:
        """Other examples to replay, for which the model may take a path that the trace was kept from seeing."""
        return []

    def varied(self, examples: Arguments) -> Arguments:
        """Examples of the same sizes with other values, which the model is likely to take as well."""
        random = np.random.default_rng(0)

        def vary(array: Any) -> Any:
            if dtypes.kind(array.dtype) not in dtypes.INEXACT:
                return np.flip(array)
            return (array * 0.75 + random.uniform(0, 0.25, array.shape)).astype(array.dtype)

        varied: Arguments = self.copied(map_leaves(self.arrays(examples), vary))
        return varied

    def sizes_in(self, examples: Arguments) -> list[tuple[int, int | None]]:
        """Each different size of the examples' axes, but for 0. Where a tensor has it twice, also each such axis."""
        shapes = [tuple(tensor.shape) for tensor in self.signature(*examples)[1]]
        sizes = sorted({size for shape in shapes for size in shape if size})
        twice = {(size, axis) for shape in shapes for axis, size in enumerate(shape) if size and shape.count(size) > 1}
        return [*((size, None) for size in sizes), *sorted(twice)]

    def resized(self, examples: Arguments, size: int, new_size: int, only_axis: int | None) -> Arguments:
        """Examples in which each axis of this size is cut or repeated, or only the one with this number."""

        def resize(array: Any) -> Any:
            for axis in np.flatnonzero(np.array(array.shape) == size):
                if only_axis in (None, axis):
                    array = np.take(array, range(new_size), axis, mode="wrap")
            return array

        resized: Arguments = self.copied(map_leaves(self.arrays(examples), resize))
        return resized

    def places_of_written_arrays(self) -> list[Place]:
        """The places that hold an array which one real call changes."""
        self.restore()
        if self.snapshot.arrays:
            with suppress(Exception):  # the caller has an error to report
                self.run_original()
        changed = {id(saved.value) for saved in self.snapshot.arrays if saved.changed()}
        self.restore()
        return self.snapshot.places_of(lambda value: id(value) in changed) if changed else []

    def restore(self) -> None:
        """Put the model back as it was before the trace."""
        self.snapshot.restore()
        self.is_restored = True

    def refuse_change(self, changed: Callable[[], bool], message: str) -> NoReturn:
        """Refuse the model, at the line at which a real run makes `changed()` true."""
        self.restore()
        line = self.snapshot.line_that_changes(changed, self.run_original)
        raise located(message, line or self.reach.line())

    @contextmanager
    def leaving_no_mark(self) -> Iterator[None]:
        """Restore the model afterwards. A failure also leaves nothing in a model that was being added to."""
        try:
            yield
        except BaseException:
            self.leftovers.take_back()
            self.discard(*self.recordings)
            raise
        finally:
            self.restore()

    # Runs on proxies

    def signature(self, args: Any, kwargs: Any) -> tuple[Signature, list[Any]]:
        return Signature.of(self.original.described, args, kwargs, self.is_tensor)

    def discard(self, *recordings: Recording) -> None:
        for recording in recordings:
            if scope := recording.tracer.scopes.get(recording.graph):
                recording.tracer.discard(scope)
        self.recordings = [kept for kept in self.recordings if not any(kept is gone for gone in recordings)]

    def record(
        self, examples: Arguments | None = None, state: Sequence[Place] = (), unguarded: Collection[Spot] = ()
    ) -> Recording:
        """A new graph of `traced`, from one run on proxies. The model keeps what that run changes, in real values.

        The values at the places of `state` become inputs.
        Branches on equality at the spots `unguarded` get no guard.
        """
        tracer = self.new_tracer()
        tracer.unguarded = unguarded
        recording = Recording(tracer, tracer.enter(self.traced, self.original.method).graph, examples or self.examples)
        self.recordings.append(recording)
        try:
            arguments = self._run_on_proxies(recording, state)
        except Exception as error:
            self._explain(recording, error)
        for place, value in recording.after.items():
            place.set(value.real)
        if refusal := tracer.refusal or tracer.swallowed:
            raise refusal
        for saved in self.snapshot.unchangeable:
            if saved.changed():
                self.refuse_change(saved.changed, saved.refusal())
        for copy in arguments:
            if copy.changed():
                self._refuse_write_to_argument(copy)
        return recording

    def _run_on_proxies(self, recording: Recording, state: Sequence[Place]) -> list[SavedContainer]:
        """Gives the model's copies of the containers among its arguments, as they were before."""
        tracer, containers = recording.tracer, list[Any]()
        try:
            with dispatch.interpreting(tracer):
                with tracer.recording():
                    signature, (args, kwargs) = self._inputs(recording, containers)
                    recording.before = {place: take_state(tracer, place) for place in state}
                    mutable = [Found(held, "an argument", True) for held in containers if isinstance(held, CONTAINERS)]
                    arguments = list(map(SavedContainer, mutable))
                    start = self.snapshot if self.is_restored and not state else Snapshot(self.reach)
                self.is_restored = False
                tracer.caller = sys._getframe()
                with self.intercepting(tracer), draws.run_on_proxies(self.reach):
                    result = self.original.function(*args, **kwargs)
                with tracer.recording():
                    signature = signature.replace(ordered=self._order_matters(signature, containers))
                    tracer.finish(signature, result)
                    recording.after = state_after(tracer, start, state)
        finally:
            tracer.running, tracer.caller = False, None
            self.leftovers.release()
        return arguments

    def _refuse_write_to_argument(self, copy: SavedContainer) -> NoReturn:
        self.restore()
        self.run_original()
        for saved in self.snapshot.unchangeable:
            if saved.changed():
                self.refuse_change(saved.changed, saved.refusal())
        raise located(copy.refusal(), self.reach.line())

    def _inputs(self, recording: Recording, containers: list[Any]) -> tuple[Signature, Arguments]:
        """The signature, and the arguments with each input of the graph in them. Their `containers` are copies."""
        tracer = recording.tracer

        def watched(copied: Any) -> Any:
            containers.append(_WatchedDict(copied) if type(copied) is dict else copied)
            return containers[-1]

        def new_input(example: Any) -> Any:
            return tracer.unconnected(self.own_copy(example))

        args = map_leaves(recording.examples[0], new_input, self.is_tensor, watched)
        kwargs = {
            name: map_leaves(value, new_input, self.is_tensor, watched) for name, value in recording.examples[1].items()
        }
        args, kwargs = self._with_dynamic_scalars(tracer, args, kwargs)
        signature, leaves = self.signature(args, kwargs)
        proxies: list[Proxy] = list(map(tracer.proxy_of, leaves))
        tracer.input_names = signature.input_names()
        ranks = [len(getattr(proxy.type, "shape", ())) for proxy in proxies]
        markers = dynamic_axes(signature, ranks, self.options.dynamic_shapes)
        for number, (name, proxy, dynamic) in enumerate(zip(tracer.input_names, proxies, markers, strict=True)):
            axes = [axis for axis in dynamic if axis < self.dynamic_rank]
            family = Family(frozen=write_refusal(f"its input {name}"))
            tracer.connect(proxy, name, axes, input_bit(number) | FROM_VALUES, family)
        recording.markers = dict(zip(tracer.input_names, markers, strict=True))
        relate_sizes(proxies, markers)
        return signature, (args, kwargs)

    def _with_dynamic_scalars(self, tracer: ModelTracer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
        """The arguments, with a proxy for each Python number that `dynamic_scalars` names."""
        if not self.options.dynamic_scalars and not self.options.usual_scalars:
            return args, kwargs
        signature, _ = self.signature(args, kwargs)
        positional = dict(zip(signature.positional, args, strict=False))
        values = {**signature.defaults, **positional, **kwargs}
        usual = [name for name in sorted(self.options.usual_scalars) if _numbers_in(values.get(name))]
        for name in (*self.options.dynamic_scalars, *usual):
            given = positional if name in positional else kwargs
            if name not in given and name not in signature.defaults:
                raise TraceError(f"dynamic_scalars names {name!r}, but the arguments are {list(signature.arguments)}")
            value = given.get(name, signature.defaults.get(name))
            if not _numbers_in(value):
                raise TraceError(
                    f"dynamic_scalars names {name!r}, which is {pytree.describe(value)} and not a Python number"
                )
            given[name] = map_leaves(value, tracer.unconnected, is_number)
        return tuple(positional.values()), kwargs

    def _order_matters(self, signature: Signature, containers: list[Any]) -> bool:
        """Whether the model could see the order of a dict's keys, or of its keyword arguments.

        A mapping of another class cannot be watched, so its order counts as seen.
        """
        if any(held.order_was_seen if type(held) is _WatchedDict else has_free_order(held) for held in containers):
            return True
        return len(signature.unnamed) > 1 and _takes_any_keyword(self.original.described)

    def _explain(self, recording: Recording, error: Exception) -> NoReturn:
        """Raise the reason that the run on proxies failed: a refusal, the model's own error, or a proxy's limits."""
        if refusal := recording.tracer.refusal:
            raise refusal from refusal.__cause__
        self.restore()
        self.leftovers.take_back()
        try:
            self.run_original(recording.examples)
        except Exception as own:
            raise (error if type(error) is type(own) else own) from error.__cause__
        line = self.reach.line(reversed(list(traceback.walk_tb(error.__traceback__))))
        message = f"this works on real values, but not on traced ones ({error!r}). Move it into a tm.wrap function"
        raise NeedsRealValues(f"{line}: {message}") from error


def _numbers_in(value: Any) -> list[Any]:
    return pytree.flatten(value, is_number, opaque=True)[1]


def _takes_any_keyword(function: Any) -> bool:
    try:
        return any(p.kind is p.VAR_KEYWORD for p in inspect.signature(function).parameters.values())
    except ValueError:  # a C function that does not describe itself
        return False
