import pytest

torch = pytest.importorskip("torch")


from torch import nn  # noqa: E402

import tracedmodule as tm  # noqa: E402
from tests.tracing.torch.models import Net, assert_same, line_with, rand, trace  # noqa: E402


def test_a_branch_on_a_size_of_one_is_guarded():
    def model(x):
        if x.shape[0] == 1:
            return x + 1
        return x - 1

    traced = trace(model, rand(2, 3))
    assert_same(traced, model, rand(5, 1))
    with pytest.raises(tm.GuardError, match=rf"x\.shape\[0\] >= 2 at {line_with('== 1', model)}"):
        traced(rand(1, 3))


def test_a_guard_against_size_one_that_changes_nothing_is_dropped_with_a_note():
    def model(x):
        return x.mean(0) if x.shape[0] > 1 else x[0]

    traced = trace(model, rand(2, 3))
    assert_same(traced, model, rand(1, 3))
    (note,) = traced.graph.signature.notes
    assert "x.shape[0]" in note
    assert "not proof" in note


def test_a_branch_on_two_sizes_of_one_refuses_only_both_together():
    def model(x):
        return x + 1 if x.shape[0] == 1 and x.shape[1] == 1 else x

    traced = trace(model, rand(2, 3))
    assert_same(traced, model, rand(1, 3))
    assert_same(traced, model, rand(3, 1))
    with pytest.raises(tm.GuardError):
        traced(rand(1, 1))


@pytest.mark.parametrize("is_empty", [lambda x: x.shape[0] == 0, lambda x: not x.numel(), lambda x: x.numel() < 2])
def test_a_branch_on_an_empty_input_is_guarded(is_empty):
    inner = Net(lambda self, x: x.new_ones(3) if is_empty(x) else x.sum(0))
    for model in (inner, nn.Sequential(nn.Linear(3, 3), inner).eval()):
        traced = tm.trace(model, (rand(2, 3),), dynamic_shapes=({0: "batch"},))
        with pytest.raises(tm.GuardError, match=r"x\.shape\[0\] >= 1"):
            traced(rand(0, 3))


def test_an_empty_input_runs_where_no_code_tests_for_one():
    model = nn.Sequential(nn.Linear(3, 3), Net(lambda self, x: x.reshape(x.shape[0], 3, 1))).eval()
    assert_same(trace(model, rand(2, 3)), model, rand(0, 3))


def test_a_squeeze_of_a_dynamic_size_refuses_size_one():
    traced = trace(lambda x: x.squeeze(), rand(2, 3))
    with pytest.raises(tm.GuardError):
        traced(rand(1, 3))
