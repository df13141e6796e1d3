"""From texts and chat messages to token ids, and back, with the `tokenizers` library."""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, NamedTuple, SupportsInt

import numpy as np

from tracedmodule.errors import FormatError, PreprocessingError, TracedModuleError
from tracedmodule.generation.preprocessing import chat, settings
from tracedmodule.generation.preprocessing.settings import CHAT_TEMPLATE, TOKENIZER, Side, TextSettings
from tracedmodule.generation.preprocessing.tokenizer_library import Text, engine_class
from tracedmodule.graph.printer import printable
from tracedmodule.ops.dtypes import Array
from tracedmodule.runtime import attachments
from tracedmodule.runtime.traced_module import TracedModule

# What transformers' `clean_up_tokenization_spaces` closes up, in its order, and an end that may still become one.
_SPACED = (" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're")
_SPACED_LETTERS = " 'nvr"
_BYTE_TOKEN = re.compile(r"<0x[0-9A-Fa-f]{2}>")
_CONTEXT = 8  # the earlier tokens that a stream decodes again, since a token's text can depend on them


def _is_list(value: object) -> bool:
    return isinstance(value, list | tuple)


def _is_chat(value: Any) -> bool:
    return _is_list(value) and len(value) > 0 and all(isinstance(item, Mapping) for item in value)


def _is_pair(value: Any) -> bool:
    return _is_list(value) and len(value) == 2 and all(isinstance(item, str) for item in value)


class Prompt(NamedTuple):
    """A user's text input, sorted out. It has either texts or chats."""

    texts: Sequence[Text] = ()
    chats: Sequence[Sequence[chat.Message]] = ()
    is_batch: bool = False

    @classmethod
    def of(cls, given: Any) -> Prompt:
        """From a text, a list of chat messages, or a list of texts, of pairs of texts or of chats."""
        if isinstance(given, str):
            return cls(texts=[given])
        if _is_chat(given):
            return cls(chats=[_checked_chat(given)])
        if _is_list(given) and given and all(map(_is_chat, given)):
            return cls(chats=list(map(_checked_chat, given)), is_batch=True)
        if _is_list(given) and given and all(isinstance(item, str) or _is_pair(item) for item in given):
            return cls(texts=[item if isinstance(item, str) else (item[0], item[1]) for item in given], is_batch=True)
        raise PreprocessingError(
            "a text must be a string, chat messages such as [{'role': 'user', 'content': 'Hi'}], or a list of either "
            f"that is not empty. This {type(given).__name__} is none of those"
        )


def _checked_chat(messages: Sequence[chat.Message]) -> Sequence[chat.Message]:
    """A template would write nothing for a misspelled key, and the model would answer another question."""
    for number, message in enumerate(messages):
        if "role" not in message or not ("content" in message or "tool_calls" in message):
            raise PreprocessingError(f"chat message {number} needs a 'role' and a 'content', but has {list(message)}")
    return messages


@contextmanager
def _reported_as(error_type: type[TracedModuleError], what: str) -> Iterator[None]:
    """The library raises plain `Exception`s, and its panics are not even those."""
    try:
        yield
    except BaseException as error:
        if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
            raise
        raise error_type(f"{what}: {printable(str(error))}") from None


