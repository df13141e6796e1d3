"""Small models for TorchScript, and the comparison of a loaded archive with torch's own run of it."""

import enum
import io
import warnings
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

import tracedmodule as tm
from tracedmodule.runtime.comparison import difference
from tracedmodule.tracing.leaves import map_leaves


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, dtype="f4")


def scripted(model):
    with warnings.catch_warnings(action="ignore"):
        return torch.jit.script(model.eval() if isinstance(model, nn.Module) else model)


def saved(model, **extra_files):
    is_script = isinstance(model, torch.jit.ScriptModule | torch.jit.ScriptFunction)
    return (model if is_script else scripted(model)).save_to_buffer(_extra_files=extra_files)


def from_source(text):
    """The archive of the function `f` in some TorchScript source."""
    return saved(torch.jit.CompilationUnit(text).f)


class Pair:
    """An archive, opened by us and by torch."""

    def __init__(self, model):
        data = model if isinstance(model, bytes) else saved(model)
        with warnings.catch_warnings(action="ignore"):
            self.theirs = torch.jit.load(io.BytesIO(data))
        self.ours = tm.loads(data)

    def check(self, *args, method="forward", tolerance=None, **kwargs):
        tensors, named = map_leaves((args, kwargs), lambda array: torch.from_numpy(np.array(array)))
        with torch.no_grad(), torch.jit.optimized_execution(False):
            want = map_leaves(getattr(self.theirs, method)(*tensors, **named), Tensor.numpy, torch.is_tensor)
        got = getattr(self.ours, method)(*args, **kwargs)
        assert not (fault := difference(got, want, tolerance)), fault
        return got

    def convert(self):
        """Go on with the .tm file, which can build no more graphs."""
        self.ours = tm.loads(tm.dumps(self.ours))
        return self


class Stream(nn.Module):
    """State of each kind: a buffer that is written in place, a tensor that starts as None, a number and a list."""

    last: Tensor | None
    peaks: list[float]

    def __init__(self):
        super().__init__()
        self.mix = nn.Linear(3, 3)
        self.register_buffer("total", torch.zeros(3))
        self.last, self.count, self.peaks, self.gain = None, 0, [], 2.0

    def forward(self, x: Tensor) -> Tensor:
        y = self.mix(x) * self.gain
        self.total += y.sum(0)
        self.count += 1
        self.peaks.append(float(x.max()))
        last = self.last
        self.last = y.mean(0)
        return y + self.total / self.count if last is None else y - last

    @torch.jit.export
    def summary(self) -> tuple[int, float, Tensor]:
        return self.count, sum(self.peaks), self.total.clone()

    @torch.jit.export
    def reset(self) -> None:
        self.last = None
        self.peaks.clear()


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = nn.Sequential(nn.Linear(3, 3), nn.ReLU(inplace=True))

    def forward(self, x: Tensor) -> Tensor:
        rows, state = x.unbind(0), torch.zeros(3)
        outputs: list[Tensor] = []
        for index in range(len(rows)):
            state = self.cell(rows[index] + state)
            outputs += [state]
        return torch.stack(outputs)


class Side(enum.Enum):
    LOW = 1
    HIGH = 2


class Extremes(NamedTuple):
    value: Tensor
    name: str


class Span:
    def __init__(self, start: Tensor):
        self.low, self.high = start, start

    def widen(self, x: Tensor):
        self.low, self.high = torch.minimum(self.low, x), torch.maximum(self.high, x)


class Ranges(nn.Module):
    def __init__(self):
        super().__init__()
        self.side, self.gains = Side.HIGH, {"a": 2.0, "é": 3.0}

    def forward(self, parts: dict[str, Tensor], shift: int = 1) -> Extremes:
        span = Span(parts["a"][0])
        for key, part in parts.items():
            for row in part:
                span.widen(row * self.gains.get(key, 1.0))
        pending = torch.jit.fork(torch.neg, span.low)
        value = span.high if self.side == Side.HIGH else torch.jit.wait(pending)
        return Extremes(value + shift, f"{self.side.name.lower()}:{len(parts)}")


class Packed(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = torch.arange(3.0)

    @torch.jit.export
    def __getstate__(self):
        return self.table / 2, self.training

    @torch.jit.export
    def __setstate__(self, state: tuple[Tensor, bool]):
        self.table, self.training = state[0] * 2, state[1]

    def forward(self, x: Tensor) -> Tensor:
        return x + self.table
