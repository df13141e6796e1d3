"""The assets that preprocessing reads, and the settings in one of them. docs/preprocessing.md describes both."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any, Literal, TypeVar

import attrs
from attrs.validators import deep_iterable, deep_mapping, gt, in_, instance_of, optional

from tracedmodule.errors import FormatError, VersionError

SETTINGS, TOKENIZER, CHAT_TEMPLATE = "preprocessing.json", "tokenizer.json", "chat_template.jinja"

Side = Literal["left", "right"]

_FLAG, _TEXT, _WHOLE, _NUMBER = instance_of(bool), instance_of(str), instance_of(int), instance_of((int, float))
_SIZE = attrs.validators.and_(_WHOLE, gt(0))
_PAIR: Any = attrs.validators.and_(deep_iterable(_SIZE), attrs.validators.min_len(2), attrs.validators.max_len(2))
_TEXTS: Any = deep_mapping(_TEXT, _TEXT)
_COLOUR: Any = attrs.validators.and_(deep_iterable(_NUMBER), attrs.validators.min_len(3), attrs.validators.max_len(3))


@attrs.frozen(kw_only=True)
class TextSettings:
    """What transformers adds to a `tokenizer.json`."""

    pad_id: int = attrs.field(default=0, validator=_WHOLE)
    padding_side: Side = attrs.field(default="right", validator=in_(("left", "right")))
    token_types: bool = attrs.field(default=False, validator=_FLAG)  # whether it gives `token_type_ids`
    max_length: int | None = attrs.field(default=None, validator=optional(_SIZE))
    truncates: bool = attrs.field(default=False, validator=_FLAG)  # a longer text is cut, with a warning
    prefix: str = attrs.field(default="", validator=_TEXT)  # goes before each text
    splits_special_tokens: bool = attrs.field(default=False, validator=_FLAG)
    cleans_spaces: bool = attrs.field(default=False, validator=_FLAG)  # decoding removes those before punctuation
    hidden_ids: list[int] = attrs.field(factory=list, validator=deep_iterable(_WHOLE))  # not special, yet not decoded
    # Such as `bos_token`, for the chat template. None stands for unknown.
    special_tokens: dict[str, str] | None = attrs.field(default=None, validator=optional(_TEXTS))


@attrs.frozen(kw_only=True)
class ImageSettings:
    """The steps from an RGB image to `pixel_values`, in their order. Sizes are a height and a width."""

    size: list[int] | None = attrs.field(default=None, validator=optional(_PAIR))
    shortest_edge: int | None = attrs.field(default=None, validator=optional(_SIZE))  # in place of `size`
    longest_edge: int | None = attrs.field(default=None, validator=optional(_SIZE))  # limits `shortest_edge`
    resample: int = attrs.field(default=2, validator=in_(range(6)))  # Pillow's number of the filter
    crop: list[int] | None = attrs.field(default=None, validator=optional(_PAIR))
    crop_rounds: bool = attrs.field(default=False, validator=_FLAG)  # an odd margin is halved to even, and not down
    scale: float = attrs.field(default=1.0, validator=_NUMBER)
    mean: list[float] = attrs.field(factory=lambda: [0.0] * 3, validator=_COLOUR)
    std: list[float] = attrs.field(factory=lambda: [1.0] * 3, validator=_COLOUR)
    bgr: bool = attrs.field(default=False, validator=_FLAG)
    pads: bool = attrs.field(default=False, validator=_FLAG)  # to the largest of a batch, with a `pixel_mask`


@attrs.frozen(kw_only=True)
class SpectrogramSettings:
    """Whisper's log-mel spectrogram. Lengths count samples."""

    sampling_rate: int = attrs.field(validator=_SIZE)
    window: int = attrs.field(validator=_SIZE)  # every clip is padded to this
    n_fft: int = attrs.field(validator=_SIZE)
    hop_length: int = attrs.field(validator=_SIZE)
    mel_bins: int = attrs.field(validator=_SIZE)


@attrs.frozen(kw_only=True)
class WaveformSettings:
    """The samples themselves, as wav2vec2 takes them."""

    sampling_rate: int = attrs.field(validator=_SIZE)
    normalizes: bool = attrs.field(default=False, validator=_FLAG)
    padding_value: float = attrs.field(default=0.0, validator=_NUMBER)
    mask: bool = attrs.field(default=False, validator=_FLAG)


@attrs.frozen(kw_only=True)
class CombinationSettings:
    """Present if the processor, given a text and an image, only puts their inputs side by side."""


Section = TextSettings | ImageSettings | SpectrogramSettings | WaveformSettings | CombinationSettings
_Section = TypeVar("_Section", bound=Section)
_KEYS: dict[type, str] = {
    TextSettings: "text",
    ImageSettings: "image",
    SpectrogramSettings: "spectrogram",
    WaveformSettings: "waveform",
    CombinationSettings: "combination",
}


def _sections(assets: Mapping[str, bytes]) -> dict[str, dict[str, Any]]:
    try:
        sections = json.loads(assets.get(SETTINGS, b"{}"))
    except (ValueError, RecursionError) as error:
        raise FormatError(f"the asset {SETTINGS} is not valid JSON: {error}") from None
    if type(sections) is not dict or any(type(section) is not dict for section in sections.values()):
        raise FormatError(f"the asset {SETTINGS} is not a JSON object of objects")
    return sections


def read(assets: Mapping[str, bytes], kind: type[_Section]) -> _Section | None:
    """One section of the settings, if the assets have it."""
    key = _KEYS[kind]
    stored = _sections(assets).get(key)
    if stored is None:
        return None
    if unknown := stored.keys() - attrs.fields_dict(kind).keys():
        raise VersionError(f"the asset {SETTINGS} has the {key} settings {sorted(unknown)}, which this release lacks")
    try:
        return kind(**stored)
    except (TypeError, ValueError, AttributeError) as error:
        raise FormatError(f"the {key} settings in the asset {SETTINGS} are malformed: {error.args[0]}") from None


def written(assets: Mapping[str, bytes], section: Section) -> dict[str, bytes]:
    """The settings' asset, with this section beside those that it has."""
    sections = _sections(assets) | {_KEYS[type(section)]: attrs.asdict(section)}
    return {SETTINGS: json.dumps(sections, sort_keys=True).encode()}


def text_of(assets: Mapping[str, bytes], name: str) -> str:
    """An asset that is UTF-8, with or without a byte order mark."""
    try:
        return assets[name].decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise FormatError(f"the asset {name} is not UTF-8: {error}") from None
