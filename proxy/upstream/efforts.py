"""Moving per-message effort to the top level, for a provider that takes it only there."""

import json
from dataclasses import replace

from proxy.prompt.spans import UnreadableError, elements, members, readable, value_at
from proxy.upstream.outgoing import OutgoingRequest

_SETTING = "output_config"


def with_top_level_effort(call: OutgoingRequest) -> OutgoingRequest:
    """The request at its last message's level. Messages that held nothing else are left out."""
    try:
        body = _moved(call.body)
    except UnreadableError:
        return call
    return OutgoingRequest(replace(call.request, body=body), body)


def _moved(body: bytes) -> bytes:
    data, fields = readable(body)
    kept, level = [], ""
    for start, end in elements(data, fields["messages"]):
        message = members(data, (start, end))
        match value_at(data, message.pop(_SETTING, None)):
            case {"effort": str(level), **others} if not others:
                if value_at(data, message.get("content")):
                    kept.append(_object({name: body[slice(*at)] for name, at in message.items()}))
            case _:
                kept.append(body[start:end])
    if not level:
        return body
    settings = members(data, fields[_SETTING]) if _SETTING in fields else {}
    setting = {name: body[slice(*at)] for name, at in settings.items()}
    moved = {name: body[slice(*at)] for name, at in fields.items()}
    moved["messages"] = b"[%b]" % b",".join(kept)
    moved[_SETTING] = _object(setting | {"effort": json.dumps(level).encode()})
    return _object(moved)


def _object(values: dict[str, bytes]) -> bytes:
    return b"{%b}" % b",".join(b"%b:%b" % (json.dumps(n).encode(), v) for n, v in values.items())
