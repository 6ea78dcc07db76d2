"""CSV that a spreadsheet opens with users' text as text."""

import csv
import io
from collections.abc import Iterable

from routing_rules.errors import printable

_FORMULA_STARTS = tuple("=+-@＝＋－＠")


def csv_header(columns: Iterable[str]) -> str:
    return ",".join(columns) + "\r\n"


def csv_rows(rows: Iterable[Iterable[str | float]]) -> str:
    out = io.StringIO()
    # Text is always quoted, so a spreadsheet that splits on `;` finds no formula inside it.
    csv.writer(out, quoting=csv.QUOTE_NONNUMERIC).writerows(
        [_cell(value) if isinstance(value, str) else value for value in row] for row in rows
    )
    return out.getvalue()


def _cell(text: str) -> str:
    text = text if text.isprintable() else printable(text)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text
