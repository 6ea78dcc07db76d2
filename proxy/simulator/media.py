"""Refuses an image or a document whose label is unknown, or belongs to other bytes."""

import base64
import binascii

from proxy.simulator.wire import Json, Refusal

_OPENINGS = {
    "image/jpeg": b"\xff\xd8\xff",
    "image/png": b"\x89PNG",
    "image/gif": b"GIF8",
    "image/webp": b"RIFF",
    "application/pdf": b"%PDF",
}


def check_source(kind: str, source: Json, path: str) -> None:
    """Bytes of no known type pass, since recordings may hold a placeholder for them."""
    if source.get("type") != "base64":
        return
    label = source.get("media_type")
    allowed = [name for name in _OPENINGS if name.startswith("image/") == (kind == "image")]
    if label not in allowed:
        raise Refusal(f"{path}source.media_type: Input should be one of {', '.join(allowed)}")
    try:
        head = base64.b64decode(str(source.get("data"))[:8])
    except (binascii.Error, ValueError):
        return
    for name, opening in _OPENINGS.items():
        if head.startswith(opening) and name != label:
            raise Refusal(f"{path}source: the data is labelled {label}, but appears to be {name}")
