import io

import numpy as np
import pytest

import tracedmodule as tm
from tests.models import assert_same
from tests.stateful import CHUNKS, ROW, ROWS, TOTALS, WEIGHT, Stream, accumulator, answers, build, stream
from tracedmodule import functional as F
from tracedmodule.graph import finalize
from tracedmodule.graph.edit import variants
from tracedmodule.runtime import state


def test_optimize_keeps_a_copy_of_the_state_and_folds_none_of_it():
    model = stream()
    model(CHUNKS[0])
    optimized = tm.optimize(model)
    for each in (optimized, model):
        assert_same(answers(each, CHUNKS[1:]), answers()[1:])
    tm.reset_state(optimized)
    assert_same(answers(optimized), answers())


def test_optimize_rounds_no_state_differently_that_a_later_call_magnifies():
    model = tm.TracedModule("Oscillator")
    state.add_entry(model, "phase", np.zeros(2, "f4"))

    def forward(builder, x, phase):
        return F.sin(phase), {"phase": x * np.float32(1234.567) * np.float32(7654.321)}

    graph, reads, writes = build(model, forward, {"x": ROW}, {"phase": ROW})
    state.declare(graph, reads=reads, writes=writes)
    rows = list(np.concatenate(CHUNKS))
    np.testing.assert_array_equal(answers(tm.optimize(model), rows), answers(model, rows))


def test_intervene_starts_at_the_present_state_and_leaves_it():
    model, original = stream(), Stream()
    for chunk in CHUNKS:
        with tm.intervene(model, chunk) as run:
            centred = run["smooth"].output.save()
        answer = original(chunk)
        assert_same([run.result, centred.value, model(chunk)], [answer, chunk - original.level, answer])


def test_edit_reaches_the_first_call_and_the_later_ones():
    with tm.edit(stream()) as edit:
        edit["project"].output *= 2
    doubled = stream()
    doubled.project.weight = WEIGHT * 2
    assert_same(answers(tm.loads(tm.dumps(edit.module))), answers(doubled))


def test_an_extracted_part_keeps_the_state_that_it_depends_on():
    model, original = stream(), Stream()
    part = tm.extract(model, ["smooth"])
    for chunk in CHUNKS:
        original(chunk)
        assert_same(part(chunk), {"smooth": chunk - original.level})
    assert model.history is None
    with pytest.raises(tm.GraphError, match="depend on the model's state"):
        tm.extract(model, [""], inputs=["project"])


def test_an_extracted_part_that_needs_no_state_has_none():
    model = tm.TracedModule("Net")
    model.front, model.back = tm.nn.Tanh(), tm.nn.ReLU()
    state.add_entry(model, "total", np.zeros(2, "f4"))

    def forward(builder, x, total):
        total = total + builder.call_module(model.front, (x,), {}).sum(0)
        return builder.call_module(model.back, (builder.call_module(model.front, (total,), {}),), {}), {"total": total}

    graph, reads, writes = build(model, forward, {"x": ROWS}, {"total": ROW})
    state.declare(graph, reads=reads, writes=writes)
    finalize.finish_model(model)
    front, back = tm.extract(model, ["front"]), tm.extract(model, ["back"], inputs=[("front", 1)])
    assert_same([front(CHUNKS[0]), back(CHUNKS[0][0])], [{"front": np.tanh(CHUNKS[0])}, {"back": CHUNKS[0][0].clip(0)}])
    assert tm.inspect(io.BytesIO(tm.dumps(front))).state == tm.inspect(io.BytesIO(tm.dumps(back))).state == []


def test_diff_compares_first_states_and_changes_neither_model():
    a, b = stream(), stream()
    b(CHUNKS[0])
    assert not tm.diff(a, b, CHUNKS[2])
    assert_same([a(CHUNKS[0]), b(CHUNKS[1])], answers()[:2])
    b.smooth.load_state_dict({"level": np.zeros(2)})
    found = tm.diff(a, b, CHUNKS[2])
    assert (list(found.weights), found.first_difference) == (["smooth.level"], "smooth")


def test_diff_finds_what_only_the_second_call_shows():
    a, b = stream(), stream()
    for graph in b._graphs[:2]:
        count = graph.state_outputs()["clock.count"]
        graph.return_expr.set_inputs([graph.state_inputs()["clock.count"] if n is count else n for n in graph.outputs])
    assert "in the second call, they first differ at (the model)" in str(tm.diff(a, b, CHUNKS[0]))


def swap_tanh(graph, function=F.sigmoid):
    old = graph.get_function_by_type(F.tanh).as_unique()
    with graph.insert_exprs():
        new = function(old.inputs[0])
    graph.replace_node({old.outputs[0]: new})


def test_surgery_on_one_graph_stops_the_others_until_they_get_the_same():
    model, want = stream(), answers(Stream(lambda y: 1 / (1 + np.exp(-y))))
    swap_tanh(model.graph)
    assert_same(model(CHUNKS[0]), want[0])
    other_edit = tm.fork(model)
    swap_tanh(other_edit._graphs[1], F.relu)
    for each in (model, tm.loads(tm.dumps(model)), model.flatten(), tm.optimize(model), other_edit):
        with pytest.raises(tm.GuardError, match=r"did not reach \(tanh was replaced by sigmoid"):
            each(CHUNKS[1])
    swap_tanh(model._graphs[1])
    assert_same(answers(model, CHUNKS[1:]), want[1:])


def test_surgery_that_fails_or_is_in_a_graph_that_all_call_stops_nothing():
    model = stream()
    with pytest.raises(tm.GraphError):
        model.graph.replace_node({model.graph.inputs[1]: model.graph.state_inputs()["smooth.level"]})
    model.graph.compile()
    model.smooth.graph.get_method_by_type("__mul__").as_unique().set_arg("y", 0.0)
    for chunk in CHUNKS:
        model(chunk)
        assert_same(model.smooth.level, chunk.sum(0))


def test_surgery_in_one_of_a_childs_graphs_stops_the_variants_that_call_another():
    model = tm.TracedModule("Net")
    model.child = child = tm.TracedModule("Child")
    for type_ in (ROW, ROWS):
        inner, *_ = build(child, lambda builder, x: (F.tanh(x), ()), {"x": type_})
        build(model, lambda builder, x, inner=inner: (builder.call_graph(child, inner, (x,), {})[0], ()), {"x": type_})
    build(model, lambda builder, x, y: (x + y, ()), {"x": ROW, "y": ROW})
    variants.join(model._graphs)
    finalize.finish_model(model)
    swap_tanh(child.graph, F.relu)
    row = CHUNKS[0][0]
    assert_same([model(row), model(row, row)], [row.clip(0), row * 2])
    with pytest.raises(tm.GuardError, match="did not reach"):
        model(CHUNKS[0])


def test_new_inputs_and_outputs_leave_the_state_connected():
    model = accumulator()
    graph = model.graph
    extra = graph.add_input_node((2,), name="extra")
    graph.add_output_node(extra)
    graph.reset_inputs(extra, graph.inputs[1])
    for chunk, total in zip(CHUNKS, TOTALS, strict=True):
        assert_same(model(chunk[0], chunk), (total, chunk[0]))
