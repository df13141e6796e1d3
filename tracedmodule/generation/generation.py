"""One generation, from arrays and settings to tokens."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tracedmodule.generation import inputs
from tracedmodule.generation.decoder import Decoder
from tracedmodule.generation.decoding.prompts import Prompts
from tracedmodule.generation.decoding.search import Column, search
from tracedmodule.generation.decoding.settings import parse_settings
from tracedmodule.generation.inputs import MASK
from tracedmodule.generation.manifest import Manifest
from tracedmodule.generation.preprocessing import text
from tracedmodule.generation.whisper import Whisper
from tracedmodule.ops.dtypes import Array
from tracedmodule.runtime.traced_module import TracedModule


class Generation:
    """Making one checks the inputs and the settings, which come mixed in `keywords`. It can then run once."""

    def __init__(self, module: TracedModule, manifest: Manifest, keywords: Mapping[str, Any]) -> None:
        names = inputs.input_names(manifest)
        given = {name: value for name, value in keywords.items() if name in names and value is not None}
        chosen = {name: value for name, value in keywords.items() if name not in names}
        self._whisper = None if manifest.whisper is None else Whisper(manifest, chosen)
        self.settings = parse_settings(manifest.config, self._whisper.others if self._whisper else chosen)
        if manifest.has_encoder:
            arrays = inputs.encoder_inputs(manifest, given)
            self.decoder = Decoder(module, manifest, arrays)
            tokens = self._first_tokens(len(arrays[inputs.main_input(manifest)]), given.get("decoder_input_ids"))
            source, padding = arrays.get("input_ids"), np.zeros(len(tokens), np.int64)
        else:
            tokens, mask = inputs.decoder_inputs(manifest, given, self.settings)
            self.decoder = Decoder(module, manifest, {MASK: mask} if MASK in manifest.inputs else {})
            source, padding = tokens, (mask != 0).argmax(1)
        if self._whisper:
            self.settings = self._whisper.with_limits(self.settings, tokens.shape[1])
        last_length = self.settings.last_length(tokens.shape[1], manifest.context)
        decode = text.tokenizer_of(module).decode_all if self.settings.stop_strings else None
        self.prompts = Prompts(tokens, padding, last_length, source, decode)

    def _first_tokens(self, batch: int, decoder_input_ids: object) -> Array:
        start = inputs.start_tokens(self.settings, batch)
        if decoder_input_ids is not None:
            return inputs.continued(start, decoder_input_ids, needs_start=self._whisper is None)
        return self._whisper.first_tokens(self.decoder, start) if self._whisper else start

    @property
    def rows(self) -> int:
        return len(self.prompts.tokens) * self.settings.num_return_sequences

    def columns(self) -> Iterator[Column]:
        """The new tokens. Each is computed when it is asked for."""
        columns = search(self.decoder, self.prompts, self.settings)
        return self._whisper.transcript(columns, self.settings) if self._whisper else columns

    def token_ids(self) -> Array:
        """What transformers' `generate` gives."""
        prompts = self.prompts.tokens.repeat(self.settings.num_return_sequences, 0)
        return np.column_stack([prompts[:, :0] if self._whisper else prompts, *(c.tokens for c in self.columns())])

    def new_tokens(self) -> list[list[int]]:
        """Each sequence's own tokens, without its prompt or padding."""
        columns = list(self.columns())
        return [[int(c.tokens[row]) for c in columns if c.is_live[row]] for row in range(self.rows)]
