"""Texts that a user gives the command."""

from __future__ import annotations

import io
import sys
from collections.abc import Sequence

from tracedmodule.cli.console import CommandError


def read(argument: str) -> str:
    """The argument itself, or for `-` the standard input, without the line ends that close it."""
    if argument != "-":
        return argument
    try:
        text = io.TextIOWrapper(io.BytesIO(sys.stdin.buffer.read()), encoding="utf-8-sig").read()
    except UnicodeDecodeError as error:
        raise CommandError(f"the standard input is not UTF-8 at byte {error.start}. Save the text as UTF-8") from None
    if "\0" in text:
        raise CommandError("the standard input has a NUL character, so it is UTF-16 or not text. Save it as UTF-8")
    if not text.strip():
        raise CommandError("the standard input has no text")
    return text.rstrip("\n")


def batch(firsts: Sequence[str], seconds: Sequence[str]) -> list[str | tuple[str, str]]:
    """The texts of `--text`, each with its `--text-pair` if there are any."""
    if [*firsts, *seconds].count("-") > 1:
        raise CommandError("only one text can come from the standard input")
    if not seconds:
        return [read(first) for first in firsts]
    if len(firsts) != len(seconds):
        raise CommandError(f"each --text needs one --text-pair, but there are {len(firsts)} and {len(seconds)}")
    return [(read(first), read(second)) for first, second in zip(firsts, seconds, strict=True)]
