"""Where `trace` gets a model: a Python file, a .pt2 file or Hugging Face."""

from __future__ import annotations

import functools
import importlib.util
import inspect
import logging
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from types import ModuleType
from typing import Any

from tracedmodule.cli import console, hub
from tracedmodule.cli.arrays import Arguments
from tracedmodule.cli.console import CommandError, escaped
from tracedmodule.ops.extras import import_extra


def _split(source: str) -> tuple[Path, str]:
    """The file and the object of `FILE.py:OBJECT`. Any other source has no object."""
    file, _, name = source.rpartition(":")
    return (Path(file), name) if file.endswith(".py") else (Path(source), "")


def files_of(source: str) -> list[Path]:
    """The files that loading this source may read."""
    path, _ = _split(source)
    return [file for file in path.iterdir() if file.suffix != ".tm"] if path.is_dir() else [path]


def load(source: str, example: Arguments | None) -> tuple[Any, Arguments, dict[str, str]]:
    """The model in eval mode, the source's own example unless one is given, and metadata for the file."""
    path, name = _split(source)
    label = escaped(path.resolve().name)  # the folders above it are nobody else's business
    if path.is_dir():
        return hub.load(source, label, example)
    if path.suffix == ".py":
        model = _from_python(path, name)
        return model, _required(example), {"source": f"{label}:{escaped(name)}"}
    if path.suffix == ".pt2":
        program = _from_pt2(path)
        return program, _required(example or program.example_inputs), {"source": label}
    if path.exists():
        raise CommandError(
            f"cannot trace {escaped(source)}: give a Hugging Face name or folder, a .pt2 file or FILE.py:OBJECT. "
            "For a .tm file or a MegEngine pickle, there is `tracedmodule convert`"
        )
    if path.is_absolute() or source.startswith(".") or len(path.parts) not in (1, 2):
        raise CommandError(f"there is no file or folder {escaped(source)}")
    return hub.load(source, source, example)


def _required(example: Arguments | None) -> Arguments:
    if example is None:
        raise CommandError("the model has no example to trace it with; give one with --input")
    return example


@contextmanager
def _users_code(path: Path) -> Iterator[None]:
    """Keep what the code prints out of the results, and report its failure by its line."""
    try:
        with redirect_stdout(sys.stderr):
            yield
    except (Exception, SystemExit) as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        where = escaped(path.name) + (f", line {lines[-1]}" if lines else "")
        raise CommandError(f"{where}: {console.explain(error)}") from error


def _import_file(path: Path) -> ModuleType:
    """Import a file as the module of its name, which is part of the default names of what it registers."""
    path = path.resolve(strict=True)
    spec = importlib.util.spec_from_file_location(path.stem, path)
    if spec is None or spec.loader is None:
        raise CommandError(f"{escaped(path.name)} is not a Python file")
    if (known := sys.modules.get(spec.name)) and getattr(known, "__file__", None) == spec.origin:
        return known
    module = importlib.util.module_from_spec(spec)
    sys.modules.setdefault(spec.name, module)  # a file called json.py must not take the real one's place
    sys.path.append(str(path.parent))
    with _users_code(path):
        spec.loader.exec_module(module)
    return module


def run_files(paths: Iterable[Path]) -> None:
    for path in paths:
        _import_file(path)


def _from_python(path: Path, name: str) -> Any:
    """A model, or what a class or a function without parameters makes."""
    if not name:
        raise CommandError(f"name the model too, as in {escaped(str(path))}:model")
    module = _import_file(path)
    with _users_code(path.resolve()):
        model: Any = functools.reduce(getattr, name.split("."), module)
        if inspect.isclass(model) or (inspect.isfunction(model) and not inspect.signature(model).parameters):
            model = model()
    if not callable(model):
        raise CommandError(f"{name!r} is a {type(model).__name__}, not a module or a function")
    torch, owner = sys.modules.get("torch"), getattr(model, "__self__", model)
    if torch and isinstance(owner, torch.nn.Module):
        owner.eval()
    return model


def _from_pt2(path: Path) -> Any:
    path.stat()  # a missing file is reported before the wait for torch
    torch = import_extra("torch")
    logging.getLogger("torch.export").setLevel(logging.ERROR)  # it logs a traceback for a file that it cannot read
    try:
        with console.progress("loading"):
            return torch.export.load(path)
    except Exception as error:  # torch has no error class for a bad file
        raise CommandError(f"torch.export cannot load {escaped(str(path))}: {console.explain(error)}") from error
