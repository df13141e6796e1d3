"""`tm.to_torch` on a CUDA device. `make gpu` runs this, and `make test` does not."""

import numpy as np
import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

import tracedmodule as tm
from fixtures import coverage
from tests import idioms, zoo
from tests.compat.test_frozen import numbered
from tests.models import assert_same
from tracedmodule.backends.torch.tensors import to_tensor
from tracedmodule.graph import pytree
from tracedmodule.nn.weights import from_torch
from tracedmodule.ops.generator import known_draws

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(autouse=True)
def full_precision():
    """By default, cuDNN computes float32 with 10 bits of mantissa."""
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


def on_gpu(value):
    return tree_map_only(torch.Tensor, torch.Tensor.cuda, value)


def arrays(result):
    leaves = pytree.flatten(result, lambda x: torch.is_tensor(x) or isinstance(x, np.ndarray | int | float))[1]
    assert all(leaf.is_cuda for leaf in leaves if torch.is_tensor(leaf))
    return [np.asarray(from_torch(leaf.cpu() if torch.is_tensor(leaf) else leaf)) for leaf in leaves]


@pytest.mark.parametrize("path", sorted(coverage.FROZEN.glob("*.tm")), ids=lambda path: path.name)
def test_every_op_and_layer_gives_its_recorded_outputs(path):
    model = tm.to_torch(tm.load(path)).cuda()
    with known_draws():
        assert_same(arrays(model(*(to_tensor(x).cuda() for x in numbered(path, "in")))), numbered(path, "out"))


@pytest.mark.parametrize("name", zoo.CASES)
def test_the_zoo_gives_the_originals_results_and_can_train(name):
    case, traced = zoo.traced(name)
    model, inputs = tm.to_torch(traced).cuda(), case.others[0]
    result = model(**on_gpu(inputs))
    wanted = [leaf.detach().numpy() for leaf in tree_leaves(case.model(**inputs)) if torch.is_tensor(leaf)]
    assert_same(arrays(result), wanted)
    pytree.flatten(result, torch.is_tensor)[1][0].square().mean().backward()
    assert any(weight.grad is not None and weight.grad.is_cuda for weight in model.parameters())


@pytest.mark.parametrize("name", [name for name in idioms.CASES if name not in idioms.OPTIONAL])
def test_an_idiom_gives_what_it_gives_on_numpy(name):
    model, example, _ = idioms.CASES[name]()
    traced = tm.trace_module(model, *example)
    assert_same(arrays(tm.to_torch(traced).cuda()(*on_gpu(example))), arrays(traced(*example)))
