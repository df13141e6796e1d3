import numpy as np
import pytest
import tokenizers

import tracedmodule as tm
from tests.generation.preprocessing.carriers import carrier
from tests.tiny_tokenizers import KINDS, definition
from tracedmodule.generation.preprocessing.text import Prompt, tokenizer_of


def module(kind="byte_level", **settings):
    return carrier({"tokenizer.json": definition(kind).encode()}, **({"text": settings} if settings else {}))


def test_a_bare_tokenizer_json_gives_its_own_ids_padded():
    library = tokenizers.Tokenizer.from_str(definition("byte_fallback"))
    short, long = library.encode("é").ids, library.encode("a longer one").ids
    inputs = tm.preprocess(module("byte_fallback"), text=["é", "a longer one"])
    assert inputs["input_ids"].dtype == np.int64
    assert inputs["input_ids"].tolist() == [short + [0] * (len(long) - len(short)), long]
    assert inputs["attention_mask"].sum(1).tolist() == [len(short), len(long)]


def test_padding_and_truncation_in_the_file_are_not_applied_unseen():
    library = tokenizers.Tokenizer.from_str(definition("byte_level"))
    library.enable_truncation(2)
    library.enable_padding(length=30)
    bom = b"\xef\xbb\xbf"
    inputs = tm.preprocess(carrier({"tokenizer.json": bom + library.to_str().encode()}), text="abcde")
    assert inputs["input_ids"].shape == (1, 5)


def test_padding_can_be_on_the_left():
    inputs = tokenizer_of(module(pad_id=2)).encode(Prompt.of(["a", "abc"]), "left")
    assert inputs["attention_mask"].tolist() == [[0, 0, 1], [1, 1, 1]]
    assert inputs["input_ids"][0].tolist() == [2, 2, inputs["input_ids"][1, 0]]


def test_a_long_text_is_cut_only_where_the_model_does_so_and_never_silently():
    with pytest.warns(UserWarning, match="has 7 tokens, and the model was made for at most 4"):
        whole = tm.preprocess(module("word_piece", max_length=4), text="a b c d e")["input_ids"][0]
    with pytest.warns(UserWarning, match="reads only its first 4"):
        cut = tm.preprocess(module("word_piece", max_length=4, truncates=True), text="a b c d e")["input_ids"][0]
    assert cut.tolist() == [*whole[:3], whole[-1]]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("cleans_spaces", [False, True])
def test_a_stream_adds_up_to_the_whole_text(kind, cleans_spaces):
    tokenizer = tokenizer_of(module(kind, cleans_spaces=cleans_spaces))
    random = np.random.default_rng(0)
    sample = "👩‍🚀 你好 é the . , ' n ' t n't 've ' re ?"
    likely = tokenizer.encode(Prompt.of(sample))["input_ids"][0]
    for _ in range(150):
        runs = [likely[start : start + 6] for start in random.integers(len(likely), size=10)]
        ids = np.concatenate([*runs, random.integers(400, size=10), *runs])
        pieces = list(tokenizer.decode_stream(ids))
        assert "".join(pieces) == tokenizer.decode(ids)
        assert all(pieces)


@pytest.mark.parametrize("kind", ["byte_level", "byte_fallback"])
def test_a_stream_gives_whole_characters_without_waiting_for_its_end(kind):
    tokenizer, text = tokenizer_of(module(kind)), "a 你好, 🎉 é! " * 20 + "end"
    remaining = iter(tokenizer.encode(Prompt.of(text))["input_ids"][0])
    stream = tokenizer.decode_stream(remaining)
    first = next(stream)
    assert first == "a"
    assert remaining.__reduce__()[2] <= 2  # how many it has taken
    assert first + "".join(stream) == text


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ([], "not empty"),
        (b"bytes", "This bytes"),
        ([1, 2], "must be a string"),
        ("caf\udce9", "not valid Unicode at character 3"),
        ([{"role": "user", "text": "Hi"}], "needs a 'role' and a 'content'"),
        ([{"role": "user", "content": "Hi"}], "no chat template"),
    ],
)
def test_what_is_no_text_is_refused(text, fault):
    with pytest.raises(tm.GuardError, match=fault):
        tm.preprocess(module(), text=text)


@pytest.mark.parametrize(
    ("assets", "error", "fault"),
    [
        ({"tokenizer.json": b"{"}, tm.FormatError, "cannot read the asset tokenizer.json"),
        ({"tokenizer.json": b"\xff"}, tm.FormatError, "not UTF-8"),
        ({"preprocessing.json": b"[" * 100_000}, tm.FormatError, "not valid JSON"),
        ({"preprocessing.json": b'{"text": 1}'}, tm.FormatError, "object of objects"),
        ({"preprocessing.json": b'{"text": {"pad_id": "0"}}'}, tm.FormatError, "pad_id"),
        ({"preprocessing.json": b'{"text": {"future": 1}}'}, tm.VersionError, "future"),
    ],
)
def test_bad_assets_are_named(assets, error, fault):
    with pytest.raises(error, match=fault):
        tm.preprocess(carrier({"tokenizer.json": definition("byte_level").encode()} | assets), text="a")
