"""Each adapter draws where torch does, in torch's shape and from torch's distribution."""

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tests.aten.checks import arrays, name_of, randn, values
from tracedmodule import aten
from tracedmodule.ops.generator import feeding, known_draws
from tracedmodule.runtime.comparison import difference

ops = torch.ops.aten
N = 4000
ZEROS, ODDS = torch.zeros(N), torch.tensor([0.0, 1, 3, 6])


def call(op, *args, **kwargs):
    return op, args, kwargs


DRAWS = [
    call(ops.rand.default, [N]),
    call(ops.randn.generator, [N], generator=None, dtype=torch.float64),
    call(ops.rand_like.default, ZEROS.half()),
    call(ops.randn_like.default, ZEROS.long(), dtype=torch.bfloat16),
    call(ops.uniform_.default, ZEROS, -2, 5),
    call(ops.normal_.default, ZEROS, 3, 2),
    call(ops.normal_functional.default, ZEROS),
    call(ops.normal.Tensor_Tensor, ZEROS[:, None], torch.tensor([1.0, 4])),
    call(ops.normal.Tensor_float, ZEROS.double() + 1, 3),
    call(ops.normal.float_Tensor, 2, ZEROS + 3),
    call(ops.normal.float_float, 2, 3, [N]),
    call(ops.exponential_.default, ZEROS, 4),
    call(ops.bernoulli.default, ZEROS + 0.2),
    call(ops.bernoulli.p, ZEROS, 0.9),
    call(ops.bernoulli_.float, ZEROS.bool()),
    call(ops.bernoulli_.Tensor, ZEROS.int(), torch.tensor([0.3])),
    call(ops.randint.default, 5, [N]),
    call(ops.randint.low, 250, 256, [N], dtype=torch.uint8),
    call(ops.randint_like.default, ZEROS, 3),
    call(ops.randint_like.low_dtype, ZEROS, -3, 3, dtype=torch.int8),
    *(call(ops.random_.default, ZEROS.to(dtype)) for dtype in (torch.bool, torch.int8, torch.int64, torch.float32)),
    call(ops.random_.to, ZEROS, 4),
    call(getattr(ops.random_, "from"), ZEROS.char(), 120, None),
    call(ops.randperm.default, N, dtype=torch.int32),
    call(ops.multinomial.default, ODDS, N, True),
    call(ops.multinomial.default, ODDS.expand(N, 4), 2),
]
IMAGE, HEADS = randn(3, 4, 5, 2), randn(2, 4, 5, 8)
RNN = [weight.detach() for weight in torch.nn.GRU(8, 3, 3).parameters()]
DROPOUTS = [
    *(call(op.default, IMAGE, p, True) for p in (0.3, 1) for op in (ops.dropout, ops.feature_dropout, ops.dropout_)),
    *(call(op.default, IMAGE, 0.3, True) for op in (ops.alpha_dropout, ops.feature_alpha_dropout, ops.native_dropout)),
    call(ops.scaled_dot_product_attention.default, HEADS, HEADS, HEADS, None, 0.4, True),
    call(ops.gru.input, HEADS[0], torch.zeros(3, 4, 3), RNN, True, 3, 0.5, True, False, True),
]
if torch.__version__ >= "2.5":
    GROUPED = HEADS, HEADS[:, :2], HEADS[:, :2]
    DROPOUTS.append(call(ops.scaled_dot_product_attention.default, *GROUPED, randn(5, 5) > 1, 0.4, enable_gqa=True))


def copied(args):
    return [arg.clone() if torch.is_tensor(arg) else arg for arg in args]


def ours(op, args, kwargs):
    given = [aten.Tensor(arrays(arg)) if torch.is_tensor(arg) else arrays(arg) for arg in copied(args)]
    result = values(aten.call(name_of(op), given, arrays(kwargs)))
    if op._schema.is_mutable:
        assert values(given[0]) is result
    return result


def case_id(case):
    return str(case[0])


@pytest.mark.parametrize("case", DRAWS, ids=case_id)
def test_a_draw_has_torchs_distribution(case):
    op, args, kwargs = case
    with pytest.raises(aten.Random, match="random=True"):
        ours(*case)
    torch.manual_seed(0)
    want = arrays(op(*copied(args), **kwargs))
    with aten.allow_random(), known_draws():
        got = ours(*case)
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    cuts = np.quantile(want.astype("f8"), np.linspace(0, 1, 21))
    np.testing.assert_allclose(*(np.mean(x.astype("f8").reshape(-1, 1) <= cuts, 0) for x in (got, want)), atol=0.05)


class Draws(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.values = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result = op(*args, **(kwargs or {}))
        if torch.Tag.nondeterministic_seeded in op.tags:
            self.values.append(arrays((result[1] if type(result) is tuple else result).clone()))
        return result


@pytest.mark.parametrize("case", DRAWS + DROPOUTS, ids=case_id)
def test_torchs_own_draws_give_torchs_answer(case):
    op, args, kwargs = case
    with Draws() as draws:
        want = arrays(op(*copied(args), **kwargs))
    with aten.allow_random(), feeding(draws.values):
        assert difference(ours(*case), want) is None


def test_another_distribution_is_refused_even_where_draws_are_allowed():
    with aten.allow_random(), pytest.raises(aten.Random, match="even random=True"):
        aten.call("poisson", [np.ones(2)])
