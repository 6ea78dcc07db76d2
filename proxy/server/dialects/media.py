"""Images and files as Claude's blocks, going by their bytes where the label says otherwise."""

import base64
import codecs
import re
from urllib.parse import unquote_to_bytes

from proxy.exact import Json, present
from proxy.server.dialects.fields import Fields

_PDF = "application/pdf"
_SIGNATURES = {
    "image/jpeg": re.compile(rb"\xff\xd8\xff"),
    "image/png": re.compile(rb"\x89PNG"),
    "image/gif": re.compile(rb"GIF8[79]a"),
    "image/webp": re.compile(rb"RIFF.{4}WEBP", re.DOTALL),
    _PDF: re.compile(rb"%PDF"),
}
_HEAD_CHARACTERS = 1368
"""The base64 of the first kilobyte, within which a PDF's header may start."""
_URL_OF = {
    "image": re.compile(r"[^?#]*\.(?:jpe?g|png|gif|webp)(?:[?#]|$)", re.IGNORECASE),
    "document": re.compile(r"[^?#]*\.pdf(?:[?#]|$)", re.IGNORECASE),
}
_UNREADABLE = "must hold a JPEG, PNG, GIF or WebP image, a PDF, or text"


def image_block(part: Fields, name: str) -> Json:
    return _block(part, name, "image", title=None)


def file_block(part: Fields) -> Json:
    name = "file_url" if part.any("file_url") else "file_data"
    return _block(part, name, "document", part.get("filename", str) or None)


def anthropic_block(part: Fields) -> Json:
    """An `image` or `document` that is already in Claude's shape."""
    source, kind = part.child("source"), part.need("type", str)
    title = part.get("title", str)
    if source.need("type", str) == "base64":
        label = source.get("media_type", str) or ""
        return _from_base64(source, "data", kind, title, label, source.need("data", str))
    if source.any("type") == "url":
        return _block(source, "url", kind, title)
    return present(type=kind, source=source.values, title=title)


def _block(part: Fields, name: str, kind: str, title: str | None) -> Json:
    if part.any("file_id"):
        raise part.refusal("file_id", "names a file kept by OpenAI; send its data or a URL")
    url = part.need(name, str)
    if url[:8].lower().startswith(("http://", "https://")):
        found = next((each for each, pattern in _URL_OF.items() if pattern.match(url)), kind)
        if found != kind:
            part.note_adapted("media_type")
        return _media(found, {"type": "url", "url": url}, title)
    if url[:5].lower() != "data:":
        return _from_base64(part, name, kind, title, "", url)
    head, _, data = url.partition(",")
    head = head.lower()
    if not head.endswith(";base64"):
        data = base64.b64encode(unquote_to_bytes(data.encode(errors="replace"))).decode()
    return _from_base64(part, name, kind, title, head[5:].partition(";")[0], data)


def _from_base64(
    part: Fields, name: str, kind: str, title: str | None, label: str, data: str
) -> Json:
    plain = _plain_base64(data)
    try:
        found, content = _identify(kind, label, plain)
    except ValueError:
        problem = "must be an http(s) URL, or data in base64"
        raise part.refusal(name, problem) from None
    if found is None:
        raise part.refusal(name, _UNREADABLE)
    is_text = found == "text/plain"
    found_kind = "image" if found.startswith("image/") else "document"
    if found_kind != kind or not (label == found or (is_text and label.startswith("text/"))):
        part.note_adapted("media_type")
    if plain != data and not is_text:
        part.note_adapted("base64")
    source = {"type": "text" if is_text else "base64", "media_type": found, "data": content}
    return _media(found_kind, source, title)


def _identify(kind: str, label: str, data: str) -> tuple[str | None, str]:
    """The media type, and the data as Claude takes it. Raises `ValueError` for bad base64."""
    if kind == "document" and label.startswith("text/"):
        try:
            return "text/plain", base64.b64decode(data).decode("utf-8-sig")
        except UnicodeDecodeError:
            pass
    head = base64.b64decode(data[:_HEAD_CHARACTERS])
    for media_type, signature in _SIGNATURES.items():
        if signature.match(head):
            return media_type, data
    if label == _PDF and b"%PDF" in head:
        return _PDF, data
    if kind == "image" and (label := label.replace("image/jpg", "image/jpeg")) in _SIGNATURES:
        return (None if label == _PDF else label), data  # Upstream judges what is unknown here.
    text = _text(base64.b64decode(data, validate=True), labelled=label.startswith("text/"))
    return ("text/plain", text) if text else (None, "")


def _text(content: bytes, *, labelled: bool) -> str | None:
    is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    for encoding in ("utf-16" if is_wide else "utf-8-sig", *(["cp1252"] if labelled else [])):
        try:
            text = content.decode(encoding)
        except UnicodeDecodeError:
            continue
        return None if "\0" in text else text
    return None


def _plain_base64(data: str) -> str:
    """Without line breaks, in the standard alphabet, and padded."""
    for old, new in (("\n", ""), ("\r", ""), (" ", ""), ("-", "+"), ("_", "/")):
        data = data.replace(old, new)
    return data + "=" * (-len(data) % 4)


def _media(kind: str, source: Json, title: str | None) -> Json:
    return present(type=kind, source=source, title=title if kind == "document" else None)
