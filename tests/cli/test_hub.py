import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import tracedmodule as tm
from tests.models import assert_same
from tracedmodule.cli import hub

torch = pytest.importorskip("torch")
hf = pytest.importorskip("transformers")


@pytest.fixture
def model():
    """A text classifier, saved in the folder `saved`."""
    torch.manual_seed(0)
    sizes = {"vocab_size": 50, "dim": 16, "n_layers": 1, "n_heads": 2, "hidden_dim": 16}
    config = hf.DistilBertConfig(**sizes, id2label={0: "no", 1: "yes"}, initializer_range=0.5)
    model = hf.DistilBertForSequenceClassification(config).eval()
    model.save_pretrained("saved")
    return model


def configure(**settings):
    file = Path("saved/config.json")
    file.write_text(json.dumps(json.loads(file.read_text()) | settings))


def test_a_folder_is_traced_with_its_head_and_runs_at_other_sizes(command, model):
    assert command("trace", "saved", "-o", "saved/model.tm").stderr == ""
    info = tm.verify("saved/model.tm")
    assert info.examples == 1
    assert info.metadata == {"source": "saved", "architecture": type(model).__name__, "labels": '["no", "yes"]'}
    inputs = {"input_ids": torch.randint(50, (3, 11)), "attention_mask": torch.ones(3, 11, dtype=torch.long).tril(8)}
    np.savez("text.npz", **inputs)
    command("run", "saved/model.tm", "-i", "text.npz", "-o", "out.npz")
    assert_same(dict(np.load("out.npz")), dict(model(**inputs)))


def test_advice_on_a_later_line_of_an_error_is_kept(command, model, monkeypatch):
    def needs_timm(*args, **kwargs):
        raise ImportError("\nIt requires timm. You can install it with pip:\n`pip install timm`.\n")

    monkeypatch.setattr(hf.AutoConfig, "from_pretrained", needs_timm)
    assert "with pip: `pip install timm`" in command("trace", "saved", "-o", "model.tm", status=2).stderr


def test_a_given_example_is_used(model):
    example = (), {"input_ids": np.ones((1, 2), int)}
    assert hub.load("saved", "saved", example)[1] is example


def test_without_a_saved_head_the_base_model_is_taken(model):
    configure(architectures=None)
    with pytest.warns(UserWarning, match="names no class, so classifier.bias, classifier.weight"):
        assert type(hub.load("saved", "saved", None)[0]) is hf.DistilBertModel


@pytest.mark.parametrize(("classes", "head"), [(10, "AutoModelForImageClassification"), (0, "AutoModel")])
def test_a_timm_checkpoint_keeps_its_classifier(classes, head):
    config = SimpleNamespace(architectures=None, model_type="timm_wrapper", num_labels=classes)
    assert hub._head(hf, config) is getattr(hf, head)


def test_a_weight_that_the_checkpoint_lacks_is_named(model):
    configure(architectures=["DistilBertForQuestionAnswering"])
    with pytest.warns(UserWarning, match="no value for qa_outputs.bias"):
        hub.load("saved", "saved", None)


OWN_CODE = {"auto_map": dict.fromkeys(("AutoConfig", "AutoModel", "AutoModelForSequenceClassification"), "own.Own")}


@pytest.mark.parametrize(
    ("settings", "fault"),
    [
        (OWN_CODE | {"model_type": "own"}, "never runs"),
        (OWN_CODE | {"architectures": ["Own"]}, "'Own' is not a model of transformers"),
        ({"architectures": ["set_seed"]}, "'set_seed' is not a model of transformers"),
        ({"quantization_config": {"quant_method": "mxfp4"}}, "quantized"),
        ({"dim": "wide"}, "cannot load saved"),
    ],
)
def test_a_model_that_needs_its_own_code_is_refused(command, model, settings, fault):
    Path("saved/own.py").write_text("open('ran', 'w').close()")
    configure(**settings)
    assert fault in command("trace", "saved", "-o", "model.tm", status=2).stderr
    assert not Path("ran").exists()


@pytest.mark.parametrize("key", ["attn_implementation", "_attn_implementation"])
def test_code_that_a_known_model_offers_is_passed_over(model, monkeypatch, key):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    Path("saved/own.py").write_text("open('ran', 'w').close()")
    configure(**OWN_CODE, **{key: "someone/kernel"})
    assert hub.load("saved", "saved", None)[0].config._attn_implementation == "sdpa"
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("file", "text"), [("preprocessor_config.json", "%s"), ("processor_config.json", '{"image_processor": %s}')]
)
def test_the_processors_crop_sets_the_size_of_the_image(file, text):
    config = hf.ResNetConfig(embedding_size=4, hidden_sizes=[4], depths=[1])
    hf.ResNetModel(config).save_pretrained("saved")
    Path("saved", file).write_text(text % '{"crop_size": {"height": 20, "width": 24}}')
    _, example = hub.load("saved", "saved", None).example
    assert example["pixel_values"].shape == (2, 3, 20, 24)


def test_a_class_that_was_renamed_is_loaded_under_its_present_name():
    config = hf.T5Config(vocab_size=9, d_model=4, d_kv=2, d_ff=4, num_layers=1, num_heads=1)
    hf.T5ForConditionalGeneration(config).save_pretrained("saved")
    configure(architectures=["T5WithLMHeadModel"])
    with pytest.warns(UserWarning, match="no T5WithLMHeadModel, so it is loaded as a T5ForConditionalGeneration"):
        assert type(hub.load("saved", "saved", None)[0]) is hf.T5ForConditionalGeneration


@pytest.mark.parametrize(
    ("family", "old", "present"),
    [("Llama", "LLaMAForCausalLM", "LlamaForCausalLM"), ("Bart", "BartForMaskedLM", "BartForConditionalGeneration")],
)
def test_other_old_names(family, old, present):
    assert hub._head(hf, getattr(hf, f"{family}Config")(architectures=[old])).__name__ == present


def test_a_renamed_class_must_find_all_its_weights(command, model):
    configure(architectures=["DistilBERTForQuestionAnswering"])
    assert "no value for qa_outputs" in command("trace", "saved", "-o", "model.tm", status=2).stderr


def test_a_processors_file_that_is_not_json_is_named(command):
    hf.ResNetModel(hf.ResNetConfig(embedding_size=4, hidden_sizes=[4], depths=[1])).save_pretrained("saved")
    Path("saved/processor_config.json").write_text('{"size": 20,}')
    assert "processor_config.json of saved is not a JSON" in command("trace", "saved", "-o", "a.tm", status=2).stderr
