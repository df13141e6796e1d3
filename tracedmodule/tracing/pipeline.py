"""The steps of a trace, for every front end: record, tidy, connect the state, and check against the original model."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tracedmodule.graph import finalize, module_base
from tracedmodule.runtime import state as module_state
from tracedmodule.runtime.traced_module import TracedModule, runtime_of
from tracedmodule.tracing import state
from tracedmodule.tracing.replay import Replay
from tracedmodule.tracing.session import Arguments, Session
from tracedmodule.tracing.state_entries import Entries
from tracedmodule.utils.garbage_collection import collector_paused

Record = Callable[[Any, Arguments], state.Calls]


def trace(session: Session, into: TracedModule | None, record: Record = state.record_calls) -> TracedModule:
    """A new model, or `into` with more graphs. After an error, `into` is as it was."""
    with session.leaving_no_mark():
        session.start(into)
        calls = record(session, session.examples)
        with collector_paused():
            _tidy(session, calls)
        entries = Entries(session)
        new_entries = entries.declare(calls.recordings) if calls.state else []
        try:
            if session.options.check:
                _check(session, calls, entries)
            finalize.finish_model(session.traced)
        except BaseException:
            for name in new_entries:
                module_state.remove_entry(session.traced, name)
            raise
    runtime_of(session.traced).mark_verified(module_base.all_modules(session.traced))
    return session.traced


def _tidy(session: Session, calls: state.Calls) -> None:
    for recording in calls.recordings:
        graph, outputs = recording.graph, recording.graph.outputs
        graph.return_expr.set_inputs([*outputs, *recording.state_nodes()])  # so that the new state counts as used
        for scope in recording.tracer.scopes.values():
            scope.drop_unused(every_op=session.drops_unused_ops)
        graph.return_expr.set_inputs(outputs)
        notes = [*recording.tracer.notes, *(state.unread_note(place) for place in calls.unread)]
        graph.signature = graph.signature.replace(notes=tuple(notes))


def _check(session: Session, calls: state.Calls, entries: Entries) -> None:
    """Call the new graphs and the model on the example: once, or for a model with state several times in a row."""
    session.restore()
    first = session.arrays(entries.contents(calls.recordings[0].before, real=True))
    replay = Replay([recording.graph for recording in calls.recordings], first, session.options.tolerance)
    args, kwargs = session.arrays(session.examples)
    replay.check(args, kwargs, session.answer(), session.drawn)
    for examples in () if calls.state else session.doubtful_examples():
        session.restore()
        try:
            answer = session.answer(examples)
        except Exception:  # the model itself does not take them
            continue
        args, kwargs = session.arrays(examples)
        replay.check_later_call(args, kwargs, answer, session.drawn)
    for _ in calls.recordings if calls.state else ():
        try:
            answer = session.answer()
        except Exception:  # the model itself does not take its example again
            return
        if not replay.check_later_call(args, kwargs, answer, session.drawn):
            return
