"""What a search starts from."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Protocol

import attrs
import numpy as np

from tracedmodule.ops.dtypes import Array


class Model(Protocol):
    """A model in the middle of one generation. It has a row for each sequence, and its cache is its own affair."""

    def logits(self, tokens: Array) -> Array:
        """The caller's own float32 logits for the next token. `tokens` has the rows so far, with their prompts."""

    def select(self, rows: Array) -> None:
        """Go on with these rows, which may repeat. Each prompt's rows stay together, and in the prompts' order."""


@attrs.frozen
class Prompts:
    """The first `tokens` of each row, of which `padding` at the front are not text. A row ends at `last_length`.

    `source` has the tokens that the `encoder_` settings look at, and `decode` gives the text for stop strings.
    """

    tokens: Array
    padding: Array
    last_length: int
    source: Array | None = None
    decode: Callable[[Sequence[int]], str] | None = None

    @property
    def length(self) -> int:
        return int(self.tokens.shape[1])

    def rows(self, copies: int) -> Array:
        """The number of each row's prompt, if each has this many rows."""
        return np.arange(len(self.tokens)).repeat(copies)
