"""From a tokenizer or processor of transformers to a module's assets.

Settings are read from the original's attributes, and kept only if both then give the same results on samples.
"""

from __future__ import annotations

import json
import math
import textwrap
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

import attrs
import numpy as np

from tracedmodule.generation.preprocessing import audio, chat, image, inputs, samples, settings, text
from tracedmodule.generation.preprocessing.settings import (
    CHAT_TEMPLATE,
    TOKENIZER,
    CombinationSettings,
    ImageSettings,
    SpectrogramSettings,
    TextSettings,
    WaveformSettings,
)
from tracedmodule.generation.preprocessing.text import Prompt, Tokenizer
from tracedmodule.generation.preprocessing.tokenizer_library import Text
from tracedmodule.graph.printer import printable
from tracedmodule.ops.dtypes import Array
from tracedmodule.runtime.attachments import assets, attach
from tracedmodule.runtime.traced_module import TracedModule
from tracedmodule.utils.extras import import_extra

T = TypeVar("T")
Original = Any  # an object of transformers

_GREY_LEVELS = 2.01  # of 255, by which torchvision's resizing may differ from Pillow's
_AUDIO_TOLERANCE = 1e-3
_NO_LIMIT = 10**9  # transformers writes a huge number for a tokenizer with no longest length


class _Differs(Exception):
    """Why a part of the processor is left out."""


def attach_processor(module: TracedModule, processor: Original) -> None:
    """Store a tokenizer, image processor, feature extractor or a processor of several in the module's assets.

    A part that we cannot repeat is left out, with a warning.
    """
    transformers = import_extra("transformers")
    parts = [processor]
    if isinstance(processor, transformers.ProcessorMixin):
        names = ("tokenizer", "image_processor", "feature_extractor", "audio_processor")
        parts = [part for name in names if (part := getattr(processor, name, None)) is not None]
    for part in parts:
        if isinstance(part, transformers.PreTrainedTokenizerBase):
            _attach_text(module, part, processor)
        elif isinstance(part, transformers.ImageProcessingMixin):
            with _or_left_out(type(part).__name__, "pixel values"):
                _attach_section(module, _image_settings(part))
        elif isinstance(part, transformers.FeatureExtractionMixin):
            with _or_left_out(type(part).__name__, "audio features"):
                _attach_section(module, _audio_settings(part))
        else:
            raise TypeError(f"processor must be a tokenizer or processor of transformers, not a {type(part).__name__}")
    if len(parts) > 1 and _only_combines(module, processor):
        _attach_section(module, CombinationSettings())


