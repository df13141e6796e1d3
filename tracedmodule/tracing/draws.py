"""Tracing with `random=True`.

NumPy's generators are never advanced: on proxies and in a real run alike, their methods become our ops. A real run
lists the result of each draw, torch's too, and the replay feeds those to the graph.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, TypeAlias

import numpy as np

from tracedmodule.graph.calls import Call
from tracedmodule.graph.module_base import Owner, all_modules, graphs_of
from tracedmodule.ops import generator
from tracedmodule.ops.dtypes import Array
from tracedmodule.ops.numpy_api import random
from tracedmodule.tracing.patcher import patched, substituting, unpatched
from tracedmodule.tracing.proxy import Proxy, arrays_in
from tracedmodule.tracing.reachable_state import Name, Reach
from tracedmodule.tracing.tracer import DRAW, idle_tracer, watching

NumpyGenerator: TypeAlias = np.random.Generator | np.random.RandomState

_FUNCTIONS = [Name(vars(np.random), name) for name in random.METHODS[np.random.RandomState]]
_DEFAULT_RNG = Name(vars(np.random), "default_rng")
_real_default_rng = unpatched(_DEFAULT_RNG.get())


def _draw(owner: NumpyGenerator, name: str, /, *args: Any, **kwargs: Any) -> Any:
    def spell(*args: Any, **kwargs: Any) -> Any:
        return random.draw(owner, name, args, kwargs)

    tracer = watching()
    if not generator.are_draws_allowed() and not any(isinstance(x, Proxy) for x in arrays_in((args, kwargs))):
        return getattr(owner, name)(*args, **kwargs)  # the trace is refused if this leaves the generator changed
    return tracer.call(DRAW, spell, spell, args, kwargs) if tracer else spell(*args, **kwargs)


class _Intercepting:
    """Stands for a generator, and is the real thing to any other thread."""

    def __getattribute__(self, name: str) -> Any:
        if name.startswith("_"):
            return super().__getattribute__(name)
        member = getattr(self.__wrapped__, name)
        is_ours = callable(member) and (generator.are_draws_allowed() or watching())
        return functools.partial(_draw, self.__wrapped__, name) if is_ours else member


class _Generator(_Intercepting, np.random.Generator):
    pass


class _RandomState(_Intercepting, np.random.RandomState):
    pass


def _interceptor(real: NumpyGenerator) -> NumpyGenerator:
    found: Any = (_Generator if isinstance(real, np.random.Generator) else _RandomState)(np.random.PCG64(0))
    found.__wrapped__ = real
    return found  # type: ignore[no-any-return]


def _default_rng(seed: Any = None) -> Any:
    """With a seed, the model's numbers are the same in every call, and so they are constants."""
    return _interceptor(_real_default_rng()) if seed is None else _real_default_rng(seed)


def has_draws(traced: Owner) -> bool:
    """Whether any graph of a model has an op that draws."""
    exprs = (expr for module in all_modules(traced) for graph in graphs_of(module) for expr in graph.body)
    return any(isinstance(expr, Call) and expr.op and expr.op.random for expr in exprs)


@contextmanager
def allowed(is_allowed: bool) -> Iterator[None]:
    """The context of a whole trace."""
    substitutes: dict[int, Callable[..., Any]] = {}
    if is_allowed:
        owner = np.random.RandomState(0)
        substitutes = {id(unpatched(name.get())): functools.partial(_draw, owner, str(name.key)) for name in _FUNCTIONS}
        substitutes[id(_real_default_rng)] = _default_rng
    with generator.allow_random(is_allowed), substituting(substitutes):
        yield


@contextmanager
def _intercepting_generators(reach: Reach) -> Iterator[None]:
    """A generator that is held in another way, as in a tuple, is seen to advance, and that is refused."""
    if not any(type(found.value) in random.METHODS for found in reach.state):
        yield
        return
    tables = [found.value for found in reach.state if type(found.value) is dict] + reach.tables
    names = [*reach.names, *(Name(table, key) for table in tables for key in table if key is not None)]
    with ExitStack() as undo:
        for name in names:
            real = name.get()
            if type(real) in random.METHODS:
                name.set(interceptor := _interceptor(real))
                undo.callback(_put_back, name, interceptor, real)
        yield


def _put_back(name: Name, interceptor: NumpyGenerator, real: NumpyGenerator) -> None:
    if name.get() is interceptor:
        name.set(real)


@contextmanager
def run_on_proxies(reach: Reach) -> Iterator[None]:
    """Each run draws the same numbers, so a branch on one goes the same way."""
    with generator.known_draws(), _intercepting_generators(reach):
        yield


@contextmanager
def real_run(reach: Reach) -> Iterator[list[Array]]:
    """As `run_on_proxies`, and it lists the draws."""
    if not generator.are_draws_allowed():
        yield []
        return
    idle = idle_tracer(reach)
    with patched(idle, [*_FUNCTIONS, _DEFAULT_RNG]), _intercepting_generators(reach), generator.capturing() as values:
        yield values
