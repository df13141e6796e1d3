"""Finding a model's state: what one call writes, and a later one reads.

A first recording shows which attributes a call changes. Those that only cache what sizes and weights decide, and those
that nothing reads, are put back before each recording. The rest become inputs and outputs, and the model is recorded
call after call, until a call repeats an earlier one and no counter can make a later one differ.
"""

from __future__ import annotations

import contextlib
import operator
from collections import Counter, deque
from collections.abc import Sequence
from typing import Any, NoReturn

import attrs

from tracedmodule.errors import TracedModuleError, TraceError
from tracedmodule.graph.module_base import graphs_of
from tracedmodule.graph.nodes import Node
from tracedmodule.ops.types import SCALAR_TYPES
from tracedmodule.runtime.comparison import difference
from tracedmodule.tracing.fingerprints import fingerprints
from tracedmodule.tracing.proxy import FROM_VALUES, SIZED_BY_VALUES, input_bit
from tracedmodule.tracing.reachable_state import Spot
from tracedmodule.tracing.replay import run_graph
from tracedmodule.tracing.session import Arguments, Recording, Session
from tracedmodule.tracing.snapshot import state_refusal
from tracedmodule.tracing.state_entries import Entries
from tracedmodule.tracing.state_ports import SHARES_MEMORY
from tracedmodule.tracing.state_values import Place, StateValue, last_attribute

MAX_CALLS = 16  # that are followed
_UNREAD = "no traced call reads, and so the trace leaves out, what the model writes to "


@attrs.define
class Calls:
    """The recordings that a trace keeps. `state` has the places whose values they take and give."""

    recordings: list[Recording]
    state: list[Place] = attrs.Factory(list)
    caches: list[Place] = attrs.Factory(list)
    unread: list[Place] = attrs.Factory(list)


def record_calls(session: Session, examples: Arguments) -> Calls:
    """Record the model as often as its state needs."""
    return _Search(session, examples).calls()


def have_one_form(one: Calls, other: Calls) -> bool:
    """Whether the graphs of each can go on from the state that those of the other leave."""

    def forms(calls: Calls) -> set[tuple[Place, _Form]]:
        ends = (end for recording in calls.recordings for end in (recording.before, recording.state_after()))
        return {(place, _Form(value.structure)) for end in ends for place, value in end.items()}

    return forms(one) == forms(other)


def unread_note(place: Place) -> str:
    return f"{_UNREAD}{place.path}"


