import pytest
import torch

from tests.aten.checks import randn
from tests.aten.programs import check_program, check_rejected

tensor = torch.tensor


@pytest.mark.parametrize("reduction", [0, 1, 2])
def test_losses_of_labels_follow_dynamic_sizes(reduction):
    weight = randn(3).abs()

    def program(a, x, labels):
        return [
            a.cross_entropy_loss(x, labels, None, reduction),
            a.cross_entropy_loss(x, labels, weight, reduction, -100, 0.2),
            a.cross_entropy_loss(x, a.softmax(a.neg(x), 1), weight, reduction, -100, 0.2),
            a.nll_loss_nd(x, labels, weight, reduction),
        ]

    check_program(program, [(2, 3, 2), tensor([[0, 2], [-100, 1]])], [(1, 3, 1), tensor([[-100]])])


@pytest.mark.parametrize("reduction", [0, 1])
def test_other_losses_follow_dynamic_sizes(reduction):
    def program(a, x):
        y, signs = a.sigmoid(a.flip(x, [1])), a.sign(a.select(x, 1, 0))
        return [
            *(
                getattr(a, f"{name}_loss")(x, y, reduction)
                for name in ("mse", "l1", "smooth_l1", "huber", "soft_margin")
            ),
            a.kl_div(x, y, reduction),
            a.binary_cross_entropy(a.sigmoid(x), y, y, reduction),
            a.binary_cross_entropy_with_logits(x, y, None, y, reduction),
            a.poisson_nll_loss(x, a.mul(y, 4), True, True, 1e-8, reduction),
            a.multi_margin_loss(x, a.argmin(x, 1), 2, 1, None, reduction),
            a.margin_ranking_loss(x, y, a.sign(x), 0.1, reduction),
            a.hinge_embedding_loss(y, a.sign(x), 0.7, reduction),
            a.cosine_embedding_loss(x, y, signs, 0.1, reduction),
            a.triplet_margin_loss(x, y, a.neg(y), 1.0, 2.0, 1e-6, True, reduction),
        ]

    check_program(program, (4, 5), (1, 3))


@pytest.mark.parametrize("name", ["cross_entropy_loss", "nll_loss_nd", "multi_margin_loss"])
def test_labels_that_torch_rejects_raise(name):
    bad = [[(2, 5), tensor(labels)] for labels in ([0, -1], [0, 5], [0], [0, 1, 2])]
    check_rejected(lambda a, x, labels: getattr(a, name)(x, labels), [(2, 5), tensor([0, 1])], *bad)


def test_a_probability_outside_its_range_raises():
    good, bad = tensor([0.0, 0.5]), tensor([1.5, 0.5])
    check_rejected(lambda a, x, y: a.binary_cross_entropy(x, y), [good, good], [bad, good], [good, bad])


def test_a_margin_for_several_labels():
    labels = torch.tensor([[2, 0, -1, 1], [-1, 3, 3, 3], [1, 1, 0, 2]])
    check_program(lambda a, x, y: a.multilabel_margin_loss(x, y, 0), [(3, 4), labels], [(2, 3), labels[::2, :3]])
