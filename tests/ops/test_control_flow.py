"""The rules of the loops, and loops in files, edits and views of a model."""

import copy
import pickle

import numpy as np
import pytest

import tracedmodule as tm
from tests.loop_models import CELL, MODELS, F, built, model_of, nested, recorded, recurrent, square_roots, while_loop
from tests.models import assert_same, weights
from tracedmodule.ops.types import INT, TensorType

FLOATS = np.dtype("float32")
PAIR, ANY = TensorType(FLOATS, (2,)), TensorType(FLOATS, (None,))


def loop_over(first, taken, test, step):
    return built(
        "Model", lambda x: F.while_loop(built("Test", test, [taken]), built("Step", step, [taken]), (x,)), [first]
    )


def short(x):
    return (F.size(x, 0) < 9,)


def test_a_size_is_known_only_if_every_pass_keeps_it():
    assert loop_over(PAIR, PAIR, short, lambda x: (x * 2,)).graph.outputs[0].type == PAIR
    assert loop_over(PAIR, ANY, short, lambda x: (F.tile(x, [2]),)).graph.outputs[0].type == ANY


@pytest.mark.parametrize(
    ("taken", "test", "step", "message"),
    [
        (ANY, short, lambda x: (F.astype(x, "float64"),), "keep its dtype and rank"),
        (ANY, short, lambda x: (x[None],), "keep its dtype and rank"),
        (ANY, short, lambda x: (x, x), "keep its dtype and rank"),
        (PAIR, short, lambda x: (F.tile(x, [2]),), r"after the first pass.*float32\[4\]"),
        (PAIR, lambda x: (x > 0,), lambda x: (x,), "one bool"),
        (ANY, lambda x: (F.sum(x),), lambda x: (x,), "one bool"),
    ],
)
def test_a_loop_whose_types_do_not_close_is_refused(taken, test, step, message):
    with pytest.raises(tm.GraphError, match=message):
        loop_over(PAIR, taken, test, step)


def test_a_scan_stacks_only_tensors_along_an_axis():
    step = built("Step", lambda n, x: (n, n), [INT, TensorType(FLOATS, ())])
    with pytest.raises(tm.GraphError, match="only tensors"):
        F.scan(step, (0,), (weights(3),))
    with pytest.raises(tm.GraphError, match="at least one axis"):
        F.scan(step, (0,), ())


@pytest.mark.parametrize("function", MODELS, ids=lambda function: function.__name__)
def test_a_loop_survives_files_copies_and_passes(function):
    model = model_of(function)
    others = tm.loads(tm.dumps(model)), pickle.loads(pickle.dumps(model)), copy.deepcopy(model)
    for inputs in MODELS[function]:
        assert_same(tuple(model.graph.interpret(model, *inputs)), function(*inputs))
        for other in (*others, model.flatten(), tm.optimize(model)):
            assert_same(other(*inputs), function(*inputs))


def test_a_file_lists_its_loops_and_does_not_run_them(tmp_path):
    endless = recorded(lambda x: while_loop(lambda n: n > 0, lambda n: (n,), (1,)), np.ones(1))
    tm.save(tm.optimize(endless), tmp_path / "endless.tm")
    assert "while_loop(" in str(tm.load(tmp_path / "endless.tm").graph)
    assert "while_loop" in str(tm.inspect(tmp_path / "endless.tm"))


def test_a_new_weight_reaches_the_loop():
    model, inputs = tm.loads(tm.dumps(model_of(recurrent))), MODELS[recurrent][0]
    model(*inputs)
    model.load_state_dict({f"cell.{name}": value * 0 for name, value in CELL.state_dict().items()})
    assert_same(model(*inputs)[0], np.tanh(inputs[0][-1]))


def test_observers_see_each_pass_within_the_loops_event():
    log = []
    with tm.observe(lambda e: log.append(e.name), lambda e, _: log.append(f"/{e.name}"), needs_outputs=True):
        model_of(recurrent)(*MODELS[recurrent][0])
    inside = log[log.index("scan") : log.index("/scan")]
    assert inside.count("Linear") == inside.count("/Linear") == log.count("Linear") == 5


def test_a_value_inside_a_loop_cannot_be_watched():
    model = model_of(square_roots)
    (loop,) = (expr for expr in model.graph.body if expr.subgraphs)
    with pytest.raises(tm.GraphError):
        model.set_watch_points(loop.subgraphs[1].outputs[0])


def around_a_loop():
    """`head(scan(cell, first(xs)))`, where `cell` is also called once outside the loop."""
    first, head = tm.nn.Tanh(), tm.nn.ReLU()

    def function(xs, gain):
        return head(CELL(recurrent(first(xs), MODELS[recurrent][0][1])[1]))

    members = {"first": first, "cell": CELL, "head": head}
    return function, recorded(function, *MODELS[recurrent][0], members=members), MODELS[recurrent][0]


def test_edits_reach_across_a_loop():
    function, model, (xs, gain) = around_a_loop()
    with tm.intervene(model, xs, gain) as run:
        run["first"].output = run["first"].output * 0
    assert_same(run.result, function(xs * 0, gain))
    assert_same(tm.extract(model, ["head"])(xs, gain)["head"], function(xs, gain))
    rest = tm.extract(model, ["head"], inputs=["first"])
    assert_same(tm.loads(tm.dumps(rest))(np.tanh(xs))["head"], function(xs, gain))


def test_a_module_that_a_loop_calls_is_not_a_site():
    _, model, inputs = around_a_loop()
    with pytest.raises(tm.GraphError, match="inside tm.scan"), tm.intervene(model, *inputs) as run:
        run["cell"].output = run["cell"].output * 0
    with pytest.raises(tm.GraphError, match="inside tm.scan"):
        tm.extract(model, ["cell"])


def test_a_replaced_child_or_weight_takes_effect_in_a_loop():
    inner = built("Inner", CELL, [TensorType(FLOATS, (None, 3))], {"cell": CELL})
    original = recorded(recurrent, *MODELS[recurrent][0], members={"inner": inner})
    (xs, gain), blank = MODELS[recurrent][0], tm.nn.Linear(3, 3)
    blank.load_state_dict({name: value * 0 for name, value in CELL.state_dict().items()})
    models = [tm.loads(tm.dumps(original)) for _ in range(2)] + [tm.loads(tm.dumps(model_of(recurrent)))]
    for model in models:
        assert_same(model(xs, gain), recurrent(xs, gain))
    models[0].inner.cell = models[2]["cell"] = blank
    models[1].inner.cell.weight, models[1].inner.cell.bias = blank.weight, blank.bias
    for model in models:
        assert_same(tm.loads(tm.dumps(model))(xs, gain)[0], np.tanh(xs[-1]))
        assert_same(model(xs, gain)[0], np.tanh(xs[-1]))
    with pytest.raises(tm.GraphError, match="loop of Model uses 'cell'"):
        models[2].cell = None


def test_diff_looks_into_a_loop():
    def halving(factor):
        return recorded(lambda x: while_loop(lambda x: F.max(x) > 1, lambda x: (x * factor,), (x,)), np.ones(2))

    assert not tm.diff(halving(0.5), halving(0.5), np.full(2, 9.0))
    changed = tm.diff(halving(0.5), halving(0.25), np.full(2, 3.0) * 2.5)
    assert changed.structure and changed.first_difference == ""


def test_the_viewer_opens_a_loop():
    page = model_of(nested)._repr_html_()
    assert all(word in page for word in ("scan", "while_loop", "carried[1]", "captured[0]"))
