"""Shortening a long text to its start and its end."""


def ends_of(text: str, head: int, tail: int, gap: str = "\n") -> str:
    """The first `head` and last `tail` characters, or the whole text if it has no more."""
    return f"{text[:head]}{gap}{text[-tail:]}" if len(text) > head + tail else text
