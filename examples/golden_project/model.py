"""The model that this sample project ships."""

import numpy as np

import tracedmodule as tm

GAIN = 1.5


class Encoder(tm.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.weight = np.linspace(-1, 1, 12, dtype="float32").reshape(4, 3)

    def forward(self, x: np.ndarray) -> np.ndarray:
        return np.tanh(x @ self.weight)


class Head(tm.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.gain = np.full(3, GAIN, "float32")

    def forward(self, x: np.ndarray) -> np.ndarray:
        return tm.functional.softmax(x * self.gain)


class Classifier(tm.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder, self.head = Encoder(), Head()

    def forward(self, x: np.ndarray) -> dict[str, np.ndarray]:
        return {"scores": self.head(self.encoder(x))}
