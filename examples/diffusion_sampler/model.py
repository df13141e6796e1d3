"""A diffusion model of points on a circle, saved with its sampling loop. This file needs torch, and `run.py` does not.

python examples/diffusion_sampler/model.py sampler.tm
"""

import sys

import torch
from torch import nn

import tracedmodule as tm


def signal_and_noise(time: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The shares of a clean point and of noise, from time 0 (clean) to 1 (only noise)."""
    return torch.cos(time * torch.pi / 2), torch.sin(time * torch.pi / 2)


class Sampler(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.denoiser = nn.Sequential(nn.Linear(3, 64), nn.SiLU(), nn.Linear(64, 64), nn.SiLU(), nn.Linear(64, 2))

    def clean(self, points: torch.Tensor, time: torch.Tensor) -> torch.Tensor:
        return self.denoiser(torch.cat([points, time.expand(len(points), 1)], 1))

    def forward(self, start: torch.Tensor, steps: int, eta: float) -> torch.Tensor:
        """Turn the noise `start` into samples. `eta`, from 0 to 1, is the share of new noise in each step."""

        def step(points, times):
            now, later = times
            clean, (signal, noise) = self.clean(points, now), signal_and_noise(now)
            direction = (points - signal * clean) / noise
            direction = (1 - eta**2) ** 0.5 * direction + eta * torch.randn_like(points)
            signal, noise = signal_and_noise(later)
            return signal * clean + noise * direction, None

        times = torch.linspace(1, 0, steps + 1)
        return tm.scan(step, start, (times[:-1], times[1:]))[0]


def trained(updates: int) -> Sampler:
    model = Sampler()
    optimizer = torch.optim.Adam(model.parameters(), 1e-2)
    for _ in range(updates):
        clean, time = nn.functional.normalize(torch.randn(256, 2)), torch.rand(256, 1)
        signal, noise = signal_and_noise(time)
        loss = nn.functional.mse_loss(model.clean(signal * clean + noise * torch.randn_like(clean), time), clean)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return model.eval()


def export(path: str, updates: int = 1500) -> Sampler:
    torch.manual_seed(0)
    model = trained(updates)
    traced = tm.trace(model, (torch.randn(4, 2), 3, 0.5), dynamic_scalars=["steps", "eta"], random=True)
    tm.save(traced, path)
    return model


if __name__ == "__main__":
    export(sys.argv[1])
