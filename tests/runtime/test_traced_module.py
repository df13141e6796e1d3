import io
import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tracedmodule as tm
from tests.models import Block, Net, X, assert_same, traced_net, weights
from tracedmodule.runtime.traced_module import runtime_of


class Clashing(tm.nn.Module):
    def __init__(self):
        super().__init__()
        self.graph, self.flatten, self.output = Block(1), tm.nn.Flatten(), Block(2)

    def forward(self, x):
        return self.output(self.flatten(self.graph(x)))


def test_children_may_have_the_names_of_our_methods():
    traced = tm.loads(tm.dumps(tm.trace_module(Clashing(), X)))
    assert isinstance(traced.graph, tm.InternalGraph) and isinstance(traced.get_submodule("flatten"), tm.nn.Flatten)
    assert [path for path, _ in traced.named_modules()] == [path for path, _ in Clashing().named_modules()]
    assert_same(traced.flatten()(X), Clashing()(X))
    assert_same(traced.get_submodule("graph")(X), Block(1)(X))


def test_a_replaced_child_or_weight_takes_effect_and_can_be_saved():
    model = tm.nn.Sequential(tm.nn.Linear(6, 3), tm.nn.Tanh())
    traced = tm.trace_module(model, X)
    traced(X)
    setattr(traced, "0", head := tm.nn.Linear(6, 5))
    head.bias = weights(5)
    for candidate in (traced, tm.loads(tm.dumps(traced))):
        assert_same(candidate(X), np.tanh(X @ head.weight.T + head.bias))
        assert candidate.graph.outputs[0].shape == (None, 5)
    head.bias = weights(4)
    with pytest.raises(tm.GraphError, match="output features"):
        traced(X)


def test_a_child_can_be_replaced_by_another_traced_module():
    traced = tm.trace_module(tm.nn.Sequential(Block(1)), X)
    setattr(traced, "0", tm.trace(lambda value: value * len(value), (X,), dynamic_shapes={"value": {}}))
    assert_same(tm.loads(tm.dumps(traced))(X), X * 4)
    with pytest.raises(tm.GuardError, match=r"value.shape\[0\] == 4"):
        traced(X[:2])


def test_load_state_dict_keeps_ties_and_spares_other_holders():
    traced, source = traced_net(), Net()
    flat, view, before = traced.flatten(), traced.with_backend("numpy"), traced.state_dict()
    view(X)
    state = {key: value * 0.5 for key, value in source.state_dict().items()}
    for module in (traced, source):
        module.load_state_dict(state)
    assert traced.head is traced.blocks[0].project.weight
    assert_same((traced(X), view(X), flat(X)), (source(X), source(X), Net()(X)))
    traced.load_state_dict(before)
    assert_same(traced(X), Net()(X))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state: state.pop("head"), "lacks the keys \\['head'\\]"),
        (lambda state: state.update(typo=X), "unknown keys \\['typo'\\]"),
        (lambda state: state.update(head=X), "head is float32\\[6, 6\\], and cannot take float32\\[4, 6\\]"),
        (lambda state: state.update(head=state["head"] * 1j), "cannot take complex64"),
        (lambda state: state.update(head=state["head"] + 1), "one tied weight"),
    ],
)
def test_a_refused_state_changes_nothing(change, message):
    traced = traced_net()
    before, state = tm.dumps(traced), {key: value * 2 for key, value in traced.state_dict().items()}
    change(state)
    with pytest.raises(tm.GraphError, match=message):
        traced.load_state_dict(state)
    assert tm.dumps(traced) == before


def test_results_are_the_callers_own():
    class Views(tm.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = weights(2, 3)

        def forward(self, x):
            return self.weight, self.weight.T[0], np.ones(2), x.copy(), np.broadcast_to(x.sum(), (2,))

    traced, x = tm.trace_module(Views(), X), X.copy()
    for result in traced(x):
        result[...] = 9
    assert_same((traced(x), x), (Views()(X), X))


def test_calls_on_many_threads_do_not_mix():
    traced, batches = traced_net(), [weights(1 + seed % 5, 6, seed=seed) for seed in range(60)]
    with ThreadPoolExecutor(6) as pool:
        assert_same(list(pool.map(traced, batches)), list(map(Net(), batches)))


def test_a_kernels_complaint_is_one_of_our_errors_and_names_the_line():
    traced = tm.trace_module(lambda x, ids: x[ids] @ weights(6, 2), X, np.arange(2))
    for args, kind in (((X, np.array([7])), IndexError), ((X[:, :5], np.arange(2)), ValueError)):
        with pytest.raises(tm.GuardError, match=r"test_traced_module.py:\d+") as caught:
            traced(*args)
        assert isinstance(caught.value, kind)


def test_editing_another_model_keeps_this_ones_plan_and_examples():
    loaded = tm.loads(tm.dumps(traced_net(), examples=[((X,), {})]))
    loaded(X)
    prepared = runtime_of(loaded).prepared
    traced_net().head = X
    assert tm.verify(io.BytesIO(tm.dumps(loaded))).examples == 1 and runtime_of(loaded).prepared is prepared


def test_results_share_no_memory():
    def model(x):
        y = x * 2
        return y, y.copy(), np.array(y.T), y.astype(x.dtype)[0]

    results = tm.trace_module(model, X)(X)
    assert_same(results, model(X))
    assert not any(np.shares_memory(a, b) for a, b in itertools.combinations(results, 2))


def test_an_item_can_be_sliced_and_replaced():
    source, traced = Net(), tm.loads(tm.dumps(traced_net()))
    source.blocks[1] = traced.blocks[-1] = tm.nn.Tanh()
    assert traced.blocks[1:] == source.blocks[1:]
    assert_same(tm.loads(tm.dumps(traced))(X), source(X))
    with pytest.raises(IndexError):
        traced.blocks[2] = tm.nn.Tanh()


def test_a_type_that_said_more_than_inference_follows_a_replaced_child():
    model = tm.nn.Sequential(tm.nn.Linear(6, 2), lambda x: x.reshape(len(x), -1))
    traced = tm.trace_module(model, X)
    output = traced.graph.outputs[0]
    output.type = output.type.with_shape((None, 2))  # as an importer knows it
    traced[0] = tm.nn.Linear(6, 5)
    assert traced(X).shape == (4, 5) and output.shape[1] != 2


def test_a_state_that_an_integer_weight_cannot_hold_is_refused():
    traced = traced_net()
    traced.codes = np.zeros(2, "int8")
    traced.load_state_dict({"codes": np.array([127, -1])}, strict=False)
    with pytest.raises(tm.GraphError, match="codes is int8"):
        traced.load_state_dict({"codes": np.array([300, 1])}, strict=False)
    assert traced.codes.tolist() == [127, -1]


def test_a_name_that_modules_use_themselves_is_refused():
    with pytest.raises(AttributeError, match="'_graphs'"):
        Net()._graphs = [X]


def test_a_weight_of_another_byte_order_is_read_by_its_values():
    class Bits(tm.nn.Module):
        def forward(self, x):
            return self.weight.view("int32") + len(x)

    source = Bits()
    source.weight = X
    traced = tm.trace_module(source, X)
    traced.weight = X.astype(X.dtype.newbyteorder())
    assert_same(traced(X), source(X))


def test_a_deleted_weight_takes_its_role_with_it():
    traced = traced_net()
    del traced.offset
    traced.offset = X[0]
    assert "offset" in traced.state_dict()
