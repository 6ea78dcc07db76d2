"""An edge in front of the simulator or of fixed bytes, and the two dialects behind one face."""

import json

from proxy.http import Headers, Request, Response, TransportError
from proxy.server.dialects import Edge
from routing_rules.loader import load_rules

CHAT, RESPONSES = "/v1/chat/completions", "/v1/responses"
SONNET = "claude-sonnet-5-6"
RULES = load_rules("balanced")
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}


def edge_over(inner, rules=RULES):
    return Edge(inner, lambda: rules, lambda: 1_800_000_000.5)


async def post(edge, path, body, **headers):
    """`body` is bytes, or fields to add to a model name."""
    if not isinstance(body, bytes):
        body = json.dumps({"model": SONNET, **body}).encode()
    return await edge.send(
        Request("POST", path, Headers({"authorization": "Bearer key", **headers}), body)
    )


async def answer(edge, path, body):
    reply = await post(edge, path, body)
    document = json.loads(await reply.read())
    assert reply.status == 200, document
    return document


async def drain(reply):
    """The bytes of a stream, and whether it was cut."""
    received = b""
    try:
        while chunk := await reply.read_chunk():
            received += chunk
    except TransportError:
        return received, True
    finally:
        await reply.aclose()
    return received, False


def events(stream):
    lines = [line[6:] for line in stream.split(b"\n") if line.startswith(b"data: ")]
    return [json.loads(line) for line in lines if line != b"[DONE]"]


def sent(simulator):
    return json.loads(simulator.calls[-1].body)


def user(text):
    return {"role": "user", "content": text}


def tool_use(name="weather", **arguments):
    return {"type": "tool_use", "name": name, "input": arguments}


def text(words):
    return {"type": "text", "text": words}


def thinking(words):
    return {"type": "thinking", "thinking": words}


def kinds(message):
    return [block["type"] for block in message["content"]]


class Chat:
    path = CHAT

    @staticmethod
    def body(history, **fields):
        tool = {"type": "function", "function": {"name": "weather", "parameters": SCHEMA}}
        return {"messages": history, "tools": [tool], **fields}

    @staticmethod
    def said(document):
        return [document["choices"][0]["message"]]

    @staticmethod
    def calls(items):
        """Each call's ID, and the object that holds its `arguments`."""
        return [(c["id"], c["function"]) for item in items for c in item.get("tool_calls", ())]

    @staticmethod
    def result(call_id, output):
        return {"role": "tool", "tool_call_id": call_id, "content": output}


class Responses:
    path = RESPONSES

    @staticmethod
    def body(history, **fields):
        tool = {"type": "function", "name": "weather", "parameters": SCHEMA}
        return {"input": history, "tools": [tool], **fields}

    @staticmethod
    def said(document):
        return document["output"]

    @staticmethod
    def calls(items):
        return [(item["call_id"], item) for item in items if item.get("type") == "function_call"]

    @staticmethod
    def result(call_id, output):
        return {"type": "function_call_output", "call_id": call_id, "output": output}


class Fixed:
    """Answers with these chunks. An exception among them is raised in its turn."""

    def __init__(self, *chunks, status=200, headers=None, content_type="text/event-stream"):
        self.requests, self.replies = [], []
        self._reply = status, {"content-type": content_type, **(headers or {})}, chunks

    async def send(self, request):
        self.requests.append(request)
        self.replies.append(_Chunks(*self._reply))
        return self.replies[-1]


class _Chunks(Response):
    def __init__(self, status, headers, chunks):
        super().__init__(status, Headers(headers))
        self.unread = [chunk for chunk in chunks if chunk]
        self.closed = False

    async def read_chunk(self):
        chunk = self.unread.pop(0) if self.unread else b""
        if isinstance(chunk, Exception):
            raise chunk
        return chunk

    async def aclose(self):
        self.closed = True


def frames(*blocks, stop_reason="end_turn"):
    """A stream's frames. Each block is its opening followed by its deltas."""
    usage = {"input_tokens": 3, "cache_read_input_tokens": 40, "cache_creation_input_tokens": 500}
    stream = [
        {"type": "message_start", "message": {"id": "msg_1", "model": SONNET, "usage": usage}}
    ]
    for index, (opening, *deltas) in enumerate(blocks):
        stream.append({"type": "content_block_start", "index": index, "content_block": opening})
        stream += [{"type": "content_block_delta", "index": index, "delta": d} for d in deltas]
        stream.append({"type": "content_block_stop", "index": index})
    closing = {"output_tokens": 7, "input_tokens": None}
    stream.append(
        {"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": closing}
    )
    stream.append({"type": "message_stop"})
    return [frame(event) for event in stream]


def frame(event):
    data = json.dumps(event, ensure_ascii=False)
    return f"event: {event['type']}\ndata: {data}\n\n".encode(errors="backslashreplace")


def text_stream(*pieces):
    return [text(""), *({"type": "text_delta", "text": piece} for piece in pieces)]


def call_stream(name, *pieces):
    deltas = ({"type": "input_json_delta", "partial_json": piece} for piece in pieces)
    return [{"type": "tool_use", "id": f"toolu_{name}", "name": name, "input": {}}, *deltas]
