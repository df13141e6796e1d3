import concurrent.futures
import json
import sys
import tracemalloc
import warnings

import numpy as np
import pytest

import tracedmodule as tm
from tests.generation.tiny_generators import (
    CONTEXT,
    VOCABULARY,
    cross,
    full,
    hf,
    loaded,
    original,
    prompts,
    recurrent,
    their_tokens,
    torch,
    whisper,
    window,
)
from tracedmodule.generation.manifest import PREFILL, STEP
from tracedmodule.graph.module_base import graphs_of
from tracedmodule.runtime import attachments
from tracedmodule.runtime.comparison import difference

KINDS = [full, window, recurrent, cross]


@pytest.mark.parametrize("build", KINDS)
@pytest.mark.parametrize("lengths", [[1], [9, 3, 3, 6]])
@pytest.mark.parametrize("settings", [{"repetition_penalty": 1.5}, {"num_beams": 3, "num_return_sequences": 2}])
def test_each_kind_of_cache_gives_transformers_tokens(build, lengths, settings):
    keywords = prompts(lengths, "right" if build is cross else "left") | settings | {"max_new_tokens": 10}
    assert tm.generate(loaded(build), **keywords).tolist() == their_tokens(original(build), **keywords).tolist()


@pytest.mark.parametrize("build", [full, window, cross])
def test_one_graph_of_each_step_serves_every_length(build):
    assert [graph.method for graph in graphs_of(loaded(build))] == ["forward", PREFILL, STEP]


def test_forward_works_and_the_weights_are_the_originals():
    model, inputs = original(window), prompts([5, 8, 2])
    expected = model(**{name: torch.from_numpy(array) for name, array in inputs.items()}).logits
    assert difference(loaded(window)(**inputs).logits, expected) is None
    assert loaded(window).state_dict().keys() == model.state_dict().keys()


def test_a_mask_is_made_from_the_padding_and_a_prompt_from_nothing():
    ids = prompts([4, 2])["input_ids"]
    expected = their_tokens(original(full), input_ids=ids, max_new_tokens=4)
    assert tm.generate(loaded(full), ids.tolist(), max_new_tokens=4).tolist() == expected.tolist()
    assert (
        tm.generate(loaded(full), max_new_tokens=4).tolist() == their_tokens(original(full), max_new_tokens=4).tolist()
    )


@pytest.mark.parametrize("beginning", [[[1, 7], [1, 9]], [[5, 7], [6, 9]]])
def test_an_encoder_decoder_goes_on_from_a_beginning(beginning):
    keywords = prompts([4, 4]) | {"decoder_input_ids": np.array(beginning), "max_new_tokens": 4, "num_beams": 2}
    assert tm.generate(loaded(cross), **keywords).tolist() == their_tokens(original(cross), **keywords).tolist()


def test_a_step_does_not_copy_the_cache():
    length = 400
    steps = tm.stream(loaded(window), **prompts([length]), max_new_tokens=9, min_new_tokens=9)
    for _ in range(3):
        next(steps)
    tracemalloc.start()
    next(steps)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    keys_of_one_layer = length * 2 * 64 * 4
    assert peak < keys_of_one_layer / 2


def test_a_prompt_gets_logits_for_its_last_token_alone():
    prefill = graphs_of(loaded(window))[1]
    (head,) = prefill.get_module_by_type(tm.nn.Linear, recursive=False)
    module = loaded(window).with_backend("numpy")
    module.set_watch_points(head.users[0].outputs)
    tm.generate(module, **prompts([9]), max_new_tokens=1)
    assert [logits.shape for logits in module.watch_node_value.values()] == [(1, 1, VOCABULARY)]


def test_generations_share_nothing():
    calls = [prompts([length], seed=length) | {"max_new_tokens": 12, "min_new_tokens": 12} for length in (20, 30, 40)]
    alone = [tm.generate(loaded(window), **call)[0, -12:].tolist() for call in calls]
    in_turns = zip(*(tm.stream(loaded(window), **call) for call in calls), strict=True)
    assert np.array(list(in_turns))[:, :, 0].T.tolist() == alone
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda call: tm.generate(loaded(window), **call)[0, -12:].tolist(), calls)) == alone


def test_another_backend_and_an_edited_copy_generate():
    keywords = prompts([5, 3]) | {"max_new_tokens": 4}
    expected = their_tokens(original(full), **keywords).tolist()
    for module in (loaded(full).with_backend("torch"), tm.optimize(loaded(full))):
        assert tm.generate(module, **keywords).tolist() == expected


def negate(call):
    with call.top_graph.insert_exprs():
        new = -call.outputs[0]
    call.top_graph.replace_node({call.outputs[0]: new})


def head_calls(graph):
    return graph.get_node_by_name("lm_head", recursive=False).as_unique().users


