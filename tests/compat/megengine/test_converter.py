import io

import numpy as np
import pytest

import tracedmodule as tm
from tests.compat.megengine.files import (
    assert_as_recorded,
    clone,
    exprs_of,
    graph_of,
    path_of,
    pickled,
    recorded,
    stored,
)
from tracedmodule.compat.megengine.placeholders import Placeholder
from tracedmodule.compat.unpickler import Global


def children(module):
    return [value for value in module.state.values() if getattr(value, "is_traced", False)]


def test_keeps_the_module_tree_with_our_layers_as_leaves():
    model = tm.load(path_of("resnet"))
    assert model.graph.name == "ResNet"
    assert type(model.get_submodule("stages.1.skip.0")) is tm.nn.Conv2d
    assert model.graph.get_module_by_type(tm.nn.BatchNorm2d).as_count() == 11
    weights = model.state_dict()
    assert weights["stem.1.running_var"].shape == (4,)
    original = tm.compat.megengine.load_weights(path_of("resnet"))
    assert weights.keys() == original.keys()
    for key, weight in weights.items():
        np.testing.assert_array_equal(weight.ravel(), original[key].ravel())


def test_batch_norms_can_be_fused():
    fused = tm.optimize(tm.load(path_of("resnet")), ["FuseConvBn"])
    assert fused.graph.get_module_by_type(tm.nn.BatchNorm2d).as_count() == 0
    np.testing.assert_allclose(fused(*recorded("resnet", "in1")), recorded("resnet", "out1")[0], atol=1e-4)


def test_shared_modules_and_tied_weights_stay_one_object():
    model = tm.load(path_of("sharing"))
    assert model.first.weight is model.second.weight
    assert len({expr.graph for expr in model.graph.exprs(False) if getattr(expr, "graph", None)}) == 1


def test_the_weights_are_live():
    model = tm.load(path_of("modules_conv"))
    model.load_state_dict({key: np.zeros_like(weight) for key, weight in model.state_dict().items()})
    assert not any(result.any() for result in model(*recorded("modules_conv", "in0")).values())


def test_exprs_keep_their_kinds_and_nodes_their_names():
    graph = tm.load(path_of("raw_apply")).graph
    convolution = graph.get_node_by_name("convolution_out").as_unique().expr
    assert type(convolution) is tm.Apply and convolution.opdef.op is tm.functional.conv
    assert graph.get_method_by_type("__mul__").as_unique().outputs[0].name == "mul_out"


def test_arithmetic_on_shapes_stays_arithmetic_on_sizes():
    unit = tm.load(path_of("shufflenet"))[1]
    assert not [node for node in unit.graph.nodes(False) if getattr(node.type, "dtype", None) == np.int32]


def test_a_squeeze_that_would_change_the_rank_is_guarded():
    model = tm.load(path_of("functional_shape"))
    with pytest.raises(tm.GuardError, match="squeeze"):
        model(*(x[:1] for x in recorded("functional_shape", "in0")))


def test_a_file_that_is_written_again_is_the_same_model():
    assert_as_recorded(tm.loads(pickled(stored("containers"))), "containers", 1)


def test_1_6_names_a_users_function_by_a_global():
    root = stored("needs_function")
    (call,) = exprs_of(root, "CallFunction")
    call.state["func"] = Global("absent_package.soft_clip")
    with pytest.raises(tm.MissingDefinitionError, match="absent_package.soft_clip"):
        tm.loads(pickled(root))


def test_an_attribute_cannot_replace_a_users_method():
    root = stored("needs_class")
    root.state["1"].state["forward"] = root.state["0"]
    with pytest.raises(tm.FormatError, match="would replace its method 'forward'"):
        tm.loads(pickled(root), strict=False)


def test_a_module_with_hooks_is_refused():
    root = stored("mlp")
    root.state["0"].state["_forward_hooks"][0] = Global("megengine.functional.nn.relu")
    with pytest.raises(tm.FormatError, match="Linear': it has hooks"):
        tm.loads(pickled(root))


def test_a_long_graph_needs_no_recursion():
    root, length = stored("long_chain"), 3000
    graph = graph_of(root).state
    step, node, graph["_exprs"] = graph["_exprs"][1], graph["_inputs"][1], []
    for _ in range(length):
        graph["_exprs"].append(clone(step, inputs=[node], outputs=[clone(node, users=[])]))
        node.state["users"], node = graph["_exprs"][-1:], graph["_exprs"][-1].state["outputs"][0]
    graph["_outputs"] = [node]
    np.testing.assert_allclose(tm.loads(pickled(root))(np.zeros((1, 3), "float32")), 0.01 * length, rtol=1e-3)


def nested_calls(levels, calls):
    """A model in which each level calls the one below it several times."""
    root = stored("sharing")
    (level,) = children(root)
    fetch, call = exprs_of(level, "GetAttr")[0], exprs_of(level, "CallMethod")[0]
    (arg_def, graph), *_ = level.state["argdef_graph_map"].items()
    graph = clone(graph, _exprs=[fetch, *[call] * calls], _outputs=call.state["outputs"])
    for _ in range(levels):
        level = clone(level, fc=level, argdef_graph_map={arg_def: graph})
    return level


