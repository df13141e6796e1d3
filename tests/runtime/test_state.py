import copy
import io
import itertools
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tracedmodule as tm
from tests.models import assert_same
from tests.stateful import CHUNKS, ROW, ROWS, TOTALS, Stream, accumulator, answers, build, stream
from tracedmodule.graph import finalize
from tracedmodule.runtime import calling, state, state_store


@pytest.mark.parametrize("backend", ["numpy", "torch", "onnxruntime"])
def test_state_carries_over_calls_until_it_is_reset(backend):
    pytest.importorskip(backend)
    model = tm.loads(tm.dumps(stream()), backend=backend)
    for _ in range(2):
        assert_same(answers(model), answers())
        tm.reset_state(model)


COPIES = {
    "file": lambda model: tm.loads(tm.dumps(model)),
    "pickle": lambda model: pickle.loads(pickle.dumps(model, 5)),
    "deepcopy": copy.deepcopy,
    "fork": tm.fork,
    "flatten": lambda model: model.flatten(),
}


@pytest.mark.parametrize("way", COPIES)
def test_a_copy_has_the_present_state_and_the_first_as_its_own(way):
    model = stream()
    answers(model, CHUNKS[:2])
    resumed = COPIES[way](model)
    assert not np.shares_memory(resumed.smooth.level, model.smooth.level)
    for each in (resumed, model):
        assert_same(answers(each, CHUNKS[2:]), answers()[2:])
    tm.reset_state(resumed)
    assert_same(answers(resumed), answers())


def test_another_backend_shares_the_state():
    model = stream()
    view = model.with_backend("numpy")
    assert_same([each(chunk) for each, chunk in zip(itertools.cycle([model, view]), CHUNKS)], answers())


def test_a_method_may_only_set_constants_or_only_read():
    model, original = stream(), Stream()
    assert_same(answers(model), answers(original))
    assert_same(model.level(), original.level)
    assert model.clear() is None and model.history is None
    original.history, original.count = None, 0
    assert_same(answers(model), answers(original))


def test_a_failed_call_leaves_the_state():
    model = stream()
    for chunk, answer in zip(CHUNKS, answers(), strict=True):
        with pytest.raises(tm.GuardError, match="x.max"):
            model(chunk + 1000)
        assert_same(model(chunk), answer)


def test_an_interrupt_at_any_instruction_leaves_the_state_whole():
    model, outcomes = accumulator(), set()
    model(CHUNKS[0])
    watched = (calling.__file__, state_store.__file__)

    def interrupt(frame, event, argument):
        frame.f_trace_opcodes = True
        if event == "opcode" and next(steps) == moment:
            raise KeyboardInterrupt
        return interrupt if frame.f_code.co_filename in watched else None

    for moment in itertools.count():  # noqa: B007
        tm.reset_state(model)
        steps, previous = itertools.count(), sys.gettrace()
        sys.settrace(interrupt)
        try:
            model(CHUNKS[0])
            break
        except KeyboardInterrupt:
            outcomes.add((model.calls, bool(model.total.any())))
        finally:
            sys.settrace(previous)
    assert outcomes == {(0, False), (1, True)}


def test_calls_from_many_threads_take_turns():
    model, one = accumulator(), np.ones((1, 2), "f4")
    views, interval = [model, model.with_backend("numpy")] * 200, sys.getswitchinterval()

    def call_and_copy(view):
        snapshot = copy.deepcopy(view) if view.calls % 20 == 0 else None
        assert snapshot is None or snapshot.total[0] == snapshot.calls
        return view(one)[0]

    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            assert sorted(pool.map(call_and_copy, views)) == list(range(1, 401))
    finally:
        sys.setswitchinterval(interval)


def test_forks_share_weights_and_plans_until_one_is_edited(monkeypatch):
    model, lowered, lower = stream(), [], calling.lower
    monkeypatch.setattr(calling, "lower", lambda *args: lowered.append(args) or lower(*args))
    forks = [tm.fork(model) for _ in range(4)]
    assert forks[0].project.weight is model.project.weight
    with ThreadPoolExecutor(4) as pool:
        assert_same(list(pool.map(answers, forks)), [answers()] * 4)
    assert len(lowered) == 2
    forks[0].project.weight = np.zeros((2, 2), "f4")
    tm.reset_state(forks[0])
    assert not forks[0](CHUNKS[0]).any()
    assert_same(answers(model), answers())


def test_an_entry_is_an_attribute_and_a_buffer_is_in_the_state_dict():
    model, original = stream(), Stream()
    assert_same(answers(model), answers(original))
    assert_same([model.smooth.level, model.history], [original.level, original.history])
    assert list(model.state_dict()) == ["smooth.level", "project.weight"]
    assert model.state_dict()["smooth.level"] is model.smooth.level
    model.history = original.history = None
    model.smooth.level[:] = original.level[:] = 7
    assert_same(answers(model), answers(original))
    tm.reset_state(model.smooth)
    assert model.smooth.level.tolist() == [1, 2] and model.history is not None


