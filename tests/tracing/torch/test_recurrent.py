import pytest

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402

from tests.tracing.torch.models import assert_same, ops, rand, trace  # noqa: E402


@pytest.mark.parametrize(
    "build",
    [
        lambda: nn.LSTM(3, 4, 2, bidirectional=True, proj_size=2),
        lambda: nn.GRU(3, 4, batch_first=True, bias=False),
        lambda: nn.RNN(3, 4, nonlinearity="relu"),
        lambda: nn.RNN(3, 4, 2, dropout=0.5),
    ],
)
@pytest.mark.filterwarnings("ignore:LSTM with projections")
def test_a_recurrent_layer_that_is_no_leaf_takes_any_length(build):
    model = build().eval()
    traced = trace(model, rand(5, 2, 3))
    assert set(ops(traced)) & {"lstm", "gru", "rnn"}
    for shape in [(1, 1, 3), (9, 4, 3)]:
        assert_same(traced, model, rand(*shape))
