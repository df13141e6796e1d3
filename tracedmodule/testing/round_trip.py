"""One assertion that a model survives everything that users do with its trace."""

from __future__ import annotations

import copy
import json
import pickle
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tracedmodule.graph.module_base import all_modules
from tracedmodule.ops import user_code
from tracedmodule.runtime.traced_module import TracedModule
from tracedmodule.serialization import loading, requirements, saving
from tracedmodule.testing.subject import Subject

_UNREGISTERED = 3  # the fresh process's exit status
_FRESH_PROCESS = f"""
import contextlib, importlib.util, json, sys
path, tolerance, sys.path[:], homes = json.loads(sys.stdin.read())
import tracedmodule as tm
for name, file in homes.items():
    with contextlib.suppress(ImportError):  # pytest can import a test file that is not on the path
        importlib.import_module(name)
    if getattr(sys.modules.get(name), "__file__", None) != file:
        spec = importlib.util.spec_from_file_location(name, file)
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
try:
    tm.verify(path, tolerance=tolerance)
except tm.MissingDefinitionError as error:
    print(error, file=sys.stderr)
    sys.exit({_UNREGISTERED})
except tm.TracedModuleError as error:
    sys.exit(str(error))
"""


def _homes(traced: TracedModule) -> dict[str, str]:
    """The file of each Python module that defines user code which the model needs."""
    homes = {}
    for need in requirements.needs_of(all_modules(traced)):
        value = user_code.find(need.kind, need.name).value
        home = sys.modules.get(getattr(value.cls if need.kind == "type" else value, "__module__", ""))
        if home and home.__name__ != "__main__" and getattr(home, "__file__", None):
            homes[home.__name__] = str(home.__file__)
    return homes


def _check_fresh_process(path: Path, traced: TracedModule, tolerance: float | None) -> None:
    __tracebackhide__ = True
    job = json.dumps([str(path), tolerance, [str(entry) for entry in sys.path], _homes(traced)])
    child = subprocess.run([sys.executable, "-c", _FRESH_PROCESS], input=job, capture_output=True, text=True)
    if child.returncode == _UNREGISTERED:
        warnings.warn(
            "a fresh process opened the file but could not run it, since importing its code's modules does not "
            f"register all of that code: {child.stderr.strip()}",
            stacklevel=3,
        )
    elif child.returncode:
        raise AssertionError(f"the file fails in a fresh process:\n{child.stderr.strip()}")


def assert_round_trip(
    model: Any, /, *args: Any, further_inputs: Iterable[Any] = (), tolerance: float | None = None, **kwargs: Any
) -> TracedModule:
    """Trace `model(*args, **kwargs)`, and check its file, its pickle, its deepcopy and a fresh process against it.

    Each of `further_inputs` is checked too: a tuple of arguments, a dict of keywords, or `(args, kwargs)`.
    Returns the module that was loaded from the file.

    >>> import numpy as np, tracedmodule as tm
    >>> loaded = tm.testing.assert_round_trip(np.tanh, np.ones((2, 3)), further_inputs=[(np.ones((5, 3)),)])
    """
    __tracebackhide__ = True
    subject = Subject(model, (args, kwargs), further_inputs, tolerance)
    traced = subject.trace()
    subject.check(traced, "the traced module")
    subject.check(pickle.loads(pickle.dumps(traced)), "the pickle")
    subject.check(copy.deepcopy(traced), "the deepcopy")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.tm")
        saving.save(traced, path, examples=subject.calls)
        loaded = loading.load(path, mmap=False)
        subject.check(loaded, "the file")
        if saving.dumps(loaded) != path.read_bytes():
            raise AssertionError("loading the file and saving it again gives other bytes")
        _check_fresh_process(path, traced, tolerance)
    return loaded