@pytest.mark.parametrize(("value", "naming"), [(np.ones(3), "history has the dtype float64"), (0, "history is 0")])
def test_a_value_that_no_graph_takes_is_named(value, naming):
    model = stream()
    model.history = value
    with pytest.raises(tm.GuardError, match=naming):
        model(CHUNKS[0])
    del model.history
    with pytest.raises(tm.GraphError, match="lost its state history"):
        model(CHUNKS[0])


@pytest.mark.parametrize("through_child", [False, True])
def test_load_state_dict_sets_both_values(through_child):
    model, level = stream(), np.float32([5, 6])
    target, key = (model.smooth, "level") if through_child else (model, "smooth.level")
    target.load_state_dict({key: level}, strict=False)
    for _ in range(2):
        original = Stream()
        original.level = level
        assert_same(answers(model), answers(original))
        tm.reset_state(model)


def test_results_and_inputs_never_alias_the_state():
    model = accumulator()
    for chunk, total in zip(CHUNKS, TOTALS, strict=True):
        result = model(chunk)
        assert_same(result, total)
        result[:] = np.nan
    model = stream()
    model.level()[:] = np.nan
    assert_same(answers(model), answers())


def test_an_input_that_is_kept_is_copied_and_its_kind_may_change():
    model = tm.TracedModule("Delay")
    state.add_entry(model, "last", 0.0)
    for argument, hidden, expects in ((ROWS, {}, {"last": 0.0}), (ROW, {"last": ROWS}, {})):
        graph, reads, kept = build(model, lambda _, x, last=None: (last, x), {"x": argument}, hidden)
        state.declare(graph, reads=reads, writes={"last": kept}, expects=expects)
    finalize.finish_model(model)
    x = CHUNKS[0].copy()
    assert model(x) is None
    x[:] = 0
    assert_same([model(x[0]), model.last], [CHUNKS[0], x[0]])


def test_watch_points_see_a_call_and_end_points_leave_the_state():
    model = accumulator()
    summed = model.graph.get_method_by_type("sum").as_unique().outputs[0]
    model.set_watch_points(summed)
    assert_same([model(CHUNKS[0]), model.watch_node_value[summed], model.calls], [TOTALS[0], CHUNKS[0].sum(0), 1])
    model.set_end_points(summed)
    assert_same([model(CHUNKS[1]), model.calls], [[CHUNKS[1].sum(0)], 1])


def test_embedded_examples_start_at_the_first_state_and_leave_the_models_own():
    model = stream()
    model(CHUNKS[0])
    data = tm.dumps(model, examples=[((chunk,), {}) for chunk in CHUNKS])
    loaded = tm.loads(data)
    for each in (model, loaded):
        assert_same(answers(each, CHUNKS[1:]), answers()[1:])
    assert tm.verify(io.BytesIO(data)).examples == tm.verify(io.BytesIO(tm.dumps(tm.fork(loaded)))).examples == 4


def test_a_child_with_state_cannot_be_called_on_its_own():
    with pytest.raises(tm.GuardError, match="on its own: it has state"):
        stream().smooth(CHUNKS[0])


def test_a_trace_takes_over_the_state_of_a_traced_part():
    model = stream()
    model(CHUNKS[0])
    for source in (lambda x: model(x), tm.nn.Sequential(model)):
        outer = tm.loads(tm.dumps(tm.trace_module(source, CHUNKS[0])))
        assert_same(answers(outer, CHUNKS[1:]), answers()[1:])
    assert_same(answers(model, CHUNKS[1:]), answers()[1:])


def test_no_edit_makes_a_model_with_state_part_of_another():
    model, outer = accumulator(), tm.trace_module(tm.nn.Sequential(tm.nn.Sequential(tm.nn.ReLU())), CHUNKS[0])
    with pytest.raises(tm.TraceError, match="keeps state"):
        tm.trace_module(model, CHUNKS[0])
    with pytest.raises(tm.GraphError, match="keeps state"), outer.graph.insert_exprs():
        model(outer.graph.inputs[1])
    outer[0] = model
    with pytest.raises(tm.GraphError, match="keeps state"):
        outer(CHUNKS[0])
    assert model.calls == 0


def test_a_graph_may_not_take_an_entry_for_a_weight():
    model = accumulator()
    build(model, lambda builder, x: (x + model.total, ()), {"x": ROWS}, method="peek")
    with pytest.raises(tm.GraphError, match="reads total as a weight"):
        model.peek(CHUNKS[0])


def test_a_model_without_state_resets_and_forks():
    model = tm.trace_module(np.tanh, CHUNKS[0])
    tm.reset_state(model)
    assert_same(tm.fork(model)(CHUNKS[1]), np.tanh(CHUNKS[1]))
    for function in (tm.reset_state, tm.fork):
        with pytest.raises(TypeError, match="takes a TracedModule"):
            function(Stream())


def test_assigning_to_an_entry_copies_the_value_and_is_no_edit():
    model, total = tm.loads(tm.dumps(accumulator(), examples=[((CHUNKS[0],), {})])), np.ones(2, "f4")
    model.total = total
    total[:] = np.nan
    assert_same(model(CHUNKS[0]), TOTALS[0] + 1)
    assert tm.verify(io.BytesIO(tm.dumps(model))).examples == 1
    with pytest.raises(tm.GraphError, match="not a list"):
        model.total = [1, 2]
