import numpy as np
import pytest

torch = pytest.importorskip("torch")

from tests.tracing.torch.models import assert_same, rand, trace  # noqa: E402

MODELS = {
    "sizes": lambda x: torch.Tensor(x.size(0), x.size(1)).fill_(1) + x,
    "a shape": lambda x: torch.LongTensor(x.size()).zero_(),
    "a list of sizes": lambda x: torch.LongTensor([x.size(1), 2]),
    "a list of values": lambda x: torch.FloatTensor([x[0, 0], x.max().item()]),
    "an array": lambda x: torch.FloatTensor(np.arange(x.size(1))) + torch.Tensor(x.numpy() * 2),
    "Variable": lambda x: torch.autograd.Variable(x.data.new(x.size()).zero_()) + x,
    "as a class": lambda x: x.type(torch.DoubleTensor) * isinstance(x, torch.Tensor) * (type(x) is torch.Tensor),
}


@pytest.mark.parametrize("name", MODELS)
def test_old_constructors_keep_sizes_and_values_dynamic(name):
    assert_same(trace(MODELS[name], rand(2, 3)), MODELS[name], rand(4, 5))


def test_a_model_can_still_tell_which_library_it_has():
    def model(x, library=torch):
        return x.clamp(max=9) + torch.Tensor([1]) if library is torch else x + 1

    assert_same(trace(model, rand(3)), model, rand(3) + 20)
