"""The caches of the transformers package. A trace that is given one takes and gives records of their contents.

Any other trace leaves them out, and so do the calls of children, which get a cache's tensors as captured inputs.
"""

from __future__ import annotations

import copy
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch

from tracedmodule.errors import TraceError
from tracedmodule.graph import pytree
from tracedmodule.graph.cache_objects import cache_fields, is_cache_class
from tracedmodule.graph.results import Record
from tracedmodule.ops.types import is_value
from tracedmodule.tracing.leaves import copy_with, map_leaves
from tracedmodule.tracing.patcher import Handler
from tracedmodule.tracing.reachable_state import Name
from tracedmodule.tracing.session import Arguments
from tracedmodule.tracing.torch.tensors import is_tensor


def is_cache(value: Any) -> bool:
    return is_cache_class(type(value))  # type: ignore[arg-type]


def without_caches(value: Any, is_leaf: Callable[[Any], bool]) -> tuple[Any, list[Any], bool]:
    """A pytree spec with None in the place of each cache, its leaves, and whether there was a cache."""
    spec, leaves = pytree.flatten(value, lambda item: is_leaf(item) or is_cache(item), opaque=True)
    if not any(map(is_cache, leaves)):
        return spec, leaves, False
    plain = pytree.fill(spec, [None if is_cache(leaf) else leaf for leaf in leaves], registered=False)
    return *pytree.flatten(plain, is_leaf), True


def caches_in(value: Any) -> list[Any]:
    leaves = pytree.flatten(value, lambda item: is_cache(item) or _is_leaf(item), opaque=True)[1]
    return list(filter(is_cache, leaves))


def with_records(value: Any) -> Any:
    """`value`, with a record of each cache in its place."""

    def record(cache: Any) -> Any:
        return pytree.fill(*pytree.flatten(cache, _is_leaf))

    return map_leaves(value, record, is_cache)


def _is_leaf(value: Any) -> bool:
    return is_tensor(value) or is_value(value)


class CacheCall:
    """A function that takes and gives caches, as one that takes and gives records. `call` has the example's caches.

    The function gets new cache objects, so the example's stay as they are. The first call must be on real values. It
    shows which integers are counters, such as the length of a text of which a window keeps only the end.
    """

    def __init__(self, function: Callable[..., Any], call: Arguments) -> None:
        self.__wrapped__, self._call = function, call
        self._counters: dict[int, set[str]] | None = None  # their paths, by the id of the example's cache
        objects = [id(part) for cache in caches_in(call) for part in _objects_in(cache)]
        if len(objects) != len(set(objects)):
            raise TraceError("one cache, or one layer of a cache, is in the example twice. Give each place its own")

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        made: list[tuple[Any, Record, Any]] = []

        def new_cache(example: Any, record: Record) -> Any:
            made.append((example, record, _rebuilt(example, record)))
            return made[-1][-1]

        args, kwargs = _map_caches(self._call, (args, kwargs), new_cache)
        result = self.__wrapped__(*args, **kwargs)
        if self._counters is None:
            self._counters = {id(example): _changed(record, cache, _is_integer) for example, record, cache in made}
            if not caches_in(result) and any(_changed(record, cache, _is_item) for _, record, cache in made):
                raise TraceError(
                    "the model adds to the cache that it is given, which a traced module never does to an argument. "
                    "Return the cache too, as with use_cache=True, and pass that result to the next call"
                )
        return with_records(result)

    def with_dynamic_counters(self, call: Arguments, new_input: Callable[[int], Any]) -> Arguments:
        """The arguments, with `new_input(value)` for each counter in their records."""

        def dynamic(example: Any, record: Record) -> Any:
            counters = (self._counters or {})[id(example)]
            paths = iter(_by_path(record, _is_integer))
            return map_leaves(record, lambda value: new_input(value) if next(paths) in counters else value, _is_integer)

        changed: Arguments = _map_caches(self._call, call, dynamic)
        return changed


def _is_integer(value: Any) -> bool:
    return type(value) is int


def _is_item(value: Any) -> bool:
    return is_tensor(value) or type(value) in pytree.ATOMS


def _by_path(value: Any, is_wanted: Callable[[Any], bool]) -> dict[str, Any]:
    spec, leaves = pytree.flatten(value, is_wanted, opaque=True)
    paths = pytree.slot_paths(spec)
    return {paths[number]: leaf for number, leaf in enumerate(leaves)}


def _changed(record: Record, cache: Any, is_wanted: Callable[[Any], bool]) -> set[str]:
    """The paths at which a cache no longer has what it was made from."""
    before, after = _by_path(record, is_wanted), _by_path(cache, is_wanted)
    return {path for path in before | after if not _is_same(before.get(path), after.get(path))}


def _is_same(one: Any, other: Any) -> bool:
    return torch.equal(one, other) if is_tensor(one) and is_tensor(other) else pytree.same_constant(one, other)


def _objects_in(cache: Any) -> Iterator[Any]:
    yield cache
    for part in caches_in(cache_fields(cache)):
        yield from _objects_in(part)


def _map_caches(example: Any, given: Any, function: Callable[[Any, Record], Any]) -> Any:
    """`given`, with `function(cache, record)` wherever the example has a cache."""
    if is_cache(example):
        return function(example, given)
    if not caches_in(example):
        return given
    children: dict[Any, Any] = {}
    copy_with(example, children.setdefault)
    return copy_with(given, lambda key, child: _map_caches(children.get(key), child, function))


def _rebuilt(example: Any, contents: Any) -> Any:
    """An object like the example, with the contents of its record. Its tensors are copies, as models write to them."""
    if is_tensor(contents):
        return contents.clone()
    if is_cache(example):
        cache = copy.copy(example)
        vars(cache).update({name: _rebuilt(part, contents[name]) for name, part in cache_fields(example).items()})
        return cache
    if isinstance(example, tuple | list | dict):
        return copy_with(example, lambda key, part: _rebuilt(part, contents[key]))
    return contents


# Two branches of transformers on whether a window is full. Their sides agree, so one graph serves every length.


def _window_mask_sizes(tracer: Any, function: Any, layer: Any, query_length: Any) -> Any:
    """A window shows the queries, and as many of the tokens before them as it has kept."""
    if not isinstance(query_length, int):
        return function(layer, query_length)
    kept = tracer.handlers[id(min)](tracer, min, layer.cumulative_length, layer.sliding_window - 1)
    return kept + query_length, layer.cumulative_length - kept


def _can_drop_mask(tracer: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Its answer is no for a model that is being exported, but it compares the sizes first."""
    return not tracer.departures.take() and function(*args, **kwargs)


def cache_patches() -> list[tuple[Name, Handler]]:
    """Those for the parts of transformers that are imported."""
    window = getattr(sys.modules.get("transformers.cache_utils"), "DynamicSlidingWindowLayer", object)
    masks = getattr(sys.modules.get("transformers.masking_utils"), "__dict__", {})
    patches: list[tuple[Name, Handler]] = [
        (Name(window, "get_mask_sizes"), _window_mask_sizes),
        (Name(masks, "_ignore_causal_mask_sdpa"), _can_drop_mask),
    ]
    return [(name, handler) for name, handler in patches if name.get()]
