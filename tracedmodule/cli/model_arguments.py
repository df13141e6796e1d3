"""Where `trace` gets a model: a Python file, a .pt2 file or Hugging Face."""

from __future__ import annotations

import logging
import re
from pathlib import Path
from typing import Any

from tracedmodule.cli import console, hub, python_files
from tracedmodule.cli.arrays import Arguments
from tracedmodule.cli.console import CommandError, escaped
from tracedmodule.cli.hub import Original
from tracedmodule.utils.extras import import_extra

_HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*", re.ASCII)


def _split(source: str) -> tuple[Path, str]:
    """The file and the object of `FILE.py:OBJECT`. Any other source has no object."""
    file, _, name = source.rpartition(":")
    return (Path(file), name) if file.lower().endswith(".py") else (Path(source), "")


def files_of(source: str) -> list[Path]:
    """The files that loading this source may read."""
    path, _ = _split(source)
    return [file for file in path.iterdir() if file.suffix != ".tm"] if path.is_dir() else [path]


def load(source: str, example: Arguments | None, revision: str | None = None, dtype: str | None = None) -> Original:
    """The model in eval mode, its own example unless one is given, and metadata for the file."""
    path, name = _split(source)
    label = escaped(path.resolve().name)  # the folders above it are nobody else's business
    if revision is not None and (path.exists() or path.suffix.lower() in (".py", ".pt2")):
        raise CommandError(f"--revision is for a model on the Hugging Face Hub, but {escaped(source)} is a local one")
    if path.is_dir():
        return hub.load(source, label, example, dtype=dtype)
    if dtype is not None and path.suffix.lower() in (".py", ".pt2"):
        raise CommandError(
            f"--dtype is for a Hugging Face model. Convert the one in {escaped(source)} where it is made"
        )
    if path.suffix.lower() == ".py":
        if not name:
            raise CommandError(f"name the model too, as in {escaped(str(path))}:model")
        model = python_files.model_in(path, name)
        return Original(model, _required(example), {"source": f"{label}:{escaped(name)}"})
    if path.suffix == ".pt2":
        program = _from_pt2(path)
        return Original(program, _required(example or program.example_inputs), {"source": label})
    if path.exists():
        raise CommandError(
            f"cannot trace {escaped(source)}: give a Hugging Face name or folder, a .pt2 file or FILE.py:OBJECT. "
            "For TorchScript, a .tm file or a MegEngine pickle, there is `tracedmodule convert`"
        )
    if not _HUB_NAME.fullmatch(source):
        raise CommandError(
            f"there is no file or folder {escaped(source)}, and it is neither a Hugging Face name "
            "(OWNER/NAME) nor FILE.py:OBJECT"
        )
    return hub.load(source, source, example, revision, dtype)


def _required(example: Arguments | None) -> Arguments:
    if example is None:
        raise CommandError("the model has no example to trace it with; give one with --input")
    return example


def _from_pt2(path: Path) -> Any:
    path.stat()  # a missing file is reported before the wait for torch
    torch = import_extra("torch")
    logging.getLogger("torch.export").setLevel(logging.ERROR)  # it logs a traceback for a file that it cannot read
    try:
        with console.progress("loading"):
            return torch.export.load(path)
    except Exception as error:  # torch has no error class for a bad file
        raise CommandError(f"torch.export cannot load {escaped(str(path))}: {console.explain(error)}") from error
