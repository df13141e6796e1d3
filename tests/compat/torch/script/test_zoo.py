import pytest
import torch

from tests.compat.torch.script.models import Pair
from tests.zoo import CASES

pytestmark = pytest.mark.filterwarnings("ignore")
SCRIPTABLE = ["mlp", "unet", "lstm", "transformer_encoder", "tied_lm", "inplace_view"]


class Flat(torch.nn.Module):
    """`jit.trace` takes and gives only tensors."""

    def __init__(self, case):
        super().__init__()
        self.model, self.names = case.model, list(case.example)

    def forward(self, *inputs):
        result = self.model(**dict(zip(self.names, inputs, strict=True)))
        return tuple(filter(torch.is_tensor, torch.utils._pytree.tree_leaves(result)))


@pytest.mark.parametrize("name", CASES)
def test_a_traced_model_agrees_with_torch(name):
    case = CASES[name]()
    with torch.no_grad():
        pair = Pair(torch.jit.trace(Flat(case).eval(), tuple(case.example.values()), check_trace=False))
    for inputs in (case.example, *case.others):
        pair.check(*(inputs[key].numpy() for key in case.example), tolerance=1e-4)


@pytest.mark.parametrize("name", SCRIPTABLE)
def test_a_scripted_model_agrees_with_torch(name):
    case = CASES[name]()
    pair = Pair(case.model)
    for inputs in (case.example, *case.others):
        pair.check(**{key: value.numpy() for key, value in inputs.items()}, tolerance=1e-4)
