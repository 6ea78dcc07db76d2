"""Formatting figures and untrusted text for a terminal."""

import json
import re
from typing import TYPE_CHECKING

import msgspec

from routing_rules.errors import printable

if TYPE_CHECKING:  # The server uses only the plain strings, and rich would cost it 2 MiB.
    from rich.table import Table
    from rich.text import Text

_BEYOND_ASCII = re.compile(r"[^\x00-\x7e]+")


def plain(text: str, style: str = "") -> "Text":
    """Text in which neither markup nor control characters have any effect."""
    from rich.text import Text

    return Text(printable(text), style=style)


def dollars(usd: float, places: int | None = None) -> str:
    """An amount to the cent, or finer below a dollar so that it does not read as nothing."""
    if places is None:
        places = 4 if 0 < abs(usd) < 1 else 2
    return f"{'-' if round(usd, places) < 0 else ''}${abs(usd):,.{places}f}"


def saving(usd: float, places: int | None = None) -> "Text":
    shown = dollars(usd, places)
    return plain(shown, style="red" if shown.startswith("-") else "green" if usd > 0 else "")


def share(part: float, whole: float) -> str:
    return f"{part / whole:z.1%}" if whole else "-"


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def table(*names: str, figures: tuple[str, ...]) -> "Table":
    """A table with columns of names, which wrap, and then columns of figures, which do not."""
    from rich import box
    from rich.table import Table

    made = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for name in names:
        made.add_column(name, overflow="fold")
    for name in figures:
        made.add_column(name, justify="right", no_wrap=True)
    return made


def json_text(value: object) -> str:
    """Indented JSON, in ASCII so that it is safe on any terminal."""
    text = msgspec.json.format(msgspec.json.encode(value)).decode()
    if text.isascii() and "\x7f" not in text:
        return text
    return _BEYOND_ASCII.sub(lambda run: json.dumps(run[0])[1:-1], text)
