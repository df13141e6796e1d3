"""Pass two sounds through the suppressor at once, chunk by chunk, with NumPy alone.

python examples/streaming_audio/run.py suppressor.tm
"""

import sys

import numpy as np

import tracedmodule as tm

CHUNK_ENDS = [160, 170, 500, 1200]  # chunks need not be equal, or hold a whole frame


def sounds() -> np.ndarray:
    """Two tones in noise, each a tenth of a second at 16 kHz."""
    tones = np.sin(2 * np.pi * np.outer([440, 880], np.arange(1600) / 16_000))
    return (tones + np.random.default_rng(0).normal(0, 0.3, tones.shape)).astype("float32")


def main(path: str) -> list[np.ndarray]:
    model = tm.load(path)
    streams = [tm.fork(model) for _ in sounds()]  # they share the weights, and each has its own state
    pieces = []
    for chunks in np.split(sounds(), CHUNK_ENDS, axis=1):
        pieces.append([stream(chunk) for stream, chunk in zip(streams, chunks, strict=True)])
        print(f"{chunks.shape[1]} samples in, {len(pieces[-1][0])} out, {len(streams[0].pending)} pending")
    return list(np.concatenate(pieces, axis=1))


if __name__ == "__main__":
    main(*sys.argv[1:])
