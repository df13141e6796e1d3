"""A noise suppressor that takes sound in chunks of any length. This file needs torch, and `run.py` does not.

python examples/streaming_audio/model.py suppressor.tm
"""

import sys

import torch
from torch import nn

import tracedmodule as tm

HOP = 64  # samples; a frame is two hops long


class Suppressor(nn.Module):
    """Scales each frequency of each frame by a gain from a GRU. Its weights here are not trained."""

    def __init__(self) -> None:
        super().__init__()
        self.cell, self.gains = nn.GRUCell(HOP + 1, 32), nn.Linear(32, HOP + 1)
        self.register_buffer("window", torch.hann_window(2 * HOP).sqrt())
        # The state, which the trace finds by itself.
        self.pending = torch.zeros(HOP)  # the samples that the next frame starts with
        self.overlap = torch.zeros(HOP)  # the second half of the last frame's output
        self.hidden = torch.zeros(32)

    def step(self, carry, frame):
        hidden, overlap = carry
        spectrum = torch.fft.rfft(frame * self.window)
        hidden = self.cell(spectrum.abs().log1p(), hidden)
        output = torch.fft.irfft(spectrum * self.gains(hidden).sigmoid()) * self.window
        return (hidden, output[HOP:]), overlap + output[:HOP]

    def forward(self, chunk: torch.Tensor) -> torch.Tensor:
        samples = torch.cat([self.pending, chunk])
        count = len(samples) // HOP - 1  # of whole frames; a short chunk may give none
        hops = samples[: (count + 1) * HOP].reshape(count + 1, HOP)
        frames = torch.cat([hops[:-1], hops[1:]], 1)
        (self.hidden, self.overlap), output = tm.scan(self.step, (self.hidden, self.overlap), frames)
        self.pending = samples[count * HOP :]
        return output.flatten()


def export(path: str) -> Suppressor:
    torch.manual_seed(0)
    model = Suppressor().eval()
    tm.save(tm.trace_module(model, torch.randn(300)), path)
    return model


if __name__ == "__main__":
    export(*sys.argv[1:])
