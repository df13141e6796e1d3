"""The settings of a generation, under transformers' names: their defaults, their checks, and those that we refuse."""

from __future__ import annotations

import difflib
import math
import numbers
import reprlib
import sys
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import attrs

from tracedmodule.errors import InputValueError

T = TypeVar("T")
Tokens = tuple[int, ...]

_EXACT_CACHES = (
    "dynamic", "static", "sliding_window", "hybrid", "hybrid_chunked", "paged",
    "offloaded", "offloaded_static", "offloaded_hybrid", "offloaded_hybrid_chunked",
)  # fmt: skip
# The settings that we lack, each with the values at which it changes nothing. None always does.
_LACKING: dict[str, tuple[object, ...]] = {
    "assistant_early_exit": (),
    "assistant_model": (),
    "cache_implementation": _EXACT_CACHES,
    "constraints": (),
    "diversity_penalty": (0,),
    "dola_layers": (),
    "force_words_ids": (),
    "guidance_scale": (1,),
    "logits_processor": ([],),
    "num_beam_groups": (1,),
    "penalty_alpha": (0,),
    "prefix_allowed_tokens_fn": (),
    "stopping_criteria": ([],),
    "token_healing": (False,),
    "top_h": (),
    "watermarking_config": (),
}
_ONLY_FOR_SAMPLING = ("top_h",)
_ONLY_FOR_BEAMS = ("diversity_penalty", "num_beam_groups")
_MORE_RESULTS = (
    "return_dict_in_generate", "output_scores", "output_logits", "output_attentions", "output_hidden_states",
)  # fmt: skip
_ONLY_FOR_SPEED = (
    "use_cache", "cache_config", "max_cache_len", "prefill_chunk_size", "compile_config", "disable_compile",
    "low_memory", "prompt_lookup_num_tokens", "use_mtp",
)  # fmt: skip
_DEFAULTS = {"top_k": 50}
_DEFAULT_NEW_TOKENS = 20


class _Unfit(Exception):
    """Says what a value must be."""


def _require(holds: object, expected: str) -> None:
    if not holds:
        raise _Unfit(expected)


def _plain(value: Any) -> Any:
    """An array, a tensor or a NumPy scalar as lists and Python numbers."""
    return value.tolist() if hasattr(value, "tolist") else value


def _integer(least: int) -> Callable[[Any], int]:
    def parse(value: Any) -> int:
        is_whole = isinstance(value, numbers.Integral) and not isinstance(value, bool)
        _require(is_whole and least <= value < 2**63, f"an integer of at least {least}")
        return int(value)

    return parse


def _number(value: Any) -> float:
    _require(isinstance(value, numbers.Real) and not isinstance(value, bool) and not math.isnan(value), "a number")
    return float(value)


def _positive(value: Any) -> float:
    _require(0 < _number(value) < math.inf, "a number above 0")
    return float(value)


def _fraction(value: Any) -> float:
    _require(0 <= _number(value) <= 1, "a number from 0 to 1")
    return float(value)


def _flag(value: Any) -> bool:
    _require(isinstance(value, int) and value in (0, 1), "True or False")
    return bool(value)


def _early_stopping(value: Any) -> bool | str:
    _require(isinstance(value, bool) or value == "never", "True, False or 'never'")
    return value if isinstance(value, bool) else "never"


def _token(value: Any) -> int:
    _require(type(value) is int and abs(value) < 2**63, "a token id")
    return int(value)


def _items(value: Any, parse: Callable[[Any], T], expected: str) -> tuple[T, ...]:
    _require(isinstance(value, list | tuple | set | range), expected)
    try:
        return tuple(parse(_plain(item)) for item in value)
    except _Unfit:
        raise _Unfit(expected) from None


def _tokens(value: Any) -> Tokens:
    return _items([value] if isinstance(value, int) else value, _token, "a token id or a list of them")


