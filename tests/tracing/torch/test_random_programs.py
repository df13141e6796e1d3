"""Random programs of views, writes and branches give torch's answer from their files, or one of our errors."""

import random

import pytest

torch = pytest.importorskip("torch")

import tracedmodule as tm  # noqa: E402
from tests.tracing.torch.models import Net  # noqa: E402
from tracedmodule.runtime.comparison import difference  # noqa: E402


def assigned(a, key, value):
    a[key] = value
    return a


# Each step takes two matrices from a pool, and adds its result to it.
STEPS = [
    lambda a, b: a.t(),
    lambda a, b: a[1:],
    lambda a, b: a[:, ::2],
    lambda a, b: a[: b.shape[0] // 2, -2:],
    lambda a, b: a[-1][None],
    lambda a, b: a.reshape(-1, 1),
    lambda a, b: a.reshape(a.shape[1], a.shape[0]),
    lambda a, b: a.flatten()[None],
    lambda a, b: a.contiguous(),
    lambda a, b: a.to(torch.float32),
    lambda a, b: a.clone(),
    lambda a, b: a.detach(),
    lambda a, b: a.diagonal()[:, None],
    lambda a, b: a.chunk(2, 1)[-1],
    lambda a, b: a.squeeze(0).unsqueeze(0).flatten(0, -2),
    lambda a, b: a.unsqueeze_(0).squeeze_(0),
    lambda a, b: a * 2 + b.sum(),
    lambda a, b: a @ a.t(),
    lambda a, b: torch.cat([a, a.flip(1)]),
    lambda a, b: a[a.sum(1) > 0],
    lambda a, b: a.cumsum(0) / (len(b) + 1),
    lambda a, b: a.mul_(0.5),
    lambda a, b: a.add_(b.sum()),
    lambda a, b: a.relu_(),
    lambda a, b: a.masked_fill_(a < -0.5, 3),
    lambda a, b: a.copy_(a.flip(0)),
    lambda a, b: assigned(a, 0, 1.5),
    lambda a, b: assigned(a, (slice(None), -1), a.sum(1)),
    lambda a, b: assigned(a, a > 1, b.numel()),
    lambda a, b: torch.neg(a.flip(1), out=a),
    lambda a, b: a + 1 if a.shape[0] == 1 else a,
    lambda a, b: a.neg_() if b.shape[1] > 1 else b,
    lambda a, b: a if a.shape[0] > b.shape[1] else b,
    lambda a, b: a.sin() if a.numel() else b,
    lambda a, b: a if a.sum() > 0 else b.t(),
    lambda a, b: a * int(b.shape[0] % 2) + b.sum().item(),
    lambda a, b: tm.cond(b.sum() > 0, lambda x: x * 2, lambda x: x.flip(0), (a,)),
]
SHAPES = [(4, 3), (1, 3), (3, 1), (1, 1), (0, 3), (4, 0), (2, 2), (5, 6)]


def program(rng, depth):
    """A module that runs a few steps, of which some are calls of children that do the same."""
    children = [program(rng, depth - 1) for _ in range(rng.randrange(2) * depth)]
    steps = [*rng.choices(STEPS, k=rng.randint(2, 5)), *children]
    rng.shuffle(steps)
    picks = [(rng.randrange(count), rng.randrange(count)) for count in range(2, 2 + len(steps))]
    returned = rng.sample(range(2 + len(steps)), 3)

    def forward(self, a, b=None):
        pool = [a * 1, a.cos()] if b is None else [a, b]
        for step, (i, j) in zip(steps, picks, strict=True):
            pool.append(step(pool[i], pool[j]))
        return (pool[-1], *(pool[i] for i in returned)) if b is None else pool[returned[0]]

    return Net(forward, inner=torch.nn.ModuleList(children))


def answer(model, x):
    try:
        return model(x)
    except (RuntimeError, IndexError):
        return None


def outcomes(seed):
    """How many calls of one program's file gave an answer, which was then right."""
    rng, generator = random.Random(seed), torch.Generator().manual_seed(seed)
    model, example = program(rng, 1), torch.randn(rng.choice(SHAPES[:3]), generator=generator)
    if answer(model, example) is None:
        return 0
    try:
        traced = tm.loads(tm.dumps(tm.trace(model, (example,), check=False)))
    except tm.TraceError:
        return 0
    answered = 0
    for x in [example, *(torch.randn(shape, generator=generator) for shape in SHAPES)]:
        try:
            got = traced(x)
        except tm.TracedModuleError:
            assert x is not example, f"seed {seed}"
            continue
        if (want := answer(model, x)) is not None:
            assert difference(got, want) is None, f"seed {seed}, shape {tuple(x.shape)}"
            answered += 1
    return answered


@pytest.mark.parametrize("first", range(0, 120, 30))
def test_a_random_program_gives_torchs_answer_or_one_of_our_errors(first):
    assert sum(map(outcomes, range(first, first + 30))) > 100
