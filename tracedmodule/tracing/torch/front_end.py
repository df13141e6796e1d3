"""From a torch model to a checked TracedModule: the attempts that a trace makes, from the most general one on."""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from tracedmodule.errors import TraceError
from tracedmodule.runtime.traced_module import TracedModule
from tracedmodule.tracing import pipeline, state
from tracedmodule.tracing.fingerprints import fingerprints
from tracedmodule.tracing.leaves import has_free_order, map_leaves
from tracedmodule.tracing.replay import ReplayDiffers
from tracedmodule.tracing.session import Arguments, NeedsRealValues, Options, Recording
from tracedmodule.tracing.snapshot import located, state_refusal
from tracedmodule.tracing.torch.exported_program import ExportedProgram
from tracedmodule.tracing.torch.guard_wording import Rewording, reworded
from tracedmodule.tracing.torch.input_sizes import fix_input_sizes
from tracedmodule.tracing.torch.scripted import SCRIPTED, trace_scripted
from tracedmodule.tracing.torch.session import LayersDiffer, TorchSession
from tracedmodule.tracing.torch.size_one import cover_size_one, with_size_one
from tracedmodule.tracing.torch.tensors import leaves_of

OLDEST_TORCH = (2, 4)
_NO_SUBCLASS = "Creating a new Tensor subclass"  # what torch 2.4 says under any dispatch mode


def trace_torch(model: Any, call: Arguments, options: Options, into: TracedModule | None) -> TracedModule:
    """Trace into a new model, or as more graphs of `into`."""
    if tuple(map(int, re.findall(r"\d+", torch.__version__)[:2])) < OLDEST_TORCH:
        raise TraceError(f"tracing needs torch {'.'.join(map(str, OLDEST_TORCH))} or later, not {torch.__version__}")
    if isinstance(model, SCRIPTED) and into is None and options.dynamic_shapes is None:
        return trace_scripted(model, call, options)
    session = _session(model, call, options)
    first_error: TraceError | None = None
    while True:
        try:
            return pipeline.trace(session, into, functools.partial(_record, earlier_error=first_error))
        except LayersDiffer:
            continue
        except (ReplayDiffers, NeedsRealValues) as error:
            first_error = first_error or error
            if not _give_up_something(session, error):
                raise first_error from first_error.__cause__
        except RuntimeError as error:
            if _NO_SUBCLASS not in str(error):
                raise
            raise TraceError(
                f"torch {torch.__version__} cannot run as_subclass in a trace. Use a newer torch"
            ) from error


