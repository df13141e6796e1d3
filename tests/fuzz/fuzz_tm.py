"""Fuzz the .tm reader: python -m tests.fuzz.fuzz_tm [libFuzzer's options]"""

import random
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["tracedmodule"]):
    import tracedmodule.serialization.inspection
    import tracedmodule.serialization.pickling
    import tracedmodule.serialization.saving  # noqa: F401

import msgpack

from tests.fuzz import tm_mutations
from tests.serialization.by_the_book import File

SEEDS = tm_mutations.seeds()


def mutate(data, max_size, seed):
    """Mostly change the record's structure; else its bytes, or the file's. The first two get right digests."""
    rng = random.Random(seed)
    try:
        file = File(data)
        choice = rng.random()
        if choice < 0.8:
            return tm_mutations.mutate(data, rng)
        if choice < 0.95:
            return file.assemble(atheris.Mutate(msgpack.packb(file.record), max_size // 2))
    except Exception:  # an earlier mutation left nothing to take apart
        return tm_mutations.mutate(rng.choice(SEEDS), rng)
    return atheris.Mutate(data, max_size)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as corpus:
        for number, seed in enumerate(dict.fromkeys(SEEDS)):
            Path(corpus, str(number)).write_bytes(seed)
        limits = ["-max_len=65536", "-timeout=20", "-rss_limit_mb=2048", "-malloc_limit_mb=512"]
        atheris.Setup([sys.argv[0], corpus, *limits, *sys.argv[1:]], tm_mutations.check, custom_mutator=mutate)
        atheris.Fuzz()
