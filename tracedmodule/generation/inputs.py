"""From what a caller gives to the arrays that a generation starts from."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from tracedmodule.errors import GuardError, InputValueError
from tracedmodule.generation.decoding.settings import Settings
from tracedmodule.generation.manifest import PREFILL, Manifest
from tracedmodule.generation.preprocessing import audio as sounds
from tracedmodule.generation.preprocessing import image as images
from tracedmodule.generation.preprocessing import inputs as preprocessing
from tracedmodule.generation.preprocessing import text
from tracedmodule.nn.weights import from_torch
from tracedmodule.ops.dtypes import Array
from tracedmodule.runtime.traced_module import TracedModule

MASK = "attention_mask"


def main_input(manifest: Manifest) -> str:
    return manifest.inputs[0] if manifest.has_encoder and manifest.inputs else "input_ids"


def input_names(manifest: Manifest) -> list[str]:
    """The keywords of a call that are not settings."""
    return [main_input(manifest), MASK, *manifest.inputs, *(["decoder_input_ids"] if manifest.has_encoder else [])]


def is_text(prompt: object) -> bool:
    """Whether a prompt is meant as texts or chats, and not as an array."""
    while isinstance(prompt, list | tuple) and prompt:
        prompt = prompt[0]
    return isinstance(prompt, str | Mapping | list | tuple)


def preprocessed(
    module: TracedModule, manifest: Manifest, prompt: object, audio: object, image: object
) -> tuple[dict[str, Array], bool]:
    """The inputs for whichever of the three is given, and whether that is a batch."""
    main = main_input(manifest)
    kind = "audio" if audio is not None else "an image" if image is not None else "text"
    if kind != {"input_ids": "text", "pixel_values": "an image"}.get(main, "audio"):
        raise InputValueError(f"this model generates from {main}, so it cannot take {kind}")
    if kind == "text":
        texts, side = text.Prompt.of(prompt), None if manifest.has_encoder else "left"
        return text.tokenizer_of(module).encode(texts, padding_side=side), texts.is_batch  # type: ignore[arg-type]
    is_batch = sounds.is_batch(audio) if audio is not None else images.is_batch(image)
    return preprocessing.inputs_for(module, PREFILL, None, image, audio), is_batch


def integers(name: str, value: object) -> Array:
    """Token ids or a mask, in a new array."""
    try:
        array = np.asarray(from_torch(value))
    except ValueError:
        raise InputValueError(f"the rows of {name} differ in length. Pad them, and pass an attention_mask") from None
    if array.ndim != 2:
        raise InputValueError(f"{name} must have the shape (batch, length), not {array.shape}")
    if not array.size:
        raise InputValueError(f"{name} is empty: its shape is {array.shape}. A prompt needs at least one token")
    if array.dtype.kind not in "iub" and not (name == MASK and np.isin(array, (0, 1)).all()):
        raise InputValueError(f"{name} must hold integers, not {array.dtype}")
    return array.astype(np.int64)


def decoder_inputs(manifest: Manifest, given: Mapping[str, Any], settings: Settings) -> tuple[Array, Array]:
    """The tokens and the mask, for a model without an encoder. With no prompt, a text starts from nothing."""
    if "input_ids" not in given and settings.bos_token_id is None:
        raise GuardError("there is no prompt. Give a text, or input_ids")
    tokens = integers("input_ids", given.get("input_ids", [[settings.bos_token_id]]))
    if MASK in given:
        mask = integers(MASK, given[MASK])
    elif settings.pad_token_id is None or settings.pad_token_id in settings.eos_token_id:
        mask = np.ones_like(tokens)
    else:
        mask = (tokens != settings.pad_token_id).astype(np.int64)
    _check_prompt(manifest, tokens, mask)
    return tokens, mask


def encoder_inputs(manifest: Manifest, given: Mapping[str, Any]) -> dict[str, Array]:
    main = main_input(manifest)
    if main not in given:
        raise GuardError(f"there is nothing to generate from. Give {main}, or what the model's processor takes")
    first = integers(main, given[main]) if main == "input_ids" else np.array(from_torch(given[main]))
    inputs = {main: first}
    if MASK in manifest.inputs:
        inputs[MASK] = integers(MASK, given[MASK]) if MASK in given else np.ones(first.shape[:2], np.int64)
    elif MASK in given and manifest.whisper is None and not np.all(from_torch(given[MASK])):
        raise InputValueError("this model was traced without an attention_mask. Give it one input at a time")
    if main == "input_ids":
        _check_prompt(manifest, first, inputs.get(MASK, np.ones_like(first)))
    return inputs


def _check_prompt(manifest: Manifest, tokens: Array, mask: Array) -> None:
    if mask.shape != tokens.shape:
        raise InputValueError(f"attention_mask has the shape {mask.shape}, but input_ids has {tokens.shape}")
    if manifest.context is not None and tokens.shape[1] > manifest.context:
        raise InputValueError(
            f"the prompt has {tokens.shape[1]:,} tokens, but the model's context holds {manifest.context:,}. "
            "Give a shorter prompt"
        )


def start_tokens(settings: Settings, batch: int) -> Array:
    """The column that an encoder-decoder's text begins with."""
    tokens = settings.decoder_start_token_id or (() if settings.bos_token_id is None else (settings.bos_token_id,))
    if len(tokens) not in (1, batch):
        raise InputValueError(f"decoder_start_token_id must be one token id, or one for each of the {batch} rows")
    return np.resize(np.array(tokens, np.int64), (batch, 1))


def continued(start: Array, decoder_input_ids: object, needs_start: bool) -> Array:
    """The caller's own beginning of an encoder-decoder's text."""
    tokens = integers("decoder_input_ids", decoder_input_ids)
    if len(tokens) != len(start):
        raise InputValueError(f"decoder_input_ids has {len(tokens)} rows, but the encoder's input has {len(start)}")
    return np.hstack([start, tokens]) if needs_start and (tokens[:, :1] != start).all() else tokens
