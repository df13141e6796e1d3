"""Beam search."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tracedmodule.errors import InputValueError
from tracedmodule.generation.decoding import sampling
from tracedmodule.generation.decoding.penalties import Penalties
from tracedmodule.generation.decoding.prompts import Model, Prompts
from tracedmodule.generation.decoding.settings import Settings
from tracedmodule.generation.decoding.stopping import Stopping
from tracedmodule.ops.dtypes import Array

_RULED_OUT = np.float32(-1e9)  # the score of a beam that only fills its place


class _Hypothesis(NamedTuple):
    score: np.float32
    tokens: Array  # without the prompt


class _Finished:
    """The best sequences that have ended, for one prompt. It is closed once no beam is expected to beat them."""

    def __init__(self, settings: Settings, most_tokens: int) -> None:
        self._settings, self._most_tokens = settings, most_tokens
        self.best: list[_Hypothesis] = []
        self.is_closed = False

    def _per_length(self, total: np.float32, length: int) -> np.float32:
        return total / np.float32(np.float64(length) ** self._settings.length_penalty)

    def offer(self, total: np.float32, tokens: Array) -> None:
        score = self._per_length(total, len(tokens))
        if not self.is_closed and score > _RULED_OUT:
            ranked = sorted([*self.best, _Hypothesis(score, tokens.copy())], key=lambda each: -each.score)
            self.best = ranked[: self._settings.num_beams]

    def close_if_settled(self, best_total: np.float32, length: int) -> None:
        """`best_total` is the sum of the log-probabilities of the best beam that goes on, and `length` its length."""
        early_stopping, is_full = self._settings.early_stopping, len(self.best) == self._settings.num_beams
        if early_stopping == "never" and self._settings.length_penalty > 0:
            length = self._most_tokens
        to_beat = self.best[-1].score if is_full else _RULED_OUT
        if (is_full and early_stopping is True) or not self._per_length(best_total, length) > to_beat:
            self.is_closed = True


def beam_search(model: Model, prompts: Prompts, settings: Settings, random: np.random.Generator | None) -> list[Array]:
    """The new tokens of the `num_return_sequences` best sequences for each prompt. `random` draws the candidates."""
    beams, batch = settings.num_beams, len(prompts.tokens)
    penalties, stopping = Penalties(settings, prompts, beams), Stopping(settings, prompts)
    finished = [_Finished(settings, prompts.last_length - prompts.length) for _ in range(batch)]
    rows = prompts.rows(beams)
    logits, tokens = model.logits(prompts.tokens)[rows], prompts.tokens[rows]
    model.select(rows)
    totals: Array = np.full((batch, beams), _RULED_OUT)
    totals[:, 0] = 0  # a prompt's beams are all alike, so only one of them counts

    while True:
        with np.errstate(all="ignore"):
            scores = _step_scores(logits, tokens, settings, penalties)
            totals, parents, new_tokens = _candidates(scores, totals, settings, random)
            candidates = np.concatenate([tokens[parents], new_tokens[..., None]], axis=-1)
            ended = stopping.ended(candidates.reshape(-1, candidates.shape[-1])).reshape(totals.shape)
            for prompt, rank in np.argwhere(ended[:, :beams]):
                finished[prompt].offer(totals[prompt, rank], candidates[prompt, rank, prompts.length :])

            totals = totals + ended * _RULED_OUT
            kept = np.arange(batch)[:, None], np.argsort(-totals, axis=-1, kind="stable")[:, :beams]
            totals, tokens = totals[kept], candidates[kept].reshape(batch * beams, -1)
            for hypotheses, best_total in zip(finished, totals[:, 0], strict=True):
                hypotheses.close_if_settled(best_total, tokens.shape[1] - prompts.length)
        if ended.all() or all(hypotheses.is_closed for hypotheses in finished):
            return _best(finished, settings.num_return_sequences)
        model.select(parents[kept].ravel())
        logits = model.logits(tokens)


def _candidates_per_beam(settings: Settings) -> int:
    """So many that enough go on, even if each beam's best ones are all the tokens that end a sequence."""
    return max(2, 1 + len(settings.eos_token_id))


def _step_scores(logits: Array, tokens: Array, settings: Settings, penalties: Penalties) -> Array:
    scores = sampling.log_softmax(logits)
    penalties.apply(tokens, scores)
    if settings.do_sample:
        sampling.narrow(scores, settings, least=_candidates_per_beam(settings))
    return sampling.log_softmax(scores) if settings.renormalize_logits else scores


def _candidates(
    scores: Array, totals: Array, settings: Settings, random: np.random.Generator | None
) -> tuple[Array, Array, Array]:
    """For each prompt, from the best on: the totals of the ways to go on, the rows that they extend, and the tokens."""
    (batch, beams), vocabulary = totals.shape, scores.shape[1]
    extended = (scores + totals.reshape(-1, 1)).reshape(batch, -1)
    count = beams * min(_candidates_per_beam(settings), vocabulary)
    places = np.sort(sampling.draw(extended, count, random) if random else sampling.best(extended, count))
    prompts = np.arange(batch)[:, None]
    places = places[prompts, np.argsort(-extended[prompts, places], axis=-1, kind="stable")]
    return extended[prompts, places], prompts * beams + places // vocabulary, places % vocabulary


def _best(finished: list[_Finished], count: int) -> list[Array]:
    if any(len(hypotheses.best) < count for hypotheses in finished):
        raise InputValueError(
            f"beam search found fewer than the {count} sequences that were asked for: the settings forbid the others, "
            "or the model's scores are NaN. Loosen the settings"
        )
    return [hypothesis.tokens for hypotheses in finished for hypothesis in hypotheses.best[:count]]
