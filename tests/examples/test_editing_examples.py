"""The editing examples, each in a process that cannot import torch, on the zoo's tiny models."""

import subprocess
import sys
from pathlib import Path

import pytest

import tracedmodule as tm

pytest.importorskip("torch")
zoo = pytest.importorskip("tests.zoo")

ROOT = Path(__file__).resolve().parents[2]
WITHOUT_TORCH = "import sys; sys.modules['torch'] = None; from examples.{} import main; main(*sys.argv[1:])"


def output_of(example, model, folder, *arguments):
    tm.save(zoo.traced(model)[1], folder / "model.tm")
    command = [sys.executable, "-c", WITHOUT_TORCH.format(example), folder / "model.tm", *arguments]
    return subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout


def test_resnet_features(tmp_path):
    output = output_of("resnet_features", "resnet", tmp_path, tmp_path / "features.tm")
    assert output.endswith("stages.0: (1, 16, 56, 56)\nresnet.encoder.stages.1: (1, 32, 28, 28)\n")


def test_cut_in_two(tmp_path):
    output = output_of("cut_in_two", "resnet", tmp_path, "resnet.encoder.stages.0", tmp_path / "a", tmp_path / "b")
    assert output.endswith("differ from the model by 0\n")


def test_activation_patching(tmp_path):
    output = output_of("activation_patching", "gpt2", tmp_path, "5,6,7", "5,9,7")
    first, last = ([float(cell) for cell in line.split()[1:]] for line in output.splitlines())
    assert first[0] == 0 and first[1] != 0  # the prompts part at position 1
    assert last == [0, 0, 1]  # only the last position of the last block reaches the answer
