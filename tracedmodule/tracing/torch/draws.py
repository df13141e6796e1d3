"""Lists torch's draws in a real run, and refuses a model that seeds them, whose answer is not random at all."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import torch

from tracedmodule.backends.torch.tensors import to_numpy
from tracedmodule.ops import generator
from tracedmodule.tracing.patcher import substituting, unpatched
from tracedmodule.tracing.reachable_state import Name, Reach
from tracedmodule.tracing.snapshot import located
from tracedmodule.tracing.torch import private
from tracedmodule.tracing.torch.dispatch_mode import OpCall

_DRAWS = frozenset(
    {
        *("rand", "randn", "randint", "rand_like", "randn_like", "randint_like", "randperm", "multinomial"),
        *("uniform", "normal", "normal_functional", "exponential", "bernoulli", "random"),
    }
)
SEEDERS = [Name(vars(module), name) for module in (torch, torch.random) for name in ("manual_seed", "set_rng_state")]
_UNLIKELY_SEED = 0x5EED_5EED_5EED


def _refuse_seeding(reach: Reach, *args: Any, **kwargs: Any) -> NoReturn:
    raise located(
        "the model makes or seeds a torch generator in each call, so its numbers are always the same, and a graph's "
        "would not be. Draw them once, and keep them in a buffer",
        reach.line(),
    )


def _skip_seeding(*args: Any, **kwargs: Any) -> torch.Generator:
    return torch.default_generator


def refusing_seeds(reach: Reach) -> Any:
    """A context in which the `SEEDERS`, once they are patched, end a trace that may draw, and do nothing in another."""
    substitute = functools.partial(_refuse_seeding, reach) if generator.are_draws_allowed() else _skip_seeding
    return substituting({id(unpatched(name.get())): substitute for name in SEEDERS})


@contextmanager
def listing_draws(reach: Reach) -> Iterator[Callable[[OpCall], None]]:
    """Gives the function that each op of a real run goes to."""
    is_allowed = generator.are_draws_allowed()
    held = [value for value in reach.seen.values() if is_allowed and type(value) is torch.Generator]
    states = [each.get_state() for each in held]

    def note(call: OpCall) -> None:
        name = call.op.overloadpacket.__name__.rstrip("_")
        if is_allowed and name == "native_dropout" and call.args[1] and call.args[2] is not False:
            generator.draw(lambda _: to_numpy(call.result[1]))
        elif is_allowed and name in _DRAWS:
            given = call.kwargs.get("generator") or torch.default_generator
            if not any(private.is_same_generator(given, known) for known in (torch.default_generator, *held)):
                _refuse_seeding(reach)
            generator.draw(lambda _: to_numpy(call.result))

    try:
        for each in held:
            each.manual_seed(_UNLIKELY_SEED)
        with refusing_seeds(reach):
            yield note
        if any(each.initial_seed() != _UNLIKELY_SEED for each in held):
            _refuse_seeding(reach)
    finally:
        for each, state in zip(held, states, strict=True):
            each.set_state(state)
