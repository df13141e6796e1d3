import json
import os
from pathlib import Path

import numpy as np
import pytest

import tracedmodule as tm
from tests.models import Net, X, assert_same, traced_net

pytestmark = pytest.mark.usefixtures("net")
FIXTURES = Path(__file__).parents[2] / "fixtures"


def damage(name, copy):
    data = bytearray(Path(name).read_bytes())
    data[8 + int.from_bytes(data[:8], "little")] ^= 1  # the first byte of the weights
    Path(copy).write_bytes(data)


def test_inspect_gives_the_librarys_description_as_json(command):
    assert json.loads(command("inspect", "net.tm", "--json").stdout) == tm.inspect("net.tm")


def test_inspect_reads_no_weights(command):
    damage("net.tm", "damaged.tm")
    assert command("inspect", "damaged.tm").stdout == command("inspect", "net.tm").stdout


def test_inspect_prints_every_graph(command):
    model = tm.load("net.tm")
    text = command("inspect", "net.tm", "--graph").stdout
    listed = json.loads(command("inspect", "net.tm", "--graph", "--json").stdout)["graphs"]
    for graph in (model.graph, model.get_submodule("blocks.1").graph):
        assert str(graph) in text
        assert str(graph) in listed


def test_verify_goes_on_after_a_bad_file(command):
    damage("net.tm", "damaged.tm")
    result = command("verify", "damaged.tm", "net.tm", status=1)
    assert result.stdout == "damaged.tm: FAILED\nnet.tm: ok (digests, and 1 example)\n"
    assert "damaged.tm" in result.stderr


def test_verify_tells_trouble_from_a_bad_file(command):
    damage("net.tm", "damaged.tm")
    assert "absent.tm: not checked" in command("verify", "absent.tm", "damaged.tm", status=2).stdout


@pytest.mark.parametrize("tolerance", ["nan", "inf", "-1", "1,5"])
def test_a_tolerance_that_checks_nothing_is_refused(command, tolerance):
    assert "--tolerance" in command("verify", "net.tm", "--tolerance", tolerance, status=2).stderr


def test_verify_says_when_it_had_nothing_to_replay(command):
    tm.save(traced_net(), "bare.tm")
    assert "no examples" in command("verify", "bare.tm").stdout


@pytest.mark.parametrize("backend", ["numpy", "torch", "onnxruntime"])
def test_run_gives_the_sources_answer(command, backend):
    pytest.importorskip(backend)
    result = command("run", "net.tm", "-i", "x.npy", "-o", "out.npz", "--backend", backend)
    want = Net()(X[:3])
    assert_same(dict(np.load("out.npz")), {"logits": want["logits"], "rest.0": want["rest"][0]})
    assert result.stdout.split()[:3] == ["logits", "float32[3,", "6]"]
    assert result.stderr == ""


def test_run_profiles(command):
    assert "tanh" in command("run", "net.tm", "-i", "x.npy", "--profile").stdout


def test_run_names_an_unknown_backend(command):
    assert "there is no backend 'npu'" in command("run", "net.tm", "--backend", "npu", status=2).stderr


@pytest.mark.parametrize("options", [(), ("--optimize",)])
def test_convert_keeps_the_answer_the_metadata_and_the_self_test(command, options):
    command("convert", "net.tm", "-o", "new.tm", *options)
    info = tm.verify("new.tm")
    assert (info.metadata, info.examples) == ({"task": "testing"}, 1)
    assert_same(tm.load("new.tm")(X[:3]), Net()(X[:3]))


def test_convert_optimizes(command):
    model, image = tm.nn.Sequential(tm.nn.Conv2d(2, 3, 1), tm.nn.BatchNorm2d(3)), np.ones((2, 2, 4, 4), "f4")
    tm.save(tm.trace_module(model, image), "conv.tm")
    command("convert", "conv.tm", "-o", "fused.tm", "--optimize")
    fused = tm.load("fused.tm")
    with tm.profile() as profile:
        assert_same(fused(image), model(image))
    assert "batch_norm" not in profile.table()


def test_convert_reads_megengine(command):
    pickled = FIXTURES / "megengine" / "corpus" / "constants.pkl"
    command("convert", pickled, "-o", "new.tm")
    assert Path("new.tm").read_bytes() == tm.dumps(tm.load(pickled))
    assert "no digests" in command("verify", pickled).stdout


def test_convert_writes_onnx(command):
    onnxruntime = pytest.importorskip("onnxruntime")
    command("convert", "net.tm", "-o", "net.onnx")
    (logits,) = onnxruntime.InferenceSession("net.onnx").run(["logits"], {"x": X[:3]})
    assert_same(logits, Net()(X[:3])["logits"])


def test_convert_does_not_guess_a_format(command):
    assert ".tm or .onnx" in command("convert", "net.tm", "-o", "net.pt", status=2).stderr
    assert not os.path.exists("net.pt")


@pytest.mark.parametrize("options", [(), ("-i", "x.npy")])
def test_diff_has_three_statuses(command, options):
    changed = Net()
    changed.blocks[1].scale = changed.blocks[1].scale + 1
    tm.save(tm.trace_module(changed, X), "changed.tm")
    tm.save(traced_net(), "same.tm")
    command("diff", "net.tm", "same.tm", *options)
    assert "blocks.1" in command("diff", "net.tm", "changed.tm", *options, status=1).stdout
    assert command("diff", "net.tm", "x.npy", *options, status=2).stdout == ""


def test_view_writes_the_page(command):
    assert command("view", "net.tm", "-o", "net.html").output == ""
    assert "<title>net.tm · Net</title>" in Path("net.html").read_text("utf-8")


@pytest.mark.parametrize(
    "words", ["inspect", "run", "view -o out.html", "convert -o out.tm", "diff net.tm", "trace -o out.tm"]
)
@pytest.mark.parametrize("file", ["./absent.tm", ".", "x.npy"])
def test_a_file_that_is_no_model_is_a_short_error(command, words, file):
    if words.startswith("trace") and file == ".":
        pytest.importorskip("transformers")
    result = command(*words.split(), file, status=2)
    assert result.stdout == ""
    assert result.stderr.startswith("error: ")
    assert result.stderr.count("\n") == 1
    assert sorted(os.listdir()) == ["net.tm", "x.npy"]


def test_an_unforeseen_error_is_trouble_too(command, monkeypatch):
    monkeypatch.setattr(tm, "inspect", lambda file: 1 / 0)
    assert "ZeroDivisionError" in command("inspect", "net.tm", status=2).stderr
    assert "test_commands.py" in command("--traceback", "inspect", "net.tm", status=2).stderr
