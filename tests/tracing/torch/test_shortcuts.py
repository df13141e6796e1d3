import pytest

torch = pytest.importorskip("torch")


from tests.tracing.torch.models import Net, assert_same, ops, rand, trace  # noqa: E402


def test_a_view_or_expansion_to_the_same_shape_is_left_out():
    def model(x):
        return x.view(-1, x.shape[1]).expand(x.shape).view(x.shape[1], x.shape[0])

    traced = trace(model, rand(3, 3))
    assert sorted(ops(traced)) == ["reshape", "size", "size"]
    assert_same(traced, model, rand(2, 5))


@pytest.mark.parametrize(("order", "reshapes"), [((0, 1), 0), ((1, 0), 2)])
def test_a_product_of_flattened_rows_needs_no_reshape_if_it_gets_their_shape_back(order, reshapes):
    def forward(self, x):
        rows = torch.addmm(self.bias, x.view(-1, x.shape[2]), self.weight, alpha=2)
        return rows.view(*(x.shape[axis] for axis in order), 5)

    model = Net(forward, weight=rand(4, 5), bias=rand(5))
    traced = trace(model, rand(2, 2, 4))
    assert ops(traced).count("reshape") == reshapes
    assert_same(traced, model, rand(3, 7, 4))
