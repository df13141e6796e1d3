"""The `tracedmodule` command."""

from tracedmodule.cli.commands import main

__all__ = ["main"]