def _phrase(value: Any) -> Tokens:
    tokens = _items(value, _integer(0), "a list of token ids")
    _require(tokens, "not empty")
    return tokens


def _phrases(value: Any) -> tuple[Tokens, ...]:
    return _items(value, _phrase, "a list of lists of token ids")


def _pair(value: Any, first: Callable[[Any], T], expected: str) -> tuple[T, float]:
    _require(isinstance(value, list | tuple) and len(value) == 2, expected)
    return first(value[0]), _number(value[1])


def _biases(value: Any) -> dict[Tokens, float]:
    expected = "a list of pairs of token ids and a number, such as [[[5, 6], -2.0]]"
    pairs = list(value.items()) if isinstance(value, Mapping) else value
    return dict(_items(pairs, lambda pair: _pair(pair, _phrase, expected), expected))


def _decay(value: Any) -> tuple[int, float]:
    return _pair(value, _integer(0), "a pair of a length and a factor")


def _text(value: Any) -> str:
    _require(isinstance(value, str) and value, "not empty")
    return str(value)


def _texts(value: Any) -> tuple[str, ...]:
    return _items([value] if isinstance(value, str) else value, _text, "a string or a list of strings, none empty")


def _setting(parse: Callable[[Any], object], off: object = None) -> Any:
    """`off` is the value that changes nothing, which None stands for."""
    return attrs.field(default=off, metadata={"parse": parse})


@attrs.frozen(kw_only=True)
class Settings:
    """The checked settings. Each means what it does in transformers' `GenerationConfig`."""

    max_length: int | None = _setting(_integer(1))
    max_new_tokens: int | None = _setting(_integer(1))
    min_length: int = _setting(_integer(0), 0)
    min_new_tokens: int | None = _setting(_integer(0))
    max_time: float | None = _setting(_number)
    stop_strings: tuple[str, ...] = _setting(_texts, ())

    do_sample: bool = _setting(_flag, False)
    seed: int | None = _setting(_integer(0))
    temperature: float = _setting(_number, 1.0)
    top_k: int = _setting(_integer(0), 0)
    top_p: float = _setting(_fraction, 1.0)
    min_p: float = _setting(_fraction, 0.0)
    typical_p: float = _setting(_positive, 1.0)
    epsilon_cutoff: float = _setting(_fraction, 0.0)
    eta_cutoff: float = _setting(_fraction, 0.0)

    num_beams: int = _setting(_integer(1), 1)
    num_return_sequences: int = _setting(_integer(1), 1)
    length_penalty: float = _setting(_number, 1.0)
    early_stopping: bool | str = _setting(_early_stopping, False)

    repetition_penalty: float = _setting(_positive, 1.0)
    encoder_repetition_penalty: float = _setting(_positive, 1.0)
    no_repeat_ngram_size: int = _setting(_integer(0), 0)
    encoder_no_repeat_ngram_size: int = _setting(_integer(0), 0)
    sequence_bias: Mapping[Tokens, float] | None = _setting(_biases)
    bad_words_ids: tuple[Tokens, ...] = _setting(_phrases, ())
    exponential_decay_length_penalty: tuple[int, float] | None = _setting(_decay)
    suppress_tokens: tuple[int, ...] = _setting(_tokens, ())
    begin_suppress_tokens: tuple[int, ...] = _setting(_tokens, ())
    forced_bos_token_id: int | None = _setting(_integer(0))
    forced_eos_token_id: tuple[int, ...] = _setting(_tokens, ())
    remove_invalid_values: bool = _setting(_flag, False)
    renormalize_logits: bool = _setting(_flag, False)

    bos_token_id: int | None = _setting(_token)
    eos_token_id: tuple[int, ...] = _setting(_tokens, ())
    pad_token_id: int | None = _setting(_token)
    decoder_start_token_id: tuple[int, ...] = _setting(_tokens, ())

    @property
    def padding(self) -> int | None:
        """What follows the end of a row that is shorter than the others."""
        return self.eos_token_id[0] if self.pad_token_id is None and self.eos_token_id else self.pad_token_id

    def last_length(self, prompt_length: int, context: int | None) -> int:
        """The length at which a sequence ends, with its prompt."""
        if self.max_new_tokens is not None:
            return prompt_length + self.max_new_tokens
        length = self.max_length or min(prompt_length + _DEFAULT_NEW_TOKENS, context or sys.maxsize)
        if length <= prompt_length:
            raise InputValueError(
                f"the prompt has {prompt_length:,} tokens, which leaves no room within max_length={length}. "
                "Pass max_new_tokens, or a shorter prompt"
            )
        return length


