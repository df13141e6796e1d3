"""Running the Python files that a user names, as Python itself would import them."""

from __future__ import annotations

import functools
import importlib.util
import inspect
import os
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from tracedmodule.cli import console
from tracedmodule.cli.console import CommandError, escaped


def run(paths: Iterable[Path]) -> None:
    """Import each file, for the sake of what it registers."""
    for path in paths:
        _import(path)


def model_in(path: Path, name: str) -> Any:
    """The file's model of that dotted name, or what a class or a function without parameters makes, in eval mode."""
    module = _import(path)
    with _users_code(path):
        model: Any = functools.reduce(getattr, name.split("."), module)
        if inspect.isclass(model) or (inspect.isfunction(model) and not inspect.signature(model).parameters):
            model = model()
    if not callable(model):
        raise CommandError(f"{name!r} gives a {type(model).__name__}, not a module or a function")
    torch, owner = sys.modules.get("torch"), getattr(model, "__self__", model)
    if torch and isinstance(owner, torch.nn.Module):
        owner.eval()
    return model


def _import(path: Path) -> ModuleType:
    """Import a file under the name that a program would, which is part of the default names of what it registers."""
    path.stat()
    if path.suffix.lower() != ".py" or path.is_dir():
        raise CommandError(f"{escaped(str(path))} is not a Python file")
    path = Path(os.path.abspath(path))
    root = next((folder for folder in path.parents if not _is_package(folder)), path.parent)
    *packages, stem = path.relative_to(root).with_suffix("").parts
    name = ".".join(packages if packages and stem == "__init__" else [*packages, stem])
    # The user's own `utils.py` comes before an installed one. Scripts also import from beside them, and from here.
    sys.path[:] = dict.fromkeys([str(root), *sys.path, str(path.parent), os.getcwd()])
    with _users_code(path):
        if packages:
            importlib.import_module(".".join(packages))
        if (known := sys.modules.get(name)) and getattr(known, "__file__", None) == str(path):
            return known
        loader = SourceFileLoader(name, str(path))  # which the suffix would not choose, in MODEL.PY
        spec = importlib.util.spec_from_file_location(name, path, loader=loader)
        assert spec
        module = importlib.util.module_from_spec(spec)
        sys.modules.setdefault(name, module)  # a file called json.py must not take the real one's place
        loader.exec_module(module)
    return module


def _is_package(folder: Path) -> bool:
    return folder.name.isidentifier() and (folder / "__init__.py").is_file()


@contextmanager
def _users_code(path: Path) -> Iterator[None]:
    """Keep our arguments from the code and its prints from our results, and report its failure by its line."""
    file = os.path.abspath(path)
    arguments, sys.argv = sys.argv, [file]
    try:
        with redirect_stdout(sys.stderr):
            yield
    except (Exception, SystemExit) as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
        where = escaped(path.name) + (f", line {lines[-1]}" if lines else "")
        raise CommandError(f"{where}: {console.explain(error)}") from error
    finally:
        sys.argv = arguments
