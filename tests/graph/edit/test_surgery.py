import random

import numpy as np
import pytest

import tracedmodule as tm
from tests.editing.checks import assert_gives, calls_of, module, refused, reloaded
from tests.models import Block, Net, X, assert_same, traced_net, weights
from tracedmodule.graph.verifier import verify

F = tm.functional
RELU = np.maximum(X, 0)


@tm.wrap(name="tests.surgery.scaled")
def scaled(x, factor=2):
    return x * factor


@tm.register_as_builtin(name="tests.surgery.Shift")
class Shift(tm.nn.Module):
    def __init__(self):
        self.by = weights(6)

    def forward(self, x):
        return x + self.by


def two_steps():
    traced = tm.trace_module(lambda x: F.tanh(F.relu(x)), X)
    return traced, traced.graph, *calls_of(traced, F.relu), *calls_of(traced, F.tanh)


def append(graph, node, function):
    with graph.insert_exprs():
        new = function(node)
    graph.replace_node({node: new})


@pytest.mark.parametrize(
    "function",
    [
        lambda x: 1 - x * 2,
        lambda x: np.where(x > 0.5, x, weights(6))[:, ::-1],
        lambda x: x / x.shape[0],
        lambda x: scaled(x, factor=3),
        lambda x: x.astype("float64"),
        lambda x: x.sum(0),
        tm.nn.Linear(6, 2),
        Shift(),
        Block(5),
        tm.nn.Sequential(Block(5), tm.nn.GELU()),
        tm.trace_module(Block(5), X),
    ],
)
def test_what_is_inserted_takes_effect(function):
    traced, graph, relu, _ = two_steps()
    traced(X)
    append(graph, relu.outputs[0], function)
    assert_gives(traced, np.tanh(function(RELU[:3])), X[:3])
    assert len(graph.nodes().as_dict()) == graph.nodes().as_count()


def test_a_new_module_has_its_weights_in_the_state():
    traced, graph, relu, _ = two_steps()
    append(graph, relu.outputs[0], module(lambda self, x: x @ self.w[0].T, w=[weights(6, 6)]))
    append(graph, relu.outputs[0], tm.nn.Linear(6, 6, bias=False))
    traced.load_state_dict({"made.w.0": np.tri(6), "linear.weight": np.eye(6) * 2})
    assert_gives(traced, np.tanh(RELU * 2 @ np.tri(6, dtype="f4").T), X)


def test_a_member_that_the_user_set_is_reached_through_self():
    traced, graph, relu, _ = two_steps()
    traced.extra, traced.bias = Block(5), weights(6)
    append(graph, relu.outputs[0], lambda x: graph.inputs[0].extra(x) + graph.inputs[0].bias)
    assert "extra.project.weight" in traced.state_dict()
    assert_gives(traced, np.tanh(Block(5)(RELU) + weights(6)), X)


def test_arrays_are_copied_but_the_models_weights_stay_tied():
    traced, array = traced_net(), np.ones(6, "f4")
    graph = traced.blocks[1].graph
    with graph.insert_exprs():
        new = graph.inputs[1] + array
        array += 1
        new = new * array @ traced.head
    graph.replace_node({graph.outputs[0]: new})
    array += 1
    source, state = Net(), {key: value / 2 for key, value in traced.state_dict().items()}
    source.blocks[1].forward = lambda x: (x + 1) * 2 @ source.head
    for model in (traced, source):
        model.load_state_dict(state)
    assert_gives(traced, source(X), X)


def test_exprs_go_after_the_one_that_is_named_or_their_inputs():
    _, graph, relu, tanh = two_steps()
    with graph.insert_exprs(tanh):
        late = -graph.inputs[1]
    with graph.insert_exprs():
        early = -relu.outputs[0]
    assert graph.exprs().as_list()[2:] == [relu, early.expr, tanh, late.expr]


