"""What a Messages body points to in the provider's account, which all issued keys share."""

import json
from dataclasses import dataclass, field
from typing import Any

from proxy.prompt.irregular_json import MAX_VALUES, has_too_many_values

# A name can also be spelled with escapes, and those for `_` and a to z begin like this.
_SIGNS = (b'"file_id"', b'"container"', b'"thread"', b"\\u005", b"\\u006", b"\\u007")
# The client's own JSON, in which the provider looks nothing up.
_FREE_FORM = frozenset({"input", "input_schema", "input_examples", "schema"})
# These list the files that a tool made, and fetch none of them.
_LISTINGS = ("code_execution_output", "bash_code_execution_output")


@dataclass(slots=True)
class References:
    resources: set[str] = field(default_factory=set)
    replies: set[str] = field(default_factory=set)
    """The replies from which it would continue a server-held thread."""


class _Members(list[tuple[str, Any]]):
    """An object with its repeated keys, since the provider might go by either."""


def might_refer(body: bytes) -> bool:
    is_utf16_or_32 = b"\0" in body[:8]
    return is_utf16_or_32 or any(sign in body for sign in _SIGNS)


def references_in(body: bytes) -> References:
    """Raises `ValueError` for a body that cannot be checked."""
    if has_too_many_values(body):
        raise ValueError(f"it has more than {MAX_VALUES:,} values")
    try:
        document = json.loads(body, object_pairs_hook=_Members, parse_int=float)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    found = References()
    for name, value in document if isinstance(document, _Members) else ():
        if name == "thread" and isinstance(value, _Members):
            found.replies |= {str(v) for key, v in value if key == "previous_message_id" and v}
        if name == "container" and value:
            found.resources.add("containers")
    if _names_a_file(document):
        found.resources.add("files")
    return found


def _names_a_file(document: Any) -> bool:
    unvisited = [document]
    while unvisited:
        value = unvisited.pop()
        if isinstance(value, _Members):
            if any(name == "file_id" and member for name, member in value):
                types = [member for name, member in value if name == "type"]
                if not types or any(kind not in _LISTINGS for kind in types):
                    return True
            unvisited += [member for name, member in value if name not in _FREE_FORM]
        elif isinstance(value, list):
            unvisited += value
    return False
