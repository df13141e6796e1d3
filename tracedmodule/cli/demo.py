"""The demo: the library's main job from end to end, with NumPy alone."""

from __future__ import annotations

import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import tracedmodule as tm
from tracedmodule.cli import report
from tracedmodule.cli.console import CommandError, in_bytes, show
from tracedmodule.graph.printer import format_signature
from tracedmodule.runtime import comparison


def run_demo() -> None:
    """Raises `CommandError` if the file does not give the model's answer."""
    random = np.random.default_rng(1)
    example, images = (random.standard_normal((batch, 4, 4), np.float32) for batch in (2, 5))
    # Run as a user's script is, since the tracer passes over the lines of this package's own modules.
    script = runpy.run_path(str(Path(__file__).with_name("demo_model.py")), run_name="demo_model")
    model = script["Classifier"](width=16, classes=3)

    show(f"1. Trace a NumPy model with nested modules, on a batch of {len(example)}.\n")
    traced = tm.trace_module(model, example)
    show("\n\n".join(report.graphs(traced)))

    with tempfile.TemporaryDirectory() as folder:
        file, inputs, outputs = (Path(folder, name) for name in ("model.tm", "images.npy", "outputs.npz"))
        tm.save(traced, file, examples=[((example,), {})])
        show(f"\n2. Save it as {file.name} ({in_bytes(file.stat().st_size)}).\n\n{format_signature(traced.graph)}")

        show(f"\n3. Run the file in a new process, which never sees the model's code, on a batch of {len(images)}.\n")
        np.save(inputs, images)
        show(f"$ tracedmodule run {file.name} -i {inputs.name} -o {outputs.name}")
        command = [sys.executable, "-m", "tracedmodule", "run", str(file), "-i", str(inputs), "-o", str(outputs)]
        process = subprocess.run(command, capture_output=True, text=True, check=False)
        if process.returncode:
            raise CommandError(f"the new process failed:\n{process.stderr.strip()}")
        show(process.stdout)
        with np.load(outputs) as saved:
            got, want = saved["output"], model(images)

    if fault := comparison.difference(got, want):
        raise CommandError(f"the file does not give the model's answer: {fault}")
    show(f"4. It gives the same answer as the original model: the largest difference is {abs(got - want).max():.2g}.")