def test_a_later_value_is_moved_before_its_new_user():
    traced = tm.trace_module(lambda x: (F.tanh(F.relu(x)), F.exp(-x)), X)
    traced.graph.replace_node({calls_of(traced, F.relu)[0].outputs[0]: traced.graph.outputs[1]})
    assert_gives(traced, (np.tanh(np.exp(-X)), np.exp(-X)), X)


def test_replacements_are_simultaneous_and_leave_their_argument_alone():
    traced = tm.trace_module(lambda a, b: a - b, X, X)
    _, a, b = traced.graph.inputs
    swap = {a: b, b: a}
    traced.graph.replace_node(swap)
    assert len(swap) == 2
    assert_gives(traced, RELU - X, X, RELU)


def test_edits_work_inside_the_block_and_are_undone_with_it():
    traced, graph, relu, _ = two_steps()
    traced = tm.loads(tm.dumps(traced, examples=[((X,), {})]))
    graph, (relu,) = traced.graph, calls_of(traced, F.relu)
    with refused(traced, error=ZeroDivisionError), graph.insert_exprs():
        graph.replace_node({relu.outputs[0]: Block(1)(tm.nn.Linear(6, 6)(relu.inputs[0]))})
        graph.compile()
        traced.extra, _ = weights(6), tm.optimize(two_steps()[0])
        graph.add_output_node(graph.add_input_node((2,)))
        raise ZeroDivisionError
    with graph.insert_exprs():
        graph.replace_node({relu.outputs[0]: -relu.inputs[0]})
    assert_gives(traced, np.tanh(-X), X)


def in_block(graph, function):
    with graph.insert_exprs():
        function()


@pytest.mark.parametrize(
    ("edit", "match"),
    [
        (lambda g, relu, tanh: relu.replace_inputs({relu.inputs[0]: tanh.outputs[0]}), "cycle"),
        (lambda g, relu, tanh: relu.replace_inputs({relu.inputs[0]: relu.outputs[0]}), "cycle"),
        (lambda g, relu, tanh: g.replace_node({relu.inputs[0]: tanh.outputs[0]}), "cycle"),
        (lambda g, relu, tanh: relu.set_arg("x", tanh.outputs[0]), "cycle"),
        (lambda g, relu, tanh: relu.replace_inputs({tanh.outputs[0]: g.inputs[1]}), "not an input"),
        (lambda g, relu, tanh: g.replace_node({relu.outputs[0]: two_steps()[2].outputs[0]}), "not a Node of this"),
        (lambda g, relu, tanh: g.replace_node({relu.outputs[0]: g.inputs[1], tanh.outputs[0]: X}), "expected a Node"),
        (lambda g, relu, tanh: g.replace_node({relu.outputs[0]: g.inputs[1], g.outputs[0]: g.inputs[0]}), "kind"),
        (lambda g, relu, tanh: tanh.set_arg("x", np.ones(3, "int32")), "int32"),
        (lambda g, relu, tanh: tanh.set_arg("axis", 1), "axis"),
        (lambda g, relu, tanh: tanh.set_arg(4, 1), "no argument"),
        (lambda g, relu, tanh: g.inputs[1].expr.set_arg(0, 1), "not a call"),
        (lambda g, relu, tanh: g.reset_outputs([g.inputs[0]]), "module"),
        (lambda g, relu, tanh: g.reset_outputs(object()), "cannot be"),
        (lambda g, relu, tanh: g.reset_inputs(), "still used"),
        (lambda g, relu, tanh: g.reset_inputs(X.astype("int32"), X), "int32"),
        (lambda g, relu, tanh: g.add_input_node((-1, 2)), "None"),
        (lambda g, relu, tanh: g.add_input_node((2,), "no such dtype"), "dtype"),
        (lambda g, relu, tanh: in_block(g, lambda: -g.outputs[0] + two_steps()[1].outputs[0]), "not a Node of this"),
        (lambda g, relu, tanh: in_block(g, lambda: F.softmax(-g.outputs[0], axis=5)), "axis"),
        (lambda g, relu, tanh: in_block(g, lambda: bool(g.outputs[0].sum() > 0)), "not known"),
        (lambda g, relu, tanh: in_block(g, lambda: g.inputs[0](g.outputs[0])), "holds that module"),
        (lambda g, relu, tanh: g.insert_exprs(two_steps()[2]).__enter__(), "not an Expr of this"),
    ],
)
def test_a_refused_edit_changes_nothing(edit, match):
    traced, *parts = two_steps()
    with refused(traced, match):
        edit(*parts)


