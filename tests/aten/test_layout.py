import pytest
import torch

import tracedmodule as tm
from tests.aten.checks import check_op, check_shapes, randn
from tests.aten.programs import check_rejected

ops, nn = torch.ops.aten, torch.nn.functional


def test_views_and_joins_follow_dynamic_sizes():
    def model(x):
        m, n = x.shape
        return {
            "view": (x.t().reshape(-1), x[:, :, None].expand(-1, -1, m).flatten(1), x.repeat(2, n, 1)),
            "joined": (torch.cat([x, torch.tensor([]), x.long()], 1), torch.stack([x, x.double()], -1)),
            "split": (x.split([1, n - 1], 1), torch.cat([x, x, x], 1).chunk(3, 1)),
            "rolled": (x.roll(m, 1), x.roll(1), x.flip(0, 1)),
            "triangles": (x.tril(n - m), x.triu(1)),
            "windows": x.unfold(1, 2, 2),
        }

    check_shapes(model, (3, 4), (5, 7), (1, 4))


@pytest.mark.parametrize("mode", ["constant", "reflect", "replicate", "circular"])
def test_negative_widths_crop(mode):
    for widths in [(2, -1), (-3, 1), (-1, -1), (0, 0)]:
        check_op(ops.pad.default, randn(2, 3, 6), widths, mode)


def test_a_dynamic_width_may_change_sign():
    check_shapes(lambda x: nn.pad(x, (1, 6 - x.shape[1]), value=2), (2, 4), (2, 5), (3, 9))


@pytest.mark.parametrize(("traced", "other"), [((3, 2), (1, 2)), ((1, 2), (3, 2))])
def test_squeeze_keeps_the_rank_that_it_had_or_raises(traced, other):
    model = check_shapes(lambda x: x.squeeze(0), traced)
    with pytest.raises(tm.GuardError):
        model(randn(*other).numpy())


@pytest.mark.parametrize("function", [lambda x: x.split(2), lambda x: x.unbind()])
def test_the_number_of_pieces_is_guarded(function):
    model = check_shapes(function, (4, 2), (4, 5))
    with pytest.raises(tm.GuardError):
        model(randn(5, 2).numpy())


@pytest.mark.parametrize("mode", ["reflect", "circular"])
def test_padding_that_is_too_wide_raises(mode):
    check_rejected(lambda a, x: a.pad(x, [3, 0], mode), (1, 2, 4), (1, 2, 2))
