"""The work of the command `generate`."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

import tracedmodule as tm
from tracedmodule.cli import console, texts
from tracedmodule.cli.console import CommandError
from tracedmodule.generation import inputs
from tracedmodule.generation.manifest import Manifest, can_generate, manifest_of
from tracedmodule.generation.preprocessing.text import tokenizer_of
from tracedmodule.ops.dtypes import Array
from tracedmodule.runtime.traced_module import TracedModule

DEFAULT_TOKENS = 256  # transformers' 20 would end most answers in their first sentence
_SAMPLING = ("temperature", "top_k", "top_p", "min_p")


def prompt_of(text: str | None, chat: bool, system: str | None, media: Path | None) -> object:
    """The text or the chat messages that the options stand for, or None beside a sound or an image."""
    if media is not None:
        if text is not None or chat or system is not None:
            raise CommandError("--audio and --image take the place of a prompt, so give one or the other")
        return None
    if text is None and (sys.stdin is None or sys.stdin.isatty()):
        raise CommandError("there is nothing to generate from. Give a prompt, --audio or --image")
    content = texts.read("-" if text is None else text)
    if not content:
        raise CommandError("the prompt is empty")
    if not chat and system is None:
        return content
    opening = [] if system is None else [{"role": "system", "content": system}]
    return [*opening, {"role": "user", "content": content}]


def _settings(options: Mapping[str, Any]) -> dict[str, Any]:
    """Those that were given. Here an option of sampling turns it on, where transformers would ignore the option."""
    settings = {name: value for name, value in options.items() if value not in (None, ())}
    if settings.get("temperature") == 0:
        return settings | {"temperature": None, "do_sample": False}
    return {"do_sample": True} | settings if settings.keys() & _SAMPLING else settings


def _default_length(manifest: Manifest, arrays: Mapping[str, Array], settings: Mapping[str, Any]) -> int | None:
    """Our own limit on the new tokens, if neither the user nor the model has one."""
    if "max_new_tokens" in settings or manifest.config.keys() & {"max_new_tokens", "max_length"}:
        return None
    wanted: int = max(DEFAULT_TOKENS, settings.get("min_new_tokens", 0))
    used: int = 1 if manifest.has_encoder else arrays["input_ids"].shape[1]
    return wanted if manifest.context is None else max(1, min(wanted, manifest.context - used))


def generate(
    model: TracedModule, prompt: object, audio: Path | None, image: Path | None, options: Mapping[str, Any]
) -> None:
    """Write the new text as it comes."""
    if not can_generate(model):
        raise CommandError(
            "this file cannot generate. Use `tracedmodule run`, or trace a model that generates "
            "with `tracedmodule trace` or tm.trace_generation"
        )
    manifest, tokenizer, settings = manifest_of(model), tokenizer_of(model), _settings(options)
    arrays, _ = inputs.preprocessed(model, manifest, prompt, audio, image)
    if limit := _default_length(manifest, arrays, settings):
        settings["max_new_tokens"] = limit
    columns = tm.stream(model, **arrays, **settings, num_return_sequences=1)
    written: list[int] = []

    def tokens() -> Iterator[int]:
        for column in columns:
            written.append(int(column[0]))
            yield written[-1]

    console.stream(tokenizer.decode_stream(tokens()))
    if len(written) == limit and written[-1] not in np.ravel(manifest.config.get("eos_token_id", [])):
        advice = "--max-new-tokens sets another limit" if limit >= DEFAULT_TOKENS else "the model's context is full"
        console.say(f"stopped after {console.counted(limit, 'token')}; {advice}")
