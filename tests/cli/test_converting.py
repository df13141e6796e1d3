import numpy as np
import pytest
import safetensors.numpy

import tracedmodule as tm
from tests.compat.torch.archives import FOLDER
from tests.models import X
from tracedmodule.cli import arrays

pytestmark = pytest.mark.usefixtures("net")


def halved():
    return {key: array / 2 for key, array in tm.load("net.tm").state_dict().items()}


def assert_has(weights):
    want = tm.load("net.tm")
    want.load_state_dict(weights)
    np.testing.assert_equal(tm.load("new.tm")(X), want(X))
    info = tm.verify("new.tm")
    assert (info.examples, info.metadata) == (1, {"task": "testing"})


def test_an_archive_is_converted_described_and_drawn(command):
    archive = FOLDER / "decoder-2.4.1.pt2"
    np.save("tokens.npy", np.array([[1, 2, 3]]))
    command("convert", archive, "-i", "tokens.npy", "-o", "new.tm")
    assert tm.verify("new.tm").examples == 1
    assert "qkv" in command("inspect", archive).stdout
    command("view", archive, "-o", "page.html")


def test_an_input_may_be_a_number():
    given = arrays.read(["2", "-1.5e3", "sr=16000", "flag=False"])
    assert repr(given) == repr(((2, -1500.0), {"sr": 16000, "flag": False}))


@pytest.mark.parametrize("name", ["", "gain="])
def test_a_number_for_a_fixed_argument_must_be_the_traced_one(command, name):
    tm.save(tm.trace_module(lambda x, gain: x * gain, X, 2), "gain.tm")
    command("run", "gain.tm", "-i", "x.npy", "-i", f"{name}2")
    assert "gain is 3" in command("run", "gain.tm", "-i", "x.npy", "-i", f"{name}3", status=2).stderr


def test_weights_come_from_safetensors(command):
    safetensors.numpy.save_file(halved(), "new.safetensors")
    command("convert", "net.tm", "--load-weights", "new.safetensors", "-o", "new.tm")
    assert_has(halved())


def test_weights_come_from_inside_a_training_checkpoint(command):
    torch = pytest.importorskip("torch")
    state = {f"module.{key}": torch.from_numpy(array) for key, array in halved().items()}
    torch.save({"epoch": 3, "model": state, "other": {"a": torch.ones(1)}}, "new.pt")
    command("convert", "net.tm", "--load-weights", "new.pt", "-o", "new.tm")
    assert_has(halved())
    torch.save({"model": state, "ema": state}, "new.pt")
    assert "model, ema" in command("convert", "net.tm", "--load-weights", "new.pt", "-o", "new.tm", status=2).stderr


def test_keys_that_do_not_match_are_named(command):
    weights = halved()
    key, array = weights.popitem()
    safetensors.numpy.save_file(weights | {"stranger": array}, "new.safetensors")
    error = command("convert", "net.tm", "--load-weights", "new.safetensors", "-o", "new.tm", status=2).stderr
    assert f"missing from the file: {key}" in error and "not in the model: stranger" in error


def test_convert_and_trace_quantise_and_say_how_far_the_example_moved(command, folder):
    (folder / "model.py").write_text("import tracedmodule as tm\nmodel = tm.nn.Sequential(tm.nn.Linear(6, 2))")
    for words in (("convert", "net.tm", "--optimize"), ("trace", "model.py:model", "-i", "x.npy")):
        assert "moved the embedded examples" in command(*words, "--quantize", "int8", "-o", "new.tm").stderr
        info = tm.verify("new.tm")
        assert (info.examples, info.quantization["weights"]) == (1, "int8")
        assert "quantised to int8" in command("inspect", "new.tm").stdout


def test_a_torchscript_archive_is_verified_and_compared_with_its_conversion(command):
    torch = pytest.importorskip("torch")
    layer = torch.nn.Linear(X.shape[1], 2).eval()
    torch.jit.script(layer).save("old.pt")
    assert command("verify", "old.pt").stdout == "old.pt: ok (it loads; this format has no digests or examples)\n"
    command("convert", "old.pt", "-i", "x.npy", "-o", "new.tm")
    command("diff", "old.pt", "new.tm", "-i", "x.npy")
    assert "--input" in command("diff", "old.pt", "new.tm", status=2).stderr
    layer.bias.data += 1
    torch.jit.script(layer).save("other.pt")
    assert "bias" in command("diff", "new.tm", "other.pt", "-i", "x.npy", status=1).stdout