def test_a_removed_node_cannot_come_back():
    traced, graph, relu, tanh = two_steps()
    graph.replace_node({relu.outputs[0]: relu.inputs[0]})
    graph.compile()
    with refused(traced, "no longer"):
        tanh.set_arg(0, relu.outputs[0])


def nested(*after):
    inner = tm.nn.Sequential(tm.nn.Linear(6, 4))
    traced = reloaded(tm.trace_module(tm.nn.Sequential(inner, tm.nn.Sequential(tm.nn.Softmax(-1)), *after), X))
    return traced, traced[0].graph


def test_a_new_head_in_a_child_is_carried_out_of_it_and_into_the_next():
    (traced, graph), head = nested(), tm.nn.Linear(6, 9)
    with graph.insert_exprs():
        logits = head(graph.inputs[1])
    graph.replace_node({graph.outputs[0]: logits})
    assert traced.graph.outputs[0].shape[1] == 9
    assert_gives(traced, F.softmax(head(X), -1), X)


def test_a_type_that_a_later_module_cannot_take_is_refused_at_once():
    traced, graph = nested(tm.nn.Linear(4, 2))
    with graph.insert_exprs():
        logits = tm.nn.Linear(6, 9)(graph.inputs[1])
    with refused(traced, "input features"):
        graph.replace_node({graph.outputs[0]: logits})
    with refused(traced, "only a top graph"):
        graph.add_output_node(logits)


def test_a_child_that_computes_keeps_the_types_that_it_was_traced_for():
    traced = tm.trace_module(tm.nn.Sequential(tm.nn.Linear(6, 4), module(lambda self, x: x / x.shape[1])), X)
    (call,) = traced.graph.get_module_by_type(tm.nn.Linear).as_unique().users
    with refused(traced, "trace assumed"):
        call.set_arg(0, tm.nn.Linear(6, 9))


def test_a_size_that_becomes_dynamic_is_not_assumed_later():
    model = tm.nn.Sequential(tm.nn.Linear(6, 6), lambda x: x[:, None], tm.nn.Flatten())
    traced = tm.trace_module(model, X)
    (call,) = traced.graph.get_module_by_type(tm.nn.Linear).as_unique().users
    append(traced.graph, call.outputs[0], lambda x: x[:, : x.shape[0]])
    assert_gives(traced, model[0](X)[:, :4], X)


def test_another_dtype_is_carried_through_a_users_function():
    traced = tm.trace_module(lambda x: scaled(F.relu(x)), X)
    append(traced.graph, traced.graph.inputs[1], lambda x: x.astype("float64"))
    assert_gives(traced, RELU.astype("float64") * 2, X)


def test_arguments_change_by_name_or_position():
    traced = tm.trace_module(module(lambda self, x: scaled(self.act(x)).sum(0) * 2, act=tm.nn.ReLU()), X)
    call, function, total, product = (e for e in traced.graph.exprs() if hasattr(e, "op"))
    call.set_arg(0, tm.nn.Tanh())
    function.set_arg("factor", 5)
    total.set_args_kwargs(total.inputs[0], axis=1, keepdims=True)
    product.set_arg(1, np.arange(3.0))
    assert_gives(traced, (np.tanh(X) * 5).sum(1, keepdims=True) * np.arange(3.0), X)


