"""Rendering a chat template. A template is a stranger's program, so it runs in MiniJinja, in a limited process."""

from __future__ import annotations

import json
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from tracedmodule.errors import PreprocessingError
from tracedmodule.graph.printer import printable
from tracedmodule.utils.extras import import_extra

Message = Mapping[str, object]

MAX_STEPS = 5_000_000  # for one conversation
MAX_CHARACTERS = 16_000_000  # likewise
MAX_MEMORY = 512 * 2**20
MAX_SECONDS = 10  # of the processor's time
_MAX_WAIT = 60  # by the clock, for the systems that do not limit the processor's time
_LONGEST_REASON = 300

# transformers adds this block to Jinja to mark the assistant's text for training. It only writes its content.
_GENERATION_TAG = re.compile(r"(\{%[-+]?\s*)(end)?generation(\s*[-+]?%\})")
_REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")


class RefusedMessagesError(PreprocessingError):
    """The template itself rejects the messages, as many do for a role that the model does not know."""


def _portable(template: str) -> str:
    """The template as MiniJinja must get it, to read it as transformers' Jinja does."""
    template = re.sub(r"\r\n?", "\n", template)
    return _GENERATION_TAG.sub(lambda tag: f"{tag[1]}{'endwith' if tag[2] else 'with'}{tag[3]}", template)


def _normalized(message: Message) -> dict[str, object]:
    """A message as transformers gives it to a template: with no None, and its reasoning under both usual names."""
    present = {key: value for key, value in message.items() if value is not None}
    reasoning = [present[key] for key in _REASONING_KEYS if key in present]
    return {"thinking": reasoning[0], **present, "reasoning_content": reasoning[0]} if reasoning else present


def render(template: str, chats: Sequence[Sequence[Message]], special_tokens: Mapping[str, str]) -> list[str]:
    """The text of each conversation, up to where the assistant's answer starts. Raises `PreprocessingError`."""
    shared = {**special_tokens, "add_generation_prompt": True, "tools": None, "documents": None}
    request = {
        "engine_folder": str(Path(import_extra("minijinja").__file__).parents[1]),
        "template": _portable(template),
        "contexts": [shared | {"messages": [_normalized(message) for message in chat]} for chat in chats],
        "steps": MAX_STEPS,
        "characters": MAX_CHARACTERS,
        "memory": MAX_MEMORY,
        "seconds": MAX_SECONDS,
    }
    try:
        encoded = json.dumps(request).encode()
    except (TypeError, ValueError) as error:
        raise PreprocessingError(f"chat messages may hold only what JSON can: {error}") from None
    answer = json.loads(_run_worker(encoded))
    if "refusal" in answer:
        reason = printable(answer["refusal"][:_LONGEST_REASON])
        raise RefusedMessagesError(f"the chat template refuses these messages: {reason}")
    if "error" in answer:
        raise PreprocessingError(f"the chat template failed: {printable(answer['error'][:_LONGEST_REASON])}")
    return list(answer["texts"])


def _run_worker(request: bytes) -> bytes:
    command = [sys.executable, "-I", "-S", str(Path(__file__).with_name("chat_worker.py"))]
    try:
        worker = subprocess.run(command, input=request, capture_output=True, timeout=_MAX_WAIT)
    except subprocess.TimeoutExpired:
        raise PreprocessingError(f"the chat template was stopped, since it ran for {_MAX_WAIT} seconds") from None
    if worker.returncode:
        last_words = worker.stderr.decode(errors="replace").strip()[-_LONGEST_REASON:]
        raise PreprocessingError(
            f"the chat template was stopped. It may use {MAX_MEMORY // 2**20} MiB and {MAX_SECONDS} seconds, "
            f"and its process ended with the status {worker.returncode}. {printable(last_words)}".strip()
        )
    return worker.stdout
