import numpy as np
import pytest
import soundfile
from click.testing import CliRunner

import tracedmodule as tm
from tests.tiny_tokenizers import CHAT_TEMPLATE, of_transformers
from tracedmodule.cli import console, main

torch = pytest.importorskip("torch")
hf = pytest.importorskip("transformers")

CONTEXT = 48
TOKENS = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}


def traced(folder, model, *processors):
    for part in (model, *processors):
        part.save_pretrained(folder)
    result = CliRunner().invoke(main, ["trace", str(folder), "-o", str(folder / "model.tm")])
    assert (result.exit_code, result.stderr) == (0, "")
    return folder / "model.tm"


@pytest.fixture(scope="module")
def chat(tmp_path_factory):
    """A decoder's file, and a function that gives transformers' own text. It never ends a text by itself."""
    torch.manual_seed(0)
    tokenizer = of_transformers("word_piece", chat_template=CHAT_TEMPLATE)
    sizes = {"n_positions": CONTEXT, "n_embd": 8, "n_layer": 1, "n_head": 2, "initializer_range": 1.0}
    model = hf.GPT2LMHeadModel(hf.GPT2Config(vocab_size=len(tokenizer), **sizes, **TOKENS)).eval()
    model.generation_config.suppress_tokens = [2]

    def original(prompt, **settings):
        if isinstance(prompt, str):
            ids = tokenizer(prompt, return_tensors="pt").input_ids
        else:
            ids = tokenizer.apply_chat_template(prompt, add_generation_prompt=True, return_tensors="pt").input_ids
        return tokenizer.decode(model.generate(ids, **settings)[0, ids.shape[1] :], skip_special_tokens=True) + "\n"

    return traced(tmp_path_factory.mktemp("chat"), model, tokenizer), original


@pytest.mark.parametrize("settings", [{}, {"num_beams": 3}, {"repetition_penalty": 2.0, "no_repeat_ngram_size": 2}])
def test_the_text_is_that_of_transformers(command, chat, settings):
    file, original = chat
    options = [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]
    result = command("generate", file, "the one", "--max-new-tokens", 9, *options)
    assert (result.stdout, result.stderr) == (original("the one", max_new_tokens=9, **settings), "")


def test_a_chat_with_and_without_a_system_message(command, chat):
    file, original = chat
    user, system = {"role": "user", "content": "Hi"}, {"role": "system", "content": "No"}
    assert command("generate", file, "--chat", "Hi", "--max-new-tokens=6").stdout == original([user], max_new_tokens=6)
    result = command("generate", file, "Hi", "--system", "No", "--max-new-tokens=6")
    assert result.stdout == original([system, user], max_new_tokens=6)


def test_a_piped_prompt_is_continued_to_the_end_of_the_context_with_a_note(chat):
    file, original = chat
    result = CliRunner().invoke(main, ["generate", str(file)], input=b"a b\r\n")
    assert result.stdout == original("a b", max_length=CONTEXT)
    assert result.stderr == f"stopped after {CONTEXT - 4} tokens; the model's context is full\n"


def test_an_option_of_sampling_turns_it_on(command, chat):
    file, original = chat

    def text(*options):
        return command("generate", file, "a", "--max-new-tokens=12", *options).stdout

    assert (
        text("--temperature=9", "--seed=1")
        == text("--temperature=9", "--seed=1")
        != text("--temperature=9", "--seed=2")
    )
    assert text("--temperature=0") == text("--temperature=9", "--greedy") == original("a", max_new_tokens=12)


@pytest.mark.parametrize(
    ("words", "fault"),
    [
        (["a " * CONTEXT], "the model's context holds 48"),
        ([""], "the prompt is empty"),
        (["a", "--top-p=2"], "top_p must be"),
        (["--audio", "a.wav"], "cannot take audio"),
        (["a", "--audio", "a.wav"], "one or the other"),
    ],
)
def test_what_it_cannot_do_is_said(command, chat, words, fault):
    result = command("generate", chat[0], *words, status=2)
    assert fault in result.stderr
    assert result.stdout == ""


@pytest.mark.parametrize(
    ("options", "dtype", "warning"),
    [([], "float32", "goes on as --dtype float32"), (["--dtype=bfloat16"], "bfloat16", "generation is left out")],
)
def test_generation_that_fails_in_half_precision(command, monkeypatch, options, dtype, warning):
    def with_generation(traced, model, example):
        if model.dtype != torch.float32:
            raise tm.TraceError("it rounds too much")
        return traced

    monkeypatch.setattr("tracedmodule.generation.torch.trace.with_generation", with_generation)
    config = hf.GPT2Config(vocab_size=9, n_positions=16, n_embd=4, n_layer=1, n_head=1, **TOKENS)
    hf.GPT2LMHeadModel(config).bfloat16().save_pretrained("saved")
    assert warning in command("trace", "saved", "-o", "model.tm", *options).stderr
    assert {weight.dtype.name for weight in tm.load("model.tm").state_dict().values()} == {dtype}


def test_a_file_without_generation_is_named(command, net):
    assert "cannot generate" in command("generate", "net.tm", "a", status=2).stderr


def test_a_models_text_cannot_command_the_terminal(capsys):
    console.stream(["a\x1b", "[2J\r\x07\x9b\u202e", "\tb\n👩\u200d🚀\u3000\xa0"])
    assert capsys.readouterr().out == "a\\x1b[2J\\r\\x07\\x9b\\u202e\tb\n👩\u200d🚀\u3000\xa0\n"


def test_speech_from_a_file(command, folder):
    torch.manual_seed(0)
    tokenizer, extractor = of_transformers("word_piece"), hf.WhisperFeatureExtractor(feature_size=8, chunk_length=1)
    halves = {"layers": 1, "attention_heads": 1, "ffn_dim": 8}
    sizes = {f"{half}_{name}": size for half in ("encoder", "decoder") for name, size in halves.items()}
    sizes |= {"d_model": 8, "num_mel_bins": 8, "max_source_positions": 50, "vocab_size": len(tokenizer)}
    config = hf.WhisperConfig(**sizes, **TOKENS, decoder_start_token_id=1, begin_suppress_tokens=None, init_std=0.5)
    model = hf.WhisperForConditionalGeneration(config).eval()
    file = traced(folder, model, tokenizer, extractor)
    samples = np.random.default_rng(0).uniform(-1, 1, 9000).astype("float32")
    soundfile.write("short.wav", np.stack([samples, samples], axis=1), 16000, "FLOAT")
    soundfile.write("long.wav", samples, 8000)
    ids = model.generate(**extractor(samples, sampling_rate=16000, return_tensors="pt"), max_new_tokens=5)
    wanted = tokenizer.decode(ids[0], skip_special_tokens=True)
    assert command("generate", file, "--audio", "short.wav", "--max-new-tokens=5").stdout == wanted + "\n"
    assert "long.wav is longer than" in command("generate", file, "--audio", "long.wav", status=2).stderr
    assert "tracedmodule generate" in command("run", file, "--audio", "short.wav", status=2).stderr
