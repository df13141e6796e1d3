"""Where the ops that draw get their random numbers.

Every backend draws through `draw`, from the current `Source`. NumPy never changes the numbers that `RandomState` and
`PCG64` give for a seed, so a file's embedded examples outlive its release.
"""

from __future__ import annotations

import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any, TypeAlias, TypeVar

import numpy as np

from tracedmodule.errors import TraceError
from tracedmodule.ops import dispatch
from tracedmodule.ops.dtypes import Array

T = TypeVar("T")
Key: TypeAlias = tuple[int, int]  # a seed, and the number of the call since it was given
Sampler: TypeAlias = "Callable[[np.random.RandomState], Array]"


def _known_key() -> Key:
    return 0, 0


def _fresh_key() -> Key:
    return int.from_bytes(os.urandom(16)), 0  # `secrets` is slow to import


class Source:
    """The draws of one call, in order. It asks for its key at the first draw, since most calls have none."""

    def __init__(self, new_key: Callable[[], Key], *, overrides: bool = False) -> None:
        self.overrides = overrides  # whether modules draw from it in place of their own generators
        self._new_key = new_key
        self._key: Key | None = None
        self._state: np.random.RandomState | None = None

    def draw(self, sample: Sampler) -> Array:
        if self._state is None:
            seed, call = self._key = self._key or self._new_key()
            self._state = np.random.RandomState(np.random.PCG64(np.random.SeedSequence(seed, spawn_key=(call,))))
        return sample(self._state)

    def attempt(self, run: Callable[..., T], *args: Any) -> T:
        """`run(*args)` on this source. One that fails gives its draws back, so each trace of a method sees the same."""
        position, token = self._tell(), _source.set(self)
        try:
            return run(*args)
        except Exception:
            self._seek(position)
            raise
        finally:
            _source.reset(token)

    def _tell(self) -> Any:
        return self._state and self._state.get_state(legacy=False)

    def _seek(self, position: Any) -> None:
        if position and self._state:
            self._state.set_state(position)
        else:
            self._state = None


class Tape(Source):
    """Keeps the result of each draw in `values`, or if it was `given` them, takes the results from there."""

    def __init__(self, given: Sequence[Any] | None = None) -> None:
        super().__init__(_known_key, overrides=True)
        self.values: list[Array] = []
        self._given = given

    def draw(self, sample: Sampler) -> Array:
        value = super().draw(sample)  # which also checks the op's arguments
        if self._given is not None:
            value = self._fitted(self._given, value)
        self.values.append(value.copy())
        return value

    def _fitted(self, given: Sequence[Any], own: Array) -> Array:
        number = len(self.values)
        if number >= len(given):
            raise TraceError(f"the graph draws random numbers more often than the original model's {len(given)} times")
        value = np.asarray(given[number])
        if value.size != own.size:
            raise TraceError(f"random draw {number} has the shape {own.shape}, and the original model's {value.shape}")
        return value.astype(own.dtype, order="C").reshape(own.shape)

    def _tell(self) -> Any:
        return len(self.values), super()._tell()

    def _seek(self, position: Any) -> None:
        del self.values[position[0] :]
        super()._seek(position[1])


class Generator:
    """A module's generator. Each call draws from a stream of its own, so threads need no lock.

    Until it is seeded it holds nothing, and each call asks the system for a key. So a forked process shares no numbers
    with its parent. A copy or a pickle of it starts afresh.
    """

    def __init__(self) -> None:
        self._keys: Iterator[Key] | None = None

    def __reduce__(self) -> tuple[type[Generator], tuple[()]]:
        return Generator, ()

    def seed(self, seed: int) -> None:
        self._keys = zip(itertools.repeat(seed), itertools.count())

    def source(self, unseeded: Callable[[], Key] = _fresh_key) -> Source:
        """What one call draws from."""
        outer = _source.get()
        if outer and outer.overrides:
            return outer
        return Source(unseeded if self._keys is None else self._keys.__next__)


_source: ContextVar[Source | None] = ContextVar("source", default=None)
_allowed: ContextVar[bool] = ContextVar("allow_random", default=False)
are_draws_allowed = _allowed.get


def allow_random(allowed: bool = True) -> AbstractContextManager[None]:
    """A context in which tracers and ATen's adapters record draws, where they would otherwise refuse them."""
    return dispatch.setting(_allowed, allowed)


def draw(sample: Sampler) -> Array:
    """The next draw of the current source. Outside a module's call, that is a fresh one."""
    return (_source.get() or Source(_fresh_key)).draw(sample)


def attempt(run: Callable[..., T], *args: Any) -> T:
    """`Source.attempt` on the current source, if there is one."""
    source = _source.get()
    return source.attempt(run, *args) if source else run(*args)


def known_draws() -> AbstractContextManager[None]:
    """A context whose draws are always those of a first call after `tm.seed(module, 0)`. No generator advances."""
    return dispatch.setting(_source, Source(_known_key, overrides=True))


@contextmanager
def capturing() -> Iterator[list[Array]]:
    """As `known_draws`, and it lists the result of every draw."""
    tape = Tape()
    with dispatch.setting(_source, tape):
        yield tape.values


@contextmanager
def feeding(values: Sequence[Any]) -> Iterator[None]:
    """A context in which the draws give these values, in order. Raises `TraceError` unless all fit and are used."""
    tape = Tape(values)
    with dispatch.setting(_source, tape):
        yield
    if len(tape.values) < len(values):
        raise TraceError(f"the graph makes {len(tape.values)} random draws, and the original model {len(values)}")
