"""The inputs on which our preprocessing must agree with the original processor."""

from __future__ import annotations

import numpy as np

from tracedmodule.generation.preprocessing.chat import Message
from tracedmodule.ops.dtypes import Array

TEXTS = (
    "Hello, World! It's 3.14 o'clock; they don't know , do n't they ?",
    "  two  spaces,\ta tab\n\nand lines \n",
    "Déjà vu, İstanbul, \ufb01ne, Привет, 你好世界, こんにちは, مرحبا, 👩\u200d🚀🎉",
    "def f(x_1): return {'a': [x_1 ** 2]}  # <b>1234567</b> @you http://a.b/c",
    "a",
    "",
)
PAIR = ("Which one is it?", "The second one, of course.")


def chats(special_token: str) -> list[list[Message]]:
    def chat(*turns: tuple[str, str]) -> list[Message]:
        return [{"role": role, "content": content} for role, content in turns]

    return [
        chat(("user", "Why is the sky blue?")),
        chat(("system", "Be brief."), ("user", f" <b>\"Déjà\" & 'vu'</b>\n{{{{ 1 }}}} 你好 {special_token}\n")),
        chat(("user", "Hi"), ("assistant", "<think>\nHm.\n</think>\n\n Hello! "), ("user", "And now?")),
    ]


def images() -> list[Array]:
    """Noise, in which a shift of one pixel shows: wide, tall, small and very narrow, with odd and even margins."""
    random = np.random.default_rng(0)
    sizes = [(301, 450), (523, 350), (37, 41), (60, 333), (256, 259)]
    return [random.integers(0, 256, (*size, 3), np.uint8) for size in sizes]


def sounds(rate: int, window: int | None) -> list[Array]:
    """A rising tone in noise, off centre: a short and quiet one, and a loud one that fills the window."""
    random = np.random.default_rng(0)
    longest = window or rate

    def sound(length: int, volume: float) -> Array:
        tone = np.sin(np.linspace(0, 1, length) ** 2 * length)
        result: Array = (volume * (tone + 0.2 * random.standard_normal(length) + 0.1)).astype(np.float32)
        return result

    return [sound(longest // 3 + 1, 0.01), sound(longest, 0.5)]