def test_a_child_refuses_arguments_that_it_was_not_traced_with():
    traced = tm.trace_module(module(lambda self, x: self.net(x, gain=3)["logits"], net=Net()), X)
    with refused(traced, "gain"):
        traced.graph.get_method_by_type("__call__", recursive=False).as_unique().set_arg("gain", 4)


def test_inputs_and_outputs_can_be_added_and_reset():
    traced, graph, relu, _ = two_steps()
    y = graph.add_input_node((None, 6), name="x")
    append(graph, relu.outputs[0], lambda node: node + y)
    graph.add_output_node(relu.outputs[0])
    assert_gives(traced, (np.tanh(RELU + X * 2), RELU), X, X * 2)
    graph.reset_outputs({"only": [graph.outputs[0]], "none": None})
    assert graph.reset_inputs(y, batch={"x": X.astype("f4")}) == graph.inputs[1:]
    assert_gives(traced, {"only": [np.tanh(RELU + X * 2)], "none": None}, X * 2, batch={"x": X})


def test_compile_keeps_guards_the_calls_that_hold_them_and_what_is_pinned():
    def forward(self, x):
        self.check(x), self.idle(x), F.exp(x), F.sin(x)
        return x + 1

    check = module(lambda self, x: x * int(x.shape[0]))
    traced = tm.trace_module(module(forward, check=check, idle=Block(1)), X)
    calls_of(traced, F.exp)[0].disable_remove()
    traced.graph.compile()
    assert [len(calls_of(traced, op)) for op in (F.guard, F.exp, F.sin, F.tanh)] == [1, 1, 0, 0]
    with pytest.raises(tm.GuardError):
        reloaded(traced)(X[:2])
    with refused(traced, "guard"):
        calls_of(traced, F.guard)[0].set_arg("condition", True)


def random_edit(rng, traced):
    expr = rng.choice(traced.graph.exprs().as_list())
    graph = expr.top_graph
    a, b, c = (rng.choice(graph.nodes(recursive=rng.random() < 0.1).as_list()) for _ in range(3))
    tensors = [node for node in graph.nodes(recursive=False) if isinstance(node, tm.TensorNode)]
    x, y = rng.choice(tensors), rng.choice(tensors)
    functions = [F.gelu, scaled, tm.nn.Linear(6, rng.choice([6, 3])), Block(4), lambda v: v * y, lambda v: v[..., :3]]
    functions += [lambda v: v.astype("float64"), lambda v: v.sum(-1), lambda v: v + weights(6)]

    def replace():
        with graph.insert_exprs(rng.choice([None, expr])):
            graph.replace_node({x: rng.choice(functions)(x)})

    rng.choice(
        [
            replace,
            replace,
            replace,
            lambda: graph.replace_node({x: y}),
            lambda: graph.replace_node({x: y, a: b}),
            lambda: expr.replace_inputs({rng.choice(expr.inputs or [c]): rng.choice([y, b])}),
            lambda: expr.set_arg(rng.randrange(3), rng.choice([x, c, 0, -1, 2.5, None, weights(6)])),
            lambda: graph.add_output_node(a),
            lambda: graph.reset_outputs([x, y]),
            graph.compile,
        ]
    )()


@pytest.mark.parametrize("seed", range(12))
def test_random_edits_are_whole_or_refused(seed):
    rng, traced = random.Random(seed), tm.loads(tm.dumps(traced_net(), examples=[((X,), {})]))
    done = 0
    for _ in range(40):
        before = tm.dumps(traced)
        try:
            random_edit(rng, traced)
            done += 1
        except tm.GraphError:
            assert tm.dumps(traced) == before
        verify(traced)
    assert 5 < done < 40
    loaded = reloaded(traced)
    assert tm.dumps(loaded) == tm.dumps(traced)
    try:
        want = traced(X)
    except tm.GuardError:  # dynamic sizes that do not fit together show only in a run
        with pytest.raises(tm.GuardError):
            loaded(X)
    else:
        for model in (loaded, traced.flatten(), tm.optimize(traced)):
            assert_same(model(X), want)
