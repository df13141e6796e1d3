"""A detector of bright squares, saved with its non-maximum suppression. This file needs torch, and `run.py` does not.

python examples/detector/model.py detector.tm
"""

import sys

import torch
from torch import nn

import tracedmodule as tm

SIDE = 8  # pixels


def overlaps(box: torch.Tensor, boxes: torch.Tensor) -> torch.Tensor:
    """The intersection over union of one box with each of several. A box is (left, top, right, bottom)."""
    shared = (torch.minimum(box[2:], boxes[:, 2:]) - torch.maximum(box[:2], boxes[:, :2])).clamp(min=0).prod(1)
    return shared / ((box[2:] - box[:2]).prod() + (boxes[:, 2:] - boxes[:, :2]).prod(1) - shared)


def suppress(boxes: torch.Tensor, scores: torch.Tensor, limit: float) -> torch.Tensor:
    """The indices of the boxes that overlap no better one by more than `limit`, best first."""

    def keep_best(waiting, kept):
        others = waiting[1:]
        is_apart = overlaps(boxes[waiting[0]], boxes[others]) <= limit
        return others[is_apart], torch.cat([kept, waiting[:1]])

    order = scores.argsort(descending=True, stable=True)
    return tm.while_loop(lambda waiting, kept: len(waiting) > 0, keep_best, (order, order[:0]))[1]


class Detector(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.brightness = nn.Conv2d(1, 1, SIDE, bias=False)
        nn.init.constant_(self.brightness.weight, 1 / SIDE**2)

    def forward(self, image: torch.Tensor, threshold: float = 0.5) -> dict[str, torch.Tensor]:
        scores = self.brightness(image[None, None])[0, 0]
        is_found = scores > threshold
        corners = is_found.nonzero().flip(1).float()
        boxes, scores = torch.cat([corners, corners + SIDE], 1), scores[is_found]
        kept = suppress(boxes, scores, limit=0.2)
        return {"boxes": boxes[kept], "scores": scores[kept]}


def export(path: str) -> Detector:
    torch.manual_seed(0)
    model = Detector().eval()
    tm.save(tm.trace(model, (torch.rand(16, 16),), dynamic_scalars=["threshold"]), path)
    return model


if __name__ == "__main__":
    export(*sys.argv[1:])