def test_calls_may_nest_up_to_the_limit():
    x, expected = np.ones((1, 6), "float32"), tm.loads(pickled(nested_calls(0, 1)))
    deepest = tm.loads(pickled(nested_calls(99, 1)))
    assert max(path.count("fc") for path, _ in deepest.named_modules()) == 100
    np.testing.assert_array_equal(tm.loads(tm.dumps(deepest))(x), expected(x))


@pytest.mark.parametrize("levels", [100, 5000])
def test_deeper_calls_are_refused(levels):
    with pytest.raises(tm.FormatError, match="more than 100 levels"):
        tm.loads(pickled(nested_calls(levels, 1)))


def test_a_layer_that_is_its_own_weight_is_refused():
    root = stored("mlp")
    root.state["0"].state["weight"] = root.state["0"]
    with pytest.raises(tm.FormatError, match="nest too deeply"):
        tm.loads(pickled(root))


def nested(value, levels):
    for _ in range(levels):
        value = [value]
    return value


def test_containers_may_nest_up_to_the_limit():
    assert tm.compat.megengine.load_weights(io.BytesIO(pickled(nested(1, 100)))) == nested(1, 100)
    with pytest.raises(tm.FormatError, match="more than 100 levels"):
        tm.compat.megengine.load_weights(io.BytesIO(pickled(nested(1, 101))))


def test_calls_that_multiply_are_refused():
    with pytest.raises(tm.FormatError, match="once calls are expanded"):
        tm.loads(pickled(nested_calls(40, 2)))


def test_a_module_that_holds_itself_is_refused():
    root = nested_calls(1, 1)
    root.state["fc"] = root
    with pytest.raises(tm.FormatError, match="contains itself"):
        tm.loads(pickled(root))


def test_a_constant_that_multiplies_is_refused():
    root, value = stored("needs_function"), [1.0]
    for _ in range(45):
        value = [value, value]
    exprs_of(root, "CallFunction")[0].state["const_val"] = [(1, value)]
    with pytest.raises(tm.FormatError, match="far more than its own size"):
        tm.loads(pickled(root))


def with_call(name, *args):
    """A model that calls a function of `megengine.functional`, where None among `args` stands for its input."""
    root = stored("needs_function")
    (call,), graph = exprs_of(root, "CallFunction"), graph_of(root).state
    arg_def = call.state["arg_def"]
    positional, keywords = arg_def.state["children_defs"]
    positional.state["children_defs"] = positional.state["children_defs"][:1] * len(args)
    keywords.state.update(children_defs=[], aux_data=())
    call.state.update(
        func=("megengine.functional.tensor", name),
        inputs=[graph["_inputs"][1] for arg in args if arg is None],
        version="1.12.0",
        const_val=[(place, arg) for place, arg in enumerate(args) if arg is not None],
    )
    graph.update(_exprs=[call], _outputs=call.state["outputs"])
    return pickled(root)


@pytest.mark.parametrize(
    "call",
    [
        ("zeros", (2**30, 2**30)),
        ("arange", 2**31 - 1),
        ("arange", 0.0, 1e30, 1.0),
        ("linspace", 0, 1, 2**40),
        ("eye", 2**30),
        ("repeat", None, 2**40),
        ("tile", None, (2**30, 2**30)),
        ("pad", None, ((2**40, 0),)),
    ],
    ids=lambda call: call[0],
)
def test_a_huge_number_costs_nothing_until_the_model_runs(call):
    assert len(tm.loads(with_call(*call)).graph.outputs) == 1


def test_a_result_must_have_the_rank_that_megengine_recorded():
    root = stored("needs_function")
    exprs_of(root, "CallMethod")[-1].state["outputs"][0].state["_shape"] = (2, 3, 1)
    with pytest.raises(tm.FormatError, match="'__add__': MegEngine gave a result of another rank"):
        tm.loads(pickled(root))


def test_a_huge_number_of_results_is_refused():
    with pytest.raises(tm.FormatError, match="far more than its own size"):
        tm.loads(with_call("split", None, 2**40))


def test_arguments_of_the_wrong_type_are_listed():
    with pytest.raises(tm.FormatError, match="repeat': it cannot take its arguments"):
        tm.loads(with_call("repeat", None, "x" * 100))


def test_a_subtensor_with_too_few_bounds_is_listed():
    root = stored("old_1_6_apply")
    fields = {"opdef_type": Global("megengine.core._imperative_rt.ops.Subtensor"), "items": [(0, 1, 1, 1, 0)]}
    exprs_of(root, "Apply")[0].state["opdef_state"] = fields
    with pytest.raises(tm.FormatError, match="Subtensor': it cannot take its arguments"):
        tm.loads(pickled(root))


def test_text_from_the_file_stays_text():
    with pytest.raises(tm.FormatError) as caught:
        tm.loads(with_call("evil\x1b[2J\n", Placeholder("inspect.FullArgSpec")))
    assert "\x1b" not in str(caught.value) and len(str(caught.value).splitlines()) == 3
