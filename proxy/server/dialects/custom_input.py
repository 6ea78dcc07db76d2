"""Takes a custom tool's free text out of `{"input": "..."}` while that is still arriving."""

import json
import re

from proxy import exact
from proxy.exact import Json
from proxy.server.dialects.tools import CUSTOM_INPUT

_OPENING = re.compile(rf'\s*\{{\s*"{CUSTOM_INPUT}"\s*:\s*"')
# The first half of a surrogate pair waits until we know what follows it.
_WHOLE_CHARACTERS = re.compile(
    r"""(?: [^"\\]++
          | \\[^u]
          | \\u(?!d[89ab])[0-9a-f]{4}
          | \\ud[89ab][0-9a-f]{2} (?: \\ud[c-f][0-9a-f]{2} | (?=[^\\]|\\[^u]) )
        )*+""",
    re.VERBOSE | re.IGNORECASE,
)


class CustomInput:
    def __init__(self) -> None:
        self._unread = ""
        self._inside = False
        self._given = 0

    def feed(self, piece: str) -> str:
        self._unread += piece
        if not self._inside:
            if not (opening := _OPENING.match(self._unread)):
                return ""
            self._inside, self._unread = True, self._unread[opening.end() :]
        ready = found.end() if (found := _WHOLE_CHARACTERS.match(self._unread)) else 0
        text: str = json.loads(f'"{self._unread[:ready]}"', strict=False)
        self._unread = self._unread[ready:]
        self._given += len(text)
        return text

    def rest(self, arguments: Json) -> str:
        """What `feed` has not given. Input of another shape goes whole, for the tool to refuse."""
        text = arguments.get(CUSTOM_INPUT)
        return (text if isinstance(text, str) else exact.encode(arguments).decode())[self._given :]
