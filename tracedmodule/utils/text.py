"""Text from a file or a user, made safe to show."""


def printable(text: str) -> str:
    """`text` on one line, with control characters escaped."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
