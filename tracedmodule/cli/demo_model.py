"""The model that `tracedmodule demo` traces."""

from typing import Any

import numpy as np

from tracedmodule import nn


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        self.norm = nn.LayerNorm(width)
        self.linear = nn.Linear(width, width)

    def forward(self, x: Any) -> Any:
        return x + np.tanh(self.linear(self.norm(x)))


class Classifier(nn.Module):
    def __init__(self, width: int, classes: int) -> None:
        self.block = Block(width)
        self.head = np.random.default_rng(0).standard_normal((width, classes), np.float32)

    def forward(self, images: Any) -> Any:
        features = self.block(images.reshape(len(images), -1))
        scores = np.exp(features @ self.head)
        return scores / scores.sum(axis=1, keepdims=True)
