"""Draw samples with several numbers of steps, from one file and with NumPy alone.

python examples/diffusion_sampler/run.py sampler.tm
"""

import sys

import numpy as np

import tracedmodule as tm

SETTINGS = [(1, 0.0), (8, 0.0), (50, 0.0), (20, 0.5)]  # the number of steps, and eta


def start() -> np.ndarray:
    return np.random.default_rng(0).standard_normal((2000, 2), dtype="float32")


def main(path: str) -> list[np.ndarray]:
    sampler = tm.load(path)
    tm.seed(sampler, 0)  # without this, each run draws other noise
    samples = [sampler(start(), steps, eta) for steps, eta in SETTINGS]
    for (steps, eta), points in zip(SETTINGS, samples, strict=True):
        distance = np.abs(np.linalg.norm(points, axis=1) - 1).mean()
        print(f"{steps} steps, eta {eta}: the points are {distance:.3f} from the circle")
    return samples


if __name__ == "__main__":
    main(*sys.argv[1:])
