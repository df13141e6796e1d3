"""Narrowing a step's scores to the tokens that may be drawn, and drawing from them."""

from __future__ import annotations

import numpy as np

from tracedmodule.errors import InputValueError
from tracedmodule.generation.decoding.settings import Settings
from tracedmodule.ops.dtypes import Array


def log_softmax(scores: Array) -> Array:
    shifted = scores - scores.max(-1, keepdims=True)
    result: Array = shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))
    return result


def _probabilities(scores: Array) -> Array:
    result: Array = np.exp(log_softmax(scores.astype(np.float64)))
    return result


def _entropy(probabilities: Array) -> float:
    return float(-np.nansum(probabilities * np.log(probabilities)))


def narrow(scores: Array, settings: Settings, least: int) -> None:
    """Apply the temperature and the cuts, in place. Each cut leaves at least `least` tokens of a row."""
    scores /= settings.temperature
    for row in scores:
        tokens = _top_k(row, max(settings.top_k, least)) if settings.top_k else np.arange(len(row))
        if settings.top_p < 1 or settings.min_p or settings.typical_p < 1 or _cutoffs(settings):
            likeliest_first = tokens[np.argsort(row[tokens], kind="stable")[::-1]]
            tokens = _after_cuts(row, likeliest_first, settings, least)
        kept = row[tokens]
        row[:] = -np.inf
        row[tokens] = kept


def _top_k(row: Array, count: int) -> Array:
    """The best tokens, with all that tie with the last. NaN stays, for the draw to report."""
    place = max(len(row) - count, 0)
    return np.flatnonzero(~(row < np.partition(row, place)[place]))


def _cutoffs(settings: Settings) -> bool:
    return 0 < settings.epsilon_cutoff < 1 or 0 < settings.eta_cutoff < 1


def _after_cuts(row: Array, tokens: Array, settings: Settings, least: int) -> Array:
    """Each cut sees the probabilities among the tokens that the cuts before it have left."""

    def likeliest(is_kept: Array) -> Array:
        return tokens[: max(np.count_nonzero(is_kept), least)]

    if settings.top_p < 1:
        with_all_rarer = _probabilities(row[tokens])[::-1].cumsum()
        tokens = likeliest(with_all_rarer > 1 - settings.top_p)
    if settings.min_p:
        probabilities = _probabilities(row[tokens])
        tokens = likeliest(probabilities >= settings.min_p * probabilities[0])
    if settings.typical_p < 1:
        tokens = tokens[_is_typical(_probabilities(row[tokens]), settings.typical_p, least)]
    if 0 < settings.epsilon_cutoff < 1:
        tokens = likeliest(_probabilities(row[tokens]) >= settings.epsilon_cutoff)
    if 0 < settings.eta_cutoff < 1:
        probabilities = _probabilities(row[tokens])
        floor = min(settings.eta_cutoff, settings.eta_cutoff**0.5 * np.exp(-_entropy(probabilities)))
        tokens = likeliest(probabilities >= floor)
    return tokens


def _is_typical(probabilities: Array, mass: float, least: int) -> Array:
    """Marks the tokens whose surprise is nearest to the mean, until they have this much of the probability."""
    distances = np.abs(-np.log(probabilities) - _entropy(probabilities))
    order = np.argsort(distances)
    last = min(int(np.count_nonzero(probabilities[order].cumsum() < mass)), len(order) - 1)
    is_kept: Array = distances <= distances[order[last]]
    is_kept[order[:least]] = True
    return is_kept


def draw(scores: Array, count: int, random: np.random.Generator) -> Array:
    """For each row, `count` different places, drawn by the softmax of the scores."""
    if not np.isfinite(scores.max(-1)).all():
        raise InputValueError(
            "there is no token to draw: the settings forbid them all, or the model's scores are NaN or infinite. "
            "Loosen the settings, or pass remove_invalid_values=True"
        )
    keys = scores.astype(np.float64)
    is_possible = keys > -np.inf
    keys[is_possible] += random.gumbel(size=np.count_nonzero(is_possible))  # the best noisy score is a fair draw
    return best(keys, count)


def best(scores: Array, count: int) -> Array:
    """For each row, the places of its `count` highest scores, in no order."""
    if count == 1:
        places: Array = scores.argmax(-1, keepdims=True)
        return places
    return np.argpartition(scores, -count, axis=-1)[:, -count:]
