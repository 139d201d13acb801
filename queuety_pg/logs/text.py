"""Users' text, made safe for logs and terminals."""

_MARGIN = "  | "


def printable(text: str) -> str:
    """Escapes control characters, so that text cannot forge a line or drive a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def quoted(text: str) -> str:
    """For text of several lines. A margin keeps each from passing for a line of the log.

    Text that is quoted already stays as it is.
    """
    lines = [printable(line) for line in text.rstrip("\n").split("\n")]
    margin = "" if all(line.startswith(_MARGIN) for line in lines) else _MARGIN
    return "\n".join(margin + line for line in lines)
