"""The loop that writes one token after another: the likeliest, or one that is drawn."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tracedmodule.generation.decoding import sampling
from tracedmodule.generation.decoding.beams import beam_search
from tracedmodule.generation.decoding.penalties import Penalties
from tracedmodule.generation.decoding.prompts import Model, Prompts
from tracedmodule.generation.decoding.settings import Settings
from tracedmodule.generation.decoding.stopping import Stopping
from tracedmodule.ops.dtypes import Array


class Column(NamedTuple):
    """The next token of each sequence, and whether it is part of that sequence or only comes after its end."""

    tokens: Array
    is_live: Array


def search(model: Model, prompts: Prompts, settings: Settings) -> Iterator[Column]:
    """The new tokens, each as soon as it is certain. With beams, that is only at the end."""
    random = np.random.default_rng(settings.seed) if settings.do_sample else None
    if settings.num_beams == 1:
        yield from _token_by_token(model, prompts, settings, random)
        return
    sequences = beam_search(model, prompts, settings, random)
    # transformers takes a padding id of 0 for a missing one here.
    filler = (settings.pad_token_id or settings.eos_token_id[0]) if settings.eos_token_id else -1
    for place in range(max(map(len, sequences))):
        tokens = [sequence[place] if place < len(sequence) else filler for sequence in sequences]
        yield Column(np.array(tokens, np.int64), np.array([place < len(sequence) for sequence in sequences]))


def _token_by_token(
    model: Model, prompts: Prompts, settings: Settings, random: np.random.Generator | None
) -> Iterator[Column]:
    copies = settings.num_return_sequences
    penalties, stopping = Penalties(settings, prompts, copies), Stopping(settings, prompts)
    rows = prompts.rows(copies)
    scores, tokens = model.logits(prompts.tokens)[rows], prompts.tokens[rows]
    if copies > 1:
        model.select(rows)
    is_live = np.ones(len(rows), bool)
    while True:
        with np.errstate(all="ignore"):
            penalties.apply(tokens, scores)
            if random:
                sampling.narrow(scores, settings, least=1)
            chosen = (sampling.draw(scores, 1, random) if random else sampling.best(scores, 1))[:, 0]
        if settings.eos_token_id:
            chosen[~is_live] = settings.padding
        tokens = np.column_stack([tokens, chosen])
        yield Column(chosen, is_live)
        is_live = is_live & ~stopping.ended(tokens)
        if not is_live.any():
            return
        scores = model.logits(tokens)