@contextmanager
def _or_left_out(part: str, instead: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the original's own errors have no common class
        reason = printable(textwrap.shorten(str(error), 300)).rstrip(".") or type(error).__name__
        warnings.warn(f"the {part} is left out: {reason}. Give the traced model {instead} instead", stacklevel=1)


def _attach_section(module: TracedModule, section: settings.Section) -> None:
    attach(module, assets=settings.written(assets(module), section))


def _outcome(compute: Callable[..., T], *args: object) -> T | None:
    """The result, or None for a refusal, on which both sides may also agree."""
    try:
        return compute(*args)
    except Exception:
        return None


def _compare(ours: Mapping[str, Array] | None, theirs: Mapping[str, Any] | None, tolerance: float = 0) -> None:
    if ours is None or theirs is None:
        if ours is not theirs:
            raise _Differs(f"only {'ours' if ours is None else 'the original'} refuses a sample")
        return
    if ours.keys() != theirs.keys():
        raise _Differs(f"it gives {sorted(theirs)}, and ours {sorted(ours)}")
    for name, array in ours.items():
        wanted = np.asarray(theirs[name])
        allowed = tolerance if array.dtype.kind == "f" else 0
        if array.shape != wanted.shape or not (np.abs(array - wanted) <= allowed).all():
            raise _Differs(f"ours gives other {name} for a sample")


# Text


def _attach_text(module: TracedModule, original: Original, processor: Original) -> None:
    ours = None
    with _or_left_out(type(original).__name__, "token ids"):
        found = _tokenizer_assets(original, assets(module))
        attach(module, assets=found)
        ours = found
    owner = original if original.chat_template else processor
    if ours and getattr(owner, "chat_template", None):
        with _or_left_out("chat template", "plain text"):
            attach(module, assets=_template_asset(owner, original, ours))


def _tokenizer_assets(original: Original, present: Mapping[str, bytes]) -> dict[str, bytes]:
    if not hasattr(original, "backend_tokenizer"):
        raise _Differs("it is not built on the tokenizers library")
    definition = json.loads(original.backend_tokenizer.to_str()) | {"padding": None, "truncation": None}
    stored = {TOKENIZER: json.dumps(definition, ensure_ascii=False, separators=(",", ":")).encode()}
    section = _text_settings(original)
    stored |= settings.written(present, section)
    ours = Tokenizer(stored)
    _compare_encoding(ours, original)
    _compare_decoding(ours, original)
    return stored


def _text_settings(original: Original) -> TextSettings:
    backend = original.backend_tokenizer
    fills = (original.pad_token_id, original.eos_token_id, 0)
    added = [index for index, token in backend.get_added_tokens_decoder().items() if not token.special]
    hidden = [i for i in added if backend.decode([i]) and not original.decode([i], skip_special_tokens=True)]
    section = TextSettings(
        pad_id=next(fill for fill in fills if fill is not None),
        padding_side=original.padding_side,
        token_types="token_type_ids" in original.model_input_names,
        max_length=int(original.model_max_length) if 0 < original.model_max_length < _NO_LIMIT else None,
        splits_special_tokens=bool(original.split_special_tokens),
        hidden_ids=sorted(hidden),
        special_tokens={name: token for name, token in original.special_tokens_map.items() if isinstance(token, str)},
    )
    # transformers ignores this setting for BPE, where it would spoil the text, unless a second one insists.
    insists = getattr(original, "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output", True)
    applies = insists or type(backend.model).__name__ != "BPE"
    return attrs.evolve(section, cleans_spaces=bool(original.clean_up_tokenization_spaces and applies))


def _compare_encoding(ours: Tokenizer, original: Original) -> None:
    def our_inputs(batch: Sequence[Text]) -> dict[str, Array]:
        return ours.encode(Prompt(batch), types=ours.settings.token_types)

    def their_inputs(batch: Sequence[Text]) -> dict[str, Any]:
        return dict(original(list(batch), padding=len(batch) > 1, return_attention_mask=True, verbose=False))

    with_special = " a ".join(original.all_special_tokens[:8])
    batches: list[Sequence[Text]] = [samples.TEXTS] if original.pad_token_id is not None else []
    batches += [[samples.PAIR], [with_special], *([sample] for sample in samples.TEXTS)]
    for batch in batches:
        _compare(_outcome(our_inputs, batch), _outcome(their_inputs, batch))


def _compare_decoding(ours: Tokenizer, original: Original) -> None:
    encoded = (_outcome(partial(original.encode, verbose=False), sample) for sample in samples.TEXTS)
    drawn = np.random.default_rng(0).integers(len(original), size=(4, 50)).tolist()
    for ids in [*filter(None, encoded), *drawn]:
        wanted = original.decode(ids, skip_special_tokens=True)
        if ours.decode(ids) != wanted or "".join(ours.decode_stream(ids)) != wanted:
            raise _Differs("ours decodes a sample to another text")


def _template_asset(owner: Original, tokenizer: Original, stored: Mapping[str, bytes]) -> dict[str, bytes]:
    template = owner.chat_template
    if isinstance(template, dict):
        if "default" not in template:
            raise _Differs(f"none of its templates {sorted(template)} is the default")
        template = template["default"]
    asset = {CHAT_TEMPLATE: template.encode()}
    ours = Tokenizer({**stored, **asset})

    def their_ids(messages: object) -> dict[str, Any]:
        encoded = owner.apply_chat_template([messages], add_generation_prompt=True, tokenize=True, return_dict=True)
        return {"input_ids": encoded["input_ids"]}

    our_ids: dict[str, Array] | None
    for number, messages in enumerate(samples.chats(tokenizer.eos_token or "")):
        try:
            our_ids = {"input_ids": ours.encode(Prompt(chats=[messages]))["input_ids"]}
        except chat.RefusedMessagesError:
            if number == 0:
                raise
            our_ids = None  # many templates refuse a system message
        # Any other failure of ours has ended the check by now, since the original's engine has no limits.
        _compare(our_ids, _outcome(their_ids, messages))
    return asset


# Images


def _image_settings(original: Original) -> ImageSettings:
    pictures = [image.read(pixels) for pixels in samples.images()]
    wanted = [dict(original([picture], return_tensors="pt")) for picture in pictures]
    faults = []
    for candidate in _image_candidates(original):
        section = attrs.evolve(candidate, pads="pixel_mask" in wanted[0])
        tolerance = _GREY_LEVELS * section.scale / min(section.std)
        try:
            for picture, theirs in zip(pictures, wanted, strict=True):
                _compare(image.inputs([picture], section), theirs, tolerance)
            if section.pads:
                together = dict(original(pictures[:2], return_tensors="pt"))
                _compare(image.inputs(pictures[:2], section), together, tolerance)
        except _Differs as fault:
            faults.append(fault)
        else:
            return section
    raise faults[0]


def _per_channel(value: Any) -> list[float]:
    return [float(number) for number in np.broadcast_to(value, 3)]


def _image_candidates(original: Original) -> Iterator[ImageSettings]:
    """What the attributes may mean. Classes read them in different ways, and the samples tell which."""
    if timm := getattr(original, "data_config", None):
        yield _timm_settings(timm)
        return

    def setting(name: str, switch: str) -> Any:
        return getattr(original, name, None) if getattr(original, switch, False) else None

    def shape(size: Mapping[str, int]) -> list[int] | None:
        return [size["height"], size["width"]] if size.get("height") and size.get("width") else None

    size, crop = dict(setting("size", "do_resize") or {}), dict(setting("crop_size", "do_center_crop") or {})
    mean, std = setting("image_mean", "do_normalize"), setting("image_std", "do_normalize")
    resample = getattr(original, "resample", None)
    plain = ImageSettings(
        size=shape(size),
        shortest_edge=size.get("shortest_edge"),
        longest_edge=size.get("longest_edge"),
        resample=2 if resample is None else int(resample),
        crop=shape(crop),
        scale=float(setting("rescale_factor", "do_rescale") or 1),
        mean=_per_channel(0 if mean is None else mean),
        std=_per_channel(1 if std is None else std),
        bgr=bool(getattr(original, "do_flip_channel_order", False)),
    )
    yield plain
    if edge := plain.shortest_edge:  # it may be the size that is left after a crop, or that of a square
        kept = getattr(original, "crop_pct", None) or 224 / 256
        yield attrs.evolve(plain, shortest_edge=int(edge / kept), crop=plain.crop or [edge, edge])
        yield attrs.evolve(plain, shortest_edge=None, size=[edge, edge])


def _timm_settings(config: Mapping[str, Any]) -> ImageSettings:
    crop = list(config["input_size"][1:])
    larger = [math.floor(side / config["crop_pct"]) for side in crop]
    squashes = config.get("crop_mode") == "squash"
    return ImageSettings(
        size=larger if squashes else None,
        shortest_edge=None if squashes else larger[0],
        resample=int(import_extra("PIL.Image").Resampling[config["interpolation"].upper()]),
        crop=crop,
        crop_rounds=True,
        scale=1 / 255,
        mean=_per_channel(config["mean"]),
        std=_per_channel(config["std"]),
    )


def _only_combines(module: TracedModule, processor: Original) -> bool:
    """Whether the processor's inputs for a text and an image are those for each alone, as CLIP's are."""
    picture, sentence = samples.images()[0], samples.TEXTS[0]
    try:
        ours = inputs.image_inputs(module, picture)
        tokenizer = text.tokenizer_of(module)
        ours |= tokenizer.encode(Prompt([sentence]), types=tokenizer.settings.token_types)
        theirs = dict(processor(text=[sentence], images=[image.read(picture)], return_tensors="pt"))
        _compare(ours, theirs, tolerance=math.inf)  # the pixels were compared before
    except Exception:  # a part is missing, or the processor wants a mark in the text for the image
        return False
    return True


# Audio


def _audio_settings(original: Original) -> SpectrogramSettings | WaveformSettings:
    rate = original.sampling_rate
    if all(hasattr(original, name) for name in ("n_samples", "n_fft", "hop_length")):
        spectrogram = SpectrogramSettings(
            sampling_rate=rate,
            window=original.n_samples,
            n_fft=original.n_fft,
            hop_length=original.hop_length,
            mel_bins=original.feature_size,
        )
        clips = samples.sounds(rate, spectrogram.window)
        theirs = dict(original(clips, sampling_rate=rate, return_attention_mask=False, return_tensors="np"))
        _compare(audio.spectrogram_inputs(clips, spectrogram), theirs, _AUDIO_TOLERANCE)
        return spectrogram
    waveform = WaveformSettings(
        sampling_rate=rate,
        normalizes=bool(getattr(original, "do_normalize", False)),
        padding_value=float(original.padding_value),
        mask=bool(original.return_attention_mask),
    )
    clips = samples.sounds(rate, None)
    for batch in (clips[:1], clips):
        theirs = dict(original(batch, sampling_rate=rate, padding=True, return_tensors="np"))
        _compare(audio.waveform_inputs(batch, waveform), theirs, _AUDIO_TOLERANCE)
    return waveform
