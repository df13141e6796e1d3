"""Sequential, an ordinary module that is traced like a user's own."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

from tracedmodule.nn.module import Module

Stage = Callable[[Any], Any]


class Sequential(Module):
    """Call modules or functions in turn. They are named "0", "1" and so on, or by the keys of one mapping.

    >>> import tracedmodule as tm
    >>> list(tm.nn.Sequential(tm.nn.Linear(2, 3), tm.nn.ReLU(), tm.nn.Linear(3, 1, bias=False)).state_dict())
    ['0.weight', '0.bias', '2.weight']
    """

    def __init__(self, *stages: Stage | Mapping[str, Stage]) -> None:
        named = stages[0] if len(stages) == 1 and isinstance(stages[0], Mapping) else dict(enumerate(stages))
        for name, stage in named.items():
            self._add(str(name), stage)

    def _add(self, name: str, stage: Any) -> None:
        if not callable(stage):
            raise TypeError(f"Sequential takes modules or functions, one to an argument, not a {type(stage).__name__}")
        setattr(self, name, stage)

    def _stages(self) -> dict[str, Stage]:
        return {name: member for name, member in vars(self).items() if callable(member)}

    def append(self, stage: Stage) -> Self:
        """Add a last stage, under the first free number from `len(self)` on."""
        number = len(self)
        while str(number) in vars(self):
            number += 1
        self._add(str(number), stage)
        return self

    def __len__(self) -> int:
        return len(self._stages())

    def __iter__(self) -> Iterator[Stage]:
        return iter(self._stages().values())

    def __getitem__(self, index: int | slice) -> Any:
        stages = list(self._stages().items())
        return Sequential(dict(stages[index])) if isinstance(index, slice) else stages[index][1]

    def __setitem__(self, index: int, stage: Stage) -> None:
        self._add(list(self._stages())[index], stage)

    def forward(self, input: Any) -> Any:
        """Give `input` to the first stage, and each result to the next."""
        for stage in self:
            input = stage(input)
        return input
