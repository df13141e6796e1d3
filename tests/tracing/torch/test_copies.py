"""A write to one of two tensors of which torch may have made one a view of the other."""

import itertools

import pytest

torch = pytest.importorskip("torch")

import tracedmodule as tm  # noqa: E402
from tests.tracing.torch.models import Net, assert_same, rand, trace  # noqa: E402

COPIES = {
    "contiguous": lambda h: h.transpose(1, 2).contiguous(),
    "flatten": lambda h: h.transpose(1, 2).flatten(1),
    "reshape": lambda h: h.transpose(1, 2).reshape(len(h), -1),
    "a reshape that some sizes make a view": lambda h: h.transpose(1, 2).reshape(h.shape),
    "of a slice": lambda h: h[:, :2].permute(2, 0, 1).contiguous(),
    "of a copy": lambda h: h.transpose(0, 2).contiguous().transpose(1, 2).contiguous(),
}


@pytest.mark.parametrize("writes_the_copy", [True, False])
@pytest.mark.parametrize("name", COPIES)
def test_the_other_tensor_stays_usable_for_the_sizes_at_which_torch_copies(name, writes_the_copy):
    def model(x):
        h = x * 2
        y = COPIES[name](h)
        (y if writes_the_copy else h).add_(1)
        return h, y

    traced = trace(model, rand(2, 3, 4))
    assert_same(traced, model, rand(3, 4, 5))
    for shape in itertools.product([1, 2, 3], repeat=3):
        try:
            assert_same(traced, model, rand(*shape))
        except tm.GuardError as error:
            assert "may not have copied" in str(error)


def test_a_copy_that_nothing_tells_from_a_view_needs_no_guard():
    def model(x):
        return (x * 2).transpose(0, 1).contiguous().add_(1)

    assert_same(trace(model, rand(2, 3)), model, rand(1, 3))


def test_a_slice_that_is_whole_for_some_sizes_is_refused():
    def model(x):
        h = x * 2
        return h[:, :2].contiguous().add_(1), h

    with pytest.raises(tm.TraceError, match="may share memory"):
        trace(model, rand(2, 3))


def test_a_write_to_a_copy_of_a_weight_is_no_state():
    model = Net(lambda self, x: x @ self.weight.t().contiguous().mul_(2) @ self.weight, weight=rand(3, 3))
    traced = trace(model, rand(2, 3))
    assert traced.graph.signature.state is None
    assert_same(traced, model, rand(1, 3))


functional = torch.nn.functional
IN_C_ORDER = {
    "conv": lambda x: functional.conv2d(x, x[:1, :, :1, :1].clone(memory_format=torch.contiguous_format)),
    "pool": lambda x: functional.avg_pool2d(functional.max_pool2d(x, 1), 1),
    "resize": lambda x: functional.interpolate(functional.interpolate(x, scale_factor=2), (2, 3), mode="bilinear"),
    "norms": lambda x: functional.batch_norm(
        functional.group_norm(torch.cat([x, x], 3), 1), *torch.ones(2, x.shape[1])
    ),
    "layout": lambda x: torch.stack([functional.pad(torch.cat([x, x], 1), (1, 1)).flip(1).roll(1, 2).tril()] * 2, 1),
    "along an axis": lambda x: x.gather(1, x.long() * 0).cumsum(1).sort(1)[0].topk(1, 2)[0],
}


@pytest.mark.parametrize("name", IN_C_ORDER)
def test_a_write_through_a_reshape_reaches_a_result_that_is_in_c_order(name):
    def model(x):
        h = IN_C_ORDER[name](x)
        h.reshape(-1)[0] = 7
        return h

    traced = trace(model, rand(2, 3, 4, 5))
    for shape in itertools.product([1, 2], repeat=4):
        assert_same(traced, model, rand(*shape))
