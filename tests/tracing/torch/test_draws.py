"""Tracing torch models with `random=True`."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import tracedmodule as tm

X = torch.tensor([[0.0, 1, 2], [2, 0, 1]])
HELD = torch.Generator().manual_seed(3)
MODELS = {
    "randn_like": lambda x: x + torch.randn_like(x),
    "sizes": lambda x: x + torch.rand(x.shape) + torch.randint(3, (len(x), 1)),
    "in place": lambda x: x + torch.empty_like(x).uniform_(-1, 1) + x.clone().normal_(1, 2),
    "a held generator": lambda x: x + torch.randn(x.shape, generator=HELD),
    "randperm": lambda x: (x + torch.arange(len(x))[:, None] % 3)[torch.randperm(len(x))],
    "Normal": lambda x: torch.distributions.Normal(x, 2.0).sample(),
    "rsample": lambda x: torch.distributions.Normal(x, x + 1).rsample(),
    "Categorical": lambda x: torch.distributions.Categorical(logits=x).sample()[:, None],
    "Bernoulli": lambda x: torch.distributions.Bernoulli(logits=x).sample(),
    "gumbel_softmax": lambda x: functional.gumbel_softmax(x, hard=True),
    "dropout": lambda x: functional.dropout(x, 0.3, training=True),
    "with NumPy's": lambda x: torch.rand_like(x) + torch.from_numpy(np.random.rand(*x.shape)) + torch.randn_like(x),
}


@pytest.mark.parametrize("name", MODELS)
def test_draws_need_the_option_and_follow_torchs_distribution(name):
    with pytest.raises(tm.TraceError, match="random=True"):
        tm.trace(MODELS[name], (X,))
    before = torch.get_rng_state(), HELD.get_state()
    traced = tm.loads(tm.dumps(tm.trace(MODELS[name], (X,), random=True)))
    assert all(map(torch.equal, before, (torch.get_rng_state(), HELD.get_state())))
    tm.seed(traced, 0)
    many = X[:1].repeat(20_000, 1)
    got, want = traced(many.numpy()), MODELS[name](many).numpy()
    assert got.dtype == want.dtype and not np.array_equal(got, traced(many.numpy()))
    for moment in (np.mean, np.std):
        np.testing.assert_allclose(moment(got, 0), moment(want, 0), atol=0.07 * want.std())


def seeds_globally(x):
    torch.manual_seed(0)
    return x + torch.randn(3)


@pytest.mark.parametrize(
    "model",
    [
        seeds_globally,
        lambda x: x + torch.randn(3, generator=torch.Generator().manual_seed(0)),
        lambda x: x + torch.randn(3, generator=HELD.manual_seed(0)),
    ],
)
def test_a_model_that_seeds_its_draws_is_refused(model):
    with pytest.raises(tm.TraceError, match="seeds a torch generator"):
        tm.trace(model, (X,), random=True)
