"""The examples with loops and state. Each runs from its file in a process that cannot import torch."""

import subprocess
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

torch = pytest.importorskip("torch")

ROOT = Path(__file__).resolve().parents[2]
WITHOUT_TORCH = """
import sys, numpy
sys.modules["torch"] = None
from examples.{}.run import main
numpy.savez(sys.argv[2], *main(sys.argv[1]))
"""


def run_example(name, folder, **options):
    """The original model, the module that holds the example's inputs, and the file's results."""
    model = import_module(f"examples.{name}.model").export(folder / "model.tm", **options)
    command = [sys.executable, "-c", WITHOUT_TORCH.format(name), folder / "model.tm", folder / "results.npz"]
    subprocess.run(command, cwd=ROOT, check=True)
    with np.load(folder / "results.npz") as results:
        return model.requires_grad_(False), import_module(f"examples.{name}.run"), list(results.values())


def test_each_stream_gives_in_chunks_what_the_original_gives_at_once(tmp_path):
    model, run, outputs = run_example("streaming_audio", tmp_path)
    for sound, output in zip(run.sounds(), outputs, strict=True):
        fresh = type(model)().requires_grad_(False)
        fresh.load_state_dict(model.state_dict())
        np.testing.assert_allclose(output, fresh(torch.from_numpy(sound)), atol=1e-5)


def test_the_sampler_takes_any_number_of_steps(tmp_path):
    model, run, samples = run_example("diffusion_sampler", tmp_path, updates=100)
    for (steps, eta), points in zip(run.SETTINGS, samples, strict=True):
        expected = model(torch.from_numpy(run.start()), steps, eta).numpy()
        if eta:  # other draws, from the same distribution
            radii = [np.quantile(np.linalg.norm(each, axis=1), [0.25, 0.5, 0.75]) for each in (points, expected)]
            np.testing.assert_allclose(*radii, atol=0.05)
        else:
            np.testing.assert_allclose(points, expected, atol=1e-3)


def test_the_detector_keeps_one_box_for_each_square(tmp_path):
    model, run, found = run_example("detector", tmp_path)
    assert list(map(len, found)) == [0, 1, 3]
    for image, boxes in zip(run.images(), found, strict=True):
        np.testing.assert_array_equal(boxes, model(torch.from_numpy(image), threshold=0.6)["boxes"])
