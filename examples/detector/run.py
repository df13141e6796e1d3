"""Find no square, one and three in images of different sizes, with NumPy alone.

python examples/detector/run.py detector.tm
"""

import sys

import numpy as np

import tracedmodule as tm


def image_with(shape: tuple[int, int], corners: list[tuple[int, int]]) -> np.ndarray:
    image = np.random.default_rng(0).uniform(0, 0.1, shape).astype("float32")
    for left, top in corners:
        image[top : top + 8, left : left + 8] += 0.9
    return image


def images() -> list[np.ndarray]:
    return [image_with((20, 20), []), image_with((24, 32), [(5, 9)]), image_with((64, 48), [(2, 3), (30, 8), (17, 50)])]


def main(path: str) -> list[np.ndarray]:
    detector = tm.load(path)
    found = [detector(image, threshold=0.6)["boxes"] for image in images()]
    for boxes in found:
        print(f"{len(boxes)} found: {boxes.astype(int).tolist()}")
    return found


if __name__ == "__main__":
    main(*sys.argv[1:])
