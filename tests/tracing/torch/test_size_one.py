import pytest

torch = pytest.importorskip("torch")


from torch import nn  # noqa: E402

import tracedmodule as tm  # noqa: E402
from tests.tracing.torch.models import Net, assert_same, line_with, ops, rand, trace  # noqa: E402


def last_token(x):
    if x.shape[0] == 1:
        return x[:, -1]
    return x[torch.arange(x.shape[0]), (x > 0).sum(1) % x.shape[1]]


BRANCHES = {
    "other ops": lambda x: x + 1 if x.shape[0] == 1 else x - 1,
    "other constants": lambda x: x * (2.0 if x.shape[0] > 1 else 3.0),
    "same answer by other ops": lambda x: x.mean(0) if x.shape[0] > 1 else x[0],
    "no op on one side": lambda x: x - x.mean(0) if x.shape[0] > 1 else x,
    "both axes": lambda x: x + 1 if x.shape[0] == 1 and x.shape[1] == 1 else x,
    "either axis": lambda x: x * 2 if (x.shape[0] > 1) != (x.shape[1] > 1) else x,
    "two tests of one axis": lambda x: (x.sin() if x.shape[0] != 1 else x).cos() * (2 if x.shape[0] > 1 else 1),
    "the count of elements": lambda x: x.exp() if x.numel() > 1 else x,
    "a rank that differs in between": lambda x: (x.squeeze(0) * 2).reshape(-1),
    "another test on one side": lambda x: x if x.shape[0] > 1 else -x if x.shape[1] > 99 else x * 2,
    "indexing by values": last_token,
}


@pytest.mark.parametrize("example", [(2, 3), (1, 3), (1, 1)])
@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("name", BRANCHES)
def test_both_sides_of_a_branch_on_size_one_are_traced(name, nested, example):
    inner = Net(lambda self, x: BRANCHES[name](x))
    model = Net(lambda self, x: self.inner(x.tanh()).sin(), inner=inner) if nested else inner
    traced = trace(model, torch.zeros(example))
    for shape in [(1, 1), (1, 4), (3, 1), (5, 2)]:
        assert_same(traced, model, rand(*shape))


def test_an_empty_example_has_the_side_for_size_one_too():
    def model(x):
        return x + 1 if x.shape[0] == 1 else x * 2

    traced = trace(model, rand(0, 3))
    for rows in (0, 1, 4):
        assert_same(traced, model, rand(rows, 3))


def test_a_guard_goes_where_both_sides_make_the_same_calls():
    def model(x, mask=None):
        return x * (x.shape[0] > 1 and mask is not None)

    assert ops(trace(model, rand(2, 3))) == ["multiply"]


def test_cond_holds_just_what_differs():
    def forward(self, x):
        x = self.first(x)
        return self.second(x.relu() if x.shape[0] > 1 else x.tanh())

    traced = trace(Net(forward, first=nn.Linear(3, 3), second=nn.Linear(3, 3)), rand(2, 3))
    assert traced.graph.get_module_by_type(tm.nn.Linear, recursive=False).as_count() == 2
    assert sorted(ops(traced)) == ["cond", "relu", "size", "size_math", "tanh"]


def test_a_guard_that_only_the_other_side_has_is_kept():
    def model(x):
        return x[:, -8:] if x.shape[0] == 1 and x.shape[1] > 8 else x

    traced = trace(model, rand(3, 6))
    for shape in [(3, 20), (1, 8)]:
        assert_same(traced, model, rand(*shape))
    with pytest.raises(tm.GuardError, match=r"x\.shape\[1\] <= 8"):
        traced(rand(1, 20))


def test_the_guard_stays_where_the_model_refuses_size_one():
    def model(x):
        assert x.shape[0] > 1
        return x.var(0)

    with pytest.raises(tm.GuardError, match=rf"x\.shape\[0\] >= 2 at {line_with('assert', model)}"):
        trace(model, rand(2, 3))(rand(1, 3))


@pytest.mark.parametrize("is_empty", [lambda x: x.shape[0] == 0, lambda x: not x.numel(), lambda x: x.numel() < 2])
def test_a_branch_on_an_empty_input_is_guarded(is_empty):
    inner = Net(lambda self, x: x.new_ones(3) if is_empty(x) else x.sum(0))
    for model in (inner, nn.Sequential(nn.Linear(3, 3), inner).eval()):
        traced = tm.trace(model, (rand(2, 3),), dynamic_shapes=({0: "batch"},))
        with pytest.raises(tm.GuardError, match=r"shape\[0\] (>= [12]|!= 0)"):
            traced(rand(0, 3))


def test_an_empty_input_runs_where_no_code_tests_for_one():
    model = nn.Sequential(nn.Linear(3, 3), Net(lambda self, x: x.reshape(x.shape[0], 3, 1))).eval()
    assert_same(trace(model, rand(2, 3)), model, rand(0, 3))


def test_a_squeeze_of_a_dynamic_size_refuses_size_one():
    traced = trace(lambda x: x.squeeze(), rand(2, 3))
    with pytest.raises(tm.GuardError):
        traced(rand(1, 3))
