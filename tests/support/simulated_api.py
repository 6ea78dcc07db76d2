"""Requests whose sizes can be worked out by hand: " a" is one o200k token, so 1.5 here."""

import json

from proxy.http import Headers, Request
from proxy.simulator import Assumptions, Reply, Simulator

OPUS, SONNET, HAIKU = "claude-opus-5-6", "claude-sonnet-5-6", "claude-haiku-5-5"
SHORT = {"type": "ephemeral"}
HOUR = {"type": "ephemeral", "ttl": "1h"}
ADAPTIVE = {"type": "adaptive"}


def words(tokens, word="a"):
    assert tokens % 3 == 0
    return f" {word}" * (tokens * 2 // 3)


def lines(tokens):
    """As `words`, in short lines. The gateway masks a system prompt's repeated line only once."""
    whole, rest = divmod(tokens, 300)
    return f"{words(300)[:-2]}\n" * whole + words(rest)


def text(tokens, marker=None, word="a"):
    block = {"type": "text", "text": words(tokens, word)}
    return {**block, "cache_control": marker} if marker else block


def user(*blocks):
    return {"role": "user", "content": list(blocks)}


def assistant(*blocks):
    return {"role": "assistant", "content": list(blocks)}


def tool(name, **more):
    return {"name": name, "description": words(900), "input_schema": {"type": "object"}, **more}


def tool_use(call_id, **arguments):
    return {"type": "tool_use", "id": call_id, "name": "look", "input": arguments}


def tool_result(call_id, content=" a a", **more):
    return {"type": "tool_result", "tool_use_id": call_id, "content": content, **more}


class Api:
    """A simulator with a clock that the test moves. Every reply is 30 tokens unless scripted."""

    def __init__(self, settings=None, **assumptions):
        self.now = 0.0
        self.sim = Simulator(
            lambda: self.now,
            assumptions=Assumptions(**assumptions),
            responder=lambda request: Reply(words(30)),
            **(settings or {}),
        )

    async def send(self, *messages, path="/v1/messages", key="k", beta="", headers=(), **fields):
        body = {"model": OPUS, "max_tokens": 4000, "messages": messages, **fields}
        sent = Headers({"x-api-key": key, "anthropic-beta": beta, **dict(headers)})
        return await self.sim.send(Request("POST", path, sent, json.dumps(body).encode()))

    async def ask(self, *messages, **fields):
        response = await self.send(*messages, **fields)
        body = json.loads(await response.read())
        assert response.status == 200, body
        return body

    async def refusal(self, *messages, status=400, **fields):
        response = await self.send(*messages, **fields)
        body = json.loads(await response.read())
        assert (response.status, body["type"]) == (status, "error"), body
        return json.dumps(body["error"])

    async def split(self, *messages, at=None, **fields):
        """Tokens read, written for an hour, written for five minutes, and at the input price."""
        self.now = self.now if at is None else at
        usage = (await self.ask(*messages, **fields))["usage"]
        return (
            usage["cache_read_input_tokens"],
            usage["cache_creation"]["ephemeral_1h_input_tokens"],
            usage["cache_creation"]["ephemeral_5m_input_tokens"],
            usage["input_tokens"],
        )

    async def read(self, *messages, **fields):
        return (await self.split(*messages, **fields))[0]
