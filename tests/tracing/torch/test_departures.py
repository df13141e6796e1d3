import pytest

torch = pytest.importorskip("torch")


import tracedmodule as tm  # noqa: E402
from tests.tracing.torch.models import Net, assert_same, rand, trace  # noqa: E402


def test_one_tensor_given_twice_is_two_inputs():
    inner = Net(lambda self, query, key: query * 2 + key)
    model = Net(lambda self, x, y: self.inner(x, x) - y, inner=inner)
    x = rand(2, 3)
    traced = trace(model, x, x)
    assert_same(traced, model, rand(4, 3), rand(4, 3).cos())
    assert_same(traced.inner, inner, rand(4, 3), rand(4, 3).cos())


def test_a_child_that_asks_whether_two_arguments_are_one_gets_its_answer():
    model = Net(lambda self, x: self.inner(x, x), inner=Net(lambda self, q, k: q if q is k else q + k))
    traced = trace(model, rand(2, 3))
    assert_same(traced, model, rand(4, 3))
    with pytest.raises(tm.GuardError, match="one tensor as several"):
        traced.inner(rand(2, 3), rand(2, 3).cos())


def test_len_of_a_tensor_stays_dynamic():
    model = Net(lambda self, x: x.reshape(len(x), -1) / len(x) + len([1, 2]))
    assert_same(trace(model, rand(2, 3, 2)), model, rand(5, 4, 1))
    assert "len" not in globals()


def test_a_model_that_needs_a_real_int_from_len_gets_one():
    model = Net(lambda self, x: x * {2: 10, 3: 20}[len(x)])
    traced = trace(model, rand(2, 3))
    assert traced.graph.inputs[1].shape == (2, None)
    assert_same(traced, model, rand(2, 5))


def test_a_shortcut_for_a_full_mask_that_changes_the_answer_is_guarded():
    model = Net(lambda self, x, mask: -x if not torch.compiler.is_compiling() and mask.all() else x * mask)
    traced = trace(model, rand(3), torch.tensor([1, 1, 0]))
    assert_same(traced, model, rand(4), torch.tensor([0, 1, 1, 0]))
    with pytest.raises(tm.GuardError):
        traced(rand(3), torch.tensor([1, 1, 1]))