def test_an_edit_of_forward_alone_stops_generation():
    keywords = prompts([5, 3])
    operated = tm.fork(loaded(full))
    negate(*head_calls(operated.graph))
    with tm.edit(loaded(full)) as edit:
        edit[""].output.logits[...] *= -1
    for module in (operated, edit.module, tm.loads(tm.dumps(edit.module))):
        assert difference(module(**keywords).logits, -loaded(full)(**keywords).logits) is None
        with pytest.raises(tm.GuardError, match="an edit did not reach"):
            tm.generate(module, **keywords)
    tm.generate(loaded(full), **keywords, max_new_tokens=1)


def test_surgery_in_a_childs_graphs_generates_once_it_is_made_in_all():
    keywords, module = prompts([5, 3]) | {"max_new_tokens": 4}, tm.fork(loaded(full))
    graphs = graphs_of(module.get_submodule("transformer.h.0.attn"))
    for graph in graphs:
        negate(*graph.get_node_by_name("c_proj", recursive=False).as_unique().users)
        if graph is not graphs[-1]:
            with pytest.raises(tm.GuardError, match="an edit did not reach"):
                tm.generate(module, **keywords)
    projection = original(full).get_submodule("transformer.h.0.attn.c_proj")
    with projection.register_forward_hook(lambda _, inputs, output: -output):
        assert tm.generate(module, **keywords).tolist() == their_tokens(original(full), **keywords).tolist()


@pytest.mark.parametrize("kind", [None, "int8"])
def test_the_frozen_backend_carries_the_cache(kind):
    pytest.importorskip("onnxruntime")
    module = tm.quantize(loaded(full), kind) if kind else loaded(full)
    keywords = prompts([5, 3]) | {"max_new_tokens": 6, "num_beams": 2}
    frozen = module.with_backend("onnxruntime-frozen")
    assert tm.generate(frozen, **keywords).tolist() == tm.generate(module, **keywords).tolist()


def test_the_context_is_a_clear_limit():
    with pytest.raises(
        tm.GuardError, match=f"prompt has {CONTEXT + 1} tokens, but the model's context holds {CONTEXT}"
    ):
        tm.stream(loaded(full), **prompts([CONTEXT + 1]))
    with pytest.raises(tm.GuardError, match=f"grown past the model's context of {CONTEXT}"):
        tm.generate(loaded(full), **prompts([CONTEXT - 1]), max_new_tokens=5, min_new_tokens=5)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"input_ids": [3, 4]}, r"shape \(batch, length\)"),
        ({"input_ids": [[3, 4], [5]]}, "differ in length"),
        ({"input_ids": np.zeros((1, 0), int)}, "at least one token"),
        ({"input_ids": [[0.5]]}, "must hold integers"),
        ({"input_ids": [[VOCABULARY]]}, "cannot take these inputs"),
        ({"input_ids": [[3]], "attention_mask": [[1, 1]]}, "attention_mask has the shape"),
        ({"input_ids": [[3]], "pixel_values": np.ones(3)}, "'pixel_values' is neither an input"),
        ({"input_ids": [[3]], "prompt": "Hello"}, "one input"),
        ({"prompt": "Hello"}, "no tokenizer"),
        ({"audio": np.zeros(9)}, "cannot take audio"),
    ],
)
def test_a_wrong_prompt_is_named(keywords, message):
    with pytest.raises(tm.GuardError, match=message):
        tm.generate(loaded(full), **keywords)


def test_a_recurrence_refuses_padding_after_a_prompt():
    with pytest.raises(tm.GuardError, match="Pad on the left"):
        tm.generate(loaded(recurrent), **prompts([9, 5], "right"))


def test_a_model_that_was_not_traced_for_it_does_not_generate():
    module = tm.trace_module(np.exp, np.ones(2))
    with pytest.raises(tm.GraphError, match="tm.trace_generation"):
        tm.generate(module, [[1]])
    for stored, error in [
        ("[]", tm.FormatError),
        ('{"version": 1}', tm.FormatError),
        ('{"version": 2}', tm.VersionError),
    ]:
        attachments.attach(module, extra={"generation": stored})
        with pytest.raises(error, match="generation"):
            tm.generate(module, [[1]])


def test_a_model_with_its_own_loop_or_none_is_refused():
    class Own(hf.GPT2LMHeadModel):
        def generate(self, *args, **kwargs):
            return super().generate(*args, **kwargs).flip(1)

    with pytest.raises(tm.TraceError, match="has its own `generate`"):
        tm.trace_generation(Own(original(full).config).eval())
    with pytest.raises(tm.TraceError, match="GPT2Model cannot generate"):
        tm.trace_generation(original(full).transformer)


def test_tracing_notices_steps_that_differ_from_the_originals():
    class Sly(hf.GPT2LMHeadModel):
        def _update_model_kwargs_for_generation(self, outputs, *args, **kwargs):
            if "logits_processor" in sys._getframe(1).f_locals:  # only in transformers' own loop
                outputs.logits[..., 0] += 1
            return super()._update_model_kwargs_for_generation(outputs, *args, **kwargs)

    with pytest.raises(tm.TraceError, match="does not give the original's logits for new token 1"):
        tm.trace_generation(Sly(original(full).config).eval())


# Whisper

