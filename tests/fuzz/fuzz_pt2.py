"""Fuzz the readers of .pt2 archives and checkpoints: python -m tests.fuzz.fuzz_pt2 [FOLDER ...] -max_total_time=1200

Needs atheris. The seeds are the fixtures. The first of any folders keeps the new inputs.
"""

import random
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["tracedmodule.compat"]):
    import tracedmodule.compat.torch.exported.reader  # noqa: F401

from tests.compat.torch.archives import FOLDER, NAMES, check, entries_of, mutated, zipped

if __name__ == "__main__":
    seeds = [*(zipped(entries_of(name)) for name in NAMES), *(path.read_bytes() for path in FOLDER.glob("*.pt"))]
    with tempfile.TemporaryDirectory() as corpus:
        for number, data in enumerate(seeds):
            Path(corpus, str(number)).write_bytes(data)
        limits = ["-timeout=20", "-rss_limit_mb=1500", "-malloc_limit_mb=256", f"-max_len={2 * max(map(len, seeds))}"]
        atheris.Setup(
            [sys.argv[0], *limits, *sys.argv[1:], corpus],
            check,
            custom_mutator=lambda data, max_size, seed: mutated(data, random.Random(seed))[:max_size],
        )
        atheris.Fuzz()
