"""A folder from transformers is traced with its preprocessing, and `run` takes what a user has."""

import json
from pathlib import Path

import numpy as np
import pytest
import soundfile
from PIL import Image

import tracedmodule as tm
from tests.models import assert_same
from tests.tiny_tokenizers import of_transformers

torch = pytest.importorskip("torch")
hf = pytest.importorskip("transformers")

BERT = {"vocab_size": 200, "hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}


def saved(head, config, *processors):
    torch.manual_seed(0)
    model = head(config).eval()
    for part in (model, *processors):
        part.save_pretrained("saved")
    return model


def classifier(*processors, **options):
    config = hf.BertConfig(**BERT, id2label={0: "no", 1: "yes", 2: "may\nbe"}, initializer_range=0.5, **options)
    return saved(hf.BertForSequenceClassification, config, *processors)


def printed_labels(result):
    tables = result.stdout.split("\n\n")[1:]
    return [[tuple(line.split(maxsplit=1)) for line in table.splitlines()] for table in tables]


def test_a_text_classifier_prints_the_labels_of_transformers_pipeline(command):
    tokenizer = of_transformers("word_piece")
    pipeline = hf.pipeline("text-classification", classifier(tokenizer), tokenizer=tokenizer, top_k=None)
    assert command("trace", "saved", "-o", "model.tm").stderr == ""
    pairs = ("--text", "the one", "--text-pair", "a", "--text", "b", "--text-pair", "c d e")
    wanted = pipeline([{"text": "the one", "text_pair": "a"}, {"text": "b", "text_pair": "c d e"}])
    for got, want in zip(printed_labels(command("run", "model.tm", *pairs)), wanted, strict=True):
        assert [label for _, label in got] == [each["label"].replace("\n", r"\n") for each in want]
        assert [float(score) for score, _ in got] == pytest.approx([each["score"] for each in want], abs=1e-4)
    assert "no steps for images" in command("run", "model.tm", "--image", "a.png", status=2).stderr
    assert "tokenizer.json" in command("inspect", "model.tm").stdout


def test_an_image_classifier_in_another_dtype(command):
    processor = hf.ConvNextImageProcessorPil(size={"shortest_edge": 16})
    config = hf.ResNetConfig(embedding_size=4, hidden_sizes=[4], depths=[1], num_labels=7)
    model = saved(hf.ResNetForImageClassification, config, processor).double()
    Image.radial_gradient("L").resize((40, 30)).save("grey.jpg")
    command("trace", "saved", "--dtype", "float64", "-o", "model.tm")
    result = command("run", "model.tm", "--image", "grey.jpg", "-o", "out.npz")
    logits = model(processor(Image.open("grey.jpg").convert("RGB"), return_tensors="pt").pixel_values.double()).logits
    assert_same(np.load("out.npz")["logits"], logits)
    assert [label for _, label in printed_labels(result)[0]] == [f"class {n}" for n in logits[0].topk(5).indices]
    assert "reads that file" in command("run", "model.tm", "--image", "grey.jpg", "-o", "grey.jpg", status=2).stderr


def test_a_waveform_model(command):
    extractor = hf.Wav2Vec2FeatureExtractor()
    config = hf.Wav2Vec2Config(**BERT, conv_dim=[2] * 7, num_conv_pos_embeddings=2, num_conv_pos_embedding_groups=1)
    model = saved(hf.Wav2Vec2Model, config, extractor)
    samples = np.random.default_rng(0).uniform(-1, 1, 3000).astype("float32")
    soundfile.write("sound.wav", samples, 16000, "FLOAT")
    command("trace", "saved", "-o", "model.tm")
    command("run", "model.tm", "--audio", "sound.wav", "-o", "out.npz")
    assert_same(dict(np.load("out.npz")), dict(model(**extractor(samples, sampling_rate=16000, return_tensors="pt"))))


@pytest.mark.parametrize(
    ("files", "fault"),
    [
        ({"tokenizer_config.json": "{}"}, "the model has none of tokenizer.json"),
        ({"tokenizer.json": "{"}, ""),
        ({"tokenizer_config.json": json.dumps({"auto_map": {"AutoTokenizer": ["own.Own", "own.Own"]}})}, ""),
    ],
)
def test_a_tokenizer_that_cannot_be_loaded_is_left_out(command, files, fault):
    classifier()
    for name, text in (files | {"own.py": "open('ran', 'w').close()"}).items():
        Path("saved", name).write_text(text)
    assert f"warning: the tokenizer is left out: {fault}" in command("trace", "saved", "-o", "model.tm").stderr
    assert tm.assets(tm.load("model.tm")) == {}
    assert not Path("ran").exists()


def test_dtype_is_only_for_hugging_face(command):
    assert "--dtype is for" in command("trace", "a.py:model", "--dtype", "float32", "-o", "a.tm", status=2).stderr
