"""Against transformers, on other inputs than the samples that attaching compares."""

import numpy as np
import pytest
from PIL import Image

import tracedmodule as tm
from tests.generation.preprocessing.carriers import carrier
from tests.tiny_tokenizers import CHAT_TEMPLATE, KINDS, of_transformers
from tracedmodule.generation.preprocessing.processors import attach_processor
from tracedmodule.generation.preprocessing.text import tokenizer_of

pytest.importorskip("torch")
hf = pytest.importorskip("transformers")
pytestmark = pytest.mark.filterwarnings("error:the .* is left out")

CHATS = [[{"role": "user", "content": "Où?"}], [{"role": "system", "content": "x"}, {"role": "user", "content": "y z"}]]


def with_processor(processor):
    module = carrier()
    attach_processor(module, processor)
    return tm.loads(tm.dumps(module))


def assert_close(ours, theirs, tolerance=0):
    assert ours.keys() == theirs.keys()
    for name, array in ours.items():
        assert array.shape == tuple(theirs[name].shape)
        np.testing.assert_allclose(array, theirs[name], atol=tolerance, rtol=0)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("options", [{}, {"padding_side": "left", "clean_up_tokenization_spaces": True}])
def test_texts_pairs_and_chats(kind, options):
    original = of_transformers(kind, chat_template=CHAT_TEMPLATE, **options)
    module = with_processor(original)
    for batch in (["It 's the end , isn't it ?", "</s> 日本"], [("a", "b c"), ("the d", "e")]):
        ours = tm.preprocess(module, text=batch)
        assert_close(ours, original(batch, padding=True, return_tensors="np"))
        ids = ours["input_ids"][0]
        assert tokenizer_of(module).decode(ids) == original.decode(ids, skip_special_tokens=True)
    theirs = original.apply_chat_template(CHATS, add_generation_prompt=True, padding=True, return_tensors="np")
    assert_close(tm.preprocess(module, text=CHATS), theirs)


def test_a_template_may_refuse_a_role_on_both_sides():
    template = "{% if messages[0].role == 'system' %}{{ raise_exception('no system') }}{% endif %}" + CHAT_TEMPLATE
    module = with_processor(of_transformers("byte_level", chat_template={"default": template, "rag": "x"}))
    with pytest.raises(tm.GuardError, match="no system"):
        tm.preprocess(module, text=CHATS[1])


@pytest.mark.parametrize(
    ("template", "reason"),
    [
        ("{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}", "steps"),
        ("{{ lipsum(1) }}", "lipsum"),
    ],
)
def test_a_template_that_we_cannot_render_is_left_out(template, reason):
    with pytest.warns(UserWarning, match=f"chat template is left out.*{reason}"):
        module = with_processor(of_transformers("byte_level", chat_template=template))
    assert tm.assets(module).keys() == {"tokenizer.json", "preprocessing.json"}


class Shouting(hf.PreTrainedTokenizerFast):
    def __call__(self, text, **options):
        return super().__call__([each.upper() if isinstance(each, str) else each for each in text], **options)


class Mumbling(hf.PreTrainedTokenizerFast):
    def decode(self, *args, **options):
        return super().decode(*args, **options).lower()


@pytest.mark.parametrize(
    "make",
    [
        lambda: Shouting(tokenizer_object=of_transformers("byte_level").backend_tokenizer),
        lambda: Mumbling(tokenizer_object=of_transformers("byte_level").backend_tokenizer),
        lambda: hf.ByT5Tokenizer(),
        lambda: hf.DonutImageProcessorPil(size={"height": 40, "width": 30}),
        lambda: hf.WhisperFeatureExtractor(chunk_length=1, dither=0.1),
        lambda: hf.SeamlessM4TFeatureExtractor(),
    ],
)
def test_what_differs_is_left_out_with_a_warning(make):
    original = make()
    with pytest.warns(UserWarning, match=f"the {type(original).__name__} is left out"):
        assert tm.assets(with_processor(original)) == {}


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("ViT", {"size": {"height": 20, "width": 31}}),
        ("CLIP", {"size": {"shortest_edge": 30}, "crop_size": {"height": 33, "width": 25}}),
        ("ConvNext", {"size": {"shortest_edge": 28}, "crop_pct": 0.9}),
        ("ConvNext", {"size": {"shortest_edge": 384}}),
        ("MobileViT", {"size": {"shortest_edge": 30}, "crop_size": {"height": 24, "width": 24}}),
        ("Levit", {"size": {"shortest_edge": 28}, "crop_size": {"height": 28, "width": 28}}),
        ("Detr", {"size": {"shortest_edge": 40, "longest_edge": 67}}),
    ],
)
def test_images(name, options):
    original = getattr(hf, f"{name}ImageProcessorPil")(**options)
    module, random = with_processor(original), np.random.default_rng(1)
    for _ in range(8):
        pictures = [Image.fromarray(random.integers(0, 256, (*random.integers(9, 90, 2), 3), np.uint8)) for _ in "ab"]
        assert_close(tm.preprocess(module, image=pictures), original(pictures, return_tensors="np"), 1e-5)


@pytest.mark.parametrize(
    ("name", "options", "padding"),
    [
        ("Whisper", {"chunk_length": 1}, "max_length"),
        ("Whisper", {"chunk_length": 2, "feature_size": 128}, "max_length"),
        ("Wav2Vec2", {}, True),
        ("Wav2Vec2", {"return_attention_mask": True}, True),
        ("Wav2Vec2", {"do_normalize": False}, True),
    ],
)
def test_sounds(name, options, padding):
    original = getattr(hf, f"{name}FeatureExtractor")(**options)
    clips = [np.random.default_rng(length).uniform(-0.3, 0.5, length).astype("float32") for length in (777, 15001)]
    theirs = original([*clips, np.zeros(99, "float32")], sampling_rate=16000, padding=padding, return_tensors="np")
    assert_close(tm.preprocess(with_processor(original), audio=[*clips, np.zeros(99)]), theirs, 1e-4)


def test_a_processor_of_texts_and_images():
    original = hf.CLIPProcessor(hf.CLIPImageProcessorPil(), of_transformers("byte_level"))
    picture = Image.radial_gradient("L")
    ours = tm.preprocess(with_processor(original), text=["a cat", "it"], image=picture)
    assert_close(ours, original(text=["a cat", "it"], images=picture, padding=True, return_tensors="np"), 1e-5)


def test_anything_else_is_no_processor():
    with pytest.raises(TypeError, match="not a str"):
        with_processor("gpt2")
