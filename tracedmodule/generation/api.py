"""The public functions of generation."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from importlib import import_module
from typing import Any

from tracedmodule.errors import InputValueError
from tracedmodule.generation import inputs
from tracedmodule.generation.generation import Generation
from tracedmodule.generation.manifest import manifest_of
from tracedmodule.generation.preprocessing.text import Tokenizer, tokenizer_of
from tracedmodule.runtime.traced_module import TracedModule
from tracedmodule.utils.extras import import_extra


def trace_generation(model: Any, processor: Any = None) -> TracedModule:
    """Trace a transformers model that can generate, for `tm.generate` and `tm.stream`. The model is left as it was.

    The result has the model's `forward` and the steps of its generation, on one copy of the weights, and its
    generation config. `processor` is its tokenizer or processor, which lets it take texts, chats, audio or images.
    Raises `TraceError` unless a few short generations agree with the model's own.
    """
    import_extra("transformers")
    traced: TracedModule = import_module("tracedmodule.generation.torch.trace").trace_generation(model, processor)
    return traced


def _start(
    module: TracedModule, prompt: object, audio: object, image: object, keywords: Mapping[str, Any]
) -> tuple[Generation, Tokenizer | None, bool]:
    """The generation, the tokenizer if its result is text, and whether the caller gave a batch."""
    manifest = manifest_of(module)
    main = inputs.main_input(manifest)
    sources = {"a prompt": prompt, "audio": audio, "image": image, main: keywords.get(main)}
    given = [name for name, value in sources.items() if value is not None]
    if len(given) > 1:
        raise InputValueError(f"the model generates from one input, but it was given {' and '.join(given)}")
    if audio is None and image is None and not inputs.is_text(prompt):
        return Generation(module, manifest, keywords if prompt is None else {**keywords, main: prompt}), None, True
    if keywords.get(inputs.MASK) is not None:
        raise InputValueError(f"attention_mask goes with {main}. For {given[0]} it is made for you, so leave it out")
    arrays, is_batch = inputs.preprocessed(module, manifest, prompt, audio, image)
    return Generation(module, manifest, {**keywords, **arrays}), tokenizer_of(module), is_batch


def generate(module: TracedModule, prompt: Any = None, *, audio: Any = None, image: Any = None, **settings: Any) -> Any:
    """Generate with a model from `tm.trace_generation`, as transformers' `generate` does.

    For a text, chat messages, `audio` or an `image`, it gives the new text; for a list of those, or with
    `num_return_sequences`, a list of texts. For arrays, such as `input_ids=` and `attention_mask=`, it gives the token
    ids that transformers gives. The settings have transformers' names, and the model's generation config has their
    defaults; `seed` makes sampling repeat. Raises `GuardError` for a setting that it lacks, or too long a prompt.
    """
    generation, tokenizer, is_batch = _start(module, prompt, audio, image, settings)
    if tokenizer is None:
        return generation.token_ids()
    texts = list(map(tokenizer.decode, generation.new_tokens()))
    return texts if is_batch or len(texts) > 1 else texts[0]


def stream(
    module: TracedModule, prompt: Any = None, *, audio: Any = None, image: Any = None, **settings: Any
) -> Iterator[Any]:
    """As `generate`, but gives the result in pieces, and computes each only when it is asked for.

    The pieces of one text never split a character. For arrays, a piece is an array of each row's next token.
    Beams give nothing until their search has ended.
    """
    generation, tokenizer, _ = _start(module, prompt, audio, image, settings)
    if tokenizer is None:
        return (column.tokens for column in generation.columns())
    if generation.rows > 1:
        raise InputValueError(f"tm.stream gives one text, but this call asks for {generation.rows}. Use tm.generate")
    return tokenizer.decode_stream(column.tokens[0] for column in generation.columns())
