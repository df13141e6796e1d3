import itertools
import math

import numpy as np
import pytest

import tracedmodule as tm
from tracedmodule import aten


def traced(name, tensors, *settings):
    """A file of one op, traced on these arrays."""
    model = tm.trace(lambda *tensors: aten.call(f"torchvision::{name}", (*tensors, *settings)).value, tensors)
    return tm.loads(tm.dumps(model))


def squares(count):
    random = np.random.default_rng(count)
    corners = random.standard_normal((count, 2), np.float32)
    return np.hstack([corners, corners + 1]), random.standard_normal(count, np.float32)


def test_nms_keeps_what_a_greedy_loop_keeps():
    model = traced("nms", squares(5), 0.3)
    for boxes, scores in map(squares, (0, 1, 40)):
        kept = []
        for index in (-scores).argsort():
            shared = (1 - abs(boxes[kept, :2] - boxes[index, :2])).clip(0).prod(1)
            if not (shared / (2 - shared) > 0.3).any():
                kept.append(index)
        assert model(boxes, scores).tolist() == kept


def interpolated(image, y, x):
    _, height, width = image.shape
    if not (-1 <= y <= height and -1 <= x <= width):
        return 0
    down = (1 - abs(np.arange(height) - np.clip(y, 0, height - 1))).clip(0)
    across = (1 - abs(np.arange(width) - np.clip(x, 0, width - 1))).clip(0)
    return down @ image @ across


def roi_align(images, boxes, scale, height, width, ratio, aligned):
    """The definition, one sample at a time."""
    result = np.zeros((len(boxes), images.shape[1], height, width))
    for number, (image, *corners) in enumerate(boxes):
        left, top, right, bottom = np.array(corners) * scale - 0.5 * aligned
        tall, wide = (side if aligned else max(side, 1) for side in (bottom - top, right - left))
        down, across = (ratio, ratio) if ratio > 0 else (math.ceil(tall / height), math.ceil(wide / width))
        for row, column, i, j in itertools.product(*map(range, (height, width, down, across))):
            y, x = top + (row + (i + 0.5) / down) * tall / height, left + (column + (j + 0.5) / across) * wide / width
            result[number, :, row, column] += interpolated(images[int(image)], y, x) / (down * across)
    return result


def scene(batch, height, width, count):
    """Some of the boxes reach past the image, and some are inside out."""
    random = np.random.default_rng(count)
    starts = random.uniform(-6, 2 * width, (count, 2))
    boxes = np.column_stack([random.integers(batch, size=count), starts, starts + random.uniform(-2, 20, (count, 2))])
    return random.standard_normal((batch, 3, height, width), np.float32), boxes.astype("float32")


@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("ratio", [-1, 2, 3])
def test_roi_align_follows_its_definition(ratio, aligned):
    settings = 0.5, 2, 3, ratio, aligned
    model = traced("roi_align", scene(2, 8, 9, 4), *settings)
    for inputs in (scene(3, 11, 7, 12), scene(1, 1, 5, 1), scene(2, 4, 4, 0)):
        np.testing.assert_allclose(model(*inputs), roi_align(*inputs, *settings), atol=1e-5)