def original_answer(model: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """The model's own result for these inputs, in the form that its trace gives it. The model is left as it was."""
    session = _session(model, (tuple(args), dict(kwargs)), Options())
    with session.leaving_no_mark():
        return session.answer()


def _session(model: Any, call: Arguments, options: Options) -> TorchSession:
    if isinstance(model, torch.export.ExportedProgram):
        if not any(call) and model.example_inputs:
            call = model.example_inputs
        model = ExportedProgram(model, *call)
    return TorchSession(model, call, options)


def _give_up_something(session: TorchSession, error: TraceError) -> bool:
    """Make the next attempt less general, if that might help: first no departures, and then fewer dynamic sizes."""
    if session.departures.taken and session.departures.allowed:
        session.departures.allowed = False
        return True
    if not session.dynamic_rank or session.options.dynamic_shapes is not None:
        return False
    session.dynamic_rank = 1 if session.dynamic_rank > 1 else 0
    return isinstance(error, NeedsRealValues)


def _record(session: TorchSession, examples: Arguments, earlier_error: TraceError | None) -> state.Calls:
    calls = state.record_calls(session, examples)
    _require_nothing_escaped(session, calls)
    analysis = reworded(calls.recordings[0])
    if analysis.compared and not (calls.state or calls.caches) and session.may_hold_a_cache(calls.recordings[0]):
        calls, analysis = _with_cache_filled(session, calls, analysis.compared) or (calls, analysis)
    if calls.state:
        calls = with_size_one(session, calls)
    for recording in calls.recordings:
        if recording.graph.signature.ordered and not calls.state and _ignores_order(session, recording):
            recording.graph.signature = recording.graph.signature.replace(ordered=False)
        if recording is not calls.recordings[0] or (not calls.state and cover_size_one(session, recording, analysis)):
            analysis = reworded(recording)
        analysis.drop_looser_limits()
        fix_input_sizes(recording, analysis)
        if session.dynamic_rank <= 1:
            sizes = "every size but the first" if session.dynamic_rank else "every size"
            recording.tracer.notes[f"the trace fixed {sizes} of each input, because at {earlier_error}"] = None
    return calls


def _require_nothing_escaped(session: TorchSession, calls: state.Calls) -> None:
    """A tensor from out of sight is a constant only if the next call is given that very tensor.

    Otherwise another thread or compiled code has made it, or the first call has left it outside the model.
    """
    first: Any = calls.recordings[0].tracer
    session.restore()
    survivors = [] if calls.state or calls.unread else first.traced_survivors()
    if not first.unexplained and not survivors:
        return
    again = session.record(calls.recordings[0].examples)
    session.discard(again)
    session.restore()
    second: Any = again.tracer
    kept = {id(tensor) for tensor in (*survivors, *second.traced_survivors())}
    session.leftovers.take_back(lambda value: any(id(leaf) in kept for leaf in leaves_of(value)))
    known = session.explained = {id(tensor) for tensor, _ in first.unexplained}
    for tensor, line in second.unexplained:
        if id(tensor) in kept:
            raise located(state_refusal("a variable outside its modules", "later calls read it"), line)
        if id(tensor) not in known:
            raise located(
                "this line uses a tensor that was made out of the trace's sight, as in another thread or by compiled "
                "code. Make it in the model's own thread, or in a tm.wrap function",
                line,
            )


def _with_cache_filled(
    session: TorchSession, calls: state.Calls, fixed: set[Any]
) -> tuple[state.Calls, Rewording] | None:
    """Sizes may be fixed only because a cache is warm for the example. The path that fills it is the general one."""
    args, kwargs = session.examples
    signature, tensors = session.signature(args, kwargs)
    names = {id(tensor): name for tensor, name in zip(tensors, signature.input_names(), strict=True)}

    def doubled(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.repeat([2 if (names[id(tensor)], axis) in fixed else 1 for axis in range(tensor.dim())])

    examples = map_leaves(session.examples, doubled, session.is_tensor)
    count = len(session.recordings)
    with contextlib.suppress(Exception):  # the model's own way of saying that those sizes cannot change
        session.restore()
        session.run_original(examples)
        if session.snapshot.changed_places():
            filled = state.record_calls(session, examples)
            analysis = reworded(filled.recordings[0])
            if filled.caches and not filled.state and not fixed & analysis.compared:
                session.discard(*calls.recordings)
                return filled, analysis
    session.discard(*session.recordings[count:])
    return None


def _ignores_order(session: TorchSession, recording: Recording) -> bool:
    """Whether the model makes the same graph when the keys of each mapping among its arguments come in another order.

    Reversing them leaves a middle key in its place, so they are rotated too.
    """
    lengths: set[int] = set()

    def reordered(order: Callable[[list[Any]], list[Any]]) -> Arguments:
        def reorder(copied: Any) -> Any:
            for key in order(list(copied)) if has_free_order(copied) else ():
                copied[key] = copied.pop(key)
                lengths.add(len(copied))
            return copied

        examples: Arguments = map_leaves(recording.examples, lambda leaf: leaf, session.is_tensor, reorder)
        return examples

    def is_same(order: Callable[[list[Any]], list[Any]]) -> bool:
        session.restore()
        count = len(session.recordings)
        try:
            return fingerprints(session.record(reordered(order)).graph)[0] == fingerprints(recording.graph)[0]
        except Exception:  # the model's way of saying that the order matters
            return False
        finally:
            session.discard(*session.recordings[count:])

    return is_same(lambda keys: keys[::-1]) and (lengths <= {2} or is_same(lambda keys: keys[1:] + keys[:1]))
