"""What `trace` adds to a Hugging Face model's forward pass: preprocessing, generation and sentence embeddings.

A part that cannot be added is left out with a warning, since the forward pass is of use without it.
"""

from __future__ import annotations

import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

from tracedmodule.cli import console, sentence_embedding
from tracedmodule.cli.checkpoint import Checkpoint, reason
from tracedmodule.errors import TraceError
from tracedmodule.generation.examples import example_for
from tracedmodule.generation.preprocessing.processors import attach_processor
from tracedmodule.runtime.traced_module import TracedModule
from tracedmodule.utils.extras import import_extra

_VOCABULARIES = ("tokenizer.json", "vocab.txt", "vocab.json", "spiece.model", "tokenizer.model")


@contextmanager
def _or_left_out(part: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the Hub, transformers and the model have errors of their own
        warnings.warn(f"{part} is left out: {reason(error)}", stacklevel=1)


def add_parts(
    traced: TracedModule, model: Any, example: dict[str, Any], checkpoint: Checkpoint, may_widen: bool
) -> TracedModule | None:
    """The whole model, from `traced`, which has its `forward` for these keyword arguments.

    Half precision often rounds too much for generation to pass its checks. With `may_widen`, that gives None, and the
    caller starts again in float32.
    """
    inputs = {model.main_input_name, *example}
    tokenizer = None
    with console.progress("checking the preprocessing"):
        if "input_ids" in inputs or model.can_generate():
            with _or_left_out("the tokenizer"):
                tokenizer = _tokenizer(checkpoint)
        if tokenizer is not None:
            attach_processor(traced, tokenizer)
        with _or_left_out("the processor"):
            if processor := _media_processor(checkpoint, inputs, has_tokenizer=tokenizer is not None):
                attach_processor(traced, processor)
    if "input_ids" in example:
        with console.progress("tracing embed"), _or_left_out("the method embed"):
            sentence_embedding.add_embed(traced, model, example, checkpoint, tokenizer)
    if model.can_generate():
        with console.progress("tracing generation"), _or_left_out("generation"):
            try:
                return _with_generation(traced, model, example)
            except TraceError:
                if may_widen and model.dtype.itemsize < 4:
                    return None
                raise
    return traced


def _with_generation(traced: TracedModule, model: Any, example: dict[str, Any]) -> TracedModule:
    from tracedmodule.generation.torch.trace import with_generation

    # An example from --input may have any size, and generation is traced on two rows.
    main = model.main_input_name
    if main == "input_ids" or main not in example:
        return with_generation(traced, model, example_for(model, {}))
    return with_generation(traced, model, {name: array[[0, -1]] for name, array in example.items()})


def _loaded(auto_class: str, checkpoint: Checkpoint) -> Any:
    loader = getattr(import_extra("transformers"), auto_class)
    return loader.from_pretrained(checkpoint.source, revision=checkpoint.commit, trust_remote_code=False)


def _tokenizer(checkpoint: Checkpoint) -> Any:
    """The model's tokenizer, or None. Without its files, transformers would make one that knows no words."""
    if not any(map(checkpoint.file, ("tokenizer_config.json", *_VOCABULARIES))):
        return None
    tokenizer = _loaded("AutoTokenizer", checkpoint)
    needed = list(tokenizer.vocab_files_names.values())
    vocabularies = [name for name in ("tokenizer.json", *needed) if name != "tokenizer_config.json"]
    if needed and not any(map(checkpoint.file, vocabularies)):
        raise FileNotFoundError(f"the model has none of {', '.join(dict.fromkeys(vocabularies))}")
    return tokenizer


def _media_processor(checkpoint: Checkpoint, inputs: Collection[str], has_tokenizer: bool) -> Any:
    """The model's processor of images or of audio, or None."""
    sees, hears = "pixel_values" in inputs, "input_values" in inputs or "input_features" in inputs
    if not (sees or hears):
        return None
    is_timm = "pretrained_cfg" in checkpoint.settings("config.json")  # which holds its image steps too
    if not (is_timm or any(map(checkpoint.file, ("preprocessor_config.json", "processor_config.json")))):
        return None
    if sees and "input_ids" in inputs and has_tokenizer:  # only the whole processor knows how the two are joined
        return _loaded("AutoProcessor", checkpoint)
    return _loaded("AutoImageProcessor" if sees else "AutoFeatureExtractor", checkpoint)
