import pytest
import torch

from tests.aten.checks import randn
from tests.aten.programs import check_program, check_rejected
from tests.torch_versions import needs_torch

tensor = torch.tensor


@pytest.mark.parametrize(
    ("name", "layer"), [("lstm", torch.nn.LSTM), ("gru", torch.nn.GRU), ("rnn_tanh", torch.nn.RNN)]
)
def test_packed_layers_follow_the_lengths(name, layer):
    torch.manual_seed(0)
    weights = [weight.detach() for weight in layer(3, 4, 2, bidirectional=True).parameters()]

    def program(a, x, lengths):
        data, batch_sizes = a._pack_padded_sequence(x, lengths, True)
        state = a.mul(a.ones([4, a.size(x, 0), 4]), 0.3)
        initial = [state, a.neg(state)] if name == "lstm" else state
        output, *final = getattr(a, name)(data, batch_sizes, initial, weights, True, 2, 0.0, False, True)
        return data, batch_sizes, final, a._pad_packed_sequence(output, batch_sizes, True, -1.0, a.size(x, 1))

    check_program(program, [(3, 5, 3), tensor([5, 3, 1])], [(2, 7, 3), tensor([4, 4])], [(1, 1, 3), tensor([1])])


def test_lengths_that_torch_rejects_raise():
    bad = [[(3, 2, 2), tensor(lengths)] for lengths in ([1, 2], [2, 0])]
    check_rejected(lambda a, x, n: a._pack_padded_sequence(x, n, False), [(3, 2, 2), tensor([2, 1])], *bad)


@needs_torch("2.5")
@pytest.mark.parametrize("side", ["left", "right"])
def test_padding_follows_the_longest(side):
    check_program(lambda a, *xs: a.pad_sequence(list(xs), False, 2.0, side), [(2, 3), (4, 3)], [(5, 1), randn(0, 1)])
