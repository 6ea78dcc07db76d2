"""Standard output and error that take any text, whatever their encoding."""

import codecs
import io
import json
import sys

_ESCAPE = "tokenthrift-escape"


def escape_unencodable_output() -> None:
    """Writes what the console cannot show as JSON's escapes, so that JSON lines stay valid."""
    codecs.register_error(_ESCAPE, _escaped)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors=_ESCAPE)


def _escaped(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    return json.dumps(error.object[error.start : error.end])[1:-1], error.end
