"""Taking proxies back out of the caches and variables in which a model's code has left them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tracedmodule.tracing.leaves import map_leaves
from tracedmodule.tracing.proxy import FROM_VALUES, Proxy, arrays_in, real
from tracedmodule.tracing.reachable_state import Reach


def _proxies(value: Any) -> list[Proxy]:
    """Those in one entry of a cache: a value, or a tuple of them."""
    return (
        [item for item in arrays_in(value) if isinstance(item, Proxy)] if issubclass(type(value), Proxy | tuple) else []
    )


def _is_reusable(value: Any) -> bool:
    """Whether this holds proxies, and only of what no input's elements decide, as a cached mask does."""
    proxies = _proxies(value)
    return bool(proxies) and not any(proxy._origin & FROM_VALUES for proxy in proxies)


def _released(value: Any) -> Any:
    return map_leaves(value, real) if _is_reusable(value) else value


class Leftovers:
    """The variables, dicts and memoised functions round a model, and what they held before the trace."""

    def __init__(self, reach: Reach) -> None:
        self._variables = [(name, name.get()) for name in reach.names]
        self._tables = [(table, dict(table)) for table in reach.tables]
        self._memoised = [(function, function.cache_info().misses) for function in reach.memoised]

    def release(self) -> None:
        """Leave real arrays and sizes in the caches that the trace filled."""
        for name, _ in self._variables:
            if _is_reusable(name.get()):
                name.set(_released(name.get()))
        for table, _ in self._tables:
            for key, value in list(table.items()):
                if _is_reusable(key) or _is_reusable(value):
                    del table[key]
                    table[_released(key)] = _released(value)
        for function, misses in self._memoised:
            if function.cache_info().misses != misses:
                function.cache_clear()

    def take_back(self, is_traced: Callable[[Any], Any] = _proxies) -> None:
        """Put back whatever a traced value replaced, so that the original model still runs."""
        for name, before in self._variables:
            if is_traced(name.get()):
                name.set(before)
        for table, before in self._tables:
            for key in [key for key, value in list(table.items()) if is_traced(value)]:
                if key in before:
                    table[key] = before[key]
                else:
                    del table[key]
