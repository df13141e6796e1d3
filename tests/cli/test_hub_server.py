"""Fetching from a Hub of our own, on the loopback interface."""

import hashlib
import http.server
import json
import threading
from pathlib import Path

import pytest

import tracedmodule as tm
from tracedmodule.cli import hub
from tracedmodule.cli.console import CommandError

torch = pytest.importorskip("torch")
hf = pytest.importorskip("transformers")
constants = pytest.importorskip("huggingface_hub.constants")

OLD, NEW = "a" * 40, "b" * 40


class Handler(http.server.BaseHTTPRequestHandler):
    """Serves the folder named after each commit as the repository me/model."""

    def do_GET(self):
        revision, _, name = self.path.partition("?")[0].removeprefix("/me/model/resolve/").partition("/")
        commit = self.server.refs.get(revision, revision)
        file = Path(commit, name)
        if revision == "main" and self.server.moves_to:
            self.server.refs["main"] = self.server.moves_to
        if name in self.server.failing:
            return self.answer(503, {})
        if commit not in (OLD, NEW):
            return self.answer(404, {"X-Error-Code": "RevisionNotFound"})
        if not file.is_file() and self.server.is_mirror:
            return self.answer(404, {})
        if not file.is_file():
            return self.answer(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        data = file.read_bytes()
        return self.answer(200, {"X-Repo-Commit": commit, "ETag": hashlib.sha1(data).hexdigest()}, data)

    do_HEAD = do_GET

    def answer(self, status, headers, data=b""):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": str(len(data))}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data if self.command == "GET" else b"")

    def log_message(self, *args):
        pass


@pytest.fixture
def server(monkeypatch, folder):
    served = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    served.refs, served.failing, served.moves_to = {"main": OLD, "v2": NEW}, set(), None
    served.is_mirror = False
    address = f"http://127.0.0.1:{served.server_port}"
    monkeypatch.setattr(constants, "ENDPOINT", address)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + "/{repo_id}/resolve/{revision}/{filename}")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(folder / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setattr("huggingface_hub.hf_api.api.endpoint", address)
    monkeypatch.setattr("time.sleep", lambda seconds: None)  # the client waits between its attempts
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("DISABLE_SAFETENSORS_CONVERSION", raising=False)
    threading.Thread(target=served.serve_forever, args=(0.01,), daemon=True).start()
    yield served
    served.shutdown()
    served.server_close()


def text_model(commit):
    model = hf.DistilBertModel(hf.DistilBertConfig(vocab_size=9, dim=4, n_layers=1, n_heads=1, hidden_dim=4))
    model.save_pretrained(commit)
    return model


def weight(model):
    return model.embeddings.word_embeddings.weight.tolist()


def test_all_files_and_the_revision_are_of_one_commit_although_main_moves(server):
    old, _ = text_model(OLD), text_model(NEW)
    server.moves_to = NEW
    model, _, metadata, _ = hub.load("me/model", "me/model", None)
    assert (weight(model), metadata["revision"]) == (weight(old), OLD)


def test_a_revision_can_be_chosen(server, command):
    _, new = text_model(OLD), text_model(NEW)
    command("trace", "me/model", "--revision", "v2", "-o", "model.tm")
    assert (weight(tm.load("model.tm")), tm.inspect("model.tm").metadata["revision"]) == (weight(new), NEW)
    assert "v3" in command("trace", "me/model", "--revision", "v3", "-o", "model.tm", status=2).stderr
    assert "is a local one" in command("trace", OLD, "--revision", "v2", "-o", "model.tm", status=2).stderr


def test_bin_weights_start_no_conversion(server, monkeypatch):
    model, started = text_model(OLD), []
    Path(OLD, "model.safetensors").unlink()
    torch.save(model.state_dict(), Path(OLD, "pytorch_model.bin"))
    monkeypatch.setattr("transformers.modeling_utils.auto_conversion", lambda *args, **kwargs: started.append(args))
    assert weight(hub.load("me/model", "me/model", None)[0]) == weight(model)
    assert not started


def audio_model():
    sizes = {"hidden_size": 4, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 4}
    config = hf.Wav2Vec2Config(**sizes, conv_dim=[2] * 7, num_conv_pos_embeddings=2, num_conv_pos_embedding_groups=1)
    hf.Wav2Vec2Model(config).save_pretrained(OLD)


def inputs():
    return list(hub.load("me/model", "me/model", None)[1][1])


def test_an_outage_or_a_gap_in_the_cache_is_not_taken_for_a_missing_processor(server, monkeypatch):
    audio_model()
    Path(OLD, "preprocessor_config.json").write_text(json.dumps({"return_attention_mask": True}))
    server.failing = {"preprocessor_config.json"}
    for offline in (False, True):
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", offline)
        with pytest.raises(CommandError, match="cannot tell whether me/model has a preprocessor_config.json"):
            inputs()
    server.failing = set()
    for offline in (False, True):
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", offline)
        assert inputs() == ["input_values", "attention_mask"]


def test_a_model_with_no_processor_loads_offline_too(server, monkeypatch):
    audio_model()
    for offline in (False, True):
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", offline)
        assert inputs() == ["input_values"]


def test_a_mirrors_plain_404_means_that_a_file_is_missing(server, command):
    text_model(OLD)
    server.is_mirror = True
    assert "left out" not in command("trace", "me/model", "-o", "model.tm").stderr


def test_an_outage_leaves_out_the_tokenizer_and_says_so(server, command):
    text_model(OLD)
    server.failing = {"tokenizer_config.json"}
    assert "tokenizer is left out: cannot tell" in command("trace", "me/model", "-o", "model.tm").stderr
