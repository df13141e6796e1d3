"""How a call's arguments reach a graph's inputs, and how its outputs become the result."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from tracedmodule.errors import GuardError, TraceError
from tracedmodule.graph import pytree
from tracedmodule.graph.state_ports import StatePorts, Variant
from tracedmodule.ops.types import is_value


@dataclass(frozen=True, eq=False, repr=False)
class Signature:
    """The slots of `arguments` number the graph's inputs after `self`, and those of `result` its outputs.

    Inputs and outputs past the last slot are captured values, which only a calling Expr can connect.
    """

    positional: tuple[str, ...] = ()  # the names that positional arguments take
    arguments: dict[str, Any] = field(default_factory=dict)  # a spec for each argument of the traced call
    defaults: dict[str, Any] = field(default_factory=dict)  # the original's defaults, where they are plain data
    result: pytree.Spec = None
    ordered: bool = False  # the result depends on the order of the keys of a mapping among the arguments
    refusal: str | None = None  # why the graph is only right when its parent calls it
    notes: tuple[str, ...] = ()  # what was assumed on evidence, with no guard
    state: StatePorts | None = None  # its ports are the last of the captured ones, and the module connects them
    variant: Variant | None = None

    @classmethod
    def of(
        cls,
        function: Callable[..., Any] | None,
        args: Sequence[object],
        kwargs: Mapping[str, object],
        is_leaf: Callable[[Any], bool] = is_value,
        *,
        opaque: bool = False,
    ) -> tuple[Signature, list[Any]]:
        """The signature of one call, still without a result, and the leaves that become the graph's inputs."""
        parameters: list[inspect.Parameter] = []
        with suppress(TypeError, ValueError):  # None, or a C function that does not describe itself
            parameters = list(inspect.signature(function).parameters.values())  # type: ignore[arg-type]
        positional = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
        rest = next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), "args")
        positional += [f"{rest}_{i}" for i in range(len(args) - len(positional))]
        given = dict(zip(positional, args, strict=False))
        if repeated := given.keys() & kwargs.keys():
            raise TraceError(f"the argument {min(repeated)!r} is given both by position and by name")
        given |= {name: kwargs[name] for name in positional if name in kwargs} | dict(kwargs)
        arguments, leaves = pytree.flatten(given, is_leaf, opaque=opaque)
        defaults = {}
        for parameter in parameters:
            spec, tensors = pytree.flatten(parameter.default, is_leaf, opaque=True)
            if not tensors and all(token.exact for token in pytree.tokens(spec)):
                defaults[parameter.name] = spec
        return cls(tuple(positional), arguments, defaults), leaves

    def replace(self, **changes: Any) -> Signature:
        return replace(self, **changes)

    def takes_in_order(self, specs: tuple[pytree.Spec, ...]) -> bool:
        """A quick test of whether a call's positional arguments, after the module, are the inputs as they come."""
        if tuple(self.arguments) != self.positional[: len(specs)] or len(specs) != len(self.arguments):
            return False
        for number, (given, own) in enumerate(zip(specs, self.arguments.values(), strict=True)):
            if given is not pytree.slot(number + 1) or own is not pytree.slot(number):
                return False
        return True

    def input_names(self) -> list[str]:
        """What the caller calls each input, such as `x` or `batch['ids']`."""
        paths = {n: path for name, part in self.arguments.items() for n, path in pytree.slot_paths(part, name).items()}
        return [paths[number] for number in range(len(paths))]

    def call(self, leaves: Sequence[object], positional: int = 0) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The `(args, kwargs)` that have these leaves, with the first `positional` arguments by position."""
        kwargs = pytree.fill(self.arguments, leaves)
        return tuple(kwargs.pop(name) for name in self.positional[:positional]), kwargs

    def bind(self, args: Sequence[object], kwargs: Mapping[str, object]) -> list[Any]:
        """What a call gives for each slot. Any other difference from the traced call is a `GuardError`."""
        if len(args) > len(self.positional):
            raise GuardError(f"{len(args)} positional arguments were given, but it takes {list(self.positional)}")
        given = dict(zip(self.positional, args, strict=False))
        for name, value in kwargs.items():
            if name in given:
                raise GuardError(f"the argument {name!r} is given both by position and by name")
            given[name] = value
        leaves: dict[int, Any] = {}
        for name in self._required:
            if name not in given:
                if name in self.defaults and not pytree.slot_count(self.arguments[name]):
                    pytree.match(self.arguments[name], self.defaults[name], name, leaves, ordered=self.ordered)
                raise GuardError(f"the argument {name!r} is missing, but the trace had it")
        for name, value in given.items():
            if name in self.arguments:
                pytree.match(self.arguments[name], value, name, leaves, ordered=self.ordered)
            elif name in self.defaults:
                pytree.match(self.defaults[name], value, name, leaves)
            else:
                raise GuardError(f"the argument {name!r} was not traced; the trace had {list(self.arguments)}")
        if self.ordered and [name for name in given if name in self.unnamed] != list(self.unnamed):
            raise GuardError(f"the trace assumed the keyword arguments in the order {list(self.unnamed)}")
        return [leaves[number] for number in range(len(leaves))]

    @cached_property
    def _required(self) -> list[str]:
        """The arguments that the traced call did not leave at their defaults."""
        return [name for name in self.arguments if name not in self.defaults or not self._is_default(name)]

    def _is_default(self, name: str) -> bool:
        leaves: dict[int, Any] = {}
        try:
            pytree.match(self.arguments[name], self.defaults[name], name, leaves, ordered=self.ordered)
        except GuardError:
            return False
        return not leaves

    @cached_property
    def unnamed(self) -> dict[str, None]:
        """The arguments that may have gone to the original's `**kwargs`, in order."""
        named = {*self.positional, *self.defaults}
        return {name: None for name in self.arguments if name not in named}
