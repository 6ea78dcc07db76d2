"""Where a long name may break across lines."""

import re

from markupsafe import Markup

from routing_rules.errors import printable

_TOO_LONG_FOR_A_COLUMN = re.compile(r"[^\s-]{17}")
_TOO_LONG_FOR_A_LINE = re.compile(r"[^\s-]{25}")
_BETWEEN_WORDS = re.compile(r"(?<=[_/.:|\\])(?=[^\W_])|(?<=[a-z])(?=[A-Z])")


def is_long(name: str) -> bool:
    """Whether it needs a line of its own on a phone."""
    return bool(_TOO_LONG_FOR_A_COLUMN.search(name))


def breakable(name: str) -> Markup:
    """Browsers break at spaces and hyphens, but not in `snake_case`, `camelCase` or a path."""
    name = printable(name)
    words = _BETWEEN_WORDS.split(name) if _TOO_LONG_FOR_A_LINE.search(name) else [name]
    return Markup("<wbr>").join(words)
