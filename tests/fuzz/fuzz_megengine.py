"""Fuzz the MegEngine reader: python tests/fuzz/fuzz_megengine.py [FOLDER ...] -max_total_time=1200

Needs atheris. The small fixtures are the seeds, with whatever is in the folders, of which the first keeps new inputs.
"""

import random
import shutil
import sys
import tempfile
import warnings
from pathlib import Path

import atheris

ROOT = Path(__file__).resolve().parents[2]
LARGEST_SEED = 25_000

sys.path.insert(0, str(ROOT))
with atheris.instrument_imports(include=["tracedmodule.compat.megengine"]):
    import tracedmodule.compat.megengine.reader  # noqa: F401

from tests.compat.megengine.mutation import check, mutated  # noqa: E402


def mutate(data, max_size, seed):
    chooser = random.Random(seed)
    return (atheris.Mutate(data, max_size) if chooser.random() < 0.1 else mutated(data, chooser))[:max_size]


if __name__ == "__main__":
    warnings.simplefilter("error")
    with tempfile.TemporaryDirectory() as seeds:
        for path in (ROOT / "fixtures/megengine").glob("*/*.pkl"):
            if path.stat().st_size <= LARGEST_SEED:
                shutil.copy(path, seeds)
        limits = ["-timeout=20", "-rss_limit_mb=1500", "-malloc_limit_mb=256", f"-max_len={2 * LARGEST_SEED}"]
        atheris.Setup([sys.argv[0], *limits, *sys.argv[1:], seeds], check, custom_mutator=mutate)
        atheris.Fuzz()
