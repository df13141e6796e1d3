"""One interface to the `tokenizers` library. Release 1.0 changed it, and transformers still needs the earlier one."""

from __future__ import annotations

from functools import cached_property
from typing import Any

from tracedmodule.utils.extras import import_extra

Text = str | tuple[str, str]  # a pair is one input, such as a question and a passage
Encoding = Any  # the library's, with `ids` and `type_ids`


class Engine:
    """A `tokenizer.json`, without its own padding and truncation. `core` decodes, and looks tokens up.

    It encodes one text at a time, since the library's threads for a batch do not survive a fork.
    """

    def __init__(self, definition: str, splits_special_tokens: bool, max_length: int | None) -> None:
        self._library = import_extra("tokenizers")
        self._definition, self._splits, self._max_length = definition, splits_special_tokens, max_length
        self.core = self._built()

    def _built(self) -> Any:
        return self._library.Tokenizer.from_str(self._definition).compile()

    def added_tokens(self) -> dict[int, Any]:
        return dict(self.core.added_tokens)

    def encode(self, text: Text, add_special_tokens: bool, cuts: bool = False) -> Encoding:
        return self.core.encode(
            text,
            add_special_tokens=add_special_tokens,
            encode_special_tokens=self._splits,
            padding=None,
            truncation=self._library.Truncation(self._max_length) if cuts else None,
        )


class _EarlierEngine(Engine):
    """Before 1.0, the options of encoding are state of the tokenizer, which other threads may be using."""

    def _built(self) -> Any:
        tokenizer = self._library.Tokenizer.from_str(self._definition)
        tokenizer.no_padding()
        tokenizer.no_truncation()
        tokenizer.encode_special_tokens = self._splits
        return tokenizer

    @cached_property
    def _cutting(self) -> Any:
        tokenizer = self._built()
        tokenizer.enable_truncation(self._max_length)
        return tokenizer

    def added_tokens(self) -> dict[int, Any]:
        return dict(self.core.get_added_tokens_decoder())

    def encode(self, text: Text, add_special_tokens: bool, cuts: bool = False) -> Encoding:
        parts = (text,) if isinstance(text, str) else text
        return (self._cutting if cuts else self.core).encode(*parts, add_special_tokens=add_special_tokens)


def engine_class() -> type[Engine]:
    """The one for the installed release."""
    return _EarlierEngine if import_extra("tokenizers").__version__.startswith("0.") else Engine
