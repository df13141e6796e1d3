"""A recurrent cell under `tm.scan`, on the NumPy backend."""

from collections.abc import Iterator

import torch

import tracedmodule as tm
from benchmarks.measure import SPINNING, Row, interleaved, within
from tracedmodule.runtime.comparison import difference

_BATCH, _INPUTS, _HIDDEN = 8, 64, 128


class Scanned(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.cell = torch.nn.GRUCell(_INPUTS, _HIDDEN)

    def forward(self, xs: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        return tm.scan(lambda hidden, x: (self.cell(x, hidden),) * 2, xs.new_zeros(xs.shape[1], _HIDDEN), xs)

    def by_hand(self, xs: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        hidden, states = xs.new_zeros(xs.shape[1], _HIDDEN), []
        for x in xs:
            hidden = self.cell(x, hidden)
            states.append(hidden)
        return hidden, torch.stack(states)


def scanned_cell() -> Iterator[Row]:
    model, steps = Scanned().eval().requires_grad_(False), torch.randn(10_000, _BATCH, _INPUTS)
    traced, array = tm.loads(tm.dumps(tm.trace_module(model, steps[:5]))), steps.numpy()
    assert difference(traced(array[:1000]), model.by_hand(steps[:1000])) is None
    short, eager, long = interleaved(
        lambda: traced(array[:1000]), lambda: model.by_hand(steps[:1000]), lambda: traced(array), gap=SPINNING
    )
    yield within("A scanned GRU cell over 1,000 steps, against a loop in torch eager", short, eager, 1)
    yield within("A scanned GRU cell over 10,000 steps, against 1,000", long, short, 12)
