"""The changes that settings make to a step's scores: penalties, and tokens that are forbidden or forced."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping

import numpy as np

from tracedmodule.errors import InputValueError
from tracedmodule.generation.decoding.prompts import Prompts
from tracedmodule.generation.decoding.settings import Settings, Tokens
from tracedmodule.ops.dtypes import Array


class Penalties:
    """Those of one generation, in which each prompt has `copies` rows."""

    def __init__(self, settings: Settings, prompts: Prompts, copies: int) -> None:
        self._settings, self._start, self._last_length = settings, prompts.length, prompts.last_length
        self._padding = prompts.padding.repeat(copies)
        self._source = None if prompts.source is None else prompts.source.repeat(copies, 0)
        ends = {(token,) for token in settings.eos_token_id}
        bad_words = {phrase: -np.inf for phrase in settings.bad_words_ids if phrase not in ends}
        self._biases = _Biases("sequence_bias", settings.sequence_bias or {})
        self._bad_words = _Biases("bad_words_ids", bad_words)

    def apply(self, tokens: Array, scores: Array) -> None:
        """Change the scores in place. The order is transformers', since some steps undo others."""
        settings, length = self._settings, tokens.shape[1]
        self._biases.add(tokens, scores)
        if self._source is not None and settings.encoder_repetition_penalty != 1:
            _penalise(scores, self._source, 1 / settings.encoder_repetition_penalty)
        if settings.repetition_penalty != 1:
            texts = [row[padding:] for row, padding in zip(tokens, self._padding, strict=True)]
            _penalise(scores, texts, settings.repetition_penalty)
        _forbid_ngrams(scores, tokens, tokens, settings.no_repeat_ngram_size)
        if self._source is not None:
            _forbid_ngrams(scores, tokens, self._source, settings.encoder_no_repeat_ngram_size)
        self._bad_words.add(tokens, scores)
        if length < self._least_length:
            _forbid(scores, settings.eos_token_id)
        if length == 1 and settings.forced_bos_token_id is not None:
            _force(scores, (settings.forced_bos_token_id,), "forced_bos_token_id")
        if length == self._last_length - 1 and settings.forced_eos_token_id:
            _force(scores, settings.forced_eos_token_id, "forced_eos_token_id")
        if settings.remove_invalid_values:
            np.nan_to_num(scores, copy=False)
        if decay := settings.exponential_decay_length_penalty:
            _favour(scores, settings.eos_token_id, decay[1], length - self._start - decay[0])
        _forbid(scores, settings.suppress_tokens)
        if length == self._first_free_length:
            _forbid(scores, settings.begin_suppress_tokens)

    @functools.cached_property
    def _least_length(self) -> int:
        new_tokens = self._settings.min_new_tokens
        return self._settings.min_length if new_tokens is None else self._start + new_tokens

    @functools.cached_property
    def _first_free_length(self) -> int:
        return self._start + (self._start == 1 and self._settings.forced_bos_token_id is not None)


class _Biases:
    """What is added to the score of a phrase's last token, where the rest of the phrase has just been written."""

    def __init__(self, setting: str, biases: Mapping[Tokens, float]) -> None:
        self._setting = setting
        by_length: dict[int, dict[Tokens, float]] = {}
        for phrase, bias in biases.items():
            by_length.setdefault(len(phrase), {})[phrase] = bias
        self._groups = [(np.array([*group]), np.array([*group.values()], np.float32)) for group in by_length.values()]

    def add(self, tokens: Array, scores: Array) -> None:
        for phrases, biases in self._groups:
            _require_known(scores, [phrases.max()], self._setting)
            start = tokens.shape[1] + 1 - phrases.shape[1]
            if start >= 0:
                rows, numbers = (tokens[:, None, start:] == phrases[:, :-1]).all(-1).nonzero()
                np.add.at(scores, (rows, phrases[numbers, -1]), biases[numbers])


def _require_known(scores: Array, tokens: Iterable[int], setting: str) -> None:
    for token in tokens:
        if not 0 <= token < scores.shape[1]:
            raise InputValueError(f"{setting} has the token {token}, but the model has only {scores.shape[1]:,}")


def _known(scores: Array, tokens: Array | Tokens) -> Array:
    """A model may read tokens that it cannot write."""
    array = np.asarray(tokens, np.int64)
    known: Array = array[(array >= 0) & (array < scores.shape[-1])]
    return known


def _penalise(scores: Array, texts: Iterable[Array], penalty: float) -> None:
    for row, text in zip(scores, texts, strict=True):
        seen = _known(row, text)
        row[seen] = np.where(row[seen] < 0, row[seen] * penalty, row[seen] / penalty)


def _forbid(scores: Array, tokens: Tokens) -> None:
    if tokens:
        scores[:, _known(scores, tokens)] = -np.inf


def _force(scores: Array, tokens: Tokens, setting: str) -> None:
    _require_known(scores, tokens, setting)
    scores[:] = -np.inf
    scores[:, tokens] = 0


def _forbid_ngrams(scores: Array, tokens: Array, texts: Array, size: int) -> None:
    """Forbid each token that would end a run of `size` tokens which the row's text has."""
    start = tokens.shape[1] + 1 - size
    if not 0 < size <= texts.shape[1] or start < 0:
        return
    ngrams = np.lib.stride_tricks.sliding_window_view(texts, size, axis=1)
    continues = (ngrams[..., :-1] == tokens[:, None, start:]).all(-1)
    for row, last_tokens, is_chosen in zip(scores, ngrams[..., -1], continues, strict=True):
        row[_known(row, last_tokens[is_chosen])] = -np.inf


def _favour(scores: Array, tokens: Tokens, factor: float, steps: int) -> None:
    """Raise these tokens' scores, by more with each step."""
    if steps > 0:
        columns = _known(scores, tokens)
        sizes = np.abs(np.nan_to_num(scores[:, columns], posinf=0, neginf=0))
        scores[:, columns] += sizes * np.float32(np.float64(factor) ** steps - 1)
