"""A client that writes HTTP by hand, so that it can be slow or wrong."""

import asyncio
import json
from contextlib import asynccontextmanager, suppress

from yarl import URL

from tests.support.agent import DESIGN
from tests.support.gateway import HEADERS, OPUS

ASK = {"model": OPUS, "max_tokens": 2000, "messages": [{"role": "user", "content": DESIGN}]}


def head(length, path="/v1/messages"):
    headers = HEADERS | {"host": "127.0.0.1", "content-length": length}
    lines = [f"POST {path} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items())]
    return "\r\n".join([*lines, "", ""]).encode()


def whole_request(**fields):
    body = json.dumps(ASK | fields).encode()
    return head(len(body)) + body


@asynccontextmanager
async def connection(url, first=b""):
    reader, writer = await asyncio.open_connection("127.0.0.1", URL(url).port)
    writer.write(first)
    try:
        yield reader, writer
    finally:
        writer.transport.abort()


async def until_closed(reader):
    received = bytearray()
    async with asyncio.timeout(20):
        with suppress(ConnectionError):
            while chunk := await reader.read(2**20):
                received += chunk
    return bytes(received)
