"""Observers see each event once, in order, and cannot disturb a run."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tracedmodule as tm
from tests.models import X, assert_same, traced_net

F = tm.functional


class Log(list):
    def start(self, event):
        self.append(f"<{event.name}")
        return event.id

    def end(self, event, context):
        self.append(f"{event.name}>" if context == event.id else "another event's context")

    def __str__(self):
        return " ".join(self)


@pytest.fixture
def traced():
    return tm.trace_module(tm.nn.Sequential(tm.nn.ReLU(), tm.nn.Identity(), F.tanh), X)


@pytest.mark.parametrize("backend", ["numpy", "torch", "onnxruntime"])
def test_events_nest_on_every_backend(traced, backend):
    pytest.importorskip(backend)
    log = Log()
    with tm.observe(log.start, log.end), tm.record("step"):
        result = traced.with_backend(backend)(X)
    traced(X)
    assert str(log) == "<step <Sequential <ReLU <relu relu> ReLU> <Identity Identity> <tanh tanh> Sequential> step>"
    assert_same(result, np.tanh(X.clip(0)))


def test_module_events_have_paths_values_and_their_own_ids():
    traced, events, bare = traced_net(), [], []
    with tm.observe(events.append, scopes={"module"}, needs_inputs=True, needs_outputs=True), tm.observe(bare.append):
        traced(X)
    traced(-X)
    assert [event.qualname for event in events] == [""] + [f"blocks.{i}{p}" for i in "010" for p in ("", ".project")]
    assert_same((events[1].inputs, events[1].outputs), ([X], [traced.blocks[0](X)]))
    assert {event.thread_id for event in events} == {threading.get_ident()}
    assert len({event.id for event in bare}) == len(bare)
    assert [event.id for event in bare if event.scope == "module"] == [event.id for event in events]
    assert {(event.inputs, event.outputs) for event in bare} == {(None, None)}


def test_every_end_fires_when_an_op_raises():
    traced = tm.trace_module(tm.nn.Sequential(tm.nn.Embedding(3, 2)), np.array([0, 1]))
    log, outputs = Log(), []
    keep = tm.observe(None, lambda event, _: outputs.append(event.outputs), scopes="op", needs_outputs=True)
    with tm.observe(log.start, log.end), keep, pytest.raises(IndexError, match="index 7"), tm.record("step"):
        traced(np.array([7]))
    assert str(log) == "<step <Sequential <Embedding <embedding embedding> Embedding> Sequential> step>"
    assert outputs == [None]


def test_observers_error_is_logged_and_the_run_goes_on(traced, caplog):
    def overwrite(event, context):
        event.outputs[0][...] = 0

    log = Log()
    with tm.observe(lambda _: 1 / 0), tm.observe(None, overwrite, needs_outputs=True), tm.observe(log.start, log.end):
        assert_same(traced(X), np.tanh(X.clip(0)))
    assert len(log) == 10
    assert (
        sorted(record.exc_info[0].__name__ for record in caplog.records)
        == ["ValueError"] * 5 + ["ZeroDivisionError"] * 5
    )


def test_local_observer_sees_its_thread_and_a_global_one_all(traced):
    local, everywhere = [], []
    handle = tm.add_global_observer(everywhere.append)
    try:
        with tm.observe(local.append), ThreadPoolExecutor(1) as pool:
            traced(X)
            pool.submit(traced, X).result()
    finally:
        handle.remove()
    handle.remove()
    traced(X)
    assert [(len(events), len({e.thread_id for e in events})) for events in (local, everywhere)] == [(5, 1), (10, 2)]


def test_adding_and_removing_during_a_run(traced):
    first, second, handles = Log(), Log(), []

    def start(event):
        if event.name == "relu":
            handles.pop().remove()
            handles.append(tm.add_global_observer(second.start, second.end))
        return first.start(event)

    handles.append(tm.add_global_observer(start, first.end))
    try:
        traced(X)
        assert not second
        traced(X)
    finally:
        handles.pop().remove()
    assert str(first) == "<Sequential <ReLU <relu relu> ReLU> Sequential>"
    assert len(second) == 10


def test_starts_and_ends_pair_up_while_other_threads_come_and_go(traced):
    def churn(_):
        log = Log()
        handle = tm.add_global_observer(log.start, log.end)
        try:
            assert_same(traced(X), np.tanh(X.clip(0)))
        finally:
            handle.remove()
        return log

    with ThreadPoolExecutor(4) as pool:
        logs = list(pool.map(churn, range(200)))
    for log in logs:
        assert sorted(item[1:] for item in log if item[0] == "<") == sorted(
            item[:-1] for item in log if item[-1] == ">"
        )


@pytest.mark.parametrize(("sample", "low", "high"), [(0, 0, 0), (0.25, 350, 650), (1, 2000, 2000)])
def test_sampling_keeps_pairs_and_leaves_the_users_seed_alone(traced, sample, low, high):
    log, state = Log(), random.getstate()
    with tm.observe(log.start, log.end, scopes={"op"}, sample=sample):
        for _ in range(2000):
            traced(X)
    assert low <= log.count("<relu") == log.count("relu>") <= high
    assert random.getstate() == state


def test_callback_may_call_the_model(traced):
    results = []
    with tm.observe(lambda event: results.append(traced(X)), scopes={"op"}):
        traced(X)
    assert len(results) == 2


def test_bad_options_install_nothing(traced):
    log = Log()
    for options in ({"scopes": {"ops"}}, {"sample": 1.5}, {"sample": float("nan")}, {"end": 3}):
        with pytest.raises((ValueError, TypeError), match=next(iter(options))):
            tm.add_global_observer(log.start, **options)
    traced(X)
    assert not log


def test_unobserved_call_never_enters_the_observed_plan(traced, monkeypatch):
    monkeypatch.setattr("tracedmodule.runtime.runner.run_observed", None)
    with tm.observe(print, scopes={"user"}):
        assert_same(traced(X), np.tanh(X.clip(0)))
