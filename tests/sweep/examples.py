"""Inputs for a transformers model at several sizes: text, images, audio, or text with one of the others."""

import inspect
from typing import NamedTuple

import torch
from torch.utils._pytree import tree_leaves

from tests.sweep.tiny_configs import FIRST_SPECIAL_TOKEN
from tests.sweep.tiny_models import NotBuilt


class Sizes(NamedTuple):
    """`scale` stretches an image or a sound, where the model lets it. `padding` is on the left if it is negative."""

    batch: int
    tokens: int
    padding: int
    scale: float = 1


TRACED = Sizes(2, 7, 2)
OTHERS = {
    "batch 1": Sizes(1, 7, 0),
    "longer, padded on the left": Sizes(3, 13, -4),
    "shorter, with no padding": Sizes(2, 4, 0),
    "larger, padded on the right": Sizes(4, 10, 3, 1.5),
}


def input_maker(model):
    """What kind of input the model takes, and a function from `Sizes` to its keyword arguments."""
    takes = inspect.signature(model.forward).parameters
    errors = []
    for kind, parts in _KINDS:
        if not all(name in takes for name, _ in parts):
            continue

        def make(sizes, parts=parts):
            torch.manual_seed(sizes.batch * 100 + sizes.tokens)
            inputs = {}
            for _, add in (*parts, (None, _decoder_text)):
                inputs |= add(model, sizes, inputs)
            return {name: value for name, value in inputs.items() if name in takes}

        try:
            outputs = tree_leaves(model(**make(TRACED)))
            if any(torch.is_tensor(output) and output.isnan().any() for output in outputs):
                raise ValueError("the result has NaNs")
            return kind, make
        except Exception as error:  # the model's own way of saying that it takes something else
            errors.append(error)
    raise errors[0] if errors else NotBuilt(f"it takes no plain text, image or audio, but {', '.join(takes)}")


def _setting(model, parts, names, default=None):
    """The first of these settings that one of the config's parts has, or else the config itself."""
    configs = [*(getattr(model.config, part, None) for part in parts.split()), model.config]
    values = (getattr(config, name, None) for config in configs for name in names.split())
    return next((value for value in values if value is not None), default)


def _mask(sizes, length):
    mask = torch.ones(sizes.batch, length, dtype=torch.int64)
    count = abs(sizes.padding) * length // sizes.tokens
    mask[-1, slice(count) if sizes.padding < 0 else slice(length - count, None)] = 0
    return mask


def _ids(model, batch, length):
    vocabulary = _setting(model, "text_config", "vocab_size", 100)
    return torch.randint(4, min(vocabulary, FIRST_SPECIAL_TOKEN // 2), (batch, length))


def _text(model, sizes, inputs):
    return {"input_ids": _ids(model, sizes.batch, sizes.tokens), "attention_mask": _mask(sizes, sizes.tokens)}


def _decoder_text(model, sizes, inputs):
    return {"decoder_input_ids": _ids(model, sizes.batch, sizes.tokens - 2)}


def _image(model, sizes, inputs):
    parts = "vision_config backbone_config"
    side = _setting(model, parts, "image_size", 64)
    height, width = (side, side) if isinstance(side, int) else side
    channels = _setting(model, parts, "num_channels", 3)
    return {"pixel_values": torch.randn(sizes.batch, channels, int(height * sizes.scale), int(width * sizes.scale))}


def _video(model, sizes, inputs):
    frames = min(_setting(model, "vision_config", "num_frames"), 32)
    return {"pixel_values": torch.stack([_image(model, sizes, inputs)["pixel_values"] for _ in range(frames)], 1)}


def _image_in_text(model, sizes, inputs):
    """Each text gets as many image tokens as the model makes features of an image."""
    image = _image(model, sizes, inputs)
    features = model.get_image_features(**image).pooler_output[0]
    tokens = torch.full((sizes.batch, features[..., 0].numel()), model.config.image_token_id)
    ids, mask = inputs["input_ids"], inputs["attention_mask"]
    middle = sizes.tokens // 2
    return image | {
        "input_ids": torch.cat([ids[:, :middle], tokens, ids[:, middle:]], 1),
        "attention_mask": torch.cat([mask[:, :middle], torch.ones_like(tokens), mask[:, middle:]], 1),
    }


def _waveform(model, sizes, inputs):
    length = 500 * sizes.tokens
    return {"input_values": torch.randn(sizes.batch, length), "attention_mask": _mask(sizes, length)}


def _waveform_with_channels(model, sizes, inputs):
    return {"input_values": torch.randn(sizes.batch, _setting(model, "", "audio_channels", 1), 640 * sizes.tokens)}


def _bins(model):
    names = "num_mel_bins input_feat_per_channel feature_projection_input_dim input_feat_size feature_size input_dim"
    return _setting(model, "audio_config encoder_config", names, 80)


def _frames(model, sizes, inputs):
    length = 8 * sizes.tokens
    return {"input_features": torch.randn(sizes.batch, length, _bins(model)), "attention_mask": _mask(sizes, length)}


def _spectrogram(model, sizes, inputs):
    positions = _setting(model, "audio_config", "max_source_positions", 4 * sizes.tokens)
    return {"input_features": torch.randn(sizes.batch, _bins(model), 2 * positions)}


def _fixed_spectrogram(model, sizes, inputs):
    return {"input_values": torch.randn(sizes.batch, model.config.max_length, _bins(model))}


_TEXT = ("input_ids", _text)
_KINDS = (
    ("text and image", (_TEXT, ("pixel_values", _image_in_text))),
    ("text and image", (_TEXT, ("pixel_values", _image))),
    ("text", (_TEXT,)),
    ("image", (("pixel_values", _image),)),
    ("image", (("pixel_values", _video),)),
    ("audio", (("input_values", _waveform),)),
    ("audio", (("input_values", _waveform_with_channels),)),
    ("audio", (("input_values", _fixed_spectrogram),)),
    ("audio", (("input_features", _frames),)),
    ("audio", (("input_features", _spectrogram),)),
)
