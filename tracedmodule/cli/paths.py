"""The file that a command writes."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from tracedmodule.cli import console
from tracedmodule.cli.console import CommandError

_FORMATS = {".tm", ".onnx", ".npy", ".npz", ".html", ".json", ".pkl", ".pt", ".pt2", ".pth", ".py", ".png", ".svg"}


def check_output(output: Path, suffix: str, inputs: Iterable[Path]) -> None:
    """Refuse, before any long work, an output that cannot be written or that is one of the inputs by any name.

    `suffix` is that of the format to be written. The name need not have it, but must not promise another format.
    """
    fault = _fault(output, inputs)
    if not fault and output.suffix.lower() in _FORMATS - {suffix}:
        fault = f"this command writes {suffix} files"
    if fault:
        raise CommandError(f"cannot write {console.escaped(str(output))}: {fault}")


def _fault(output: Path, inputs: Iterable[Path]) -> str | None:
    if output.is_dir():
        return "it is a folder"
    if output.exists():
        if any(path.exists() and path.samefile(output) for path in inputs):
            return "the command reads that file. Choose another name"
        if not os.access(output, os.W_OK):
            return "it is read-only"
        if not output.is_file():  # a device or a pipe, which is written in place
            return None
    folder = Path(os.path.realpath(output)).parent
    if not folder.is_dir():
        return "its folder does not exist"
    return None if os.access(folder, os.W_OK) else "its folder is read-only"


def announce(output: Path) -> None:
    """Tell someone at a terminal what was written."""
    if console.on_terminal():
        console.say(f"wrote {console.escaped(str(output))} ({console.in_bytes(output.stat().st_size)})")
