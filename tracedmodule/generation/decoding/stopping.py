"""When a sequence ends."""

from __future__ import annotations

import time

import numpy as np

from tracedmodule.generation.decoding.prompts import Prompts
from tracedmodule.generation.decoding.settings import Settings
from tracedmodule.ops.dtypes import Array

_LOOK_BACK = 8  # more tokens than a stop string has bytes, since a token's text can depend on those before it


class Stopping:
    """The limits of one generation, whose time starts now."""

    def __init__(self, settings: Settings, prompts: Prompts) -> None:
        self._settings, self._prompts = settings, prompts
        self._deadline = time.monotonic() + (np.inf if settings.max_time is None else settings.max_time)

    def ended(self, tokens: Array) -> Array:
        """Whether each row ends with its last token."""
        if tokens.shape[1] >= self._prompts.last_length or time.monotonic() > self._deadline:
            return np.ones(len(tokens), bool)
        ended = (tokens[:, -1:] == self._settings.eos_token_id).any(1)
        if self._settings.stop_strings:
            ended |= [self._completes_a_stop_string(row) for row in tokens]
        return np.asarray(ended)

    def _completes_a_stop_string(self, row: Array) -> bool:
        """The string may begin in the prompt, and the last token may go on after it."""
        decode, strings = self._prompts.decode, self._settings.stop_strings
        assert decode is not None
        recent = row[-max(len(string.encode(errors="replace")) for string in strings) - _LOOK_BACK :].tolist()
        text = decode(recent)
        earlier = len(decode(recent[:-1]).removesuffix("\ufffd"))  # which stands for half a character
        return any(string in text[max(earlier + 1 - len(string), 0) :] for string in strings)
