import base64
import json

import pytest

from tests.dialects.harness import CHAT, RESPONSES, Responses, post, sent, user

BYTES = {
    "image/jpeg": b"\xff\xd8\xff\xe1 and so on",
    "image/png": b"\x89PNG\r\n\x1a\n",
    "image/gif": b"GIF87a\x01\0",
    "image/webp": b"RIFF\n\0\0\0WEBPVP8 ",
    "application/pdf": b"%PDF-1.7\n%\xe2\xe3",
}


def encoded(content):
    return base64.b64encode(content).decode()


def url(label, content):
    return f"data:{label};base64,{encoded(content)}"


def image(address):
    return {"type": "input_image", "image_url": address}


def file(data):
    return {"type": "input_file", "file_data": data, "filename": "a"}


async def translated(edge, simulator, part):
    reply = await post(edge, CHAT, {"messages": [user([part])]})
    assert reply.status == 200, await reply.read()
    return sent(simulator)["messages"][0]["content"][0], reply.headers.get("x-tokenthrift-adapted")


@pytest.mark.parametrize("actual", BYTES)
async def test_the_bytes_decide_the_label_and_the_kind_of_block(edge, simulator, actual):
    kind = "image" if actual.startswith("image/") else "document"
    source = {"type": "base64", "media_type": actual, "data": encoded(BYTES[actual])}
    for label in (*BYTES, "application/octet-stream", "image/jpg", ""):
        for part, given_kind in ((image, "image"), (file, "document")):
            block, changes = await translated(edge, simulator, part(url(label, BYTES[actual])))
            assert (block["type"], block["source"]) == (kind, source)
            assert ("title" in block) == (kind == given_kind == "document")
            assert changes == (None if (label, given_kind) == (actual, kind) else "media_type")


@pytest.mark.parametrize(
    "data",
    [
        url("application/json", "Café".encode()),
        url("application/pdf", "Café".encode()),
        url("text/csv", "Café".encode("utf-16")),
        url("text/csv", "Café".encode("cp1252")),
        "data:text/plain,Caf%C3%A9",
        encoded("Café".encode()),
    ],
)
async def test_text_is_read_whatever_its_label(edge, simulator, data):
    block, _ = await translated(edge, simulator, file(data))
    assert block["source"] == {"type": "text", "media_type": "text/plain", "data": "Café"}


async def test_wrapped_and_url_safe_base64_is_made_plain(edge, simulator):
    data = base64.urlsafe_b64encode(BYTES["image/jpeg"]).decode().rstrip("=")
    part = image(f"data:image/jpeg;base64,{data[:6]}\r\n{data[6:]}")
    block, changes = await translated(edge, simulator, part)
    assert (block["source"]["data"], changes) == (encoded(BYTES["image/jpeg"]), "base64")


@pytest.mark.parametrize(
    ("part", "kind"),
    [
        (image("https://example.com/a.PDF?v=1"), "document"),
        (image("https://example.com/preview?of=a.pdf"), "image"),
        ({"type": "input_file", "file_url": "https://example.com/a.jpg"}, "image"),
    ],
)
async def test_a_url_goes_by_its_extension(edge, simulator, part, kind):
    assert (await translated(edge, simulator, part))[0]["type"] == kind


async def test_a_tool_result_is_relabelled_too(edge, simulator):
    call = {"type": "function_call", "call_id": "a", "name": "view", "arguments": ""}
    result = Responses.result("a", [image(url("image/png", BYTES["image/webp"]))])
    reply = await post(edge, RESPONSES, {"input": [user("Look"), call, result]})
    assert (reply.status, reply.headers["x-tokenthrift-adapted"]) == (200, "media_type")


@pytest.mark.parametrize(
    "part", [file(url("application/zip", b"PK\3\4\0\xff")), image("./a.png"), image("é")]
)
async def test_what_claude_cannot_read_is_refused_by_place(edge, simulator, part):
    reply = await post(edge, CHAT, {"messages": [user([part])]})
    error = json.loads(await reply.read())["error"]
    assert (reply.status, simulator.calls) == (400, [])
    assert error["param"].startswith("messages[0].content[0].")
