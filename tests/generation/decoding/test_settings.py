import numpy as np
import pytest

import tracedmodule as tm
from tracedmodule.generation.decoding.settings import parse_settings


def test_a_call_overrides_the_config_and_none_turns_a_setting_off():
    config = {"top_p": 0.5, "eos_token_id": 2, "num_beams": 4, "transformers_version": "5"}
    settings = parse_settings(config, {"num_beams": np.int64(2), "eos_token_id": None, "use_cache": False})
    assert (settings.top_p, settings.eos_token_id, settings.num_beams, settings.top_k) == (0.5, (), 2, 50)


@pytest.mark.parametrize(
    "given",
    [{"penalty_alpha": 0.6}, {"guidance_scale": 2.0}, {"cache_implementation": "quantized"}, {"token_healing": True}],
)
def test_a_setting_that_we_lack_is_refused_by_name(given):
    (name,) = given
    with pytest.raises(tm.GuardError, match=f"does not implement the setting {name}="):
        parse_settings({}, given)
    with pytest.raises(tm.GuardError, match=f"generation config sets {name}=.*Pass {name}=None"):
        parse_settings(given, {})
    assert parse_settings(given, {name: None}) == parse_settings({}, {})


def test_a_setting_that_changes_nothing_is_not_refused():
    idle = {"guidance_scale": 1, "num_beam_groups": 3, "top_h": 0.4, "cache_implementation": "static"}
    assert parse_settings(idle | {"output_scores": True}, {}) == parse_settings({}, {})
    with pytest.raises(tm.GuardError, match="num_beam_groups"):
        parse_settings(idle, {"num_beams": 3})


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"max_new_token": 3}, "'max_new_token' is neither.*Did you mean max_new_tokens"),
        ({"return_dict_in_generate": True}, "return_dict_in_generate"),
        ({"max_new_tokens": 0}, "max_new_tokens must be an integer of at least 1, not 0"),
        ({"max_new_tokens": "5"}, "max_new_tokens must be an integer"),
        ({"top_p": 1.5}, "top_p must be a number from 0 to 1"),
        ({"do_sample": "no"}, "do_sample must be True or False"),
        ({"do_sample": True, "temperature": 0}, "temperature must be above 0.*do_sample=False"),
        ({"repetition_penalty": float("nan")}, "repetition_penalty must be a number"),
        ({"eos_token_id": "</s>"}, "eos_token_id must be a token id"),
        ({"bad_words_ids": [5]}, "bad_words_ids must be a list of lists"),
        ({"stop_strings": [""]}, "stop_strings must be"),
        ({"forced_eos_token_id": 2, "suppress_tokens": [1, 2]}, "forces a token that suppress_tokens forbids"),
        ({"num_return_sequences": 2}, "needs at least as many beams"),
    ],
)
def test_a_wrong_setting_is_named(given, message):
    with pytest.raises(tm.GuardError, match=message):
        parse_settings({}, given)
