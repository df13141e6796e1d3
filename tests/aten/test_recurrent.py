import pytest
import torch

from tests.aten.checks import check_op, randn

ops = torch.ops.aten


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("bidirectional", [True, False])
@pytest.mark.parametrize("kind", ["lstm", "projected", "gru", "rnn_tanh", "rnn_relu"])
def test_stacks_of_layers(kind, bidirectional, bias):
    torch.manual_seed(0)
    passes = 4 if bidirectional else 2
    layer, options, initial = {
        "lstm": (torch.nn.LSTM, {}, [randn(passes, 2, 4)] * 2),
        "projected": (torch.nn.LSTM, {"proj_size": 3}, [randn(passes, 2, 3), randn(passes, 2, 4)]),
        "gru": (torch.nn.GRU, {}, randn(passes, 2, 4)),
    }.get(kind, (torch.nn.RNN, {}, randn(passes, 2, 4)))
    weights = [
        weight.detach() for weight in layer(5, 4, 2, bias=bias, bidirectional=bidirectional, **options).parameters()
    ]
    op = getattr(ops, "lstm" if kind == "projected" else kind).input
    check_op(op, randn(2, 6, 5), initial, weights, bias, 2, 0.0, False, bidirectional, True)


def test_cells():
    check_op(ops.lstm_cell.default, randn(2, 5), [randn(2, 3)] * 2, randn(12, 5), randn(12, 3), randn(12), randn(12))
    check_op(ops.gru_cell.default, randn(2, 5), randn(2, 3), randn(9, 5), randn(9, 3))