class _Search:
    def __init__(self, session: Session, examples: Arguments) -> None:
        self._session, self._examples = session, examples
        own = [recording.graph for recording in session.recordings]
        self._earlier = [graph for graph in graphs_of(session.traced) if graph not in own]
        self._entries = Entries(session) if self._earlier else None
        self._known = self._entries.known_places() if self._entries else []  # the state of the earlier traces
        self._state, self._caches, self._unread = list(self._known), list[Place](), list[Place]()
        self._unguarded: set[Spot] = set()

    def calls(self) -> Calls:
        first = self._first()
        if first is not None and first.after:
            self._classify(first)
            first = None
        recordings = [first] if first else self._without_unread(self._follow() if self._state else [])
        if not first and not self._state:
            self._session.discard(*recordings)
            self._session.restore()
            recordings = [self._record()]
        self._require_told_apart(recordings)
        if self._earlier:
            self._require_earlier_traces_hold(recordings[0])
            recordings += self._for_known_forms(recordings)
        return Calls(recordings, self._state, self._caches, self._unread)

    def _record(self, state: Sequence[Place] = ()) -> Recording:
        return self._session.record(self._examples, state, self._unguarded)

    def _first(self) -> Recording | None:
        """A recording without state, if there can be one. A bare array that is written in place prevents it."""
        session = self._session
        session.restore()
        if self._known:
            return None
        try:
            return self._record()
        except TraceError:
            session.discard(session.recordings[-1])
            self._state = session.places_of_written_arrays()
            if not self._state:
                raise
        return None

    # Caches

    def _classify(self, first: Recording) -> None:
        """Divide the changed places into caches, lists that are only added to, and what may be state."""
        session = self._session
        second = self._record()
        places = list(first.after | second.after)
        steady = [place for place in places if _is_steady(first.after.get(place), second.after.get(place))]
        if steady and self._only_saves_work(first, second, steady):
            self._caches = steady
        session.discard(first, second)
        self._unread = [place for place in places if place not in self._caches and self._is_a_log(place)]
        self._state = [place for place in places if place not in (*self._caches, *self._unread)]

    def _only_saves_work(self, filling: Recording, using: Recording, places: list[Place]) -> bool:
        """Whether the call that fills these places gives, for every input, what the calls that use them give."""
        if fingerprints(filling.graph, values_only=True)[0].key != fingerprints(using.graph, values_only=True)[0].key:
            return False
        filled, used = _claims_by_spot(filling), _claims_by_spot(using)
        key_tests = {spot for spot, claims in used.items() if claims != filled.get(spot)}
        depends_on_sizes = any(filling.after[place].origin >= input_bit(0) for place in places)
        if depends_on_sizes and not key_tests and not all(place in using.after for place in places):
            return False  # later calls go on using the first call's sizes
        if self._remembers_sizes() if key_tests else depends_on_sizes and self._reads(places):
            return False
        for examples in (self._session.varied(self._examples), self._examples):
            args, kwargs = self._session.arrays(examples)
            with contextlib.suppress(TracedModuleError):
                first, later = (run_graph(recording.graph, args, kwargs) for recording in (filling, using))
                if difference(first, later, self._session.options.tolerance):
                    return False
                self._unguarded = key_tests
                return True
        return False

    def _reads(self, places: list[Place]) -> bool:
        """Whether a call uses what these places hold before it sets them."""
        self._session.restore()
        old_value = _Log()
        with contextlib.suppress(Exception):
            for place in places:
                place.set(old_value)
            self._session.run_original(self._examples)
            return old_value.was_read
        return True

    def _remembers_sizes(self) -> bool:
        """Whether an answer depends on the sizes of the call before, as when a table's rows depend on its length."""
        session = self._session
        session.restore()
        expected = session.answer(self._examples)
        for size, axis in session.sizes_in(self._examples):
            for new_size in (size * 2, size // 2):
                session.restore()
                other = session.resized(self._examples, size, new_size, axis)
                with contextlib.suppress(Exception):  # the model does not take that size, or not in this order
                    answers = [session.answer(examples) for examples in (other, self._examples, other)]
                    if difference(answers[1:], [expected, answers[0]], session.options.tolerance):
                        return True
                    break
        return False

    # What nothing reads

    def _is_a_log(self, place: Place) -> bool:
        """Whether this is a list that the model adds to, and does nothing else with."""
        session, log = self._session, _Log()
        if not place.is_contents or not isinstance(place.holder, list | deque):
            return False
        session.restore()
        holders = session.snapshot.places_of(lambda value: value is place.holder)
        for holder in holders:
            holder.set(log)
        with contextlib.suppress(Exception):
            for _ in range(2):
                session.run_original(self._examples)
            return bool(holders) and not log.was_read and all(holder.get() is log for holder in holders)
        return False

    def _without_unread(self, recordings: list[Recording]) -> list[Recording]:
        """Leave out of the state each place that makes no difference to any result."""
        self._require_no_shared_writes(recordings)
        read = _paths_read(recordings)
        results = _results(recordings)
        for place in list(self._state):
            paths = {path for recording in recordings for path in recording.before[place].leaves}
            if place in self._known or paths & read:
                continue
            self._state.remove(place)
            self._unread.append(place)
            others = self._follow()
            if _results(others) == results:
                recordings, others = others, recordings
            else:
                self._state.append(self._unread.pop())
            self._session.discard(*others)
        return recordings

    # State

    def _follow(self) -> list[Recording]:
        """A recording for each different call, from the model's first state on."""
        session = self._session
        session.restore()
        first_values = {place: place.get() for place in (*self._caches, *self._unread)}
        recordings: dict[Any, Recording] = {}
        has_repeated = False
        for _ in range(MAX_CALLS):
            for place, value in first_values.items():
                place.set(value)
            count = len(session.recordings)
            try:
                recording = self._record(self._state)
            except Exception:
                if not has_repeated:
                    raise
                session.discard(*session.recordings[count:])  # that call will get a GuardError
                return list(recordings.values())
            if new := [place for place in recording.after if place not in first_values and place not in self._state]:
                whole = {id(place.holder) for place in new if place.is_contents}
                self._state = [*(place for place in self._state if id(place.holder) not in whole), *new]
                session.discard(recording, *recordings.values())
                return self._follow()
            if recordings.setdefault(_identity(recording), recording) is not recording:
                session.discard(recording)
                has_repeated = True
                if not _may_turn(recording):
                    break
        for place in [] if has_repeated else self._state:
            forms = [earlier.before[place].structure for earlier in recordings.values()]
            if recording.after[place].structure not in forms:
                self._refuse(place, f"it has a new length or form after each of {MAX_CALLS} calls")
        return list(recordings.values())

    def _require_told_apart(self, recordings: list[Recording]) -> None:
        """A traced module chooses a graph by the tensors, numbers and strings that its state holds."""
        for place in self._state:
            forms: dict[Any, tuple[Any, ...]] = {}
            for value in (end[place] for recording in recordings for end in (recording.before, recording.after)):
                if forms.setdefault((*value.leaves, *value.strings().items()), value.structure) != value.structure:
                    self._refuse(place, "its values differ in something other than tensors, numbers and strings")

    def _require_no_shared_writes(self, recordings: list[Recording]) -> None:
        """Each entry gets memory of its own, so a later call's write to one would not reach the other."""
        values = (value for recording in recordings for value in recording.before.values())
        written = {path for value in values for path, family in value.families.items() if family.writes}
        for recording in recordings:
            counts = Counter(family for value in recording.after.values() for family in value.families.values())
            for place, value in recording.state_after().items():
                families = [family for path, family in value.families.items() if path in written]
                if any(counts[family] > 1 or family.serial == 0 for family in families):
                    self._refuse(place, SHARES_MEMORY)

    def _refuse(self, place: Place, reason: str) -> NoReturn:
        """Refuse the model, at the line that writes to a place."""
        session = self._session
        saved = next(saved for saved in session.snapshot.containers if saved.value is place.holder)
        session.refuse_change(lambda: place in saved.places(operator.is_not), state_refusal(place.path, reason))

    # Adding to earlier traces

    def _require_earlier_traces_hold(self, recording: Recording) -> None:
        """They have taken as fixed whatever was not their state, and have not kept what they never read."""
        session, notes = self._session, {note for graph in self._earlier for note in graph.signature.notes}
        earlier_names = session.reach.names_used_by({"forward", *(graph.method for graph in self._earlier)})
        for place in (*self._state, *self._unread):
            is_as_before = place in self._known or (place in self._unread and unread_note(place) in notes)
            if not is_as_before and last_attribute(place.path) in earlier_names:
                self._refuse(place, "an earlier trace may have taken it as fixed. Trace this call first, and add that")
        if session.original.method in (graph.method for graph in self._earlier) or not notes:
            return
        names = session.reach.names_used_by({session.original.method})
        written = {unread_note(place) for place in recording.after}
        for path in sorted(note.removeprefix(_UNREAD) for note in notes - written if note.startswith(_UNREAD)):
            if last_attribute(path) in names:
                raise TraceError(
                    f"{session.original.method} may read {path}, which the earlier traces write and do not keep. "
                    "Return that value from the call that computes it"
                )

    def _for_known_forms(self, recordings: list[Recording]) -> list[Recording]:
        """More recordings, for the other kinds of state that the earlier traces can leave."""
        assert self._entries is not None
        session, found = self._session, {_identity(recording): recording for recording in recordings}
        for values in self._entries.known_forms(self._known):
            session.restore()
            for place, value in values.items():
                place.set(value)
            count = len(session.recordings)
            with contextlib.suppress(Exception):  # a call in that state then gets a GuardError
                recording = self._record(self._state)
                is_complete = recording.after.keys() <= {*self._state, *self._caches, *self._unread}
                if is_complete and found.setdefault(_identity(recording), recording) is recording:
                    continue
            session.discard(*session.recordings[count:])
        return list(found.values())[len(recordings) :]


class _Log:
    """Stands for a list or another value, and notices any use but adding to it or printing it."""

    was_read = False

    def append(self, item: Any) -> None:
        pass

    extend = append

    def __getattr__(self, name: str) -> Any:
        self.was_read = True
        raise AttributeError(name)

    def __len__(self) -> int:
        self.was_read = True
        return 0

    def __eq__(self, other: object) -> bool:
        self.was_read = True
        return False


def _may_turn(recording: Recording) -> bool:
    """Whether a later call may take another branch, since it tests state in which a number or a size moves on."""

    def outline(value: StateValue) -> list[Any]:
        return [leaf if type(leaf) in SCALAR_TYPES else tuple(leaf.shape) for leaf in value.examples.values()]

    tests_state = any(assumption.origin & SIZED_BY_VALUES for assumption in recording.tracer.assumptions.values())
    return tests_state and any(
        outline(old) != outline(recording.after[place]) for place, old in recording.before.items()
    )


def _is_steady(first: StateValue | None, second: StateValue | None) -> bool:
    """Whether a call leaves there what only sizes and weights decide, and the next call leaves the same."""
    if first is None or first.origin & FROM_VALUES:
        return False
    if second is None:
        return True
    is_same = first.structure == second.structure and difference(second.examples, first.examples, 0.0) is None
    return is_same and not second.origin & FROM_VALUES


def _claims_by_spot(recording: Recording) -> dict[Spot, list[str]]:
    claims: dict[Spot, list[str]] = {}
    for assumption in recording.tracer.assumptions.values():
        claims.setdefault(assumption.spot, []).append(assumption.claim)
    return claims


def _outputs(recording: Recording) -> dict[str, Any]:
    """The new state's leaves by their paths: Nodes, and numbers that are the same for every input."""
    return {path: leaf for place in recording.before for path, leaf in recording.after[place].leaves.items()}


def _identity(recording: Recording) -> Any:
    """Equal for two recordings that take the same kinds of state, and do the same."""
    outputs = _outputs(recording)
    result, written = fingerprints(recording.graph, recording.state_nodes())
    numbers = [repr(leaf) for leaf in outputs.values() if not isinstance(leaf, Node)]
    kinds = [(path, node.type) for value in recording.before.values() for path, node in value.leaves.items()]
    forms = [_Form(value.structure) for value in recording.before.values()]
    return result, *written, *outputs, *numbers, *kinds, *forms


class _Form:
    """A structure as part of a dict's key."""

    def __init__(self, structure: tuple[Any, ...]) -> None:
        self._structure = structure

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Form) and self._structure == other._structure

    def __hash__(self) -> int:
        return len(self._structure)


def _results(recordings: list[Recording]) -> list[int]:
    """What the calls give, each different one once."""
    return list(dict.fromkeys(fingerprints(recording.graph)[0].key for recording in recordings))


def _paths_read(recordings: list[Recording]) -> set[str]:
    """The leaves of the state that a result, a guard or the computing of new state needs."""
    read: set[str] = set()
    for recording in recordings:
        inputs = {path: node for value in recording.before.values() for path, node in value.leaves.items()}
        written = [leaf for path, leaf in _outputs(recording).items() if leaf is not inputs.get(path)]
        result, others = fingerprints(recording.graph, [leaf for leaf in written if isinstance(leaf, Node)])
        names = result.inputs.union(*(fingerprint.inputs for fingerprint in others))
        read |= {path for path, node in inputs.items() if node.name in names}
    return read
