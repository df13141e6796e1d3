import random

import numpy as np
import pytest

from tracedmodule.generation.decoding import sampling
from tracedmodule.generation.decoding.settings import Settings

CUTS = {  # in transformers' order
    "top_k": ("TopKLogitsWarper", [1, 5, 500]),
    "top_p": ("TopPLogitsWarper", [0.0, 0.3, 0.95]),
    "min_p": ("MinPLogitsWarper", [0.05, 1.0]),
    "typical_p": ("TypicalLogitsWarper", [0.2, 0.9]),
    "epsilon_cutoff": ("EpsilonLogitsWarper", [0.01, 0.9]),
    "eta_cutoff": ("EtaLogitsWarper", [0.003, 0.2]),
}


@pytest.mark.parametrize("seed", range(60))
def test_the_tokens_that_remain_are_transformers(seed):
    torch, hf = pytest.importorskip("torch"), pytest.importorskip("transformers")
    chance, scores = random.Random(seed), np.random.default_rng(seed).normal(0, 2, (3, 60)).astype("float32")
    scores[:, ::7] = -np.inf
    temperature, least = chance.choice([0.5, 1.0, 2.0]), chance.choice([1, 3])
    cuts = {name: chance.choice(values) for name, (_, values) in CUTS.items() if chance.random() < 0.4}
    expected = torch.from_numpy(scores) / temperature
    for name, value in cuts.items():
        expected = getattr(hf, CUTS[name][0])(value, min_tokens_to_keep=least)(None, expected)
    with np.errstate(all="ignore"):
        sampling.narrow(scores, Settings(temperature=temperature, **cuts), least)
    np.testing.assert_allclose(scores, expected, rtol=1e-6)


def test_draws_follow_the_softmax():
    probabilities = np.array([0.5, 0.3, 0.15, 0.05, 0])
    with np.errstate(divide="ignore"):
        scores = np.tile(np.log(probabilities) + 7, (20_000, 1))
    drawn = sampling.draw(scores, 1, np.random.default_rng(0))
    np.testing.assert_allclose(np.bincount(drawn[:, 0], minlength=5) / len(scores), probabilities, atol=0.015)
    assert drawn.max() == 3


def test_several_draws_are_without_replacement():
    scores = np.tile(np.log([0.6, 0.3, 0.1]), (20_000, 1))
    pairs = sampling.draw(scores, 2, np.random.default_rng(0))
    assert (pairs[:, 0] != pairs[:, 1]).all()
    assert np.mean(pairs.max(1) == 1) == pytest.approx(0.6 * 0.3 / 0.4 + 0.3 * 0.6 / 0.7, abs=0.015)
