"""The program that renders a chat template, in a process of its own. It imports nothing of this package.

It reads one JSON request from stdin, and writes an object with `texts`, a `refusal` or an `error` to stdout.
"""

from __future__ import annotations

import json
import sys
import time
from typing import Any, NoReturn


class _Refusal(Exception):
    """The template's own complaint about the messages."""


def _raise_exception(message: object) -> NoReturn:
    raise _Refusal(message)


def _tojson(
    value: object,
    ensure_ascii: bool = False,
    indent: int | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    """The filter as transformers defines it. Jinja's own escapes HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)


def _strftime_now(pattern: str) -> str:
    return time.strftime(pattern)


def _limit_this_process(memory: int, seconds: int) -> None:
    """The engine counts its steps, but one step can double a string. Only Linux enforces a limit on memory."""
    if sys.platform == "linux":
        import resource

        for kind, wanted in ((resource.RLIMIT_AS, memory), (resource.RLIMIT_CPU, seconds), (resource.RLIMIT_CORE, 0)):
            _, present = resource.getrlimit(kind)
            limit = wanted if present == resource.RLIM_INFINITY else min(wanted, present)
            resource.setrlimit(kind, (limit, limit))


def _answer(request: dict[str, Any]) -> dict[str, object]:
    sys.path.append(request["engine_folder"])
    import minijinja

    _limit_this_process(request["memory"], request["seconds"])
    engine = minijinja.Environment(
        fuel=request["steps"],
        debug=False,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_escape_callback=lambda name: False,
        filters={"tojson": _tojson},
        globals={"raise_exception": _raise_exception, "strftime_now": _strftime_now},
    )
    try:
        texts = [engine.render_str(request["template"], **context) for context in request["contexts"]]
    except _Refusal as refusal:
        return {"refusal": str(refusal)}
    except Exception as error:  # the engine's own, or that of a method of a list or dict
        if getattr(error, "kind", None) == "OutOfFuel":
            return {"error": f"it takes more than {request['steps']:,} steps"}
        return {"error": str(error) or type(error).__name__}
    if any(len(text) > request["characters"] for text in texts):
        return {"error": f"it writes more than {request['characters']:,} characters"}
    return {"texts": texts}


if __name__ == "__main__":
    json.dump(_answer(json.load(sys.stdin)), sys.stdout)
