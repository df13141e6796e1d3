"""Golden files: a model saved once, which must go on loading and agreeing with its source."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tracedmodule.errors import TracedModuleError
from tracedmodule.runtime.traced_module import TracedModule
from tracedmodule.serialization import inspection, loading, saving
from tracedmodule.testing.subject import Subject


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
        """The arguments are those of `assert_round_trip`. Returns the module that was loaded from the golden file."""
        __tracebackhide__ = True
        self._count += 1
        path = self._stem.with_name(self._stem.name + (f".{self._count}.tm" if self._count > 1 else ".tm"))
        subject = Subject(model, (args, kwargs), further_inputs, tolerance)
        if self._update:
            traced = subject.trace()
            subject.check(traced, "the traced module")
            path.parent.mkdir(parents=True, exist_ok=True)
            saving.save(traced, path, examples=subject.calls)
        if not path.exists():
            raise AssertionError(f"the golden file {path} is missing. Write it with `pytest --update-golden`")
        try:
            inspection.verify(path, tolerance=tolerance)
            golden = loading.load(path)
        except TracedModuleError as error:
            raise AssertionError(f"the golden file no longer works: {error}") from error
        try:
            subject.check(golden, f"the golden file {path}")
        except AssertionError as error:
            error.add_note("If the change is meant, write the file again with `pytest --update-golden`.")
            raise
        return golden
