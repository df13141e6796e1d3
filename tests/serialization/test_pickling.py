import copy
import io
import pickle
import pickletools

import numpy as np
import pytest

import tracedmodule as tm
from fixtures import models
from tests.models import Net, X, assert_same, traced_net


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_a_pickle_is_the_same_model_and_names_one_function(protocol):
    traced = tm.loads(tm.dumps(traced_net(), metadata={"a": "b"}, examples=[((X,), {})]))
    named = set()

    class Watching(pickle.Unpickler):
        def find_class(self, module, name):
            named.add(f"{module}.{name}")
            return super().find_class(module, name)

    clone = Watching(io.BytesIO(pickle.dumps(traced, protocol))).load()
    assert named - {"_codecs.encode"} == {"tracedmodule._rebuild"}  # protocol 2 has no other way to hold bytes
    assert tm.dumps(clone) == tm.dumps(traced)
    assert clone.head.flags.writeable and clone.head is clone.blocks[0].project.weight


def test_weights_go_out_of_band_without_a_copy():
    traced, buffers = traced_net(), []
    data = pickle.dumps(traced, 5, buffer_callback=buffers.append)
    assert traced.head.tobytes() not in data and "NEXT_BUFFER" in {op.name for op, *_ in pickletools.genops(data)}
    clone = pickle.loads(data, buffers=buffers)
    assert np.shares_memory(clone.head, traced.head)
    assert_same(clone(X), Net()(X))


def test_a_deepcopy_shares_nothing():
    traced = traced_net()
    clone = copy.deepcopy(traced)
    clone.head[:] = 0
    clone.graph.reset_outputs(clone.graph.inputs[1])
    assert_same(traced(X), Net()(X))


def test_graphs_exprs_and_nodes_pickle_with_their_module():
    traced = traced_net()
    exprs, nodes = traced.graph.exprs(False).as_list(), traced.graph.nodes(False).as_list()
    clone, graph, cloned_exprs, cloned_nodes = pickle.loads(pickle.dumps((traced, traced.graph, exprs, nodes)))
    assert graph is clone.graph
    assert cloned_exprs == graph.exprs(False).as_list() and cloned_nodes == graph.nodes(False).as_list()
    exprs = traced.graph.exprs().as_list()
    assert [str(pickle.loads(pickle.dumps(expr))) for expr in exprs] == list(map(str, exprs))


def test_every_state_has_a_version_and_restores_its_object():
    traced = traced_net()
    for value in (traced, traced.blocks[0].project, traced.graph, *traced.graph.exprs()):
        state = value.__getstate__()
        clone = type(value).__new__(type(value))
        clone.__setstate__(state)
        assert state["version"] == 1
        with pytest.raises(tm.VersionError):
            clone.__setstate__({**state, "version": 2})
    clone = tm.TracedModule.__new__(tm.TracedModule)
    clone.__setstate__(traced.__getstate__())
    assert_same((clone(X), traced(X)), (Net()(X),) * 2)


def test_untraced_modules_and_lone_layers_pickle_too():
    net = pickle.loads(pickle.dumps(Net()))
    assert_same(net(X), Net()(X))
    assert net.state_dict().keys() == Net().state_dict().keys()
    assert net.head is net.blocks[0].project.weight


@tm.wrap(name="tests.pickling.halved")
def halved(x):
    return x / 2


def test_wrapped_functions_pickle_as_plain_ones_do():
    assert pickle.loads(pickle.dumps(halved)) is halved
    clone = pickle.loads(pickle.dumps(tm.wrap(np.sinc, name="tests.pickling.sinc", version=3)))
    assert (clone.name, clone.version, clone(0.0)) == ("tests.pickling.sinc", 3, 1)


def test_results_and_ops_pickle_under_the_one_permanent_name():
    parts = models.parts()
    named = {str(arg) for _, arg, _ in pickletools.genops(pickle.dumps(parts, 2)) if "tracedmodule" in str(arg)[:12]}
    assert named == {"tracedmodule _rebuild", f"tracedmodule {tm.__version__}"}
    assert_same(copy.deepcopy(parts["record"]), parts["record"])


def test_results_and_errors_survive_pickling():
    for name in tm.__all__:
        if name.endswith("Error"):
            clone = pickle.loads(pickle.dumps(getattr(tm, name)("why")))
            assert (type(clone), str(clone)) == (getattr(tm, name), "why")
    info = tm.inspect(io.BytesIO(tm.dumps(traced_net())))
    assert pickle.loads(pickle.dumps(info)).name == "Net"


def test_a_restored_expr_or_graph_gives_the_state_that_it_came_from():
    graph = tm.trace_module(tm.nn.Sequential(tm.nn.Sequential(tm.nn.ReLU())), X).graph
    for original in (graph, *graph.exprs()):
        restored = type(original).__new__(type(original))
        restored.__setstate__(original.__getstate__())
        assert restored.__getstate__() == original.__getstate__()
