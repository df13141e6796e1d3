"""Fuzz the MegEngine reader: python tests/fuzz/fuzz_megengine.py [FOLDER ...] -max_total_time=1200

Needs atheris. The seeds are cut from the fixtures. The first of any folders keeps the new inputs.
"""

import random
import sys
import tempfile
import warnings
from pathlib import Path

import atheris

LARGEST_SEED = 5000

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))
with atheris.instrument_imports(include=["tracedmodule.compat.megengine"]):
    import tracedmodule.compat.megengine.reader  # noqa: F401

from tests.compat.megengine.mutation import check, mutated, seeds  # noqa: E402


def mutate(data, max_size, seed):
    chooser = random.Random(seed)
    return (atheris.Mutate(data, max_size) if chooser.random() < 0.1 else mutated(data, chooser))[:max_size]


if __name__ == "__main__":
    warnings.simplefilter("error")
    with tempfile.TemporaryDirectory() as corpus:
        for number, data in enumerate(seeds(LARGEST_SEED)):
            Path(corpus, str(number)).write_bytes(data)
        limits = ["-timeout=20", "-rss_limit_mb=1500", "-malloc_limit_mb=256", f"-max_len={2 * LARGEST_SEED}"]
        atheris.Setup([sys.argv[0], *limits, *sys.argv[1:], corpus], check, custom_mutator=mutate)
        atheris.Fuzz()