_FIELDS = attrs.fields_dict(Settings)


def lacking(values: Mapping[str, object]) -> list[str]:
    """The names among these settings that would change the tokens, and that we do not implement."""
    idle = [*(() if values.get("do_sample") else _ONLY_FOR_SAMPLING)]
    idle += _ONLY_FOR_BEAMS if values.get("num_beams") in (None, 1) else ()
    return [name for name in _LACKING if name not in idle and values.get(name) not in (None, *_LACKING[name])]


def refusal(name: str, value: object, is_default: bool) -> InputValueError:
    """The error for a setting that we lack."""
    shown = f"{name}={reprlib.repr(value)}"
    if is_default:
        return InputValueError(
            f"the model's generation config sets {shown}, which tracedmodule does not implement. "
            f"Pass {name}=None to generate without it"
        )
    return InputValueError(f"tracedmodule does not implement the setting {shown}. Leave it out")


def parse_settings(config: Mapping[str, object], given: Mapping[str, object]) -> Settings:
    """The settings of one call. `config` has the model's defaults, and None in `given` turns one of those off."""
    for name, value in given.items():
        if name in _MORE_RESULTS and value:
            raise refusal(name, value, is_default=False)
        if name not in (*_FIELDS, *_LACKING, *_MORE_RESULTS, *_ONLY_FOR_SPEED) and value is not None:
            guesses = "".join(f" Did you mean {guess}?" for guess in difflib.get_close_matches(name, _FIELDS, 1))
            raise InputValueError(f"{name!r} is neither an input of this model nor a setting that we have.{guesses}")
    values = {name: _plain(value) for name, value in {**_DEFAULTS, **config, **given}.items()}
    if names := lacking(values):
        raise refusal(names[0], values[names[0]], is_default=names[0] not in given)
    present = [name for name in _FIELDS if values.get(name) is not None]
    settings = Settings(**{name: _parsed(name, values[name], name not in given) for name in present})
    _require_consistent(settings)
    return settings


def _parsed(name: str, value: object, is_default: bool) -> Any:
    try:
        return _FIELDS[name].metadata["parse"](value)
    except _Unfit as expected:
        origin = ", which is the model's default. Pass another value" if is_default else ""
        raise InputValueError(f"{name} must be {expected}, not {reprlib.repr(value)}{origin}") from None


def _require_consistent(settings: Settings) -> None:
    if settings.do_sample and not 0 < settings.temperature < math.inf:
        raise InputValueError(
            f"temperature must be above 0, not {settings.temperature}. For the likeliest token, pass do_sample=False"
        )
    forced = {
        "forced_bos_token_id": {settings.forced_bos_token_id},
        "forced_eos_token_id": settings.forced_eos_token_id,
    }
    for name, tokens in forced.items():
        if tokens and set(tokens) <= set(settings.suppress_tokens):
            raise InputValueError(f"{name} forces a token that suppress_tokens forbids. Leave out one of the two")
    draws_each = settings.do_sample and settings.num_beams == 1
    if settings.num_return_sequences > settings.num_beams and not draws_each:
        raise InputValueError(
            f"num_return_sequences={settings.num_return_sequences} needs at least as many beams, or do_sample=True"
        )