class Tokenizer:
    """A model's tokenizer and chat template. It never changes, so threads may share it."""

    def __init__(self, assets: Mapping[str, bytes]) -> None:
        self._assets = assets
        self.settings = settings.read(assets, TextSettings) or TextSettings()
        engine, definition = engine_class(), settings.text_of(assets, TOKENIZER)
        with _reported_as(FormatError, f"the tokenizers library cannot read the asset {TOKENIZER}"):
            self._engine = engine(definition, self.settings.splits_special_tokens, self.settings.max_length)
        special = (index for index, token in self._engine.added_tokens().items() if token.special)
        self._hidden = frozenset([*special, *self.settings.hidden_ids])

    @property
    def has_chat_template(self) -> bool:
        return CHAT_TEMPLATE in self._assets

    def render(self, chats: Sequence[Sequence[chat.Message]]) -> list[str]:
        """The text of each chat, up to where the assistant's answer starts."""
        if not self.has_chat_template:
            raise PreprocessingError("the model has no chat template, so it cannot take messages. Give it plain text")
        template = settings.text_of(self._assets, CHAT_TEMPLATE)
        if self.settings.special_tokens is None and (used := re.search(r"\b(bos|eos|pad|unk)_token\b", template)):
            raise PreprocessingError(
                f"the chat template uses {used[0]}, but the asset {settings.SETTINGS} has no text.special_tokens"
            )
        return chat.render(template, chats, self.settings.special_tokens or {})

    def encode(self, prompt: Prompt, padding_side: Side | None = None, *, types: bool = False) -> dict[str, Array]:
        """`input_ids` and `attention_mask`, and `token_type_ids` if `types`. The side is by default the tokenizer's."""
        if prompt.chats:  # a template writes the special tokens itself
            encodings = self._encodings(self.render(prompt.chats), add_special_tokens=False)
        else:
            encodings = self._encodings(list(map(self._prefixed, prompt.texts)), add_special_tokens=True)
        rows = {"input_ids": [each.ids for each in encodings], "attention_mask": [[1] * len(e) for e in encodings]}
        if types:
            rows["token_type_ids"] = [each.type_ids for each in encodings]
        side, fills = padding_side or self.settings.padding_side, {"input_ids": self.settings.pad_id}
        return {name: _padded(values, fills.get(name, 0), side) for name, values in rows.items()}

    def _prefixed(self, text: Text) -> Text:
        prefix = self.settings.prefix
        return prefix + text if isinstance(text, str) else (prefix + text[0], text[1])

    def _encodings(self, texts: Sequence[Text], add_special_tokens: bool) -> list[Any]:
        for text in texts:
            if surrogate := re.search(r"[\ud800-\udfff]", "".join(text)):
                raise PreprocessingError(
                    f"the text is not valid Unicode at character {surrogate.start()}. Was it read in a wrong encoding?"
                )
        with _reported_as(PreprocessingError, "the tokenizer cannot encode this text"):
            encodings = [self._engine.encode(text, add_special_tokens) for text in texts]
        limit, longest = self.settings.max_length, max(map(len, encodings))
        if not (self.settings.truncates and limit and longest > limit):
            return encodings
        warnings.warn(f"a text has {longest:,} tokens, and the model reads only its first {limit:,}", stacklevel=1)
        with _reported_as(PreprocessingError, "the tokenizer cannot cut this text"):
            return [self._engine.encode(text, add_special_tokens, cuts=True) for text in texts]

    def decode(self, ids: Iterable[SupportsInt]) -> str:
        """The text of one sequence, without its special tokens."""
        text = self._decoded([index for index in map(int, ids) if index not in self._hidden])
        return _closed_up(text) if self.settings.cleans_spaces else text

    def decode_all(self, ids: Sequence[int]) -> str:
        """The text just as the tokens spell it, with the special ones."""
        with _reported_as(PreprocessingError, "the tokenizer cannot decode these tokens"):
            return str(self._engine.core.decode([index for index in ids if index >= 0], skip_special_tokens=False))

    def _decoded(self, ids: list[int]) -> str:
        with _reported_as(PreprocessingError, "the tokenizer cannot decode these tokens"):
            return str(self._engine.core.decode(ids))

    def decode_stream(self, ids: Iterable[SupportsInt]) -> Iterator[str]:
        """Pieces that add up to `decode(ids)`. Each comes once no later token can change it, and none is empty."""
        pieces = self._pieces(ids)
        return filter(None, _closed_up_stream(pieces) if self.settings.cleans_spaces else pieces)

    def _pieces(self, ids: Iterable[SupportsInt]) -> Iterator[str]:
        window: list[int] = []
        given = 0  # the characters of the window's text that are out already
        for index in map(int, ids):
            token = None if index in self._hidden or index < 0 else self._engine.core.id_to_token(index)
            if token is None:  # a model's vocabulary is often padded past the tokenizer's
                continue
            window.append(index)
            if _BYTE_TOKEN.fullmatch(token):  # a run of these is decoded as one, and is valid or not as one
                continue
            text = self._decoded(window)
            certain = text.removesuffix("\ufffd")  # which stands for a character whose last bytes are still to come
            yield certain[given:]
            given = max(given, len(certain))
            if given == len(text) and len(window) > 2 * _CONTEXT:
                window = window[-_CONTEXT:]
                given = len(self._decoded(window))
        yield self._decoded(window)[given:]


def _padded(rows: Sequence[Sequence[int]], fill: int, side: Side) -> Array:
    width = max(map(len, rows))
    padded = np.full((len(rows), width), fill, np.int64)
    for target, row in zip(padded, rows, strict=True):
        start = width - len(row) if side == "left" else 0
        target[start : start + len(row)] = row
    return padded


def _closed_up(text: str) -> str:
    for spaced in _SPACED:
        text = text.replace(spaced, spaced.strip())
    return text


def _closed_up_stream(pieces: Iterable[str]) -> Iterator[str]:
    held = ""
    for piece in pieces:
        held += piece
        open_end = held.find(" ", len(held.rstrip(_SPACED_LETTERS)))
        certain = len(held) if open_end < 0 else open_end
        yield _closed_up(held[:certain])
        held = held[certain:]
    yield _closed_up(held)


@lru_cache(maxsize=4)
def _cached_tokenizer(*assets: tuple[str, bytes]) -> Tokenizer:
    return Tokenizer(dict(assets))


def has_tokenizer(module: TracedModule) -> bool:
    return TOKENIZER in attachments.assets(module)


def tokenizer_of(module: TracedModule) -> Tokenizer:
    """The tokenizer in a module's assets. Raises `PreprocessingError` if there is none."""
    assets = attachments.assets(module)
    if TOKENIZER not in assets:
        raise PreprocessingError(
            "the model has no tokenizer, so it takes only token ids. Trace it with its tokenizer as `processor`, "
            f"or save it with the asset {TOKENIZER!r}"
        )
    names = (TOKENIZER, CHAT_TEMPLATE, settings.SETTINGS)
    return _cached_tokenizer(*((name, assets[name]) for name in names if name in assets))
