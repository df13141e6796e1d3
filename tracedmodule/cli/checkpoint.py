"""The files of a Hugging Face model."""

from __future__ import annotations

import json
import textwrap
from pathlib import Path
from typing import Any, NamedTuple

from tracedmodule.cli.console import CommandError, escaped
from tracedmodule.utils.extras import import_extra

_LONGEST_REASON = 400  # some of transformers' errors go on to list every model that it has


class UnreachableError(CommandError):
    """Neither the Hub nor the cache says whether a file exists."""


def reason(error: Exception) -> str:
    """The start of an error's message."""
    return textwrap.shorten(str(error), _LONGEST_REASON) or type(error).__name__


class Checkpoint(NamedTuple):
    """A folder, or a repository on the Hub at one commit."""

    source: str
    commit: str | None

    @classmethod
    def of(cls, source: str, revision: str | None) -> Checkpoint:
        """A branch is resolved here and never again, since it may move while the files are being fetched."""
        if Path(source).is_dir():
            if not Path(source, "config.json").is_file():
                raise CommandError("the folder has no config.json, so `save_pretrained` did not write it")
            return cls(source, None)
        config = import_extra("transformers").utils.cached_file(source, "config.json", revision=revision)
        if config is None:
            raise CommandError("it has no config.json, so it is not a model of transformers")
        return cls(source, Path(config).parent.name)  # the cache keeps each commit in a folder of its name

    def file(self, name: str) -> Path | None:
        """A file's path, or None if it surely does not exist. Raises where that cannot be told."""
        path = Path(self.source, name) if self.commit is None else self._fetched(name)
        return path if path and path.is_file() else None

    def content(self, name: str) -> Any:
        """What a JSON file holds, or None if there is no such file."""
        path = self.file(name)
        try:
            return json.loads(path.read_bytes()) if path else None
        except ValueError as error:
            raise CommandError(f"the {name} of {escaped(self.source)} is not a JSON object: {error}") from None

    def settings(self, name: str) -> dict[str, Any]:
        """The object in a JSON file, which is empty if there is no such file."""
        content = self.content(name)
        if not isinstance(content, dict | None):
            raise CommandError(f"the {name} of {escaped(self.source)} is not a JSON object")
        return content or {}

    def _fetched(self, name: str) -> Path | None:
        hub = import_extra("huggingface_hub")
        if hub.try_to_load_from_cache(self.source, name, revision=self.commit) is hub._CACHED_NO_EXIST:
            return None
        try:
            return Path(hub.hf_hub_download(self.source, name, revision=self.commit))
        except hub.errors.RemoteEntryNotFoundError:
            return None
        except Exception as error:  # the Hub, the network and the cache have errors of their own
            if getattr(getattr(error.__cause__, "response", None), "status_code", None) == 404:
                return None  # a mirror's answer, which lacks the Hub's own header for a missing file
            raise UnreachableError(
                f"cannot tell whether {escaped(self.source)} has a {name}: {reason(error)}"
            ) from error
