"""Where a module gets more graphs from. A TorchScript archive has code and no graphs, until it is called."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tracedmodule.graph.module_base import Owner

if TYPE_CHECKING:
    from tracedmodule.runtime.calling import Runtime


class GraphSource(ABC):
    """A fork and a pickle have one of their own. An edited copy has none, since a new graph would lack the edit."""

    @abstractmethod
    def call(self, runtime: Runtime, method: str, args: Sequence[object], kwargs: Mapping[str, object]) -> Any:
        """Make a call, after building a graph for it if none fits."""

    @abstractmethod
    def methods(self) -> dict[str, list[str]]:
        """The parameters of each method that can be called."""

    @abstractmethod
    def attributes(self) -> dict[str, Any]:
        """The attributes that are neither weights nor children."""

    @abstractmethod
    def before_setting(self, name: str, value: object) -> None:
        """Drop the graphs that have the attribute's old value in them."""

    @abstractmethod
    def leave_training_mode(self) -> None:
        """What `eval()` does in torch."""

    @abstractmethod
    def before_saving(self) -> None:
        """Raise `FormatError` if a file would be of no use."""

    @abstractmethod
    def as_plain(self) -> dict[str, Any]:
        """All that a pickle needs to go on building graphs, as plain data and arrays."""

    @abstractmethod
    def give_to(self, copy: Owner) -> None:
        """Let an exact copy of the module go on building graphs."""
