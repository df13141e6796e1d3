"""The models, each saved once in our format and in the peers' formats that a row asks for."""

import functools
from collections.abc import Callable
from pathlib import Path

import numpy as np
import safetensors.numpy
import torch
import transformers

import tracedmodule as tm
from benchmarks.measure import FOLDER
from tracedmodule.runtime.comparison import difference

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


class OneOutput(torch.nn.Module):
    """The model with a plain tensor as its result, so that no peer needs transformers to load it."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.model(*inputs)[0]


def is_stale(path: Path) -> bool:
    """Whether a file of ours is missing, or older than the code that wrote it."""
    package = Path(tm.__file__).parent
    writers = [
        file for part in ("aten", "tracing", "generation", "serialization") for file in (package / part).rglob("*.py")
    ]
    return not path.exists() or path.stat().st_mtime < max(file.stat().st_mtime for file in writers)


class Subject:
    def __init__(self, name: str, build: Callable[[], torch.nn.Module], *inputs: np.ndarray) -> None:
        self.name, self._build, self.inputs = name, build, inputs
        self.tensors = tuple(map(torch.from_numpy, inputs))

    @functools.cached_property
    def model(self) -> torch.nn.Module:
        return OneOutput(self._build()).eval()

    @functools.cached_property
    def answer(self) -> np.ndarray:
        return self.eager()

    @functools.cached_property
    def _exported(self) -> torch.export.ExportedProgram:
        with torch.no_grad():
            return torch.export.export(self.model, self.tensors)

    def path(self, suffix: str) -> Path:
        """The model in a format, or for "npz" its inputs and answer. A peer's file does not change with our code."""
        path = FOLDER / f"{self.name}.{suffix}"
        writers = {
            "tm": lambda: tm.save(tm.trace(self.model, self.tensors), path),
            "npz": lambda: np.savez(path, *self.inputs, answer=self.answer),
            "pt2": lambda: torch.export.save(self._exported, path),
            "pt": lambda: torch.jit.trace(self.model, self.tensors, check_trace=False).save(path),
            "onnx": lambda: torch.onnx.export(self._exported, f=path, verbose=False),
            "safetensors": lambda: safetensors.numpy.save_file(tm.load(self.path("tm")).state_dict(), path),
        }
        if is_stale(path) if suffix == "tm" else not path.exists():
            FOLDER.mkdir(parents=True, exist_ok=True)
            writers[suffix]()
        return path

    def eager(self) -> np.ndarray:
        with torch.no_grad():
            return self.model(*self.tensors).numpy()

    def check(self, result: object) -> None:
        if fault := difference(result, self.answer):
            raise AssertionError(f"{self.name}: {fault}")


def _pretrained(name: str, head: type = transformers.AutoModel, **options: object) -> Callable[[], torch.nn.Module]:
    return functools.partial(head.from_pretrained, name, **options)


def _with_random_weights(config: transformers.PretrainedConfig) -> torch.nn.Module:
    """Its batch norms take the statistics of one batch. Otherwise values would shrink to zero, layer by layer."""
    torch.manual_seed(0)
    model = transformers.AutoModelForImageClassification.from_config(config)
    norms = [module for module in model.modules() if isinstance(module, torch.nn.BatchNorm2d)]
    for norm in norms:
        norm.momentum = 1.0
    if norms:
        with torch.no_grad():
            model.train()(torch.randn(2, 3, 224, 224))
    return model


def _sentences(*shape: int) -> tuple[np.ndarray, np.ndarray]:
    return _rng.integers(1000, 20000, shape), np.ones(shape, "int64")


_rng = np.random.default_rng(0)
_image = _rng.standard_normal((1, 3, 224, 224), dtype="f4")
_minilm = _pretrained("sentence-transformers/all-MiniLM-L6-v2")

RESNET = Subject("ResNet-50", _pretrained("microsoft/resnet-50", transformers.AutoModelForImageClassification), _image)
MINILM = Subject("MiniLM", _minilm, *_sentences(8, 128))
GPT2 = Subject("GPT-2", _pretrained("openai-community/gpt2", use_cache=False), _rng.integers(0, 50000, (1, 128)))
QUERY = Subject("MiniLM, 12 tokens", _minilm, *_sentences(1, 12))
MOBILENET = Subject(
    "MobileNetV2", lambda: _with_random_weights(transformers.MobileNetV2Config(num_labels=1000)), _image
)
CONVNEXT = Subject("ConvNeXt-Tiny", lambda: _with_random_weights(transformers.ConvNextConfig(num_labels=1000)), _image)
PRETRAINED = RESNET, MINILM, GPT2


def write_files() -> None:
    for subject in (*PRETRAINED, QUERY, MOBILENET, CONVNEXT):
        for suffix in ("tm", "npz", "pt2", "onnx") if subject in PRETRAINED else ("tm",):
            subject.path(suffix)
    GPT2.path("safetensors")
    RESNET.path("pt")
