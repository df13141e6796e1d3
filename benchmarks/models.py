"""The three pretrained models, each saved once in our format and in every peer's."""

import functools
from pathlib import Path

import numpy as np
import safetensors.numpy
import torch
import transformers

import tracedmodule as tm
from tracedmodule.runtime.comparison import difference

FOLDER = Path("build/bench")


class OneOutput(torch.nn.Module):
    """The model with a plain tensor as its result, so that no peer needs transformers to load it."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.model(*inputs)[0]


class Subject:
    def __init__(self, name: str, model: torch.nn.Module, inputs: list[np.ndarray]) -> None:
        self.name, self.model, self.inputs = name, OneOutput(model).eval(), inputs
        self.tensors = tuple(map(torch.from_numpy, inputs))
        self.answer = self.eager()
        FOLDER.mkdir(parents=True, exist_ok=True)
        np.savez(self.path("npz"), *inputs, answer=self.answer)
        writers = [*Path("tracedmodule/tracing").rglob("*.py"), *Path("serialization").glob("*.py")]
        edited = max(path.stat().st_mtime for path in writers)
        if not self.path("tm").exists() or self.path("tm").stat().st_mtime < edited:
            tm.save(tm.trace(self.model, self.tensors), self.path("tm"))
        if not self.path("onnx").exists():  # the peers' files do not change with our code
            self._export()

    def _export(self) -> None:
        with torch.no_grad():
            program = torch.export.export(self.model, self.tensors)
        torch.export.save(program, self.path("pt2"))
        safetensors.numpy.save_file(tm.load(self.path("tm")).state_dict(), self.path("safetensors"))
        torch.onnx.export(program, f=self.path("onnx"), verbose=False)

    def path(self, suffix: str) -> Path:
        return FOLDER / f"{self.name}.{suffix}"

    def eager(self) -> np.ndarray:
        with torch.no_grad():
            return self.model(*self.tensors).numpy()

    def check(self, result: object) -> None:
        if fault := difference(result, self.answer):
            raise AssertionError(f"{self.name}: {fault}")


@functools.cache
def subjects() -> list[Subject]:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    rng, load = np.random.default_rng(0), transformers.AutoModel.from_pretrained
    resnet = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    sentences = [rng.integers(1000, 20000, (8, 128)), np.ones((8, 128), "int64")]
    return [
        Subject("ResNet-50", resnet, [rng.standard_normal((1, 3, 224, 224), dtype="f4")]),
        Subject("MiniLM", load("sentence-transformers/all-MiniLM-L6-v2"), sentences),
        Subject("GPT-2", load("openai-community/gpt2", use_cache=False), [rng.integers(0, 50000, (1, 128))]),
    ]
