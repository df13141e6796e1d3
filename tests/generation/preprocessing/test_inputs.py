import subprocess
import sys

import numpy as np
import pytest

import tracedmodule as tm
from tests.generation.preprocessing.carriers import carrier
from tests.tiny_tokenizers import definition

TOKENIZER = {"tokenizer.json": definition("word_piece").encode()}
IDS, PICTURE = np.ones((2, 3), np.int32), np.full((4, 4, 3), 7, np.uint8)


def test_inputs_have_the_models_names_and_dtypes():
    model = carrier(TOKENIZER, tm.trace_module(lambda input_ids: input_ids * 2, IDS), text={"token_types": True})
    assert model(**tm.preprocess(model, text="a b")).shape == (1, 4)
    model = carrier(
        model=tm.trace_module(lambda pixel_values: pixel_values.max(), np.ones((1, 3, 4, 4), "f2")), image={}
    )
    assert model(**tm.preprocess(model, image=PICTURE)) == 7


@pytest.mark.parametrize(("text", "needed"), [(["a", "a b"], "attention_mask"), ([("a", "b")], "token_type_ids")])
def test_an_input_that_matters_is_not_dropped(text, needed):
    model = carrier(TOKENIZER, tm.trace_module(lambda input_ids: input_ids * 2, IDS), text={"token_types": True})
    with pytest.raises(tm.GuardError, match=f"need {needed}"):
        tm.preprocess(model, text=text)


@pytest.mark.parametrize(("token_types", "want"), [(True, [0, 0, 0, 1, 1]), (False, [0] * 5)])
def test_token_types_are_those_that_the_original_model_would_get(token_types, want):
    traced = tm.trace_module(lambda input_ids, token_type_ids: token_type_ids + 0, IDS, IDS + 1)
    model = carrier(TOKENIZER, traced, text={"token_types": token_types})
    assert model(**tm.preprocess(model, text=[("a", "b")])).tolist() == [want]


def test_kinds_are_joined_only_if_the_processor_did_no_more():
    assert len(tm.preprocess(carrier(TOKENIZER, image={}, combination={}), text="a", image=PICTURE)) == 3
    with pytest.raises(tm.GuardError, match="one kind at a time"):
        tm.preprocess(carrier(TOKENIZER, image={}), text="a", image=PICTURE)


@pytest.mark.parametrize("given", [{"text": "a"}, {"image": PICTURE}, {"audio": np.zeros(3)}])
def test_a_missing_part_is_named(given):
    with pytest.raises(tm.GuardError, match="the model has no"):
        tm.preprocess(carrier(), **given)


def test_a_missing_extra_gives_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "PIL.Image", None)
    with pytest.raises(tm.BackendError, match=r"tracedmodule\[image\]"):
        tm.preprocess(carrier(image={}), image=PICTURE)


def test_text_needs_no_other_extra(tmp_path):
    tm.save(carrier(TOKENIZER), tmp_path / "model.tm")
    script = (
        "import sys, tracedmodule as tm; tm.preprocess(tm.load('model.tm'), text='a');"
        "print({'torch', 'transformers', 'PIL', 'soundfile', 'minijinja'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True).strip() == "set()"
