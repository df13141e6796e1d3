"""The search chooses transformers' tokens. Both get their logits from the same torch model, so nothing is traced."""

import random

import numpy as np
import pytest

import tracedmodule as tm
from tests.generation.tiny_generators import CONTEXT, full, original, prompts, their_tokens, torch
from tracedmodule.generation.decoding.prompts import Prompts
from tracedmodule.generation.decoding.search import search
from tracedmodule.generation.decoding.settings import parse_settings

CHOICES = {
    "min_new_tokens": [3, 9],
    "min_length": [6],
    "eos_token_id": [None, 7, list(range(3, 12))],
    "pad_token_id": [0, None],
    "repetition_penalty": [0.7, 1.8],
    "encoder_repetition_penalty": [2.0],
    "no_repeat_ngram_size": [1, 2, 3],
    "encoder_no_repeat_ngram_size": [1, 2],
    "bad_words_ids": [[[2], [5], [9, 9]], [[token, token] for token in range(40)]],
    "sequence_bias": [[[[4], 2.0], [[4, 8], 5.0], [[4, 8, 4], -9.0]]],
    "suppress_tokens": [list(range(10, 30))],
    "begin_suppress_tokens": [list(range(20, 99))],
    "forced_bos_token_id": [33],
    "forced_eos_token_id": [2],
    "exponential_decay_length_penalty": [(1, 1.6)],
    "remove_invalid_values": [True],
}
BEAM_CHOICES = {
    "length_penalty": [-1.0, 0.0, 2.0],
    "early_stopping": [True, "never"],
    "num_return_sequences": [2],
    "renormalize_logits": [True],
}


class Uncached:
    """Reads the whole text for each token."""

    def __init__(self, mask):
        self.mask = torch.from_numpy(mask)

    def logits(self, tokens):
        mask = torch.nn.functional.pad(self.mask, (0, tokens.shape[1] - self.mask.shape[1]), value=1)
        positions = (mask.cumsum(1) - 1).clamp(min=0)
        with torch.no_grad():
            return original(full)(torch.from_numpy(tokens), attention_mask=mask, position_ids=positions)[0][
                :, -1
            ].numpy()

    def select(self, rows):
        self.mask = self.mask[rows]


def our_tokens(input_ids, attention_mask, **given):
    settings = parse_settings(original(full).generation_config.to_diff_dict(), given)
    last_length = settings.last_length(input_ids.shape[1], CONTEXT)
    start = Prompts(input_ids, attention_mask.argmax(1), last_length, input_ids)
    columns = [column.tokens for column in search(Uncached(attention_mask), start, settings)]
    return np.column_stack([input_ids.repeat(settings.num_return_sequences, 0), *columns])


@pytest.mark.parametrize("beams", [1, 3])
@pytest.mark.parametrize("seed", range(20))
def test_any_mix_of_settings_gives_transformers_tokens(seed, beams):
    chance = random.Random(seed * 10 + beams)
    choices = CHOICES | (BEAM_CHOICES if beams > 1 else {})
    settings = {name: chance.choice(values) for name, values in choices.items() if chance.random() < 0.3}
    if settings.get("eos_token_id", 2) is None:  # which transformers cannot take together
        settings.pop("exponential_decay_length_penalty", None)
    inputs = prompts(chance.choice([[1], [1, 1], [5, 2, 4]]), seed=seed)
    settings |= {"max_new_tokens": 7, "num_beams": beams}
    assert our_tokens(**inputs, **settings).tolist() == their_tokens(original(full), **inputs, **settings).tolist()


@pytest.mark.parametrize(("length", "settings"), [(2, {}), (9, {}), (3, {"max_length": 6})])
def test_the_length_is_transformers_without_max_new_tokens(length, settings):
    keywords = prompts([length]) | settings | {"eos_token_id": None}
    assert our_tokens(**keywords).tolist() == their_tokens(original(full), **keywords).tolist()


@pytest.mark.parametrize("beams", [1, 2])
def test_a_seed_makes_sampling_repeat(beams):
    keywords = prompts([3, 2]) | {"do_sample": True, "temperature": 3.0, "num_beams": beams, "num_return_sequences": 2}
    first, again, other = (our_tokens(**keywords, max_new_tokens=6, seed=seed).tolist() for seed in (1, 1, 2))
    assert first == again != other
    assert len({tuple(row) for row in first}) == 4


def test_time_ends_a_generation_after_one_token():
    assert our_tokens(**prompts([3]), max_new_tokens=9, max_time=-1).shape == (1, 4)


@pytest.mark.parametrize("settings", [{"do_sample": True}, {"num_beams": 2}])
def test_forbidding_every_token_is_an_error(settings):
    with pytest.raises(tm.GuardError, match="settings forbid"):
        our_tokens(**prompts([3]), suppress_tokens=list(range(40)), max_new_tokens=2, **settings)
