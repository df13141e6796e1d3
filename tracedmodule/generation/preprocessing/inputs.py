"""`tm.preprocess`: from what a user has to the inputs that a traced model takes."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

from tracedmodule.errors import PreprocessingError
from tracedmodule.generation.preprocessing import audio as sounds
from tracedmodule.generation.preprocessing import image as images
from tracedmodule.generation.preprocessing import settings
from tracedmodule.generation.preprocessing.settings import (
    CombinationSettings,
    ImageSettings,
    SpectrogramSettings,
    WaveformSettings,
)
from tracedmodule.generation.preprocessing.text import Prompt, tokenizer_of
from tracedmodule.graph.module_base import graphs_of
from tracedmodule.ops import dtypes
from tracedmodule.ops.dtypes import Array
from tracedmodule.ops.types import TensorType
from tracedmodule.runtime.attachments import assets
from tracedmodule.runtime.traced_module import TracedModule, runtime_of

_NEUTRAL = {"attention_mask": 1, "pixel_mask": 1, "token_type_ids": 0}  # what a model assumes without that input


def _items(source: Any, several: bool, what: str) -> Sequence[object]:
    items = list(source) if several else [source]
    if not items:
        raise PreprocessingError(f"the list of {what} is empty")
    return items


def _lacks(what: str) -> PreprocessingError:
    return PreprocessingError(
        f"the model has no steps for {what}. `tracedmodule trace` and tm.trace_generation(model, processor) "
        "store those of a model's processor, and warn where they cannot"
    )


def image_inputs(module: TracedModule, image: object) -> dict[str, Array]:
    """What the model's image processor gives for an image, or for a list of them."""
    steps = settings.read(assets(module), ImageSettings)
    if steps is None:
        raise _lacks("images")
    return images.inputs(_items(image, images.is_batch(image), "images"), steps)


def audio_inputs(module: TracedModule, audio: object) -> dict[str, Array]:
    """What the model's feature extractor gives for a clip, or for several."""
    clips = _items(audio, sounds.is_batch(audio), "clips")
    if spectrogram := settings.read(assets(module), SpectrogramSettings):
        return sounds.spectrogram_inputs(clips, spectrogram)
    if waveform := settings.read(assets(module), WaveformSettings):
        return sounds.waveform_inputs(clips, waveform)
    raise _lacks("audio")


def _text_inputs(module: TracedModule, text: object, needs_types: bool) -> dict[str, Array]:
    tokenizer = tokenizer_of(module)
    inputs = tokenizer.encode(Prompt.of(text), types=tokenizer.settings.token_types or needs_types)
    if needs_types and settings.SETTINGS in assets(module) and not tokenizer.settings.token_types:
        inputs["token_type_ids"][:] = 0  # what the original model assumes, since its tokenizer gives it none
    length, limit = inputs["input_ids"].shape[1], tokenizer.settings.max_length
    if limit and length > limit:
        warnings.warn(f"a text has {length:,} tokens, and the model was made for at most {limit:,}", stacklevel=1)
    return inputs


def _declared_inputs(module: TracedModule, method: str) -> dict[str, TensorType]:
    """The tensors that a method takes, by name. If the module lacks it, those of any method."""
    graphs = runtime_of(module).graphs_of(method) or graphs_of(module)
    ports = (zip(graph.signature.input_names(), graph.inputs[1:], strict=False) for graph in reversed(graphs))
    return {name: node.type for port in ports for name, node in port if isinstance(node.type, TensorType)}


def _fitted(inputs: dict[str, Array], declared: dict[str, TensorType]) -> dict[str, Array]:
    """The inputs that the model takes, in its dtypes. One that it lacks is dropped only if that changes nothing."""
    if not inputs.keys() & declared.keys():  # it has its own names, so its caller must match them
        return inputs
    for name in _NEUTRAL.keys() & inputs.keys() - declared.keys():
        if (inputs[name] != _NEUTRAL[name]).any():
            advice = "Give it single texts" if name == "token_type_ids" else "Give it one input at a time"
            raise PreprocessingError(f"these inputs need {name}, but the model was traced without it. {advice}")
    return {
        name: _cast(array, declared[name].dtype) if name in declared else array
        for name, array in inputs.items()
        if name in declared or name not in _NEUTRAL
    }


def _cast(array: Array, dtype: dtypes.DType) -> Array:
    """A float may be rounded. Any other loss is left for the model's own check to refuse."""
    cast = array.astype(dtype, copy=False)
    rounds = array.dtype.kind == "f" and dtypes.kind(dtype) in dtypes.INEXACT
    return cast if rounds or (cast == array).all() else array


def inputs_for(module: TracedModule, method: str, text: object, image: object, audio: object) -> dict[str, Array]:
    """`preprocess`, for any of the module's methods."""
    given = sum(part is not None for part in (text, image, audio))
    if not given:
        raise TypeError("preprocess needs text=, image= or audio=")
    stored, declared = assets(module), _declared_inputs(module, method)
    inputs: dict[str, Array] = {}
    if text is not None:
        inputs |= _text_inputs(module, text, "token_type_ids" in declared)
    if image is not None:
        inputs |= image_inputs(module, image)
    if audio is not None:
        inputs |= audio_inputs(module, audio)
    if given > 1 and (audio is not None or settings.read(stored, CombinationSettings) is None):
        raise PreprocessingError(
            "the model's processor joins these kinds of input in a way that was not stored. Give one kind at a time"
        )
    return _fitted(inputs, declared)


def preprocess(
    module: TracedModule, *, text: object = None, image: object = None, audio: object = None
) -> dict[str, Array]:
    """The model's inputs by name, as its own tokenizer or processor would make them: `module(**inputs)` runs it.

    `text` is a string or a list of chat messages. `image` is a file, Pillow's image or a uint8 array. `audio` is a
    file, samples at the model's rate, or `(samples, rate)`. A file is a path, bytes or a binary stream. A list of any
    of these is a batch, which is padded. Raises `GuardError` for an input that the model cannot take.
    """
    return inputs_for(module, "forward", text, image, audio)
