"""The content of a message, in either dialect, as Messages blocks."""

import base64
import binascii

from proxy.exact import Json, present
from proxy.server.dialects.fields import Fields


def text_block(text: str) -> Json:
    return {"type": "text", "text": text}


def is_blank(block: Json) -> bool:
    """Whether a block is text of only white space, which Claude refuses."""
    return block["type"] == "text" and not block["text"].strip()


def read_content(holder: Fields, name: str) -> list[Json]:
    content = holder.any(name)
    if isinstance(content, str):
        blocks = [text_block(content)]
    elif content is None or isinstance(content, list):
        blocks = [keep_marker(part, _block(part)) for part in holder.children(name)]
    else:
        raise holder.refusal(name, "must be a string or an array of parts")
    if blocks:
        keep_marker(holder, blocks[-1])
    return blocks


def read_text(holder: Fields, name: str) -> list[Json]:
    blocks = read_content(holder, name)
    if any(block["type"] != "text" for block in blocks):
        raise holder.refusal(name, "can hold only text in this role")
    return blocks


def keep_marker(source: Fields, block: Json) -> Json:
    """Copies a cache marker to the block, for clients that set Claude's markers themselves."""
    if marker := source.get("cache_control", dict):
        block["cache_control"] = marker
    return block


def _block(part: Fields) -> Json:
    match part.need("type", str):
        case "text" | "input_text" | "output_text":
            return text_block(part.need("text", str))
        case "refusal" | "encrypted_content" as kind:
            # What one Codex agent sends another is encrypted only when OpenAI's model wrote it.
            return text_block(part.need(kind, str))
        case "image_url" if isinstance(part.any("image_url"), dict):
            return {"type": "image", "source": _source(part.child("image_url"), "url")}
        case "image_url" | "input_image":
            return {"type": "image", "source": _source(part, "image_url")}
        case "file":
            return _document(part.child("file"))
        case "input_file":
            return _document(part)
    raise part.unsupported("type")


def _source(part: Fields, name: str) -> Json:
    if part.any("file_id"):
        raise part.refusal("file_id", "names a file kept by OpenAI; send its data or a URL")
    url = part.need(name, str)
    if url[:8].lower().startswith(("http://", "https://")):
        return {"type": "url", "url": url}
    head, _, data = url.partition(",")
    head = head.lower()
    if not (head.startswith("data:") and head.endswith(";base64")):
        raise part.refusal(name, "must be an http(s) URL or a base64 data URL")
    media_type = head.removeprefix("data:").partition(";")[0].replace("image/jpg", "image/jpeg")
    return {"type": "base64", "media_type": media_type, "data": data}


def _document(part: Fields) -> Json:
    source = _source(part, "file_url" if part.any("file_url") else "file_data")
    if source.get("media_type", "").startswith("text/"):
        try:
            text = base64.b64decode(source["data"]).decode("utf-8-sig")
        except (binascii.Error, ValueError):
            raise part.refusal("file_data", "must be UTF-8 text in base64") from None
        source = {"type": "text", "media_type": "text/plain", "data": text}
    return present(type="document", source=source, title=part.get("filename", str) or None)
