"""Whisper's own rules: its first tokens choose the language and the task, and its result leaves them out."""

from __future__ import annotations

import reprlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import attrs
import numpy as np

from tracedmodule.errors import InputValueError
from tracedmodule.generation.decoding.prompts import Model
from tracedmodule.generation.decoding.search import Column
from tracedmodule.generation.decoding.settings import Settings, refusal
from tracedmodule.generation.manifest import Manifest
from tracedmodule.ops.dtypes import Array

LACKING = (
    "return_timestamps", "return_token_timestamps", "return_segments", "prompt_ids", "force_unique_generate_call",
    "compression_ratio_threshold", "logprob_threshold", "no_speech_threshold",
)  # fmt: skip
_OWN_SETTINGS = ("language", "task", "forced_decoder_ids", "condition_on_prev_tokens", *LACKING)


class Whisper:
    """One generation's use of the settings that only Whisper has. `others` are the rest of those that were `given`."""

    def __init__(self, manifest: Manifest, given: Mapping[str, Any]) -> None:
        self._facts, self._context = manifest.whisper or {}, manifest.context
        self._config = {**manifest.config, **{name: given[name] for name in _OWN_SETTINGS if name in given}}
        for name in LACKING:
            if self._config.get(name) is not None and self._config[name] is not False:
                raise refusal(name, self._config[name], is_default=name not in given)
        _require_token_tables(self._config)
        self.others = {name: value for name, value in given.items() if name not in _OWN_SETTINGS}

        temperature = given.get("temperature")
        if isinstance(temperature, list | tuple):
            raise refusal("temperature", temperature, is_default=False)
        # As in transformers, the temperature alone decides on sampling.
        self.others |= {"do_sample": True, "num_beams": 1} if temperature else {"do_sample": False}

    def with_limits(self, settings: Settings, prompt_length: int) -> Settings:
        """`max_length` does not count the first tokens."""
        if settings.num_return_sequences > 1 and not settings.do_sample:
            raise refusal("num_return_sequences", settings.num_return_sequences, is_default=False)
        if settings.max_new_tokens is not None or settings.max_length is None:
            return settings
        length = settings.max_length + prompt_length
        return attrs.evolve(settings, max_length=min(length, self._context or length))

    def first_tokens(self, model: Model, start: Array) -> Array:
        """The column `start`, followed by the tokens for the language, the task and the absence of timestamps."""
        language, task = self._config.get("language"), self._config.get("task")
        if (language or task) and not self._config.get("is_multilingual", True):
            raise InputValueError("this model knows only English, so it takes neither `language` nor `task`")
        columns: list[Any] = [None]
        if language is not None:
            columns = [self._language_tokens(language, len(start)), self._task_token(task or "transcribe")]
        elif task is not None:
            columns = [None, self._task_token(task)]
        elif forced := self._config.get("forced_decoder_ids"):
            columns = _forced_tokens(forced) or columns
        if columns[0] is None and (languages := self._config.get("lang_to_id")):
            choices = np.sort(list(languages.values()))
            columns[0] = choices[model.logits(start)[:, choices].argmax(-1)]
        no_timestamps: Any = self._config.get("no_timestamps_token_id")
        if not np.array_equal(columns[-1], no_timestamps):
            columns.append(no_timestamps)
        present = [np.broadcast_to(column, len(start)) for column in columns if column is not None]
        return np.column_stack([start, *present])

    def _language_tokens(self, language: object, batch: int) -> list[int]:
        names = list(language) if isinstance(language, list | tuple) else [language] * batch
        if len(names) != batch:
            raise InputValueError(f"`language` has {len(names)} entries, but there are {batch} clips")
        return list(map(self._language_token, names))

    def _language_token(self, name: object) -> int:
        """From a name such as "french", a code such as "fr", or the token itself."""
        tokens, lowered = self._config.get("lang_to_id") or {}, str(name).lower()
        token = lowered if lowered in tokens else f"<|{self._facts.get('languages', {}).get(lowered, lowered)}|>"
        if token not in tokens:
            codes = ", ".join(sorted(known.strip("<|>") for known in tokens)) or "none"
            raise InputValueError(f"the model does not know the language {reprlib.repr(name)}. Its codes are: {codes}")
        return int(tokens[token])

    def _task_token(self, task: object) -> int | None:
        tokens = self._config.get("task_to_id") or {}
        if self._config.get("task") is not None and str(task) not in tokens:
            raise InputValueError(f"task must be one of {sorted(tokens)}, not {reprlib.repr(task)}")
        return tokens.get(task)

    def transcript(self, columns: Iterable[Column], settings: Settings) -> Iterator[Column]:
        """The columns without the token that ends a sequence."""
        last_text_token = self._config.get("no_timestamps_token_id", np.inf)
        was_timestamp: Any = False
        for tokens, is_live in columns:
            is_text = is_live & ~np.isin(tokens, settings.eos_token_id)
            is_timestamp = is_text & (tokens > last_text_token)
            if (was_timestamp & is_timestamp).any():
                raise InputValueError(
                    "the model has divided the audio with timestamps, and tracedmodule does not implement the further "
                    "passes that this needs. Add the timestamp tokens to suppress_tokens"
                )
            was_timestamp = is_timestamp
            if is_text.any():
                yield Column(np.where(is_text, tokens, settings.padding or 0), is_text)


def _require_token_tables(config: Mapping[str, Any]) -> None:
    for name in ("lang_to_id", "task_to_id"):
        table = config.get(name) or {}
        if not isinstance(table, dict) or any(type(token) is not int for token in table.values()):
            raise InputValueError(f"the model's {name} must map names to token ids, and is {reprlib.repr(table)}")
    forced = config.get("forced_decoder_ids") or []
    if not isinstance(forced, list | tuple) or not all(map(_is_place_and_token, forced)):
        raise InputValueError(f"forced_decoder_ids must be pairs of a place and a token id, not {reprlib.repr(forced)}")


def _is_place_and_token(pair: object) -> bool:
    match pair:
        case [int(), int() | None]:
            return True
    return False


def _forced_tokens(forced: Any) -> list[int | None]:
    """From pairs of a place and its token, where None leaves the language to be detected."""
    places = [pair[0] for pair in forced]
    if places[0] != 1:
        return []
    if places != list(range(1, len(places) + 1)):
        raise InputValueError(f"forced_decoder_ids must fill the places from 1 on without a gap, not {places}")
    return [pair[1] for pair in forced]
