import json
from pathlib import Path

import numpy as np
import pytest

import tracedmodule as tm
from tests.models import assert_same
from tests.tiny_tokenizers import of_transformers
from tracedmodule.cli import sentence_embedding
from tracedmodule.cli.checkpoint import Checkpoint
from tracedmodule.cli.console import CommandError

torch = pytest.importorskip("torch")
hf = pytest.importorskip("transformers")

TEXTS = ["The one", "a", "b c d e f g h i j k l"]
POOLED = {  # of one text's own tokens
    "cls": lambda tokens: tokens[0],
    "max": lambda tokens: tokens.amax(0),
    "mean": lambda tokens: tokens.mean(0),
    "mean_sqrt_len_tokens": lambda tokens: tokens.sum(0) / len(tokens) ** 0.5,
    "weightedmean": lambda tokens: torch.cat([row.repeat(n + 1, 1) for n, row in enumerate(tokens)]).mean(0),
    "lasttoken": lambda tokens: tokens[-1],
}


def write(name, content):
    Path("saved", name).parent.mkdir(parents=True, exist_ok=True)
    Path("saved", name).write_text(json.dumps(content))


def steps(**configs):
    listed = [{"path": "", "type": "sentence_transformers.models.Transformer"}]
    for kind, config in configs.items():
        listed.append({"path": kind, "type": f"sentence_transformers.models.{kind}"})
        write(f"{kind}/config.json", config)
    write("modules.json", listed)


@pytest.mark.parametrize("mode", POOLED)
def test_padding_on_either_side_changes_no_vector(mode):
    tokens, mask = torch.randn(2, 5, 3), torch.tensor([[0, 0, 1, 1, 1], [1, 1, 1, 1, 0]])
    wanted = torch.stack([POOLED[mode](tokens[0, 2:]), POOLED[mode](tokens[1, :4])])
    torch.testing.assert_close(sentence_embedding._pooled(mode, tokens, mask), wanted)


def test_embed_has_all_the_steps_and_shares_the_weights(command):
    torch.manual_seed(0)
    config = hf.BertConfig(vocab_size=200, hidden_size=4, num_hidden_layers=1, num_attention_heads=1)
    model, tokenizer = hf.BertForMaskedLM(config).eval(), of_transformers("word_piece")
    dense = torch.nn.Linear(8, 5)
    model.save_pretrained("saved")
    tokenizer.save_pretrained("saved")
    steps(
        Pooling={"pooling_mode_mean_tokens": True, "pooling_mode_cls_token": True}, Dense={"bias": True}, Normalize={}
    )
    torch.save({"linear.weight": dense.weight, "linear.bias": dense.bias}, "saved/Dense/pytorch_model.bin")
    write("sentence_bert_config.json", {"max_seq_length": 9, "do_lower_case": True})
    write("config_sentence_transformers.json", {"prompts": {"query": "Q: "}, "default_prompt_name": "query"})
    assert command("trace", "saved", "-o", "model.tm").stderr == ""
    assert tm.load("model.tm").state_dict().keys() == model.state_dict().keys()

    def vector(text):
        inputs = tokenizer(f"q: {text.lower()}", truncation=True, max_length=9, return_tensors="pt")
        tokens = model.bert(**inputs)[0][0]
        projected = dense(torch.cat([tokens[0], tokens.mean(0)])).tanh()
        return projected / projected.norm()

    for texts in (TEXTS[:1], TEXTS):
        result = command("run", "model.tm", "--method", "embed", *(f"--text={text}" for text in texts), "-o", "out.npz")
        assert_same(np.load("out.npz")["output"], torch.stack(list(map(vector, texts))))
    assert "reads only its first 9" in result.stderr


@pytest.mark.parametrize(
    ("configs", "files", "fault"),
    [
        ({"SpladePooling": {}}, {}, "its steps are Transformer, SpladePooling"),
        ({"Pooling": {}}, {}, "the pooling is unknown"),
        ({"Pooling": {"pooling_mode": "mean", "future": 1}}, {}, "future=1 is not supported"),
        ({"Pooling": {"pooling_mode": "mean"}, "LSTM": {}}, {}, "LSTM is not supported"),
        ({"Pooling": {"pooling_mode": "mean"}, "Dense": {"use_residual": True}}, {}, "use_residual"),
        ({}, {"modules.json": [{"type": "own.Step", "path": ""}] * 2}, "own code"),
        ({}, {"modules.json": [{"type": "sentence_transformers.Pooling", "path": "../x"}] * 2}, "not a plain folder"),
    ],
)
def test_steps_that_would_give_other_vectors_are_refused(configs, files, fault):
    steps(**configs)
    for name, content in files.items():
        write(name, content)
    with pytest.raises(CommandError, match=fault):
        sentence_embedding.add_embed(None, torch.zeros(0), {}, Checkpoint("saved", None), None)
