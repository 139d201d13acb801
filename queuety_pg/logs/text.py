"""Users' text, made safe for logs and terminals."""


def printable(text: str) -> str:
    """Escapes control characters, so that text cannot forge a line or drive a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def quoted(text: str) -> str:
    """For text of several lines. A margin keeps each from passing for a line of the log."""
    return "  | " + "\n  | ".join(map(printable, text.rstrip("\n").split("\n")))
