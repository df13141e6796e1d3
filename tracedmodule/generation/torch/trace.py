"""`tm.trace_generation`: from a transformers model to a checked model that generates."""

from __future__ import annotations

import inspect
import json
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import transformers
from transformers.models.whisper.generation_whisper import WhisperGenerationMixin
from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

from tracedmodule.errors import TraceError
from tracedmodule.generation.examples import example_for
from tracedmodule.generation.generation import Generation
from tracedmodule.generation.inputs import MASK
from tracedmodule.generation.manifest import Manifest, store
from tracedmodule.generation.preprocessing.processors import attach_processor
from tracedmodule.generation.torch.coverage import Coverage
from tracedmodule.generation.torch.original import Original
from tracedmodule.generation.torch.steps import Steps
from tracedmodule.ops.dtypes import Array
from tracedmodule.runtime.copying import copy_model
from tracedmodule.runtime.traced_module import TracedModule
from tracedmodule.tracing import trace

# The parts of `generate` that `decoding/` stands for, and that a model must therefore leave as they are.
_COMMON_METHODS = (
    "generate", "_sample", "_beam_search", "_prefill", "_get_logits_processor", "_get_stopping_criteria",
    "_prepare_decoder_input_ids_for_generation",
)  # fmt: skip
_CHECKED_TOKENS = 4
_PADDING = 3


def trace_generation(model: Any, processor: Any) -> TracedModule:
    _require_common_generate(model)
    example = example_for(model, _preprocessing(processor))
    traced = trace(model, kwargs=example)
    if processor is not None:
        attach_processor(traced, processor)
    return with_generation(traced, model, example)


def with_generation(traced: TracedModule, model: Any, example: Mapping[str, Array]) -> TracedModule:
    """A copy of a traced model that also generates, on the same weights. `example` has two rows for its `forward`."""
    _require_common_generate(model)
    inputs = _prompts(model, example)
    try:
        return _with_steps(traced, Steps(model, uses_cache=True), inputs)
    except TraceError as error:
        if model.dtype.itemsize < 4 and "is off by" in str(error):
            raise TraceError(f"{error}\nHalf precision may round too much in this model. Load it in float32") from error
        try:
            slow = _with_steps(traced, Steps(model, uses_cache=False), inputs)
        except TraceError:
            raise error from error.__cause__
        warnings.warn(
            f"each new token will read the whole text again, as the cache was not traced: {error}", stacklevel=1
        )
        return slow


def _with_steps(traced: TracedModule, steps: Steps, inputs: Mapping[str, Array]) -> TracedModule:
    module = copy_model(traced)
    manifest = Coverage(module, steps, _first_manifest(steps.model, inputs), inputs).complete()
    original = Original(steps.model, manifest)
    if (want := original.token_ids(inputs, _CHECKED_TOKENS)) is not None:
        got = Generation(module, manifest, {**inputs, **original.greedy_settings(_CHECKED_TOKENS)}).token_ids()
        if not np.array_equal(got, want):
            raise TraceError(f"the traced model generates {got.tolist()}, where the original gives {want.tolist()}")
    store(module, manifest)
    return module


def _require_common_generate(model: Any) -> None:
    name = type(model).__name__
    if not isinstance(model, transformers.PreTrainedModel):
        raise TypeError(f"trace_generation takes a model of transformers, not a {name}")
    if not model.can_generate():
        raise TraceError(
            f"a {name} cannot generate. Load the model with a head that does, as with AutoModelForCausalLM, "
            "or trace it with tm.trace"
        )
    known = (transformers.GenerationMixin, WhisperGenerationMixin)
    for method in _COMMON_METHODS:
        own = getattr(getattr(model, method, None), "__func__", None)
        if not any(own is getattr(base, method, None) for base in known):
            raise TraceError(
                f"{name} has its own `{method}`, and tm.generate follows only transformers' common one. "
                "Trace its forward with tm.trace, and write the loop yourself"
            )


def _preprocessing(processor: Any) -> Mapping[str, Any]:
    """The settings that the example's shapes depend on."""
    part = getattr(processor, "image_processor", None) or getattr(processor, "feature_extractor", None) or processor
    return part.to_dict() if hasattr(part, "to_dict") else {"return_attention_mask": True}


def _prompts(model: Any, example: Mapping[str, Array]) -> dict[str, Array]:
    """The example as `generate` takes it, with its main input first. A decoder's text is padded on the left."""
    main = model.main_input_name
    if not model.config.is_encoder_decoder and main != "input_ids":
        raise TraceError(f"a decoder is traced for prompts of tokens, but a {type(model).__name__} starts from {main}")
    inputs = {main: example[main]}
    if main == "input_ids" and MASK in inspect.signature(model.forward).parameters:
        inputs[MASK] = np.ones_like(example[main])
        inputs[MASK][-1, slice(-_PADDING, None) if model.config.is_encoder_decoder else slice(_PADDING)] = 0
    elif MASK in example:
        inputs[MASK] = example[MASK]
    return inputs


def _first_manifest(model: Any, inputs: Mapping[str, Array]) -> Manifest:
    """With what the configs say. Tracing finds the rest."""
    has_encoder = bool(model.config.is_encoder_decoder)
    config = json.loads(model.generation_config.to_json_string(use_diff=False))
    is_whisper = isinstance(model, WhisperGenerationMixin)
    if is_whisper and config.get("forced_decoder_ids") is None:
        config["forced_decoder_ids"] = getattr(model.config, "forced_decoder_ids", None)
    return Manifest(
        config={name: value for name, value in config.items() if value is not None and not name.startswith("_")},
        inputs=[name for name in inputs if has_encoder or name == MASK],
        has_encoder=has_encoder,
        context=_context(model.config),
        whisper={"languages": TO_LANGUAGE_CODE} if is_whisper else None,
    )


def _context(config: Any) -> int | None:
    """A model without positions has none, or gives it as -1."""
    names = ("max_position_embeddings", "max_target_positions", "max_seq_len")
    limits = (getattr(part, name, None) for part in (config, config.get_text_config(decoder=True)) for name in names)
    return next((limit for limit in limits if type(limit) is int and limit > 0), None)
