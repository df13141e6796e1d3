"""Example inputs for a Hugging Face model: those that its tokenizer or processor would give, with seeded values."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np

from tracedmodule.errors import TraceError
from tracedmodule.ops import dtypes
from tracedmodule.ops.dtypes import Array

# All unlike, and above 1, so that no size is mistaken for another or for a broadcast.
_BATCH, _CHOICES, _TARGET_TOKENS, _TOKENS = 2, 3, 5, 7
_SAMPLES, _FRAMES, _IMAGE_SIDE = 4000, 50, 224


def _is_paired(model: Any) -> bool:
    """A model that matches texts with images needs both, where one that writes text about images can do without."""
    return hasattr(model.config, "vision_config") and hasattr(model.config, "text_config") and not model.can_generate()


def needs_preprocessing(model: Any) -> bool:
    """Whether the example depends on a processor's settings, as an image or a sound does."""
    return model.main_input_name != "input_ids" or _is_paired(model)


def example_for(model: Any, preprocessing: Mapping[str, Any]) -> dict[str, Array]:
    """Keyword arguments for a text, image or audio model. `preprocessing` is its processor's settings, if any."""
    config, main = model.config, model.main_input_name
    takes = inspect.signature(model.forward).parameters
    random = np.random.default_rng(0)

    def signal(*shape: int) -> Array:
        dtype = dtypes.from_name(str(model.dtype).removeprefix("torch."))
        return random.standard_normal((_BATCH, *shape)).astype(dtype)

    paired = _is_paired(model)
    example: dict[str, Array] = {}
    if main == "input_ids" or (paired and "input_ids" in takes):
        example |= _text(model, random)
    if main == "pixel_values" or (paired and "pixel_values" in takes):
        example["pixel_values"] = signal(*_image_shape(_part(config, "vision_config"), preprocessing))
    if main in ("input_values", "input_features") and (shape := _audio_shape(main, _part(config, "audio_config"))):
        example[main] = signal(*shape)
        is_of_any_length = shape[0] in (_SAMPLES, _FRAMES)
        if preprocessing.get("return_attention_mask") and is_of_any_length:
            example["attention_mask"] = np.ones(example[main].shape[:2], np.int64)
    if main not in example or main not in takes:
        raise TraceError(
            f"cannot make up an example for a {type(model).__name__}; give one to tm.trace, or the command with --input"
        )
    # A head that classifies makes its decoder's input itself.
    if "decoder_input_ids" in takes and (model.can_generate() or model.base_model is model):
        example["decoder_input_ids"] = _ids(config.get_text_config(decoder=True), (_BATCH, _TARGET_TOKENS), random)
    return {name: array for name, array in example.items() if name in takes}


def _ids(config: Any, shape: tuple[int, ...], random: np.random.Generator) -> Array:
    """Ordinary tokens: some models look for the special ones."""
    special = [getattr(config, f"{role}_token_id", None) for role in ("pad", "bos", "eos")]
    candidates = range(min(getattr(config, "vocab_size", 256), 1000))
    return random.choice(np.array([token for token in candidates if token not in special], np.int64), shape)


def _part(config: Any, name: str) -> Any:
    """The settings of the part that reads an input. A model that is put together from others nests them."""
    parts = (getattr(config, part, None) for part in (name, "encoder", "encoder_config"))
    return next(filter(None, parts), config)


def _text(model: Any, random: np.random.Generator) -> dict[str, Array]:
    config = _part(model.config, "text_config")
    choices = (_CHOICES,) if type(model).__name__.endswith("ForMultipleChoice") else ()
    ids = _ids(config, (_BATCH, *choices, _TOKENS), random)
    mask = np.ones_like(ids)
    mask[-1, ..., -1] = 0  # so that tracing checks its result on a padded text too
    if isinstance(end := getattr(config, "eos_token_id", None), int) and end < getattr(config, "vocab_size", 0):
        ids[..., -2] = end
    example = {"input_ids": ids, "attention_mask": mask}
    if getattr(config, "type_vocab_size", 0) > 1:
        example["token_type_ids"] = np.zeros_like(ids)
    return example


def _image_shape(config: Any, preprocessing: Mapping[str, Any]) -> tuple[int, ...]:
    if shape := (getattr(config, "pretrained_cfg", None) or {}).get("input_size"):  # timm's channels, height and width
        return tuple(shape)
    cropped = preprocessing.get("crop_size") if preprocessing.get("do_center_crop", True) else None
    match cropped or getattr(config, "image_size", None) or preprocessing.get("size"):
        case {"height": int(height), "width": int(width)} | [int(height), int(width)]:
            pass
        case int(side):
            height = width = side
        case _:
            height = width = _IMAGE_SIDE
    frames = (config.num_frames,) if hasattr(config, "num_frames") else ()
    return (*frames, getattr(config, "num_channels", 3), height, width)


def _audio_shape(name: str, config: Any) -> tuple[int, ...] | None:
    """The shape of one clip, as a waveform or as the model's kind of spectrogram."""
    bins = getattr(config, "num_mel_bins", None)
    if name == "input_values":
        return (config.max_length, bins) if bins and hasattr(config, "max_length") else (_SAMPLES,)
    if bins and hasattr(config, "max_source_positions"):  # Whisper's window is fixed, and its encoder halves it
        return bins, 2 * config.max_source_positions
    width = getattr(config, "input_feat_per_channel", None) or getattr(config, "feature_projection_input_dim", None)
    width = width or bins
    return (_FRAMES, width) if width else None
