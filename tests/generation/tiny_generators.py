"""Tiny transformers models, one for each kind of cache. Each is built and traced once for all tests."""

import functools

import numpy as np
import pytest

import tracedmodule as tm

torch = pytest.importorskip("torch")
hf = pytest.importorskip("transformers")

from tests.sweep.tiny_models import with_lively_weights  # noqa: E402

VOCABULARY, WINDOW, CONTEXT = 40, 4, 24
_TEXT = {"vocab_size": VOCABULARY, "pad_token_id": 1, "bos_token_id": 0, "eos_token_id": 2}
_LAYERS = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 4, "num_key_value_heads": 2}


def full(vocabulary=VOCABULARY):
    config = hf.GPT2Config(**_TEXT | {"vocab_size": vocabulary}, n_embd=16, n_layer=1, n_head=2, n_positions=CONTEXT)
    return hf.GPT2LMHeadModel(config)


def window():
    config = hf.Gemma2Config(**_TEXT, **_LAYERS, num_hidden_layers=2, head_dim=64, sliding_window=WINDOW)
    return hf.Gemma2ForCausalLM(config)


def recurrent():
    return hf.MambaForCausalLM(hf.MambaConfig(**_TEXT, hidden_size=8, state_size=2, num_hidden_layers=1))


def cross():
    config = hf.T5Config(**_TEXT, d_model=16, d_kv=4, d_ff=16, num_layers=1, num_heads=2, decoder_start_token_id=1)
    return hf.T5ForConditionalGeneration(config)


def whisper():
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 16}
    stacks = {f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in sizes.items()}
    tokens = {"vocab_size": VOCABULARY, "pad_token_id": 2, "bos_token_id": 2, "eos_token_id": 2}
    tokens |= {"decoder_start_token_id": 33, "begin_suppress_tokens": [2, 5]}
    config = hf.WhisperConfig(**tokens, **stacks, d_model=16, num_mel_bins=4, max_source_positions=5)
    model = hf.WhisperForConditionalGeneration(config)
    model.generation_config = hf.GenerationConfig(
        **tokens,
        max_length=8,
        is_multilingual=True,
        lang_to_id={"<|en|>": 34, "<|fr|>": 35, "<|de|>": 36},
        task_to_id={"transcribe": 37, "translate": 38},
        no_timestamps_token_id=39,
        forced_decoder_ids=[[1, None], [2, 37]],
    )
    return model


@functools.cache
def original(build):
    torch.manual_seed(0)
    return with_lively_weights(build().eval())


@functools.cache
def loaded(build):
    return tm.loads(tm.dumps(tm.trace_generation(original(build))))


def prompts(lengths, side="left", seed=0):
    """Texts of these lengths, padded."""
    ids = np.random.default_rng(seed).integers(3, VOCABULARY, (len(lengths), max(lengths)))
    mask = (np.arange(max(lengths)) < np.array(lengths)[:, None]).astype("int64")
    mask = mask[:, ::-1].copy() if side == "left" else mask
    return {"input_ids": np.where(mask, ids, 1), "attention_mask": mask}


def their_tokens(model, **keywords):
    """What transformers generates."""
    given = {name: torch.from_numpy(x) if isinstance(x, np.ndarray) else x for name, x in keywords.items()}
    return model.generate(**given).numpy()
