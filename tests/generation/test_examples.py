"""Each kind of model takes the example that is made for it. Tracing those kinds is the importer's tests' part."""

from types import SimpleNamespace

import pytest

from tracedmodule.errors import TraceError
from tracedmodule.generation.examples import _image_shape, example_for

torch = pytest.importorskip("torch")
hf = pytest.importorskip("transformers")

LAYERS = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
TEXT = LAYERS | {"vocab_size": 30, "pad_token_id": 1, "bos_token_id": 0, "eos_token_id": 2}
IMAGE = LAYERS | {"image_size": 16, "patch_size": 8}
STACKS = {
    f"{side}_{name}": size
    for side in ("encoder", "decoder")
    for name, size in {"layers": 1, "attention_heads": 2, "ffn_dim": 16}.items()
}
SEQ2SEQ = STACKS | {"d_model": 16, "vocab_size": 30, "pad_token_id": 1, "bos_token_id": 0, "eos_token_id": 2}
WAVE = TEXT | {"conv_dim": (8, 8), "conv_kernel": (10, 3), "conv_stride": (5, 4)}
IDS = "input_ids attention_mask"

CASES = {
    "BertForMaskedLM": (TEXT, f"{IDS} token_type_ids"),
    "BertForMultipleChoice": (TEXT, f"{IDS} token_type_ids"),
    "RobertaModel": (TEXT | {"type_vocab_size": 1}, IDS),
    "LlamaForCausalLM": (TEXT, IDS),
    "T5EncoderModel": ({"d_model": 16, "num_layers": 1, "d_ff": 16, "vocab_size": 30}, IDS),
    "T5Model": ({"d_model": 16, "num_layers": 1, "d_ff": 16, "vocab_size": 30}, f"{IDS} decoder_input_ids"),
    "BartForConditionalGeneration": (SEQ2SEQ, f"{IDS} decoder_input_ids"),
    "BartForSequenceClassification": (SEQ2SEQ, IDS),
    "ViTForImageClassification": (IMAGE | {"num_channels": 1}, "pixel_values"),
    "VideoMAEModel": (IMAGE | {"num_frames": 2}, "pixel_values"),
    "CLIPModel": ({"text_config": TEXT, "vision_config": IMAGE}, f"{IDS} pixel_values"),
    "Wav2Vec2ForCTC": (WAVE, "input_values"),
    "ASTModel": (LAYERS | {"num_mel_bins": 16, "max_length": 32}, "input_values"),
    "WhisperForConditionalGeneration": (SEQ2SEQ | {"max_source_positions": 6}, "input_features decoder_input_ids"),
    "Speech2TextModel": (SEQ2SEQ | {"conv_channels": 8}, "input_features decoder_input_ids"),
}


def build(name, settings):
    head = getattr(hf, name)
    return head(head.config_class(**settings)).eval()


def takes(model, example):
    with torch.no_grad():
        return model(**{name: torch.from_numpy(array) for name, array in example.items()})[0].isfinite().all()


@pytest.mark.parametrize("name", CASES)
def test_the_model_takes_its_example(name):
    settings, inputs = CASES[name]
    model = build(name, settings)
    example = example_for(model, {})
    assert list(example) == inputs.split()
    assert takes(model, example)


def test_audio_gets_a_mask_if_its_processor_gives_one():
    model = build("Wav2Vec2ForCTC", WAVE)
    example = example_for(model, {"return_attention_mask": True})
    assert list(example) == ["input_values", "attention_mask"]
    assert takes(model, example)


def test_a_signal_has_the_models_dtype():
    assert example_for(build("ViTModel", IMAGE).bfloat16(), {})["pixel_values"].dtype.name == "bfloat16"


def test_another_kind_of_model_needs_an_input():
    with pytest.raises(TraceError, match="--input"):
        example_for(build("PatchTSTModel", {"d_model": 16, "num_hidden_layers": 1}), {})


def test_a_timm_model_gets_the_image_that_it_was_trained_on():
    assert _image_shape(SimpleNamespace(pretrained_cfg={"input_size": [1, 384, 256]}), {}) == (1, 384, 256)
