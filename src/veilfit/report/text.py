"""Users' text on a terminal."""


def printable(text: str) -> str:
    """Control characters as visible escapes, so that no text can move the cursor."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
