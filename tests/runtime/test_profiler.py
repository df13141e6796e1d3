"""The profiler's table and trace, on a clock that only the model advances."""

import json
import re
from types import SimpleNamespace

import numpy as np
import pytest

import tracedmodule as tm
from tests import loop_models
from tests.editing.checks import module
from tests.models import X


@pytest.fixture
def profile(monkeypatch):
    clock = SimpleNamespace(now=0, perf_counter_ns=lambda: clock.now)

    @tm.wrap(name="millisecond")
    def millisecond(x):
        clock.now += 10**6
        return x

    inner = tm.nn.Sequential(millisecond, millisecond, np.tanh)
    traced = tm.trace_module(tm.nn.Sequential(inner, millisecond, inner), X)
    monkeypatch.setattr("tracedmodule.runtime.profiler.time", clock)
    with tm.profile() as result, tm.record("request"):
        millisecond(X)
        traced(X)
    traced(X)
    return result


def test_table_gives_calls_times_and_bytes(profile):
    header = ["Calls", "Self ms", "Total ms", "Output bytes"]
    assert [re.split(" {2,}", line) for line in profile.table().splitlines() if line] == [
        ["Block", *header],
        ["request", "1", "1.000", "6.000", "0"],
        ["Module", *header],
        ["Sequential", "1", "1.000", "5.000", str(X.nbytes)],
        ["0 (Sequential)", "2", "4.000", "4.000", str(2 * X.nbytes)],
        ["Op", *header],
        ["millisecond", "5", "5.000", "5.000", str(5 * X.nbytes)],
        ["tanh", "2", "0.000", "0.000", str(2 * X.nbytes)],
    ]


def test_chrome_trace_has_complete_events_in_microseconds(profile, tmp_path):
    profile.export_chrome_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [(e["name"], e["ts"], e["dur"]) for e in events if e["cat"] != "op"] == [
        ("request", 0, 6000),
        ("Sequential", 1000, 5000),
        ("0 (Sequential)", 1000, 2000),
        ("0 (Sequential)", 4000, 2000),
    ]
    assert len(events) == 11
    assert all(e["ph"] == "X" and type(e["pid"]) is type(e["tid"]) is int for e in events)


def test_names_stay_text_and_an_empty_profile_says_so():
    with tm.profile() as profile:
        assert "No traced model ran" in profile.table()
        with tm.record("two\nlines\x1b[0m"):
            pass
    assert len(profile.table().splitlines()) == 2
    assert "\x1b" not in profile.table()


def test_the_self_times_of_modules_add_up_across_a_loop():
    model = loop_models.model_of(loop_models.recurrent)
    with tm.profile() as profile:
        model(*loop_models.MODELS[loop_models.recurrent][0])
    modules = [span for span in profile._spans if span.scope == "module"]
    assert len(modules) == 11 and sum(span.own for span in modules) == modules[-1].duration


def test_a_fused_step_may_span_modules():
    differences, total = module(lambda _, x: x[:, None] - x[None]), module(lambda _, pairs: pairs.sum(-1))
    x = np.eye(3)
    traced = tm.trace_module(tm.nn.Sequential(differences, total), x)
    with tm.profile() as profile:
        np.testing.assert_array_equal(traced(x), total(differences(x)))
    assert [span.qualname for span in profile._spans if span.scope == "module"] == ["0", "1", ""]
