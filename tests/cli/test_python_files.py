import json
import sys
from pathlib import Path

import numpy as np
import pytest

import tracedmodule as tm
from tests.models import X, assert_same
from tracedmodule.ops import user_code

MODELS = """
import numpy as np, tracedmodule as tm
from neighbour import GAIN

print("noise")

def function(x):
    return np.tanh(x) * GAIN

class Class(tm.nn.Module):
    def forward(self, x):
        return function(x)

def factory():
    return Class()

instance = Class()
"""


@pytest.fixture(autouse=True)
def example():
    np.save("x.npy", X)


@pytest.mark.parametrize("name", ["function", "Class", "factory", "instance", "instance.forward"])
def test_an_object_of_a_python_file_is_traced(command, folder, name):
    Path("mine.py").write_text(MODELS)
    Path("neighbour.py").write_text("GAIN = 3")
    result = command("trace", f"{folder}/mine.py:{name}", "-i", "x.npy", "-o", "model.tm")
    assert (result.stdout, result.stderr) == ("forward(x: float32[?, ?]) -> float32[?, ?]\n", "noise\n")
    assert_same(tm.load("model.tm")(X[:1]), np.tanh(X[:1]) * 3)
    info = tm.verify("model.tm")
    assert (info.metadata, info.examples) == ({"source": f"mine.py:{name}"}, 1)


def test_the_example_can_be_kept_out_of_the_file(command):
    Path("mine.py").write_text("model = lambda x: x + 1")
    command("trace", "mine.py:model", "-i", "x.npy", "-o", "model.tm", "--no-self-test")
    assert X.tobytes() not in Path("model.tm").read_bytes()


def test_a_file_as_windows_saves_it_is_traced(command):
    Path("MINE.PY").write_text("# café\ndef model(x):\n\treturn x + 1\n", "utf-8-sig", newline="\r\n")
    command("trace", "MINE.PY:model", "-i", "x.npy", "-o", "model.tm")
    assert_same(tm.load("model.tm")(X), X + 1)


def test_a_file_may_have_the_name_of_another_module(command):
    Path("json.py").write_text("model = lambda x: x + 1")
    command("trace", "json.py:model", "-i", "x.npy", "-o", "model.tm")
    assert sys.modules["json"] is json


@pytest.mark.parametrize(
    ("code", "source", "fault"),
    [
        ("model = abs", "mine.py", "name the model too"),
        ("model = abs", "absent.py:model", "No such file"),
        ("model = abs", "mine.py:other", "no attribute 'other'"),
        ("model = 3", "mine.py:model", "not a module or a function"),
        ("\n1 / 0", "mine.py:model", "mine.py, line 2: ZeroDivisionError"),
        ("raise SystemExit(0)", "mine.py:model", "mine.py, line 1: SystemExit"),
        ("def model(x):\n    raise SystemExit(0)", "mine.py:model", "SystemExit"),
        ("def (", "mine.py:model", "SyntaxError"),
        ("def model(x):\n    x += 1\n    return x", "mine.py:model", "mine.py:2"),
        ("def model(x):\n    raise KeyError('lost')", "mine.py:model", "lost"),
    ],
)
def test_a_fault_of_the_file_is_a_short_error(command, code, source, fault):
    Path("mine.py").write_text(code)
    assert fault in command("trace", source, "-i", "x.npy", "-o", "model.tm", status=2).stderr
    assert not Path("model.tm").exists()


def test_a_model_that_fails_on_its_input_is_told_what_it_got(command):
    Path("mine.py").write_text("model = lambda x: x")
    result = command("trace", "mine.py:model", "-i", "y=x.npy", "-o", "model.tm", status=2)
    assert f"--input gave the model (y=float32{list(X.shape)})" in result.stderr


def test_a_python_file_needs_an_example(command):
    Path("mine.py").write_text("model = lambda x: x")
    assert "--input" in command("trace", "mine.py:model", "-o", "model.tm", status=2).stderr


def test_code_registers_what_a_file_needs(command):
    Path("own.py").write_text("import tracedmodule as tm\n@tm.wrap\ndef twice(x): return x * 2\nf = lambda x: twice(x)")
    command("trace", "own.py:f", "-i", "x.npy", "-o", "model.tm")
    del sys.modules["own"], user_code.DEFINITIONS["function"]["own.twice"]  # as in a new process
    assert "own.twice" in command("run", "model.tm", status=2).stderr
    assert "not checked" in command("verify", "model.tm", status=2).stdout
    command("view", "model.tm", "-o", "model.html")
    command("convert", "model.tm", "-o", "copy.tm")
    command("run", "copy.tm", "--code", "own.py", "-o", "out.npz")
    assert_same(np.load("out.npz")["output"], X * 2)


def test_a_torch_module_is_put_in_eval_mode(command):
    pytest.importorskip("torch")
    Path("mine.py").write_text("import torch\nmodel = torch.nn.Sequential(torch.nn.Dropout(), torch.nn.Tanh())")
    command("trace", "mine.py:model", "-i", "x.npy", "-o", "model.tm")
    assert_same(tm.load("model.tm")(X[:3]), np.tanh(X[:3]))


def test_a_file_in_a_package_is_imported_as_a_program_would(command):
    Path("src/shop/nets").mkdir(parents=True)
    Path("src/shop/__init__.py").write_text("from .nets.small import model")
    Path("src/shop/ops.py").write_text("import tracedmodule as tm\n@tm.wrap\ndef twice(x): return x * 2")
    Path("src/shop/nets/__init__.py").touch()
    Path("src/shop/nets/small.py").write_text("from ..ops import twice\nmodel = lambda x: twice(x)")
    for file in ("nets/small.py", "__init__.py"):
        command("trace", f"src/shop/{file}:model", "-i", "x.npy", "-o", "model.tm", "--code", "src/shop/ops.py")
        assert [need["name"] for need in tm.verify("model.tm").needs] == ["shop.ops.twice"]


def test_a_file_imports_its_neighbours_first_and_then_from_the_working_folder(command, folder):
    for path, code in {
        "installed/settings.py": "GAIN = 2",
        "project/settings.py": "GAIN = 3",
        "shifts.py": "SHIFT = 1",
        "project/mine.py": "import settings, shifts\nmodel = lambda x: x * settings.GAIN + shifts.SHIFT",
    }.items():
        Path(path).parent.mkdir(exist_ok=True)
        Path(path).write_text(code)
    sys.path.append(str(folder / "installed"))
    command("trace", "project/mine.py:model", "-i", "x.npy", "-o", "model.tm")
    assert_same(tm.load("model.tm")(X), X * 3 + 1)


def test_a_script_sees_no_arguments_and_prints_no_results(command):
    script = "import argparse\nargparse.ArgumentParser().parse_args()\nmodel = lambda x: print('noise') or x + 1"
    Path("mine.py").write_text(script)
    result = command("trace", "mine.py:model", "-i", "x.npy", "-o", "model.tm")
    assert result.stdout == "forward(x: float32[?, ?]) -> float32[?, ?]\n"
    assert "noise" in result.stderr
