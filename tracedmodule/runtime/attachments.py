"""What a file holds besides the model, and a module keeps for when it is saved: metadata, assets and examples.

A reader or a tracer adds to them with `attach`. Copies, pickles and edits keep all but the examples.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tracedmodule.errors import FormatError
from tracedmodule.graph import pytree
from tracedmodule.graph.module_base import Owner, Stamp, category_of
from tracedmodule.graph.pytree import Spec
from tracedmodule.nn.weights import from_torch
from tracedmodule.ops.dtypes import Array
from tracedmodule.ops.kinds import as_tensor
from tracedmodule.runtime.comparison import is_tensor

if TYPE_CHECKING:
    from tracedmodule.runtime.traced_module import TracedModule

Assets = Mapping[str, bytes | bytearray | memoryview]
QUANTIZATION_KEY = "quantization"  # in `extra`, for what `tm.quantize` did
GENERATION_KEY = "generation"  # in `extra`, for the manifest of a model that generates
_ASSETS_KEY = "assets"  # in `extra`, which every release keeps when it saves a file again


class Example(NamedTuple):
    """The spec of `(args, kwargs, result)` for one call, and its tensors."""

    spec: Spec
    tensors: tuple[Array, ...]

    @classmethod
    def of(cls, args: Sequence[object], kwargs: Mapping[str, object], result: object) -> Example:
        """With copies of the tensors."""
        spec, leaves = pytree.flatten((tuple(args), dict(kwargs), result), is_tensor)
        return cls(spec, tuple(np.array(as_tensor(from_torch(leaf)), order="C") for leaf in leaves))


class Attachments(NamedTuple):
    """`extra` is the file's optional data. The examples count only while `stamp` holds.

    Copies of a module share the two dicts, so these are replaced and never changed.
    """

    metadata: dict[str, str]
    extra: dict[Any, Any]
    examples: tuple[Example, ...] = ()
    stamp: Stamp | None = None

    def valid_examples(self) -> tuple[Example, ...]:
        return self.examples if self.stamp and self.stamp.holds() else ()

    def quantization(self) -> dict[str, str | float | None] | None:
        """The form of the `weights`, and how far the examples' results `moved`; or None if they are as traced."""
        match self.extra.get(QUANTIZATION_KEY):
            case {"weights": str(weights), "moved": float() | None as moved}:
                return {"weights": weights, "moved": moved}
        return None

    def assets(self) -> dict[str, bytes]:
        stored = self.extra.get(_ASSETS_KEY, {})
        if type(stored) is not dict or any(type(k) is not str or type(v) is not bytes for k, v in stored.items()):
            raise FormatError("the model's assets are malformed: they are not a map from names to bytes")
        return dict(stored)

    def with_assets(self, assets: Assets) -> Attachments:
        """These attachments with other assets, in place of all that they have."""
        extra = {key: value for key, value in self.extra.items() if key != _ASSETS_KEY}
        if checked := _checked_assets(assets):
            extra[_ASSETS_KEY] = checked
        return self._replace(extra=extra)


def _checked_assets(assets: Assets) -> dict[str, bytes]:
    if not isinstance(assets, Mapping):
        raise TypeError(f"assets must map names to bytes, and cannot be a {type(assets).__name__}")
    for name, data in assets.items():
        if not isinstance(name, str):
            raise TypeError(f"an asset's name must be a string, not {name!r}")
        if not isinstance(data, bytes | bytearray | memoryview):
            raise TypeError(
                f"the asset {name!r} is a {type(data).__name__}, not bytes. "
                "Pass text.encode() for a text, or path.read_bytes() for a file"
            )
        try:
            name.encode()
        except UnicodeEncodeError:
            raise FormatError(f"the asset name {name!r} is not valid Unicode") from None
    return {str(name): bytes(assets[name]) for name in sorted(assets)}


def attachments_of(module: TracedModule) -> Attachments:
    if not isinstance(module, Owner) or category_of(module) != "traced":
        raise TypeError(f"expected a TracedModule, not a {type(module).__name__}. Open a file with tm.load first")
    return module._runtime.attachments


def attach(
    module: TracedModule,
    *,
    assets: Assets | None = None,
    metadata: Mapping[str, str] | None = None,
    extra: Mapping[str, object] | None = None,
) -> None:
    """Add to what a module has, in place. An item replaces the one of the same name.

    `extra` takes plain data for msgpack. It is for a feature's own settings, which outlive a user's `assets=`.
    """
    attached = attachments_of(module)
    if assets:
        attached = attached.with_assets({**attached.assets(), **assets})
    module._runtime.attachments = attached._replace(
        metadata={**attached.metadata, **(metadata or {})}, extra={**attached.extra, **(extra or {})}
    )


def detach(module: TracedModule, key: str) -> None:
    """Remove a feature's settings from a module's `extra`, in place."""
    attached = attachments_of(module)
    extra = {name: value for name, value in attached.extra.items() if name != key}
    module._runtime.attachments = attached._replace(extra=extra)


def assets(module: TracedModule) -> dict[str, bytes]:
    """The named bytes that a model carries, such as its tokenizer, in a new dict.

    >>> import numpy as np, tracedmodule as tm
    >>> data = tm.dumps(tm.trace_module(np.exp, np.ones(3)), assets={"labels.txt": b"cat dog"})
    >>> tm.assets(tm.loads(data))
    {'labels.txt': b'cat dog'}
    """
    return attachments_of(module).assets()


def metadata(module: TracedModule) -> dict[str, str]:
    """The strings that were saved with a model, in a new dict."""
    return dict(attachments_of(module).metadata)
