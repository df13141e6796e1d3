"""Fuzz the TorchScript reader and evaluator: python -m tests.fuzz.fuzz_torchscript [FOLDER ...] -max_total_time=1200

Needs atheris. The seeds are the fixtures. The first of any folders keeps the new inputs.
"""

import random
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["tracedmodule.compat", "tracedmodule.aten.script"]):
    import tracedmodule.compat.torch.script.reader  # noqa: F401

from tests.compat.torch.script.mutation import FOLDER, check, mutated
from tracedmodule.aten.script import limits

if __name__ == "__main__":
    limits.MAX_STEPS, limits.MAX_OPS = 20_000, 2000  # instrumented code is slow to reach the real ones
    with tempfile.TemporaryDirectory() as corpus:
        for path in FOLDER.glob("*.pt"):
            Path(corpus, path.name).write_bytes(path.read_bytes())
        options = ["-timeout=20", "-rss_limit_mb=1500", "-max_len=20000"]
        atheris.Setup(
            [sys.argv[0], *options, *sys.argv[1:], corpus],
            check,
            custom_mutator=lambda data, max_size, seed: mutated(data, random.Random(seed))[:max_size],
        )
        atheris.Fuzz()
