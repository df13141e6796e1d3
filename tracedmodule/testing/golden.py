"""Golden files: a model saved once, which must go on loading and agreeing with its source."""

from __future__ import annotations

import inspect
import io
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from tracedmodule.errors import TracedModuleError
from tracedmodule.runtime.traced_module import TracedModule
from tracedmodule.serialization import inspection, loading, saving
from tracedmodule.testing import weightless
from tracedmodule.testing.subject import Subject
from tracedmodule.utils.atomic_write import atomic_write


class GoldenModel:
    """Checks one test's models against `<stem>.tm`, `<stem>.2.tm` and so on; with `update`, writes them first."""

    def __init__(self, stem: Path, update: bool) -> None:
        self._stem, self._update, self._count = stem, update, 0

    def __call__(
        self,
        model: Any,
        /,
        *args: Any,
        further_inputs: Iterable[Any] = (),
        tolerance: float | None = None,
        **kwargs: Any,
    ) -> TracedModule:
        """The arguments are those of `assert_round_trip`. Returns the module that was loaded from the golden file.

        With `weights=False` the file has only the digests of the weights, which are taken from `model`.
        """
        __tracebackhide__ = True
        self._count += 1
        path = self._stem.with_name(self._stem.name + (f".{self._count}.tm" if self._count > 1 else ".tm"))
        stores_weights = kwargs.pop("weights") if _has_our_option(model, kwargs) else True
        subject = Subject(model, (args, kwargs), further_inputs, tolerance)
        traced = subject.trace() if self._update else None
        if traced is not None:
            subject.check(traced, "the traced module")
            _write(path, traced, subject, stores_weights)
        if not path.exists():
            raise AssertionError(f"the golden file {path} is missing. Write it with `pytest --update-golden`")
        if traced is None and not stores_weights:
            traced = subject.trace()
        try:
            golden = _load(path, None if stores_weights else traced, tolerance)
            subject.check(golden, f"the golden file {path}")
        except AssertionError as error:
            error.add_note("If the change is meant, write the file again with `pytest --update-golden`.")
            raise
        return golden


def _has_our_option(model: Any, kwargs: Mapping[str, object]) -> bool:
    """A model may have an argument called `weights` too, and then that is the model's."""
    if not isinstance(kwargs.get("weights"), bool):
        return False
    try:
        return "weights" not in inspect.signature(getattr(model, "forward", model)).parameters
    except ValueError:  # a function written in C
        return True


def _write(path: Path, traced: TracedModule, subject: Subject, stores_weights: bool) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if stores_weights:
        saving.save(traced, path, examples=subject.calls)
    else:
        with atomic_write(path) as stream:
            stream.write(weightless.without_weights(saving.dumps(traced, examples=subject.calls), traced))


def _load(path: Path, weights_from: TracedModule | None, tolerance: float | None) -> TracedModule:
    """Replay the file's examples, and load it."""
    __tracebackhide__ = True
    try:
        if weights_from is None:
            inspection.verify(path, tolerance=tolerance)
            return loading.load(path)
        whole = weightless.with_weights(path, weights_from)
        inspection.verify(io.BytesIO(whole), tolerance=tolerance)
        return loading.loads(whole)
    except TracedModuleError as error:
        raise AssertionError(f"the golden file no longer works: {error}") from error