FEATURES = np.random.default_rng(0).normal(0, 9, (3, 4, 10)).astype("float32")


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"language": "french"},
        {"language": ["de", "<|en|>", "FR"], "task": "translate", "max_new_tokens": 3},
        {"task": "translate", "num_beams": 2},
        {"eos_token_id": 2, "sequence_bias": [[[2], 2.0]]},
    ],
)
def test_whisper_chooses_its_first_tokens_as_in_transformers(settings):
    expected = their_tokens(original(whisper), input_features=FEATURES, **settings)
    assert tm.generate(loaded(whisper), input_features=FEATURES, **settings).tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"language": "klingon"}, "codes are: de, en, fr"),
        ({"task": "sing"}, "task must be one of"),
        ({"forced_decoder_ids": [35]}, "pairs of a place and a token id"),
        ({"return_timestamps": True}, "return_timestamps"),
        ({"temperature": (0.0, 0.2)}, "temperature"),
    ],
)
def test_whisper_refuses_what_it_lacks(settings, message):
    with pytest.raises(tm.GuardError, match=message):
        tm.generate(loaded(whisper), input_features=FEATURES, **settings)


# Texts


@pytest.fixture(scope="module")
def writer():
    """A model whose tokens are single bytes, among them the halves of "é", with its tokenizer."""
    tokenizers = pytest.importorskip("tokenizers")
    tokens = ["<s>", "<pad>", "</s>", "Ã", "©", "Ġ", *"abcdefghijklmnopqrstuvwxyzABCDEFGH"]
    backend = tokenizers.Tokenizer(tokenizers.models.BPE({token: n for n, token in enumerate(tokens)}, []))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = tokenizers.decoders.ByteLevel()
    tokenizer = hf.PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token="<s>", pad_token="<pad>", eos_token="</s>"
    )
    tokenizer.chat_template, tokenizer.padding_side = "{{ messages[0].content }} A", "left"
    assets = {"tokenizer.json": backend.to_str(), "chat_template.jinja": tokenizer.chat_template}
    assets["preprocessing.json"] = json.dumps({"text": {"pad_id": 1, "hidden_ids": [0, 1, 2]}})
    return tm.loads(tm.dumps(loaded(full), assets={name: text.encode() for name, text in assets.items()})), tokenizer


def their_texts(tokenizer, texts, **settings):
    inputs = tokenizer(texts, padding=True, return_tensors="pt")
    tokens = original(full).generate(**inputs, **settings, tokenizer=tokenizer)
    return tokenizer.batch_decode(tokens[:, inputs["input_ids"].shape[1] :], skip_special_tokens=True)


def test_texts_and_chats_give_the_new_text(writer):
    (module, tokenizer), settings = writer, {"max_new_tokens": 8, "no_repeat_ngram_size": 1}
    assert tm.generate(module, ["a", "bcd e"], **settings) == their_texts(tokenizer, ["a", "bcd e"], **settings)
    (expected,) = their_texts(tokenizer, ["hi A"], **settings)
    assert tm.generate(module, "hi A", **settings) == expected
    assert tm.generate(module, [{"role": "user", "content": "hi"}], **settings) == expected
    assert "".join(tm.stream(module, "hi A", **settings, num_beams=2)) == tm.generate(
        module, "hi A", **settings, num_beams=2
    )
    with pytest.raises(tm.GuardError, match="gives one text"):
        tm.stream(module, ["a", "b"])


def test_a_stream_never_splits_a_character(writer):
    settings = {"max_new_tokens": 6, "sequence_bias": [[[3], 50.0], [[3, 4], 99.0]]}
    assert list(tm.stream(writer[0], "a", **settings)) == ["é"] * 3


def test_a_stop_string_ends_a_text_as_in_transformers(writer):
    (module, tokenizer), texts = writer, ["ab", "xyz"]
    settings = {"max_new_tokens": 9, "no_repeat_ngram_size": 1, "suppress_tokens": [0, 1, 2, 3, 4]}
    first, second = tm.generate(module, texts, **settings)
    settings["stop_strings"] = [first[2:4], "z" + second[0]]  # one begins in the prompt
    assert tm.generate(module, texts, **settings) == their_texts(tokenizer, texts, **settings) == [first[:4], second[0]]


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_a_model_in_half_precision_generates_with_its_cache(dtype):
    torch.manual_seed(0)
    model = full().eval().to(getattr(torch, dtype))
    with warnings.catch_warnings(action="error"):
        traced = tm.trace_generation(model)
    keywords = prompts([4]) | {"max_new_tokens": 3}
    assert tm.generate(traced, **keywords).tolist() == their_tokens(model, **keywords).tolist()
    assert {weight.dtype.name for weight in traced.state_dict().values()} == {dtype}


def test_a_part_of_a_model_does_not_generate():
    part = tm.extract(loaded(full), ["lm_head"])
    with pytest.raises(tm.GraphError, match="not traced for generation"):
        tm.generate(part, [[1, 2]], max_new_tokens=1)
    assert tm.generate(loaded(full), [[1, 2]], max_new_tokens=1).shape == (1, 3)
